//! What tells this server's WAL from any other, and writing a mark to it.

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::Lsn;
use walgate_core::wal::mark::Mark;

use crate::pg::backend::list;
use crate::pg::backend::memory::MemoryContext;

pub const PAGE_SIZE: u64 = pg_sys::XLOG_BLCKSZ as u64;

pub fn segment_size() -> u64 {
    // SAFETY: the setting is fixed when the server starts.
    unsafe { pg_sys::wal_segment_size as u64 }
}

pub fn system_identifier() -> u64 {
    // SAFETY: the function has no preconditions.
    unsafe { pg_sys::GetSystemIdentifier() }
}

/// The timelines of this server's history, newest first, each with the position where it begins.
pub fn timelines() -> Vec<(u32, Lsn)> {
    #[repr(C)]
    struct TimeLineHistoryEntry {
        timeline: u32,
        begin: u64,
        _end: u64,
    }
    unsafe extern "C-unwind" {
        fn readTimeLineHistory(timeline: u32) -> *mut pg_sys::List;
    }
    // SAFETY: each function is called in the state that it is for, and the list has such entries.
    MemoryContext::new(c"walgate timelines").run(|| unsafe {
        let mut current = 0;
        if pg_sys::RecoveryInProgress() {
            pg_sys::GetXLogReplayRecPtr(&mut current);
        } else {
            current = cfg_select! {
                feature = "pg14" => pg_sys::ThisTimeLineID,
                _ => pg_sys::GetWALInsertionTimeLine(),
            };
        }
        let history = list::cells(pg_guard_ffi_boundary(|| readTimeLineHistory(current)));
        let entries = history.iter().map(|cell| &*cell.ptr_value.cast::<TimeLineHistoryEntry>());
        entries.map(|entry| (entry.timeline, Lsn(entry.begin))).collect()
    })
}

/// The mark belongs to the current subtransaction.
pub fn write_mark(mark: &Mark) {
    let mut content = mark.encode();
    // SAFETY: the server copies the bytes. It raises an error where it can assign no xid.
    unsafe {
        pg_sys::GetCurrentTransactionId();
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(content.as_mut_ptr().cast(), content.len() as _);
        pg_sys::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, pg_sys::XLOG_NOOP as u8);
    }
}
