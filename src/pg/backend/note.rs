//! Writes walgate's logical messages, and makes users' text from the WAL safe to show.

use std::ffi::c_char;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::Lsn;
use walgate_core::note::{self, LONGEST_TEXT, Note};
use walgate_core::user_text;

use super::encoding;

unsafe extern "C-unwind" {
    fn LogLogicalMessage(
        prefix: *const c_char,
        content: *const u8,
        size: usize,
        is_transactional: bool,
        #[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))] flushes: bool,
    ) -> pg_sys::XLogRecPtr;
}

/// The note belongs to the current subtransaction, and rolls back with it. Returns where it ends.
pub fn write(note: &Note) -> Lsn {
    let content = note.encode();
    // SAFETY: the server copies the bytes. It raises an error where it can assign no xid.
    Lsn(unsafe {
        pg_guard_ffi_boundary(|| {
            LogLogicalMessage(
                note::PREFIX.as_ptr(),
                content.as_ptr(),
                content.len(),
                true,
                #[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
                false,
            )
        })
    })
}

/// Users' text as a note has it.
pub fn clipped(text: &[u8]) -> String {
    user_text::from_bytes(encoding::clipped(text, LONGEST_TEXT))
}

/// A text of a note, in the database's encoding. A forged one may be too long, or not be text.
pub fn shown(text: &str) -> Vec<u8> {
    encoding::clipped(&encoding::made_valid(user_text::to_bytes(text)), LONGEST_TEXT).into()
}
