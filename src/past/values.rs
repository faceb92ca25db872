//! The values of a past row, under the columns that its table has now.

use std::hash::Hasher as _;

use siphasher::sip128::{Hasher128, SipHasher13};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Xid};
use walgate_core::schema::Column;
use walgate_core::scratch::Digest;
use walgate_core::user_text::quoted_bytes;

use super::context::Past;
use super::replay::Change;
use super::table::TableHistory;
use super::toast::Toast;
use crate::pg::datum::tuple::{OwnedTuple, PlainValue, StoredTuple, StoredValue, Unpacked};
use crate::pg::datum::tuple_store::TupleId;

/// A tuple that has been read back from the period's store.
pub struct Version {
    pub id: TupleId,
    pub tuple: OwnedTuple,
    /// A transaction that wrote or removed it.
    pub seen_by: Xid,
}

pub struct Row<'a> {
    pub table: &'a TableHistory,
    /// The table that it was stored in, which has its TOASTed values.
    home: &'a TableHistory,
    /// Without the columns that were added after it was written.
    stored: Vec<Option<StoredValue<'a>>>,
    seen_by: Xid,
    /// Where the store has it, under the columns of `table`.
    id: Option<TupleId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell<'a> {
    Null,
    Stored(StoredValue<'a>),
    Unknown,
}

impl<'a> Row<'a> {
    /// `seen_by` is a transaction that wrote or removed it, or 0 for a row that is there now.
    #[inline]
    pub fn new(table: &'a TableHistory, tuple: StoredTuple<'a>, seen_by: Xid) -> Result<Self> {
        let stored = tuple.values(&table.layouts).ok_or_else(|| {
            let name = &table.schema.name;
            Error::UnreadableWal(format!("a row does not fit the columns of table {name}"))
        })?;
        Ok(Self { table, home: table, stored, seen_by, id: None })
    }

    /// A row that is older than every column, and so has the values that they were added with.
    pub fn empty(table: &'a TableHistory) -> Self {
        Self { table, home: table, stored: vec![], seen_by: 0, id: None }
    }

    #[inline]
    pub fn of(table: &'a TableHistory, version: &'a Version) -> Result<Self> {
        let row = Self::new(table, version.tuple.as_stored(), version.seen_by)?;
        Ok(Self { id: Some(version.id), ..row })
    }

    /// The same row under the columns of another partition, which may have them in another order.
    pub fn seen_in(self, table: &'a TableHistory) -> Self {
        if table.schema.oid == self.table.schema.oid {
            return self;
        }
        let value = |wanted: &Column| match self.table.schema.position_of(&wanted.name) {
            _ if !wanted.is_stored() => Some(None),
            Some(position) if !self.has(position) => None,
            Some(position) => match self.cell(position) {
                Cell::Stored(stored) => Some(Some(stored)),
                Cell::Null => Some(None),
                Cell::Unknown => None,
            },
            None => None,
        };
        let stored = table.schema.columns.iter().map_while(value).collect();
        Self { table, stored, id: None, ..self }
    }

    /// Takes a column's value from another version of the same row, under the same columns.
    pub fn refill(&mut self, position: usize, donor: &Self) {
        if let (Some(own), Cell::Stored(value)) =
            (self.stored.get_mut(position), donor.cell(position))
        {
            (*own, self.id) = (Some(value), None);
        }
    }

    /// Whether the column existed when the row was written.
    #[inline]
    pub fn has(&self, position: usize) -> bool {
        position < self.stored.len().max(self.table.first_columns)
    }

    /// Whether [`Values::get`] can know the column's value.
    pub fn knows(&self, position: usize) -> bool {
        self.cell(position) != Cell::Unknown
    }

    /// Whether a column has null, or the value that it gave the rows that are older than it.
    pub fn is_null_or_missing(&self, position: usize) -> bool {
        let missing = StoredValue::missing(&self.table.origins[position].column);
        [Cell::Null, missing.map_or(Cell::Null, Cell::Stored)].contains(&self.cell(position))
    }

    /// Where the store has it, if that tuple has the column's value by itself.
    #[inline]
    pub fn tuple_with(&self, position: usize) -> Option<TupleId> {
        let is_inside = match self.cell(position) {
            Cell::Null => true,
            Cell::Stored(value) => position < self.stored.len() && value.pointer().is_none(),
            Cell::Unknown => false,
        };
        self.id.filter(|_| is_inside)
    }

    #[inline]
    fn cell(&self, position: usize) -> Cell<'a> {
        let origin = &self.table.origins[position];
        match self.stored.get(position) {
            Some(stored) => stored.map_or(Cell::Null, Cell::Stored),
            None if origin.is_computed => Cell::Unknown,
            None if origin.column.missing.is_none() => Cell::Null,
            None => StoredValue::missing(&origin.column).map_or(Cell::Unknown, Cell::Stored),
        }
    }
}

