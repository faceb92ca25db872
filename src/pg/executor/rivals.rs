//! Finds the row that a unique index would refuse another for, as `ON CONFLICT` does.

use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::Tid;

use crate::pg::datum::versions::tid_of;

/// A table's unique indexes, other than its primary key and those that are deferrable.
#[derive(Clone, Copy)]
pub(super) struct Rivals {
    result: *mut pg_sys::ResultRelInfo,
    indexes: *mut pg_sys::List,
}

impl Rivals {
    /// # Safety
    /// The table's indexes are open, and the current memory lasts as long as they do.
    pub unsafe fn new(result: *mut pg_sys::ResultRelInfo) -> Self {
        let mut indexes = ptr::null_mut();
        // SAFETY: the caller's promise. A unique index with no exclusion operators is a btree.
        unsafe {
            for nth in 0..(*result).ri_NumIndices as usize {
                let index = *(*result).ri_IndexRelationDescs.add(nth);
                let info = *(*result).ri_IndexRelationInfo.add(nth);
                let form = &*(*index).rd_index;
                let is_btree = (*info).ii_ExclusionOps.is_null();
                let is_key = form.indisprimary && is_btree;
                if form.indisunique && form.indimmediate && form.indisready && !is_key {
                    if is_btree {
                        pg_sys::BuildSpeculativeIndexInfo(index, info);
                    }
                    indexes = pg_sys::lappend_oid(indexes, (*index).rd_id);
                }
            }
        }
        Self { result, indexes }
    }

    pub fn is_empty(self) -> bool {
        self.indexes.is_null()
    }

    /// # Safety
    /// There is an index, the indexes are still open under `state`, and the slot has a row of the table.
    pub unsafe fn find(
        self,
        state: *mut pg_sys::EState,
        slot: *mut pg_sys::TupleTableSlot,
    ) -> Option<Tid> {
        let mut rival = pg_sys::ItemPointerData::default();
        // SAFETY: the caller's promise. A zeroed pointer stands for no row.
        let is_free = unsafe {
            pg_sys::ExecCheckIndexConstraints(
                self.result,
                slot,
                state,
                &mut rival,
                #[cfg(feature = "pg18")]
                &mut pg_sys::ItemPointerData::default(),
                self.indexes,
            )
        };
        (!is_free).then(|| tid_of(rival))
    }
}
