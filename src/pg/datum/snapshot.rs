//! The committed rows at one moment, which transactions made them, and the chunks of TOASTed values.

use std::{ptr, slice};

use pgrx::pg_sys::{self, ScanOptions};
use walgate_core::error::Result;
use walgate_core::heap::tuple::UNLOGGED;
use walgate_core::model::{Oid, Xid, precedes};

use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::list;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::Index;

/// Registered with the server for as long as it lives, which is within one transaction.
pub struct Snapshot<'a> {
    raw: pg_sys::Snapshot,
    owner: pg_sys::ResourceOwner,
    _catalog: Catalog<'a>,
}

/// Which transactions had ended at one moment.
pub struct Visibility {
    xmax: Xid,
    in_progress: Vec<Xid>,
    next_xid: Xid,
}

/// A row where it is stored now.
pub struct LiveTuple<'a> {
    pub block: u32,
    pub offset: u16,
    pub xmin: Xid,
    /// In the form that `walgate_core::heap::tuple` reads.
    pub bytes: &'a [u8],
}

impl Visibility {
    /// Whether this top-level transaction had ended.
    pub fn has_ended(&self, xid: Xid) -> bool {
        precedes(xid, self.xmax) && !self.in_progress.contains(&xid)
    }

    pub fn is_running(&self, xid: Xid) -> bool {
        precedes(xid, self.next_xid) && !self.has_ended(xid)
    }
}

impl<'a> Snapshot<'a> {
    /// Of this moment, whatever the transaction's isolation level. It shows the caller's own
    /// changes only if asked to.
    pub fn take(catalog: Catalog<'a>, shows_own_changes: bool) -> (Self, Visibility) {
        // SAFETY: a transaction has a resource owner. Registering makes a copy, in which each list
        // has its count of xids. A standby keeps all of them in the second.
        unsafe {
            let raw = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
            if !shows_own_changes {
                (*raw).curcid = 0;
            }
            let lists =
                [((*raw).xip, (*raw).xcnt as usize), ((*raw).subxip, (*raw).subxcnt as usize)];
            let xids = |(list, count): (*mut pg_sys::TransactionId, usize)| {
                (0..count).map(move |index| list.add(index).read().into_inner())
            };
            let visibility = Visibility {
                xmax: (*raw).xmax.into_inner(),
                in_progress: lists.into_iter().flat_map(xids).collect(),
                next_xid: pg_sys::ReadNextFullTransactionId().value as Xid,
            };
            (Self { raw, owner: pg_sys::CurrentResourceOwner, _catalog: catalog }, visibility)
        }
    }

    /// Visits each row of the table itself, with no check of privileges.
    pub fn scan(&self, table: Oid, mut visit: impl FnMut(LiveTuple) -> Result<()>) -> Result<()> {
        let lock = pg_sys::AccessShareLock as i32;
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: the relation is locked and open throughout, and a tuple stays pinned until the
        // next. The server refuses a table that is not a heap. After an error, the transaction's
        // abort ends the scan.
        unsafe {
            let relation = pg_sys::table_open(table.into(), lock);
            let rows = pg_sys::heap_beginscan(
                relation,
                self.raw,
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

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        // SAFETY: the owner lasts as long as the statement, or until the process exits.
        unsafe {
            if !pg_sys::proc_exit_inprogress {
                pg_sys::UnregisterSnapshotFromOwner(self.raw, self.owner);
            }
        }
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
            let (index, any) =
                (Index::by_oid(toast, index.to_u32(), 1), &raw mut pg_sys::SnapshotAnyData);
            catalog.scan_tuples(any, index, value.into(), |tuple| visit(live(tuple)));
        }
        pg_sys::list_free(indexes);
        pg_sys::table_close(relation, lock);
    }
}

/// # Safety
/// The tuple's bytes stay in place while it is borrowed.
unsafe fn live(tuple: &pg_sys::HeapTupleData) -> LiveTuple<'_> {
    let pg_sys::ItemPointerData { ip_blkid, ip_posid } = tuple.t_self;
    // SAFETY: a tuple has `t_len` bytes, which include its header. Other processes change only the
    // part of the header that is left out here, and hint bits.
    unsafe {
        LiveTuple {
            block: u32::from(ip_blkid.bi_hi) << 16 | u32::from(ip_blkid.bi_lo),
            offset: ip_posid,
            xmin: pg_sys::HeapTupleHeaderGetRawXmin(tuple.t_data).into_inner(),
            bytes: &slice::from_raw_parts(tuple.t_data.cast(), tuple.t_len as usize)[UNLOGGED..],
        }
    }
}
