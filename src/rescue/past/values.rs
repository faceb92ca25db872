//! The values of a past row, under the columns that its table has now.

use std::borrow::Cow;

use walgate_core::buffer;
use walgate_core::error::{Error, Result};
use walgate_core::heap::tuple::{self, Stored};
use walgate_core::model::Lsn;
use walgate_core::user_text::quoted_bytes;

use super::context::Past;
use super::replay::Event;
use super::table::{Fill, TableHistory};
use super::toast::Toast;
use crate::pg::catalog::definition::Attribute;
use crate::pg::datum::stored::decompress;

/// A tuple, with the commit of a transaction that wrote or removed it.
pub struct Version {
    pub tuple: Vec<u8>,
    pub seen_at: Lsn,
}

pub struct Row<'a> {
    pub table: &'a TableHistory,
    /// The table that it was stored in, which has its TOASTed values.
    home: &'a TableHistory,
    /// Without the columns that were added after it was written.
    stored: Vec<Option<Stored<'a>>>,
    seen_at: Lsn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cell<'a> {
    Null,
    Stored(Stored<'a>),
    Unknown,
}

impl<'a> Row<'a> {
    pub fn new(table: &'a TableHistory, tuple: &'a [u8], seen_at: Lsn) -> Result<Self> {
        let misfit = || {
            Error::UnreadableWal(format!(
                "a row does not fit the columns of table {}",
                table.definition.name
            ))
        };
        Ok(Self {
            table,
            home: table,
            stored: tuple::values(tuple, &table.layouts).ok_or_else(misfit)?,
            seen_at,
        })
    }

    pub fn of(table: &'a TableHistory, version: &'a Version) -> Result<Self> {
        Self::new(table, &version.tuple, version.seen_at)
    }

    /// The same row under the columns of another partition, which may have them in another order.
    pub fn seen_in(self, table: &'a TableHistory) -> Self {
        if table.oid == self.table.oid {
            return self;
        }
        let own = &self.table.definition.attributes;
        let value = |wanted: &Attribute| match self
            .table
            .stored_columns()
            .find(|&at| own[at].name == wanted.name)
        {
            Some(position) if !self.has(position) => None,
            Some(position) => match self.cell(position) {
                Cell::Stored(stored) => Some(Some(stored)),
                Cell::Null => Some(None),
                Cell::Unknown => None,
            },
            None => Some(None),
        };
        let stored = table.definition.attributes.iter().map_while(value).collect();
        Self { table, stored, ..self }
    }

    /// Whether the column existed when the row was written.
    pub fn has(&self, position: usize) -> bool {
        position < self.stored.len().max(self.table.first_columns)
    }

    /// Whether [`Values::get`] can know the column's value.
    pub fn knows(&self, position: usize) -> bool {
        self.cell(position) != Cell::Unknown
    }

    fn cell(&self, position: usize) -> Cell<'a> {
        match (self.stored.get(position), &self.table.fills[position]) {
            (Some(stored), _) => stored.map_or(Cell::Null, Cell::Stored),
            (None, Fill::Null) => Cell::Null,
            (None, Fill::Unknown) => Cell::Unknown,
            (None, Fill::Value(bytes)) => tuple::first_value(bytes, self.table.layouts[position])
                .map_or(Cell::Unknown, |(stored, _)| Cell::Stored(stored)),
        }
    }
}

pub struct Values<'p> {
    pub past: &'p Past<'p>,
    toast: Toast,
}

impl<'p> Values<'p> {
    pub fn new(past: &'p Past<'p>) -> Result<Self> {
        Ok(Self { past, toast: Toast::of_subjects(past)? })
    }

    /// For each subject's change, before its rows are read. Under `REPLICA IDENTITY FULL` the old row
    /// has the TOASTed values that an update left alone.
    pub fn note(&mut self, event: &Event) -> Result<()> {
        let tuples = [event.old, event.new].map(|version| version?.tuple);
        if let ([Some(old), Some(new)], true) = (tuples, event.is_old_flat)
            && tuple::has_toasted_value(new)
        {
            let table = &self.past.tables[event.source.table];
            let (old, new) =
                (Row::new(table, old, event.commit.lsn)?, Row::new(table, new, event.commit.lsn)?);
            for pair in old.stored.into_iter().zip(new.stored) {
                if let (
                    Some(Stored::Plain(old) | Stored::Compressed(old)),
                    Some(Stored::Toasted(new)),
                ) = pair
                {
                    self.toast.note_unchanged(new, old)?;
                }
            }
        }
        Ok(())
    }

    /// The value's own bytes, or `None` for a null. An [`Error::Inexact`] if it cannot be found.
    pub fn get<'a>(&mut self, row: &Row<'a>, position: usize) -> Result<Option<Cow<'a, [u8]>>> {
        let lost = |why: &str| {
            let (name, column) = (
                &row.table.definition.name,
                quoted_bytes(&row.table.definition.attributes[position].name),
            );
            self.past.scope.refuse(
                format!("a value of column {column} of table {name} is not in the WAL"),
                Some(why.into()),
            )
        };
        Ok(Some(match row.cell(position) {
            Cell::Null => return Ok(None),
            Cell::Unknown => {
                return Err(lost("A rewrite added the column, and gave each row a value."));
            }
            Cell::Stored(Stored::Plain(bytes)) => bytes.into(),
            Cell::Stored(Stored::Compressed(bytes)) => decompress(bytes)?.into(),
            Cell::Stored(Stored::Toasted(pointer)) => {
                match self.toast.fetch(self.past, row.home, pointer, row.seen_at)? {
                    Some(bytes) if pointer.is_compressed => decompress(&bytes)?.into(),
                    Some(bytes) => bytes.into(),
                    None => {
                        return Err(lost(&format!(
                            "It was TOASTed as value {}, which the table no longer has. Either the table was \
                         truncated or rewritten, or the WAL has no image of the value's pages.",
                            pointer.value
                        )));
                    }
                }
            }
        }))
    }

    pub fn owned(&mut self, row: &Row, position: usize) -> Result<Option<Vec<u8>>> {
        Ok(match self.get(row, position)? {
            Some(Cow::Borrowed(bytes)) => Some(buffer::copy_of(bytes)?),
            bytes => bytes.map(Cow::into_owned),
        })
    }

    /// Whether two rows have the same bytes in a column. Equal TOAST pointers need no fetch.
    pub fn is_same(&mut self, a: &Row, b: &Row, position: usize) -> Result<bool> {
        Ok(match (a.cell(position), b.cell(position)) {
            (a, b) if a == b => true,
            (Cell::Null, Cell::Stored(_)) | (Cell::Stored(_), Cell::Null) => false,
            _ => self.get(a, position)? == self.get(b, position)?,
        })
    }
}
