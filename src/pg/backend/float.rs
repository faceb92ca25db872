//! The server's own shortest spelling of a float, without the function manager.

use std::ffi::{c_char, c_int};

// Neither can raise an error, so they need no guard.
unsafe extern "C" {
    fn double_to_shortest_decimal_bufn(value: f64, result: *mut c_char) -> c_int;
    fn float_to_shortest_decimal_bufn(value: f32, result: *mut c_char) -> c_int;
}

/// Room for `DOUBLE_SHORTEST_DECIMAL_LEN` bytes, and how many are used.
pub type Spelling = ([u8; 32], usize);

pub fn spell_float8(value: f64) -> Spelling {
    let mut text = [0; 32];
    // SAFETY: at most 25 bytes are written.
    let len = unsafe { double_to_shortest_decimal_bufn(value, text.as_mut_ptr().cast()) };
    (text, len as usize)
}

pub fn spell_float4(value: f32) -> Spelling {
    let mut text = [0; 32];
    // SAFETY: at most 16 bytes are written.
    let len = unsafe { float_to_shortest_decimal_bufn(value, text.as_mut_ptr().cast()) };
    (text, len as usize)
}
