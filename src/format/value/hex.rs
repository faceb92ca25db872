//! `bytea` and `uuid`.

use crate::buffer::Buffer;

/// Writes two lowercase digits for each byte.
pub fn write_hex(out: &mut Buffer, bytes: &[u8]) {
    let (blocks, rest) = bytes.as_chunks::<16>();
    for block in blocks {
        out.extend(&hex(block));
    }
    let mut block = [0; 16];
    block[..rest.len()].copy_from_slice(rest);
    out.extend_prefix(&hex(&block), 2 * rest.len());
}

pub(super) fn write_uuid(out: &mut Buffer, uuid: &[u8; 16]) {
    let digits = hex(uuid);
    let mut text = [b'-'; 36];
    text[..8].copy_from_slice(&digits[..8]);
    text[9..13].copy_from_slice(&digits[8..12]);
    text[14..18].copy_from_slice(&digits[12..16]);
    text[19..23].copy_from_slice(&digits[16..20]);
    text[24..].copy_from_slice(&digits[20..]);
    out.extend(&text);
}

/// Arithmetic rather than a table, so that the compiler vectorises it.
#[inline]
fn hex(bytes: &[u8; 16]) -> [u8; 32] {
    let mut digits = [0; 32];
    for (pair, byte) in digits.as_chunks_mut::<2>().0.iter_mut().zip(bytes) {
        *pair = [byte >> 4, byte & 0x0f];
    }
    for digit in &mut digits {
        *digit += if *digit > 9 { b'a' - 10 } else { b'0' };
    }
    digits
}
