//! Finding a catalog's present rows, and writing them.

use std::ptr;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::Tid;

use super::description::SystemCatalog;
use super::row::Row;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::scan_rows;
use crate::pg::datum::stored::StoredType;
use crate::pg::datum::tuple::{PlainValue, StoredTuple};
use crate::pg::datum::versions::{item_pointer, tid_of};

impl Catalog<'_> {
    /// The present rows whose key starts with these oids or numbers.
    pub fn rows_by_numbers(self, of: &Rc<SystemCatalog>, key: &[u32]) -> Result<Vec<(Tid, Row)>> {
        let mut keys = vec![];
        for (&position, &number) in of.index.1.iter().zip(key) {
            let (equals, value) = match of.layouts[position].length {
                Some(2) => (pg_sys::F_INT2EQ, (number as i16).into()),
                Some(4) => (pg_sys::F_OIDEQ, number.into()),
                _ => break,
            };
            let mut condition = pg_sys::ScanKeyData::default();
            let (column, strategy) = (position as i16 + 1, pg_sys::BTEqualStrategyNumber as u16);
            // SAFETY: in a catalog's key, a column of either length is an integer or an oid.
            unsafe { pg_sys::ScanKeyInit(&mut condition, column, strategy, equals.into(), value) };
            keys.push(condition);
        }
        let mut found = vec![];
        // SAFETY: the keys are the index's first columns, and a tuple stays pinned while it is visited.
        unsafe {
            scan_rows(ptr::null_mut(), of.oid, Some(of.index.0), &mut keys, |tuple| {
                let row = Row::new(self, of, StoredTuple::of(tuple), |_| Ok(None));
                found.push((tid_of(tuple.t_self), row));
            });
        }
        let lost = || Error::UnreadableWal(format!("a row of {} lacks a TOASTed value", of.name));
        found.into_iter().map(|(tid, row)| Ok((tid, row?.ok_or_else(lost)?))).collect()
    }

    /// The present rows that have this one's key.
    pub fn rows_like(self, row: &Row) -> Result<Vec<(Tid, Row)>> {
        let numbers = Vec::from_iter(row.of.index.1.iter().map(|&it| row.number_at(it)));
        let mut found = self.rows_by_numbers(&row.of, &numbers)?;
        found.retain(|(_, other)| row.of.key.iter().all(|&it| other.at(it) == row.at(it)));
        Ok(found)
    }

    /// Lets the calling transaction see what it has written.
    pub fn next_command(self) {
        // SAFETY: a transaction is open.
        unsafe { pg_sys::CommandCounterIncrement() };
    }
}

/// An open catalog. Its writes keep its indexes, and invalidate the caches as any DDL does.
pub struct CatalogWriter {
    oid: walgate_core::model::Oid,
    relation: pg_sys::Relation,
    indexes: pg_sys::CatalogIndexState,
    memory: MemoryContext,
}

impl CatalogWriter {
    /// After an error, the transaction's abort closes the catalog.
    pub fn with(
        _: Catalog,
        of: &SystemCatalog,
        f: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let lock = pg_sys::RowExclusiveLock as i32;
        // SAFETY: the relation and its indexes are open for as long as the writer lives.
        unsafe {
            let relation = pg_sys::table_open(of.oid.into(), lock);
            let indexes = pg_sys::CatalogOpenIndexes(relation);
            let memory = MemoryContext::new(c"walgate catalog row");
            f(&mut Self { oid: of.oid, relation, indexes, memory })?;
            pg_sys::CatalogCloseIndexes(indexes);
            pg_sys::table_close(relation, lock);
        }
        Ok(())
    }

    pub fn insert(&mut self, row: &Row) -> Result<()> {
        let (relation, indexes) = (self.relation, self.indexes);
        // SAFETY: the tuple is a row of this catalog.
        self.with_tuple(row, |it| unsafe {
            pg_sys::CatalogTupleInsertWithInfo(relation, it, indexes)
        })
    }

    /// `tid` is where this catalog has the row now.
    pub fn update(&mut self, tid: Tid, row: &Row) -> Result<()> {
        let (relation, indexes, mut tid) = (self.relation, self.indexes, item_pointer(tid));
        // SAFETY: the tuple is a row of this catalog. The server raises an error if the old one has changed.
        self.with_tuple(row, |it| unsafe {
            pg_sys::CatalogTupleUpdateWithInfo(relation, &mut tid, it, indexes)
        })
    }

    /// `tid` is where this catalog has a row now.
    pub fn delete(&mut self, tid: Tid) {
        check_for_interrupts();
        // SAFETY: the server raises an error if the row has changed.
        unsafe { pg_sys::CatalogTupleDelete(self.relation, &mut item_pointer(tid)) };
    }

    fn with_tuple(&mut self, row: &Row, write: impl FnOnce(pg_sys::HeapTuple)) -> Result<()> {
        check_for_interrupts();
        if row.of.oid != self.oid {
            return Err(Error::MismatchedDeclaration);
        }
        // SAFETY: the catalog is open, and the row has a valid value or a null for each of its columns.
        let outcome = self.memory.run(|| unsafe {
            let descriptor = (*self.relation).rd_att;
            let (mut values, mut nulls) = (vec![], vec![]);
            for (position, column) in
                pgrx::PgTupleDesc::from_pg_unchecked(descriptor).iter().enumerate()
            {
                let value = row.at(position).map(|it| PlainValue::new(it.into()));
                let datum = value.map(|it| StoredType::of(column).datum(&it)).transpose()?;
                nulls.push(datum.is_none());
                values.push(datum.unwrap_or(Datum::null()));
            }
            write(pg_sys::heap_form_tuple(descriptor, values.as_mut_ptr(), nulls.as_mut_ptr()));
            Ok(())
        });
        self.memory.reset();
        outcome
    }
}
