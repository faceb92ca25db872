//! Two of the server's functions on text, for code that must agree with them.

use std::ffi::c_int;

// SAFETY: neither function can raise an error, and `isspace` is only given a byte.
unsafe extern "C" {
    fn hash_bytes_extended(bytes: *const u8, length: c_int, seed: u64) -> u64;
    safe fn isspace(character: c_int) -> c_int;
}

/// What `hashtextextended(text COLLATE "C", 0)` gives.
pub fn hash_text(text: &[u8]) -> i64 {
    let length = c_int::try_from(text.len()).unwrap_or(c_int::MAX);
    // SAFETY: the function reads `length` bytes.
    unsafe { hash_bytes_extended(text.as_ptr(), length, 0) }.cast_signed()
}

/// Whether the database's locale counts this byte as white space, as `record_out` asks it.
pub fn is_space(byte: u8) -> bool {
    isspace(byte.into()) != 0
}
