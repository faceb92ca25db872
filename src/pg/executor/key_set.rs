//! The values of a foreign key that writes have brought or taken away, for one query to check them all.

use std::ffi::{CStr, CString};
use std::ptr;

use pgrx::pg_sys::{self, Datum, TupleTableSlot};
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::schema::TableSchema;

use super::slot;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::copied;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::stored::StoredType;

const KILOBYTES_IN_MEMORY: i32 = 256;

/// Which end of a foreign key a table is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The keys of its new rows are collected.
    Referencing {
        matches_full: bool,
    },
    /// The keys of its old rows are collected.
    Referenced,
    /// The keys that its rows may have lost to other rows are collected.
    Usurped,
    /// The keys of the rows that would be written are collected, each with two numbers.
    Child,
    Parent,
    /// Likewise, the keys that parents would give up.
    Freed,
}

pub struct KeySet {
    pub foreign_key: Oid,
    side: Side,
    names: Vec<Vec<u8>>,
    types: Vec<StoredType>,
    /// The table that was last written, and where that has the columns. A partition has them by name.
    table: Oid,
    positions: Vec<usize>,
    descriptor: pg_sys::TupleDesc,
    store: *mut pg_sys::Tuplestorestate,
    count: u64,
    /// Holds the descriptor and the store.
    _memory: MemoryContext,
    row_memory: MemoryContext,
}

