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

/// Moves [`end`] past every commit that is visible, with `synchronous_commit` off too.
pub fn flush() {
    // SAFETY: a primary can flush to the end of any record.
    unsafe {
        if !pg_sys::RecoveryInProgress() {
            pg_sys::XLogFlush(end_before(pg_sys::GetXLogInsertRecPtr()));
        }
    }
}

/// Whether another record lies between one that ends at `end` and one that starts at `start`.
pub fn has_record_between(end: Lsn, start: Lsn) -> bool {
    end.0 < end_before(start.0)
}
