//! C strings on their way to and from the server, and SQL's quoting.

use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;
use walgate_core::model::TableName;
use walgate_core::user_text;

/// A name for the server's functions. One with a zero byte names nothing, and becomes empty.
pub(in crate::pg) fn c_string(bytes: &[u8]) -> CString {
    CString::new(bytes).unwrap_or_default()
}

pub(in crate::pg) fn name_bytes(name: &pg_sys::NameData) -> &[u8] {
    // SAFETY: the server terminates every name within its array.
    unsafe { CStr::from_ptr(name.data.as_ptr()) }.to_bytes()
}

/// Copies a string that the server allocated, or a null pointer as `None`.
///
/// # Safety
/// `string` is null or terminated.
pub(in crate::pg) unsafe fn copied(string: *const c_char) -> Option<Vec<u8>> {
    // SAFETY: the caller's promise.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_bytes().into())
}

pub fn quote_identifier(name: &[u8]) -> Vec<u8> {
    let name = c_string(name);
    // SAFETY: the result is a new string or the argument, which outlives the copy.
    unsafe { copied(pg_sys::quote_identifier(name.as_ptr())) }.unwrap_or_default()
}

/// With its schema, and quoted as SQL needs.
pub fn sql_name(name: &TableName) -> String {
    user_text::from_bytes(&[&name.schema, &name.table].map(|it| quote_identifier(it)).join(&b'.'))
}

pub fn quote_literal(text: &[u8]) -> Vec<u8> {
    // SAFETY: the result is a new string.
    unsafe { copied(pg_sys::quote_literal_cstr(c_string(text).as_ptr())) }.unwrap_or_default()
}
