//! What tells this server's WAL from any other, and writing a mark to it.

use std::ffi::c_char;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::Lsn;
use walgate_core::note::Author;
use walgate_core::wal::mark::{self, Mark};

use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::{c_string, copied};
use crate::pg::backend::{list, setting, worker};

pub const PAGE_SIZE: u64 = pg_sys::XLOG_BLCKSZ as u64;

pub fn segment_size() -> u64 {
    // SAFETY: the setting is fixed when the server starts.
    unsafe { pg_sys::wal_segment_size as u64 }
}

pub fn system_identifier() -> u64 {
    // SAFETY: the function has no preconditions.
    unsafe { pg_sys::GetSystemIdentifier() }
}

pub fn is_minimal() -> bool {
    // SAFETY: the setting is fixed when the server starts.
    unsafe { pg_sys::wal_level == pg_sys::WalLevel::WAL_LEVEL_MINIMAL as i32 }
}

pub fn has_restore_command() -> bool {
    setting::value(c"restore_command").is_some_and(|it| !it.trim_ascii().is_empty())
}

/// The shell command that fetches a segment to `path`.
pub fn restore_command(segment: &str, path: &str) -> Vec<u8> {
    unsafe extern "C-unwind" {
        fn BuildRestoreCommand(
            command: *const c_char,
            path: *const c_char,
            name: *const c_char,
            last_restartpoint: *const c_char,
        ) -> *mut c_char;
    }
    let command = c_string(&setting::value(c"restore_command").unwrap_or_default());
    let [path, name] = [path, segment].map(|it| c_string(it.as_bytes()));
    // A command may remove what is older than `%r`, and nothing is older than this.
    let none = c"000000000000000000000000";
    // SAFETY: the server takes and returns C strings.
    let built = MemoryContext::new(c"walgate restore_command").run(|| unsafe {
        copied(pg_guard_ffi_boundary(|| {
            BuildRestoreCommand(command.as_ptr(), path.as_ptr(), name.as_ptr(), none.as_ptr())
        }))
    });
    built.unwrap_or_default()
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
    // SAFETY: the list has such entries.
    MemoryContext::new(c"walgate timelines").run(|| unsafe {
        let current = timeline();
        let history = list::cells(pg_guard_ffi_boundary(|| readTimeLineHistory(current)));
        let entries = history.iter().map(|cell| &*cell.ptr_value.cast::<TimeLineHistoryEntry>());
        entries.map(|entry| (entry.timeline, Lsn(entry.begin))).collect()
    })
}

/// The timeline that this server writes or replays.
pub fn timeline() -> u32 {
    // SAFETY: each function is called in the state that it is for.
    unsafe {
        let mut current = 0;
        if pg_sys::RecoveryInProgress() {
            pg_sys::GetXLogReplayRecPtr(&mut current);
        } else {
            current = cfg_select! {
                feature = "pg14" => pg_sys::ThisTimeLineID,
                _ => pg_sys::GetWALInsertionTimeLine(),
            };
        }
        current
    }
}

/// The mark belongs to the current subtransaction.
pub fn write_mark(mark: &Mark) {
    write_noop(mark.encode());
}

/// As [`write_mark`]. Returns where the record starts.
pub(in crate::pg) fn write_author(author: &Author) -> Lsn {
    write_noop(mark::encode_author(author))
}

/// As [`write_author`].
pub fn write_expect(reason: &[u8]) -> Lsn {
    write_noop(mark::encode_expect(worker::this_database(), reason))
}

fn write_noop(mut content: Vec<u8>) -> Lsn {
    // SAFETY: the server copies the bytes. It raises an error where it can assign no xid.
    unsafe {
        pg_sys::GetCurrentTransactionId();
        pg_sys::XLogBeginInsert();
        pg_sys::XLogRegisterData(content.as_mut_ptr().cast(), content.len() as _);
        pg_sys::XLogInsert(pg_sys::RmgrIds::RM_XLOG_ID as u8, pg_sys::XLOG_NOOP as u8);
        Lsn(pg_sys::ProcLastRecPtr)
    }
}
