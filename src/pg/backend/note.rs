//! Writing walgate's notes to the WAL, and making those that are read back safe to show.

use std::ffi::{CStr, c_char};
use std::net::IpAddr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::Lsn;
use walgate_core::note::{self, Author, LONGEST_TEXT, Note};
use walgate_core::user_text;

use super::strings::copied;
use super::{encoding, setting};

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

/// This session, as the author of a statement. The caller is in a transaction.
pub(in crate::pg) fn author_of(statement: &[u8]) -> Author {
    // SAFETY: the name is a string or null.
    let role = unsafe { copied(pg_sys::GetUserNameFromId(pg_sys::GetSessionUserId(), true)) };
    Author {
        role: clipped(&role.unwrap_or_default()),
        application_name: clipped(&setting::value(c"application_name").unwrap_or_default()),
        client_addr: client_address(),
        statement: clipped(statement.trim_ascii()),
    }
}

fn client_address() -> Option<IpAddr> {
    // SAFETY: the first function gives an inet or null, and the second prints that.
    let text = unsafe {
        let address = pgrx::direct_function_call_as_datum(pg_sys::inet_client_addr, &[])?;
        CStr::from_ptr(
            pgrx::direct_function_call_as_datum(pg_sys::inet_out, &[Some(address)])?.cast_mut_ptr(),
        )
    };
    text.to_str().ok()?.parse().ok()
}
