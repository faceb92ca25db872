//! Stands in for the one trigger that an undo must not pass by: that of a shared table.

use std::cell::Cell;

use pgrx::pg_sys;

use crate::pg::backend::local::Local;

/// It is given an open table, and a slot with the stored row that is about to be updated or deleted.
type Watcher = unsafe fn(pg_sys::Relation, *mut pg_sys::TupleTableSlot);

static WATCHER: Local<Cell<Option<Watcher>>> = Local(Cell::new(None));

pub(in crate::pg) fn install(watcher: Watcher) {
    WATCHER.set(Some(watcher));
}

/// # Safety
/// As a [`Watcher`] is promised.
#[inline]
pub(super) unsafe fn note_replaced(table: pg_sys::Relation, row: *mut pg_sys::TupleTableSlot) {
    if let Some(watcher) = WATCHER.get() {
        // SAFETY: the caller's promise.
        unsafe { watcher(table, row) };
    }
}
