//! A table's stored rows, for snapshots and backfills. Nothing here checks a privilege.

use std::{ptr, slice};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, HTSV_Result, ScanOptions};
use walgate_core::buffer;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Oid, Tid, Xid};

use super::relation::Relation;
use super::row::{Memory, Tuple};
use super::tuple::StoredTuple;
use super::versions::{fetch, tid_of};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::catalog::Catalog;

unsafe extern "C-unwind" {
    fn toast_flatten_tuple(
        tuple: pg_sys::HeapTuple,
        descriptor: pg_sys::TupleDesc,
    ) -> pg_sys::HeapTuple;
}

/// What has become of the version of a row at some TID.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// This transaction wrote it and has ended, and none has replaced it.
    Live(Xid),
    Inserting(Xid),
    Deleting,
    Gone,
}

/// An open table. The caller has locked it, or is decoding.
pub struct Heap<'a> {
    relation: Relation<'a>,
    memory: MemoryContext,
}

impl<'a> Heap<'a> {
    pub fn open(_: Catalog<'a>, table: Oid) -> Result<Self> {
        // SAFETY: the relation stays open until this is dropped, within the transaction.
        let relation = unsafe {
            let raw = pg_sys::RelationIdGetRelation(table.into());
            (!raw.is_null()).then(|| Relation::new(raw))
        };
        Ok(Self {
            relation: relation.ok_or(Error::NoSuchTable(table))?,
            memory: MemoryContext::new(c"walgate stored row"),
        })
    }

