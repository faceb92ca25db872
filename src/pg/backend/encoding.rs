//! The database's encoding.

use std::ffi::c_int;

use pgrx::pg_sys::pg_enc;
use walgate_core::error::Result;

// Unguarded: none raises an error, and they are needed while one is being raised.
unsafe extern "C" {
    pub(in crate::pg) safe fn GetDatabaseEncoding() -> c_int;
    safe fn pg_get_client_encoding() -> c_int;
    fn pg_encoding_verifymbstr(encoding: c_int, bytes: *const u8, length: c_int) -> c_int;
}

pub(in crate::pg) const UTF8: c_int = pg_enc::PG_UTF8 as c_int;

pub fn is_utf8() -> bool {
    GetDatabaseEncoding() == UTF8
}

/// Whether the server converts or checks the text that it sends to this session's client.
pub fn converts_for_client() -> bool {
    ![GetDatabaseEncoding(), pg_enc::PG_SQL_ASCII as c_int].contains(&pg_get_client_encoding())
}

/// Raises the server's error if the client's encoding lacks a character of the text.
pub fn require_convertible(text: &[u8]) -> Result<()> {
    // SAFETY: the function reads that many bytes, and may leave a copy in the current memory context.
    unsafe { pgrx::pg_sys::pg_server_to_client(text.as_ptr().cast(), text.len() as c_int) };
    Ok(())
}

/// The text, which has no zero byte, as the server would send it to this session's client.
pub fn for_client(text: Vec<u8>) -> Vec<u8> {
    if !converts_for_client() {
        return text;
    }
    let text = super::strings::c_string(&text);
    // SAFETY: the result is the argument or a terminated copy, in the current memory context.
    unsafe {
        let converted =
            pgrx::pg_sys::pg_server_to_client(text.as_ptr(), text.count_bytes() as c_int);
        super::strings::copied(converted).unwrap_or_default()
    }
}

/// How many of the first bytes are valid in the database's encoding. A zero byte is not.
pub(in crate::pg) fn valid_length(bytes: &[u8]) -> usize {
    let length = c_int::try_from(bytes.len()).unwrap_or(c_int::MAX);
    // SAFETY: the function reads at most `length` bytes.
    unsafe { pg_encoding_verifymbstr(GetDatabaseEncoding(), bytes.as_ptr(), length) as usize }
}

/// Puts a question mark in place of each byte that is not valid in the database's encoding.
pub fn made_valid(mut bytes: Vec<u8>) -> Vec<u8> {
    let mut valid = 0;
    loop {
        valid += valid_length(&bytes[valid..]);
        match bytes.get_mut(valid) {
            Some(invalid) => *invalid = b'?',
            None => return bytes,
        }
    }
}

/// At most `length` bytes of valid text, cut between two characters.
pub fn clipped(text: &[u8], length: usize) -> &[u8] {
    if text.len() <= length { text } else { &text[..valid_length(&text[..length])] }
}