impl KeySet {
    /// It must be made outside any subtransaction that ends before it does. `numbers` are columns of `table`.
    pub fn new(
        catalog: Catalog,
        foreign_key: Oid,
        table: &TableSchema,
        numbers: &[i16],
        side: Side,
    ) -> Self {
        let memory = MemoryContext::new(c"walgate keys");
        let columns = Vec::from_iter(numbers.iter().map(|&it| &table.columns[it as usize - 1]));
        // SAFETY: lookups by oid. Each attribute of the descriptor is given a type.
        let (descriptor, store) = memory.run(|| unsafe {
            let keys = numbers.len() as i16;
            let count =
                keys + if matches!(side, Side::Child | Side::Parent | Side::Freed) { 2 } else { 0 };
            let descriptor = pg_sys::CreateTemplateTupleDesc(count.into());
            for nth in keys + 1..=count {
                let name = CString::new(format!("k{nth}")).unwrap_or_default();
                pg_sys::TupleDescInitEntry(descriptor, nth, name.as_ptr(), pg_sys::INT8OID, -1, 0);
            }
            for (nth, &number) in (1..).zip(numbers) {
                let (mut ty, mut typmod, mut collation) = Default::default();
                let oid = table.oid.into();
                pg_sys::get_atttypetypmodcoll(oid, number, &mut ty, &mut typmod, &mut collation);
                let name = CString::new(format!("k{nth}")).unwrap_or_default();
                pg_sys::TupleDescInitEntry(descriptor, nth, name.as_ptr(), ty, typmod, 0);
                pg_sys::TupleDescInitEntryCollation(descriptor, nth, collation);
            }
            (descriptor, pg_sys::tuplestore_begin_heap(false, false, KILOBYTES_IN_MEMORY))
        });
        Self {
            foreign_key,
            side,
            names: columns.iter().map(|column| column.name.clone()).collect(),
            types: columns.iter().map(|column| StoredType::new(catalog, column.ty.oid)).collect(),
            table: 0,
            positions: vec![],
            descriptor,
            store,
            count: 0,
            _memory: memory,
            row_memory: MemoryContext::new(c"walgate key"),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn side(&self) -> Side {
        self.side
    }

    /// Whether one of its columns `is_chosen`, by its position in the set's own table or a partition.
    #[inline]
    pub fn is_on(&mut self, table: &TableSchema, is_chosen: impl Fn(usize) -> bool) -> bool {
        self.turn_to(table);
        self.positions.iter().any(|&at| is_chosen(at))
    }

    #[inline]
    fn turn_to(&mut self, table: &TableSchema) {
        if self.table != table.oid {
            self.table = table.oid;
            self.positions = self.names.iter().filter_map(|it| table.position_of(it)).collect();
            assert_eq!(self.positions.len(), self.names.len(), "a partition lacks a column");
        }
    }

    /// Whether two rows have the same bytes in its columns.
    ///
    /// # Safety
    /// As for [`Self::note`].
    pub(super) unsafe fn is_same(
        &mut self,
        table: &TableSchema,
        a: *mut TupleTableSlot,
        b: *mut TupleTableSlot,
    ) -> bool {
        self.turn_to(table);
        // SAFETY: the caller's promise.
        let is_same = self.row_memory.run(|| unsafe {
            let ((a, a_nulls), (b, b_nulls)) = (slot::values(a), slot::values(b));
            self.positions.iter().zip(&self.types).all(|(&at, ty)| {
                match a_nulls[at] || b_nulls[at] {
                    true => a_nulls[at] == b_nulls[at],
                    false => ty.with_bytes(a[at], |a| ty.with_bytes(b[at], |b| a == b)),
                }
            })
        });
        self.row_memory.reset();
        is_same
    }

    /// Adds the row's key with as many numbers as the side takes, if one of its columns `is_chosen`.
    ///
    /// # Safety
    /// As for [`Self::note`].
    pub(super) unsafe fn note_on(
        &mut self,
        table: &TableSchema,
        row: *mut TupleTableSlot,
        is_chosen: impl Fn(usize) -> bool,
        numbers: &[u64],
    ) {
        if !self.is_on(table, is_chosen) {
            return;
        }
        // SAFETY: the caller's promise. There is a value for each attribute, and the store copies them.
        self.row_memory.run(|| unsafe {
            let (values, nulls) = slot::values(row);
            if self.positions.iter().all(|&at| !nulls[at]) {
                let key = self.positions.iter().map(|&at| values[at]);
                let mut values =
                    Vec::from_iter(key.chain(numbers.iter().map(|&it| Datum::from(it))));
                assert_eq!(values.len(), (*self.descriptor).natts as usize);
                let mut nulls = vec![false; values.len()];
                let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::tuplestore_putvalues(self.store, self.descriptor, values, nulls);
                self.count += 1;
            }
        });
        self.row_memory.reset();
    }

    /// # Safety
    /// The slots have rows of `table`, which is the set's own or one of its partitions.
    pub(super) unsafe fn note(
        &mut self,
        table: &TableSchema,
        old: Option<*mut TupleTableSlot>,
        new: Option<*mut TupleTableSlot>,
    ) {
        let (kept, other) = match self.side {
            Side::Referencing { .. } => (new, old),
            Side::Referenced => (old, new),
            Side::Usurped | Side::Child | Side::Parent | Side::Freed => return,
        };
        let Some(kept) = kept else { return };
        // SAFETY: the caller's promise.
        if other.is_some_and(|other| unsafe { self.is_same(table, kept, other) }) {
            return;
        }
        self.turn_to(table);
        // SAFETY: the caller's promise. The store copies the values.
        self.row_memory.run(|| unsafe {
            let (values, nulls) = slot::values(kept);
            let mut values = Vec::from_iter(self.positions.iter().map(|&at| values[at]));
            let mut nulls = Vec::from_iter(self.positions.iter().map(|&at| nulls[at]));
            let needs_parent = match self.side {
                Side::Referencing { matches_full: true } => nulls.contains(&false),
                _ => !nulls.contains(&true),
            };
            if needs_parent {
                let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::tuplestore_putvalues(self.store, self.descriptor, values, nulls);
                self.count += 1;
            }
        });
        self.row_memory.reset();
    }

    /// Runs a query in which the relation `keys` has the columns `k1`, `k2` and so on.
    pub fn query(&self, catalog: Catalog, query: &[u8]) -> Result<Vec<Vec<Vec<u8>>>> {
        // SAFETY: the store has rows of that descriptor, and both outlive the query.
        unsafe { catalog.execute_with(query, &mut self.relation(c"keys")) }
    }

    fn relation(&self, name: &'static CStr) -> pg_sys::EphemeralNamedRelationData {
        pg_sys::EphemeralNamedRelationData {
            md: pg_sys::EphemeralNamedRelationMetadataData {
                name: name.as_ptr().cast_mut(),
                reliddesc: pg_sys::InvalidOid,
                tupdesc: self.descriptor,
                enrtype: pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
                enrtuples: self.count as f64,
            },
            reldata: self.store.cast(),
        }
    }

    /// Removes its temporary file. After an error, the transaction's abort does.
    pub fn close(self) {
        // SAFETY: the store is alive, and is not used again.
        unsafe { pg_sys::tuplestore_end(self.store) };
    }
}

/// Visits the rows of a query that may name the sets, as text and as the snapshot shows them. Only a few are in
/// memory at a time.
pub fn for_each_row(
    snapshot: &Snapshot,
    sets: &[(&'static CStr, &KeySet)],
    query: &[u8],
    mut visit: impl FnMut(&[Vec<u8>]) -> Result<()>,
) -> Result<()> {
    const BATCH: i64 = 1000;
    let query = CString::new(query).map_err(|_| Error::MismatchedDeclaration)?;
    let mut relations = Vec::from_iter(sets.iter().map(|(name, set)| set.relation(name)));
    let mut memory = MemoryContext::new(c"walgate query's rows");
    // SAFETY: the relations outlive the portal, and SPI checks the columns' numbers. After an error, the
    // transaction's abort ends the portal and the connection.
    unsafe {
        pg_sys::SPI_connect();
        relations.iter_mut().for_each(|relation| _ = pg_sys::SPI_register_relation(relation));
        let plan = pg_sys::SPI_prepare_cursor(
            query.as_ptr(),
            0,
            ptr::null_mut(),
            pg_sys::CURSOR_OPT_NO_SCROLL as i32,
        );
        pg_sys::PushActiveSnapshot(snapshot.raw);
        let portal = pg_sys::SPI_cursor_open(ptr::null(), plan, ptr::null_mut(), ptr::null(), true);
        pg_sys::PopActiveSnapshot();
        loop {
            pg_sys::SPI_cursor_fetch(portal, true, BATCH);
            let (result, count) = (pg_sys::SPI_tuptable, pg_sys::SPI_processed as usize);
            if count == 0 {
                break;
            }
            for nth in 0..count {
                let tuple = *(*result).vals.add(nth);
                let text = |column| copied(pg_sys::SPI_getvalue(tuple, (*result).tupdesc, column));
                let columns = 1..=(*(*result).tupdesc).natts;
                visit(
                    &memory.run(|| Vec::from_iter(columns.map(|it| text(it).unwrap_or_default()))),
                )?;
            }
            memory.reset();
            pg_sys::SPI_freetuptable(result);
        }
        pg_sys::SPI_cursor_close(portal);
        pg_sys::SPI_finish();
    }
    Ok(())
}