    pub fn relation(&self) -> Relation<'_> {
        self.relation
    }

    pub fn blocks(&self) -> u32 {
        // SAFETY: the relation is open.
        unsafe {
            pg_sys::RelationGetNumberOfBlocksInFork(
                self.relation.raw,
                pg_sys::ForkNumber::MAIN_FORKNUM,
            )
        }
    }

    /// # Safety
    /// `snapshot` is valid. `blocks`, if given, are a first block and a count within the table.
    unsafe fn scan(
        &mut self,
        snapshot: pg_sys::Snapshot,
        blocks: Option<(u32, u32)>,
        mut visit: impl FnMut(&Self, pg_sys::HeapTuple) -> Result<()>,
    ) -> Result<()> {
        let flags = ScanOptions::SO_TYPE_SEQSCAN
            | ScanOptions::SO_ALLOW_STRAT
            | ScanOptions::SO_ALLOW_PAGEMODE;
        // SAFETY: a tuple stays pinned until the next. The server refuses a table that is not a heap.
        // After an error, the transaction's abort ends the scan.
        unsafe {
            let rows = pg_sys::heap_beginscan(
                self.relation.raw,
                snapshot,
                0,
                ptr::null_mut(),
                ptr::null_mut(),
                flags,
            );
            blocks.inspect(|&(first, count)| pg_sys::heap_setscanlimits(rows, first, count));
            while let Some(tuple) =
                pg_sys::heap_getnext(rows, pg_sys::ScanDirection::ForwardScanDirection).as_mut()
            {
                check_for_interrupts();
                visit(self, tuple)?;
                self.memory.reset();
            }
            pg_sys::heap_endscan(rows);
        }
        Ok(())
    }

    /// Visits the rows that the calling statement's snapshot shows.
    pub fn for_each_visible(&mut self, mut visit: impl FnMut(Tuple) -> Result<()>) -> Result<()> {
        // SAFETY: a function runs under its statement's snapshot, which shows each of these tuples.
        unsafe {
            self.scan(pg_sys::GetActiveSnapshot(), None, |heap, raw| {
                let tuple = Tuple::new(raw, heap.relation, &heap.memory);
                heap.memory.run(|| tuple.map_or(Ok(()), |tuple| visit(tuple.live())))
            })
        }
    }

    /// The TIDs in these blocks that have a version of a row, live or not.
    pub fn tids(&mut self, first: u32, count: u32) -> Result<Vec<Tid>> {
        let (count, mut tids) = (count.min(self.blocks().saturating_sub(first)), vec![]);
        if count > 0 {
            // SAFETY: the blocks are within the table, and the tuple is valid while it is visited.
            unsafe {
                self.scan(&raw mut pg_sys::SnapshotAnyData, Some((first, count)), |_, tuple| {
                    tids.push(tid_of((*tuple).t_self));
                    Ok(())
                })?;
            }
        }
        Ok(tids)
    }

    /// With `copy`, a live version is added to that as a tuple that has all its values inside.
    ///
    /// There must be an active snapshot, which keeps a live version's TOASTed values from being removed.
    pub fn examine(&mut self, tid: Tid, copy: Option<&mut Vec<u8>>) -> Result<Fate> {
        // SAFETY: the tuple is judged and copied under its buffer's lock. The pin keeps it in place.
        let found = unsafe {
            fetch(self.relation.raw, &raw mut pg_sys::SnapshotAnyData, tid, |tuple, buffer| {
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_SHARE as i32);
                let writer = pg_sys::HeapTupleHeaderGetRawXmin(tuple.t_data).into_inner();
                let fate = match pg_sys::HeapTupleSatisfiesVacuum(
                    tuple,
                    pg_sys::FirstNormalTransactionId,
                    buffer,
                ) {
                    HTSV_Result::HEAPTUPLE_LIVE => Fate::Live(writer),
                    HTSV_Result::HEAPTUPLE_INSERT_IN_PROGRESS => Fate::Inserting(writer),
                    HTSV_Result::HEAPTUPLE_DELETE_IN_PROGRESS => Fate::Deleting,
                    _ => Fate::Gone,
                };
                let wants_copy = copy.is_some() && fate == Fate::Live(writer);
                let own = wants_copy.then(|| self.memory.run(|| pg_sys::heap_copytuple(tuple)));
                pg_sys::LockBuffer(buffer, pg_sys::BUFFER_LOCK_UNLOCK as i32);
                (fate, own)
            })
        };
        let (fate, own) = found.unwrap_or((Fate::Gone, None));
        if let (Some(mut tuple), Some(copy)) = (own, copy) {
            // SAFETY: the tuple is this relation's, and has `t_len` bytes.
            unsafe {
                if u32::from((*(*tuple).t_data).t_infomask) & pg_sys::HEAP_HASEXTERNAL != 0 {
                    let (stored, descriptor) = (tuple, self.relation.descriptor());
                    tuple = self
                        .memory
                        .run(|| pg_guard_ffi_boundary(|| toast_flatten_tuple(stored, descriptor)));
                }
                *copy = buffer::copy_of(slice::from_raw_parts(
                    (*tuple).t_data.cast(),
                    (*tuple).t_len as usize,
                ))?;
            }
            self.memory.reset();
        }
        Ok(fate)
    }

    /// As `FOR SHARE`, for the row that the active snapshot shows at `tid`. Returns where that is now.
    pub fn lock_latest(&self, tid: Tid) -> Option<Tid> {
        let (raw, mut failure) = (self.relation.raw, pg_sys::TM_FailureData::default());
        // SAFETY: the snapshot shows the version, and so keeps it and its successors from being pruned.
        unsafe {
            let snapshot = pg_sys::GetActiveSnapshot();
            let mut pointer = fetch(self.relation.raw, snapshot, tid, |tuple, _| tuple.t_self)?;
            let (lock, slot) =
                ((*(*raw).rd_tableam).tuple_lock?, pg_sys::table_slot_create(raw, ptr::null_mut()));
            let (command, flags) = (
                pg_sys::GetCurrentCommandId(true),
                pg_sys::TUPLE_LOCK_FLAG_FIND_LAST_VERSION as u8,
            );
            let (mode, policy) =
                (pg_sys::LockTupleMode::LockTupleShare, pg_sys::LockWaitPolicy::LockWaitBlock);
            let outcome = pg_guard_ffi_boundary(|| {
                lock(raw, &mut pointer, snapshot, slot, command, mode, policy, flags, &mut failure)
            });
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            (outcome == pg_sys::TM_Result::TM_Ok).then(|| tid_of(pointer))
        }
    }

    /// Lends tuples that were written to the table's present file and not rolled back. A backfill ensures
    /// that by keeping the table locked until its message has committed.
    pub fn with_copies<const N: usize, R>(
        &mut self,
        copies: [Option<StoredTuple>; N],
        f: impl for<'b> FnOnce([Option<Tuple<'b>>; N], Memory<'b>) -> Result<R>,
    ) -> Result<R> {
        // SAFETY: the server has written each tuple, and its copy is aligned.
        let result = self.memory.run(|| unsafe {
            let mut raw = copies.map(|tuple| tuple.map(StoredTuple::to_heap_tuple));
            let tuples =
                raw.each_mut().map(|raw| Tuple::new(raw.as_mut()?, self.relation, &self.memory));
            f(tuples, Memory { context: &self.memory, catalog: self.relation.catalog() })
        });
        self.memory.reset();
        result
    }

    /// As [`Self::with_copies`], for one.
    pub fn with_copy<R>(
        &mut self,
        copy: StoredTuple,
        f: impl FnOnce(Tuple) -> Result<R>,
    ) -> Result<R> {
        self.with_copies([Some(copy)], |[tuple], _| f(tuple.ok_or(Error::NoStream)?))
    }
}

impl Drop for Heap<'_> {
    fn drop(&mut self) {
        // SAFETY: the relation is open. After an error, the transaction's abort closes it.
        unsafe {
            if !std::thread::panicking() && !pg_sys::proc_exit_inprogress {
                pg_sys::RelationClose(self.relation.raw);
            }
        }
    }
}
