//! The check of a deferrable unique or exclusion constraint, which the server leaves to a trigger.

use pgrx::pg_sys::{self, IndexUniqueCheck};
use walgate_core::error::Result;
use walgate_core::model::{Oid, Tid};
use walgate_core::schema::TableSchema;

use super::find::Finder;
use crate::pg::catalog::Catalog;

/// Raises the server's error if one of the rows still has a duplicate in this index of the table.
pub fn recheck(
    catalog: Catalog,
    table: &TableSchema,
    index: Oid,
    rows: impl Iterator<Item = Tid>,
) -> Result<()> {
    // SAFETY: this follows the server's `unique_key_recheck`. The arrays have room for any index.
    Finder::with(catalog, table, |finder| unsafe {
        let lock = pg_sys::RowExclusiveLock as i32;
        let heap = finder.relation;
        let index = pg_sys::index_open(index.into(), lock);
        let info = pg_sys::BuildIndexInfo(index);
        let state = pg_sys::CreateExecutorState();
        let context = pg_sys::MakePerTupleExprContext(state);
        let mut values = [pg_sys::Datum::null(); pg_sys::INDEX_MAX_KEYS as usize];
        let mut nulls = [false; pg_sys::INDEX_MAX_KEYS as usize];
        let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
        for tid in rows {
            if finder.by_tid(tid).is_none() {
                continue;
            }
            let slot = finder.found_slot();
            let mut tid = (*slot).tts_tid;
            (*context).ecxt_scantuple = slot;
            pg_sys::FormIndexDatum(info, slot, state, values, nulls);
            if (*info).ii_ExclusionOps.is_null() {
                let existing = IndexUniqueCheck::UNIQUE_CHECK_EXISTING;
                pg_sys::index_insert(index, values, nulls, &mut tid, heap, existing, false, info);
            } else {
                pg_sys::check_exclusion_constraint(
                    heap, index, info, &mut tid, values, nulls, state, false,
                );
            }
            pg_sys::MemoryContextReset((*context).ecxt_per_tuple_memory);
        }
        pg_sys::FreeExecutorState(state);
        pg_sys::index_close(index, lock);
        Ok(())
    })
}
