//! Messages for the client and the server's log.

use std::ffi::{CStr, CString, c_char};
use std::ptr;

use pgrx::pg_sys;
use walgate_core::user_text;

use super::encoding;

pub fn warning(message: &str, hint: Option<&str>) {
    emit(pg_sys::WARNING, message, hint);
}

pub fn detailed_warning(message: &str, detail: &str) {
    emit_report(pg_sys::WARNING, &Report::new(message, Some(detail), None));
}

pub fn notice(message: &str, hint: Option<&str>) {
    emit(pg_sys::NOTICE, message, hint);
}

pub fn log(message: &str, hint: Option<&str>) {
    emit(pg_sys::LOG, message, hint);
}

fn emit(level: u32, message: &str, hint: Option<&str>) {
    emit_report(level, &Report::new(message, None, hint));
}

fn emit_report(level: u32, report: &Report) {
    // SAFETY: the server copies the strings, and returns at these levels.
    unsafe { pg_sys::ThrowErrorData(&mut report.error_data(level, 0, CStr::as_ptr)) };
}

/// A message's text in the database's encoding. The server never reads it as a format.
pub(super) struct Report {
    message: CString,
    detail: Option<CString>,
    hint: Option<CString>,
}

impl Report {
    pub(super) fn new(message: &str, detail: Option<&str>, hint: Option<&str>) -> Self {
        Self { message: encode(message), detail: detail.map(encode), hint: hint.map(encode) }
    }

    /// For an error, which jumps over the caller's frame. The text is copied to `ErrorContext`,
    /// which the server empties once it has handled the error.
    pub(super) fn into_error_data(self, level: u32, code: i32) -> pg_sys::ErrorData {
        unsafe extern "C" {
            /// Unguarded: with `MCXT_ALLOC_NO_OOM` it raises nothing for a size under a gigabyte.
            fn MemoryContextAllocExtended(
                of: pg_sys::MemoryContext,
                size: usize,
                flags: u32,
            ) -> *mut c_char;
        }
        self.error_data(level, code, |text| {
            let size = text.count_bytes() + 1;
            // SAFETY: the copy has room for the text. The server takes null for no text.
            unsafe {
                if size >= 1 << 30 {
                    return ptr::null();
                }
                let copy = MemoryContextAllocExtended(
                    pg_sys::ErrorContext,
                    size,
                    pg_sys::MCXT_ALLOC_NO_OOM,
                );
                if !copy.is_null() {
                    copy.copy_from(text.as_ptr(), size);
                }
                copy
            }
        })
    }

    /// A `code` of 0 stands for the level's default.
    fn error_data(
        &self,
        level: u32,
        code: i32,
        place: fn(&CStr) -> *const c_char,
    ) -> pg_sys::ErrorData {
        let pointer = |text: Option<&CString>| text.map_or(ptr::null(), |text| place(text));
        pg_sys::ErrorData {
            elevel: level as i32,
            sqlerrcode: code,
            message: place(&self.message).cast_mut(),
            detail: pointer(self.detail.as_ref()).cast_mut(),
            hint: pointer(self.hint.as_ref()).cast_mut(),
            filename: c"walgate".as_ptr(),
            funcname: c"walgate".as_ptr(),
            ..Default::default()
        }
    }
}

/// Bytes that are not text would make the server fail to convert the message for its client.
fn encode(message: &str) -> CString {
    // pgrx puts this character in place of what is not UTF-8 in the server's own messages.
    let bytes = user_text::to_bytes(&message.replace(char::REPLACEMENT_CHARACTER, "?"));
    CString::new(encoding::made_valid(bytes)).unwrap_or_default()
}

/// The server keeps a SQLSTATE as six bits for each character.
pub(super) fn pack(sqlstate: &str) -> i32 {
    sqlstate.bytes().rev().fold(0, |code, byte| (code << 6) | ((i32::from(byte) - 0x30) & 0x3F))
}

pub(super) fn unpack(code: i32) -> String {
    (0..5).map(|place| char::from(((code >> (6 * place)) & 0x3F) as u8 + b'0')).collect()
}
