//! The versions of rows that a table has: those that a snapshot shows, and dead ones.

use std::ptr;

use pgrx::pg_sys::{self, ScanOptions};
use walgate_core::error::Result;
use walgate_core::model::{Oid, Tid, Xid};

use super::tuple::{OwnedTuple, StoredTuple};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::list;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::{Index, writers};
use crate::pg::catalog::snapshot::Snapshot;

/// A row where it is stored now.
pub struct LiveTuple<'a> {
    pub tid: Tid,
    pub xmin: Xid,
    pub tuple: StoredTuple<'a>,
}

impl Snapshot<'_> {
    /// Visits each row of the table itself, with no check of privileges.
    pub fn scan(
        &self,
        table: Oid,
        shows_own_changes: bool,
        mut visit: impl FnMut(LiveTuple) -> Result<()>,
    ) -> Result<()> {
        let lock = pg_sys::AccessShareLock as i32;
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: the relation is locked and open throughout, and a tuple stays pinned until the
        // next. The copy of the snapshot shares its arrays, and only this scan uses it. The server
        // refuses a table that is not a heap. After an error, the transaction's abort ends the scan.
        unsafe {
            let mut snapshot = *self.raw;
            if !shows_own_changes {
                snapshot.curcid = 0;
            }
            let relation = pg_sys::table_open(table.into(), lock);
            let rows = pg_sys::heap_beginscan(
                relation,
                &mut snapshot,
                0,
                ptr::null_mut(),
                ptr::null_mut(),
                flags,
            );
            let forward = pg_sys::ScanDirection::ForwardScanDirection;
            while let Some(tuple) = pg_sys::heap_getnext(rows, forward).as_ref() {
                check_for_interrupts();
                visit(live(tuple))?;
            }
            pg_sys::heap_endscan(rows);
            pg_sys::table_close(relation, lock);
        }
        Ok(())
    }
}

/// Visits the chunks of one value that a TOAST table still has, deleted or not.
pub fn scan_chunks(catalog: Catalog, toast: Oid, value: Oid, mut visit: impl FnMut(LiveTuple)) {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: the list is a copy that holds oids. A TOAST table's index starts with `chunk_id`, an
    // oid, and a tuple stays pinned while it is visited.
    unsafe {
        let relation = pg_sys::table_open(toast.into(), lock);
        let indexes = pg_sys::RelationGetIndexList(relation);
        let mut oids = list::cells(indexes).iter().map(|cell| cell.oid_value);
        if let Some(index) = oids.find(|&index| pg_sys::get_index_isvalid(index)) {
            let index = Index::by_oid(toast, index.to_u32(), 1);
            let any = &raw mut pg_sys::SnapshotAnyData;
            catalog.scan_tuples(any, index, value.into(), |tuple| visit(live(tuple)));
        }
        pg_sys::list_free(indexes);
        pg_sys::table_close(relation, lock);
    }
}

/// Copies to `out` the version at `tid` that `deleter` has replaced or deleted, if it has not been
/// pruned yet. Returns whether it has done so.
pub fn fetch_dead(_: Catalog, table: Oid, tid: Tid, deleter: Xid, out: &mut OwnedTuple) -> bool {
    let lock = pg_sys::AccessShareLock as i32;
    // SAFETY: the block is within the table, which the lock keeps from being cut.
    unsafe {
        let relation = pg_sys::table_open(table.into(), lock);
        let blocks =
            pg_sys::RelationGetNumberOfBlocksInFork(relation, pg_sys::ForkNumber::MAIN_FORKNUM);
        let copy = |tuple: &mut pg_sys::HeapTupleData, _| {
            (writers(tuple)[1] == deleter).then(|| out.set(StoredTuple::of(tuple)))
        };
        let any = &raw mut pg_sys::SnapshotAnyData;
        let is_found = tid.block < blocks && fetch(relation, any, tid, copy).flatten().is_some();
        pg_sys::table_close(relation, lock);
        is_found
    }
}

/// Runs `f` on the version at `tid`, if `snapshot` shows one, with its buffer pinned.
///
/// # Safety
/// `table` is an open heap, and `snapshot` is valid.
pub(in crate::pg) unsafe fn fetch<R>(
    table: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    tid: Tid,
    f: impl FnOnce(&mut pg_sys::HeapTupleData, pg_sys::Buffer) -> R,
) -> Option<R> {
    let mut tuple = pg_sys::HeapTupleData { t_self: item_pointer(tid), ..Default::default() };
    let mut buffer = 0;
    // SAFETY: the server checks the offset, and raises an error for a block beyond the table's end.
    unsafe {
        let is_found = cfg_select! {
            feature = "pg14" => pg_sys::heap_fetch(table, snapshot, &mut tuple, &mut buffer),
            _ => pg_sys::heap_fetch(table, snapshot, &mut tuple, &mut buffer, false),
        };
        is_found.then(|| {
            let result = f(&mut tuple, buffer);
            pg_sys::ReleaseBuffer(buffer);
            result
        })
    }
}

#[inline]
pub(in crate::pg) fn item_pointer(tid: Tid) -> pg_sys::ItemPointerData {
    let mut pointer = pg_sys::ItemPointerData::default();
    pgrx::itemptr::item_pointer_set_all(&mut pointer, tid.block, tid.offset);
    pointer
}

#[inline]
pub(in crate::pg) fn tid_of(pointer: pg_sys::ItemPointerData) -> Tid {
    let (block, offset) = pgrx::itemptr::item_pointer_get_both(pointer);
    Tid::new(block, offset)
}

/// # Safety
/// The tuple's bytes stay in place while it is borrowed.
unsafe fn live(tuple: &pg_sys::HeapTupleData) -> LiveTuple<'_> {
    // SAFETY: the caller's promise.
    let stored = unsafe { StoredTuple::of(tuple) };
    LiveTuple { tid: tid_of(tuple.t_self), xmin: writers(tuple)[0], tuple: stored }
}
