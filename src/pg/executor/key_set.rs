//! The values of a foreign key that writes have brought or taken away, for one query to check them all.

use std::ffi::CString;

use pgrx::pg_sys::{self, Datum, TupleTableSlot};
use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::schema::TableSchema;

use super::slot;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;
use crate::pg::datum::stored::StoredType;

const KILOBYTES_IN_MEMORY: i32 = 256;

/// Which end of a foreign key a table is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The keys of its new rows are collected.
    Referencing { matches_full: bool },
    /// The keys of its old rows are collected.
    Referenced,
}

pub struct KeySet {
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
    pub fn new(catalog: Catalog, table: &TableSchema, numbers: &[i16], side: Side) -> Self {
        let memory = MemoryContext::new(c"walgate keys");
        let columns = Vec::from_iter(numbers.iter().map(|&it| &table.columns[it as usize - 1]));
        // SAFETY: lookups by oid. Each attribute of the descriptor is given a type.
        let (descriptor, store) = memory.run(|| unsafe {
            let descriptor = pg_sys::CreateTemplateTupleDesc(numbers.len() as i32);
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

    /// # Safety
    /// The slots have rows of `table`, which is the set's own or one of its partitions.
    pub(super) unsafe fn note(
        &mut self,
        table: &TableSchema,
        old: Option<*mut TupleTableSlot>,
        new: Option<*mut TupleTableSlot>,
    ) {
        let (kept, other) = if self.side == Side::Referenced { (old, new) } else { (new, old) };
        let Some(kept) = kept else { return };
        if self.table != table.oid {
            self.table = table.oid;
            self.positions = self.names.iter().filter_map(|it| table.position_of(it)).collect();
            assert_eq!(self.positions.len(), self.names.len(), "a partition lacks a column");
        }
        // SAFETY: the caller's promise. The store copies the values.
        self.row_memory.run(|| unsafe {
            let key = |slot| -> Vec<Option<Datum>> {
                let (values, nulls) = slot::values(slot);
                self.positions.iter().map(|&at| (!nulls[at]).then_some(values[at])).collect()
            };
            let key_values = key(kept);
            let is_same =
                |((a, b), ty): ((&Option<Datum>, Option<Datum>), &StoredType)| match (*a, b) {
                    (Some(a), Some(b)) => ty.with_bytes(a, |a| ty.with_bytes(b, |b| a == b)),
                    (a, b) => a == b,
                };
            let needs_parent = match self.side {
                Side::Referencing { matches_full: true } => key_values.iter().any(Option::is_some),
                _ => key_values.iter().all(Option::is_some),
            };
            let is_unchanged =
                |other| key_values.iter().zip(key(other)).zip(&self.types).all(is_same);
            if needs_parent && !other.is_some_and(is_unchanged) {
                let mut nulls = Vec::from_iter(key_values.iter().map(Option::is_none));
                let mut values = Vec::from_iter(key_values.iter().map(|it| it.unwrap_or(0.into())));
                let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                pg_sys::tuplestore_putvalues(self.store, self.descriptor, values, nulls);
                self.count += 1;
            }
        });
        self.row_memory.reset();
    }

    /// Runs a query in which the relation `keys` has the columns `k1`, `k2` and so on.
    pub fn query(&self, catalog: Catalog, query: &[u8]) -> Result<Vec<Vec<Vec<u8>>>> {
        let mut relation = pg_sys::EphemeralNamedRelationData {
            md: pg_sys::EphemeralNamedRelationMetadataData {
                name: c"keys".as_ptr().cast_mut(),
                reliddesc: pg_sys::InvalidOid,
                tupdesc: self.descriptor,
                enrtype: pg_sys::EphemeralNameRelationType::ENR_NAMED_TUPLESTORE,
                enrtuples: self.count as f64,
            },
            reldata: self.store.cast(),
        };
        // SAFETY: the store has rows of that descriptor, and both outlive the query.
        unsafe { catalog.execute_with(query, &mut relation) }
    }

    /// Removes its temporary file. After an error, the transaction's abort does.
    pub fn close(self) {
        // SAFETY: the store is alive, and is not used again.
        unsafe { pg_sys::tuplestore_end(self.store) };
    }
}
