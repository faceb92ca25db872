//! Positions in the WAL that slots are read from.

use pgrx::pg_sys;

use super::compat;
use crate::model::Lsn;

const PAGE: u64 = pg_sys::XLOG_BLCKSZ as u64;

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

/// Where the record before the one at `start` ends: there, unless a page header lies between.
pub(in crate::pg) fn end_before(start: u64) -> u64 {
    let page = start - start % PAGE;
    // SAFETY: the setting is fixed when the server starts.
    let header = match page.is_multiple_of(unsafe { pg_sys::wal_segment_size } as u64) {
        true => size_of::<pg_sys::XLogLongPageHeaderData>(),
        false => size_of::<pg_sys::XLogPageHeaderData>(),
    };
    if start == page + header as u64 { page } else { start }
}
