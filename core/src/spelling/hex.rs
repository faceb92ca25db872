//! `bytea`, `uuid` and positions in the WAL.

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

pub fn write_uuid(out: &mut Buffer, uuid: &[u8; 16]) {
    let digits = hex(uuid);
    let mut text = [b'-'; 36];
    text[..8].copy_from_slice(&digits[..8]);
    text[9..13].copy_from_slice(&digits[8..12]);
    text[14..18].copy_from_slice(&digits[12..16]);
    text[19..23].copy_from_slice(&digits[16..20]);
    text[24..].copy_from_slice(&digits[20..]);
    out.extend(&text);
}

/// Writes a position as `pg_lsn` does: `0/1A2B3C8`.
#[inline]
pub fn write_lsn(out: &mut Buffer, lsn: u64) {
    write_uppercase(out, (lsn >> 32) as u32);
    out.push(b'/');
    write_uppercase(out, lsn as u32);
}

/// Spreads the digits over the bytes of a word, and spells them all at once.
#[inline]
fn write_uppercase(out: &mut Buffer, number: u32) {
    const EACH: u64 = u64::from_ne_bytes([1; 8]);
    let leading_zeros = (number | 1).leading_zeros() / 4;
    let mut digits = u64::from(number << (4 * leading_zeros));
    digits = (digits | (digits << 16)) & 0x0000_ffff_0000_ffff;
    digits = (digits | (digits << 8)) & 0x00ff_00ff_00ff_00ff;
    digits = (digits | (digits << 4)) & (EACH * 0x0f);
    let letters = ((digits + EACH * 6) >> 4) & EACH;
    let text = digits + EACH * u64::from(b'0') + letters * u64::from(b'A' - b'9' - 1);
    out.extend_prefix(&text.to_be_bytes(), 8 - leading_zeros as usize);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_spelled_in_uppercase_without_leading_zeros() {
        for pattern in [0, u64::MAX, 0x0123_4567_89ab_cdef, 0xa000_0000_0000_0009] {
            for lsn in (0..64).map(|shift| pattern >> shift) {
                let mut out = Buffer::default();
                write_lsn(&mut out, lsn);
                assert_eq!(out.as_slice(), format!("{:X}/{:X}", lsn >> 32, lsn as u32).as_bytes());
            }
        }
    }
}
