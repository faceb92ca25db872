//! Every row of a table, in the order in which they are stored.

use std::ptr;

use pgrx::pg_sys::{self, ScanOptions};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Xid};

use super::key::{Key, PrimaryKey};
use super::subscription;
use crate::pg::backend::latch;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::writers;
use crate::pg::datum::relation::Relation;
use crate::pg::executor::{compat, slot};

/// Its writers are locked out until the transaction ends.
pub struct WholeTable<'a> {
    relation: Relation<'a>,
    owner: pg_sys::Oid,
}

impl<'a> WholeTable<'a> {
    /// Only for the table's owner. `None` for a relation that stores no rows.
    pub fn open(catalog: Catalog<'a>, table: Oid) -> Result<Option<Self>> {
        let owner = subscription::owner_of(catalog, table).ok_or(Error::NoSuchTable(table))?;
        if !catalog.has_privileges_of(owner.to_u32()) {
            return Err(Error::Denied("to restate the rows of another role's table".into()));
        }
        // SAFETY: the relation stays open until the value is dropped.
        unsafe {
            let raw = pg_sys::table_open(table.into(), pg_sys::ShareRowExclusiveLock as i32);
            let opened = Self { relation: Relation::new(raw), owner };
            Ok(((*(*raw).rd_rel).relkind as u8 == b'r').then_some(opened))
        }
    }

    pub fn relation(&self) -> Relation<'_> {
        self.relation
    }

    /// It reads no value, so it also works between an `ALTER TABLE` and its rewrite.
    pub fn each_writer(&self, mut visit: impl FnMut(Xid)) {
        _ = self.scan(u64::MAX, |tuple, _| {
            visit(writers(tuple)[0]);
            Ok(())
        });
    }

    /// Updates up to `most` rows to what they are, with no trigger firing. `before` is shown each one's writer and key.
    pub fn write_again(
        &self,
        most: u64,
        mut before: impl FnMut(Xid, &Key) -> Result<()>,
    ) -> Result<()> {
        let key = PrimaryKey::of(self.relation)?;
        // SAFETY: the slot has the table's descriptor, and the scan keeps the tuple that its values point
        // into. After an error, the transaction's abort makes another context current, and frees the rest.
        unsafe {
            let state = pg_sys::CreateExecutorState();
            let outer = (&raw mut pg_sys::CurrentMemoryContext).replace((*state).es_query_cxt);
            let descriptor = (*self.relation.raw).rd_att;
            let result = compat::open_result_relation(state, self.relation.raw, []);
            let row =
                pg_sys::ExecInitExtraTupleSlot(state, descriptor, &raw const pg_sys::TTSOpsVirtual);
            let memory = (*pg_sys::MakePerTupleExprContext(state)).ecxt_per_tuple_memory;
            let written = self.as_owner(|| {
                self.scan(most, |tuple, snapshot| {
                    let scanning = (&raw mut pg_sys::CurrentMemoryContext).replace(memory);
                    let (values, nulls) = slot::fresh_row(row);
                    pg_sys::heap_deform_tuple(
                        tuple,
                        descriptor,
                        values.as_mut_ptr(),
                        nulls.as_mut_ptr(),
                    );
                    before(
                        writers(tuple)[0],
                        &key.in_slot(row).ok_or(Error::MismatchedDeclaration)?,
                    )?;
                    let mut place = tuple.t_self;
                    compat::update_row((state, result), &mut place, row, snapshot);
                    pg_sys::ExecStoreAllNullTuple(row);
                    pg_sys::CurrentMemoryContext = scanning;
                    pg_sys::MemoryContextReset(memory);
                    Ok(())
                })
            });
            pg_sys::CurrentMemoryContext = outer;
            written?;
            pg_sys::ExecCloseIndices(result);
            pg_sys::ExecResetTupleTable((*state).es_tupleTable, false);
            pg_sys::FreeExecutorState(state);
            pg_sys::CommandCounterIncrement();
        }
        Ok(())
    }

    /// As the server builds an index, so that the functions of an index gain no other role's rights.
    fn as_owner<R>(&self, f: impl FnOnce() -> R) -> R {
        let mut user = pg_sys::InvalidOid;
        let mut context = 0;
        // SAFETY: the calls are paired. After an error, the transaction's abort restores the user and the settings.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            pg_sys::SetUserIdAndSecContext(
                self.owner,
                context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32,
            );
            let level = pg_sys::NewGUCNestLevel();
            let result = f();
            pg_sys::AtEOXact_GUC(false, level);
            pg_sys::SetUserIdAndSecContext(user, context);
            result
        }
    }

    /// From the first page on, and with all that has committed, as a rewrite reads a table.
    fn scan(
        &self,
        most: u64,
        mut visit: impl FnMut(&mut pg_sys::HeapTupleData, pg_sys::Snapshot) -> Result<()>,
    ) -> Result<()> {
        let options = ScanOptions::SO_TYPE_SEQSCAN | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: the relation is open, and the server refuses one that is no heap before it reads a
        // tuple. After an error, the transaction's abort ends the scan.
        unsafe {
            pg_sys::CommandCounterIncrement();
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
            let scan = pg_sys::heap_beginscan(
                self.relation.raw,
                snapshot,
                0,
                ptr::null_mut(),
                ptr::null_mut(),
                options,
            );
            for _ in 0..most {
                latch::check_for_interrupts();
                let forward = pg_sys::ScanDirection::ForwardScanDirection;
                let Some(tuple) = pg_sys::heap_getnext(scan, forward).as_mut() else { break };
                visit(tuple, snapshot)?;
            }
            pg_sys::heap_endscan(scan);
            pg_sys::UnregisterSnapshot(snapshot);
        }
        Ok(())
    }
}

impl Drop for WholeTable<'_> {
    fn drop(&mut self) {
        // After an error, the transaction's abort closes it.
        if !std::thread::panicking() {
            // SAFETY: it is open.
            unsafe { pg_sys::table_close(self.relation.raw, pg_sys::NoLock as i32) };
        }
    }
}