/// `None` if a value is not in the WAL.
pub fn unless_lost<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Inexact { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// Makes the digest of some of a row's values.
#[derive(Clone)]
pub struct Hasher(SipHasher13);

impl Hasher {
    pub fn new(table: Oid) -> Self {
        Self(SipHasher13::new_with_keys(table.into(), 0))
    }

    pub fn add(&mut self, value: Option<&PlainValue>) {
        self.add_bytes(value.map(PlainValue::bytes));
    }

    pub fn add_bytes(&mut self, bytes: Option<&[u8]>) {
        self.0.write_usize(bytes.map_or(usize::MAX, <[u8]>::len));
        self.0.write(bytes.unwrap_or_default());
    }

    pub fn finish(self) -> Digest {
        self.0.finish128().as_u128()
    }
}

pub struct Values<'p> {
    pub past: &'p Past<'p>,
    toast: Toast<'p>,
}

impl<'p> Values<'p> {
    pub fn new(past: &'p Past<'p>) -> Result<Self> {
        Ok(Self { past, toast: Toast::of_subjects(past)? })
    }

    /// For before the rows of a table's kept file are read.
    pub fn read_kept_toast(&mut self, table: &TableHistory) -> Result<()> {
        self.toast.kept.read(table).map(drop)
    }

    pub fn load(&self, id: TupleId) -> Result<Option<Version>> {
        let Some(id) = id.get() else { return Ok(None) };
        let mut tuple = OwnedTuple::default();
        let seen_by = self.past.period.tuples.borrow_mut().load(id, &mut tuple)?;
        Ok(Some(Version { id, tuple, seen_by }))
    }

    /// For each subject's change, before its rows are read. Under `REPLICA IDENTITY FULL` the old row
    /// has the TOASTed values that an update left alone.
    #[inline]
    pub(super) fn note(&mut self, table: &TableHistory, change: &Change) -> Result<()> {
        let tuples = [change.old, change.new].map(|version| version?.tuple);
        if let ([Some(old), Some(new)], true) = (tuples, change.heap.has_old_tuple()) {
            let [old, new] = [Row::new(table, old, 0)?, Row::new(table, new, 0)?];
            for (old, new) in old.stored.into_iter().zip(new.stored) {
                if let Some((old, pointer)) = old.zip(new.and_then(StoredValue::pointer))
                    && let Unpacked::Value(old) = old.unpack()?
                {
                    self.toast.note_unchanged(pointer, old)?;
                }
            }
        }
        Ok(())
    }

    /// `None` for a null. An [`Error::Inexact`] if it cannot be found.
    #[inline]
    pub fn get<'a>(&mut self, row: &Row<'a>, position: usize) -> Result<Option<PlainValue<'a>>> {
        let why = match row.cell(position) {
            Cell::Null => return Ok(None),
            Cell::Unknown => "A rewrite added the column, and gave each row a value.".into(),
            Cell::Stored(stored) => match stored.unpack()? {
                Unpacked::Value(value) => return Ok(Some(value)),
                Unpacked::Toasted(pointer) => {
                    match self.toast.fetch(row.home, pointer, row.seen_by)? {
                        Some(value) => return Ok(Some(value)),
                        None => format!(
                            "It was TOASTed as value {}, which the table no longer has. Either the table \
                         was truncated or rewritten, or the WAL has no image of the value's pages.",
                            pointer.value
                        ),
                    }
                }
            },
        };
        let table = &row.table.schema;
        let column = quoted_bytes(&table.columns[position].name);
        let reason =
            format!("a value of column {column} of table {} is not in the WAL", table.name);
        Err(self.past.refuse(reason, Some(why)))
    }

    /// Whether two rows have the same bytes in a column. Equal TOAST pointers need no fetch.
    #[inline]
    pub fn is_same(&mut self, a: &Row, b: &Row, position: usize) -> Result<bool> {
        Ok(match (a.cell(position), b.cell(position)) {
            (a, b) if a == b => true,
            (Cell::Null, Cell::Stored(_)) | (Cell::Stored(_), Cell::Null) => false,
            _ => self.get(a, position)? == self.get(b, position)?,
        })
    }

    pub fn digest(&mut self, row: &Row, positions: impl Iterator<Item = usize>) -> Result<Digest> {
        let mut hasher = Hasher::new(row.table.schema.oid);
        for position in positions {
            hasher.add(self.get(row, position)?.as_ref());
        }
        Ok(hasher.finish())
    }
}
