//! Positions in the WAL that slots are read from.

use pgrx::pg_sys;
use walgate_core::model::Lsn;

use super::compat;
use crate::pg::internals::required::record::end_before;

/// How far the WAL can be decoded now.
pub fn end() -> Lsn {
    // SAFETY: each function is called in the state that it is for.
    Lsn(unsafe {
        match pg_sys::RecoveryInProgress() {
            true => pg_sys::GetXLogReplayRecPtr(std::ptr::null_mut()),
            false => compat::flushed_wal(),
        }
    })
}

/// How much WAL a standby has received beyond [`end`].
pub fn unreplayed_bytes() -> u64 {
    if !is_standby() {
        return 0;
    }
    // SAFETY: the function takes null for what is not wanted.
    let received =
        unsafe { pg_sys::GetWalRcvFlushRecPtr(std::ptr::null_mut(), std::ptr::null_mut()) };
    received.saturating_sub(end().0)
}

/// Where the WAL ends that has the commit of every transaction that is visible.
pub fn visible_end() -> Lsn {
    // A commit is visible while its record is still being replayed. PostgreSQL 14 does not say which that is.
    #[cfg(not(feature = "pg14"))]
    // SAFETY: each function is called in the state that it is for.
    unsafe {
        unsafe extern "C-unwind" {
            fn GetCurrentReplayRecPtr(timeline: *mut u32) -> u64;
        }
        if pg_sys::RecoveryInProgress() {
            let [mut replayed_on, mut current_on] = [0; 2];
            let replayed = pg_sys::GetXLogReplayRecPtr(&mut replayed_on);
            let current =
                pg_sys::ffi::pg_guard_ffi_boundary(|| GetCurrentReplayRecPtr(&mut current_on));
            return Lsn(if current_on == replayed_on { current.max(replayed) } else { replayed });
        }
    }
    end()
}

/// The end of the last record so far. Unlike [`end`], it is never inside one.
pub fn next_record() -> Lsn {
    // SAFETY: only a primary inserts records.
    unsafe {
        if pg_sys::RecoveryInProgress() {
            end()
        } else {
            Lsn(end_before(pg_sys::GetXLogInsertRecPtr()))
        }
    }
}

/// Moves [`end`] past every commit that is visible, with `synchronous_commit` off too.
pub fn flush() {
    // SAFETY: a primary can flush to the end of any record.
    unsafe {
        if !pg_sys::RecoveryInProgress() {
            pg_sys::XLogFlush(end_before(pg_sys::GetXLogInsertRecPtr()));
        }
    }
}

/// Has a primary write a list of its running transactions now, as it does every 15 seconds.
pub fn list_running_transactions() {
    if !is_standby() {
        // SAFETY: a primary can write the record, and flush to its end.
        unsafe { pg_sys::XLogFlush(pg_sys::LogStandbySnapshot()) };
    }
}

/// Whether another record lies between one that ends at `end` and one that starts at `start`.
pub fn has_record_between(end: Lsn, start: Lsn) -> bool {
    end.0 < end_before(start.0)
}

/// The redo point of the checkpoint that last started. `None` on a standby, which starts none.
pub fn redo_point() -> Option<Lsn> {
    // SAFETY: the functions have no preconditions.
    unsafe { (!pg_sys::RecoveryInProgress()).then(|| Lsn(pg_sys::GetRedoRecPtr())) }
}

/// Asks for a checkpoint, as `pg_basebackup` does, and does not wait for it.
pub fn request_checkpoint(is_fast: bool) {
    unsafe extern "C-unwind" {
        fn RequestCheckpoint(flags: std::ffi::c_int);
    }
    let flags = pg_sys::CHECKPOINT_FORCE | if is_fast { pg_sys::CHECKPOINT_IMMEDIATE } else { 0 };
    // SAFETY: the function only signals the checkpointer.
    unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| RequestCheckpoint(flags as _)) };
}

/// The redo point of the last checkpoint or restartpoint, from which the server retains the WAL anyway.
pub fn last_redo() -> Lsn {
    // SAFETY: the function has no preconditions.
    Lsn(unsafe { pg_sys::GetRedoRecPtr() })
}

/// A standby's own setting says nothing of the WAL that it gets.
pub fn lacks_page_images() -> bool {
    // SAFETY: a backend has one thread.
    !is_standby() && unsafe { !pg_sys::fullPageWrites }
}

/// `max_wal_size`, in bytes.
pub fn max_size() -> u64 {
    // SAFETY: a backend has one thread.
    u64::from(unsafe { pg_sys::max_wal_size_mb }.unsigned_abs()) << 20
}

/// `max_slot_wal_keep_size`, in bytes.
pub fn max_slot_keep_size() -> Option<u64> {
    // SAFETY: a backend has one thread.
    u64::try_from(unsafe { pg_sys::max_slot_wal_keep_size_mb }).ok().map(|it| it << 20)
}

pub fn is_standby() -> bool {
    // SAFETY: the function has no preconditions.
    unsafe { pg_sys::RecoveryInProgress() }
}
