//! Decimal digits, several at a time.

use crate::buffer::Buffer;

const ZEROS: u64 = u64::from_le_bytes([b'0'; 8]);

/// The two digits of a number below 100.
#[inline]
pub fn two(number: u32) -> [u8; 2] {
    // A power of two in size, so that masking stands in for the bounds check.
    static PAIRS: [[u8; 2]; 128] = {
        let mut pairs = [[0; 2]; 128];
        let mut number = 0;
        while number < 100 {
            pairs[number as usize] = [b'0' + number / 10, b'0' + number % 10];
            number += 1;
        }
        pairs
    };
    PAIRS[number as usize % PAIRS.len()]
}

/// The four digits of a number below 10,000.
#[inline]
pub fn four(number: u32) -> [u8; 4] {
    let pairs = (number / 100) | ((number % 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f;
    (tens | ((pairs - tens * 10) << 8) | ZEROS as u32).to_le_bytes()
}

/// The eight digits of a number below 10^8, as values from 0 to 9, the first in the lowest byte.
/// Each step divides all of the word's lanes with one multiplication.
#[inline]
fn eight(number: u32) -> u64 {
    let fours = u64::from(number / 10_000) | (u64::from(number % 10_000) << 32);
    let hundreds = ((fours * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let pairs = hundreds | ((fours - hundreds * 100) << 16);
    let tens = ((pairs * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | ((pairs - tens * 10) << 8)
}

#[inline]
pub fn write_integer(out: &mut Buffer, number: i64) {
    if (0..100_000_000).contains(&number) {
        let digits = eight(number as u32);
        let leading_zeros = (digits | (1 << 56)).trailing_zeros() / 8;
        let text = ((digits | ZEROS) >> (leading_zeros * 8)).to_le_bytes();
        out.extend_prefix(&text, 8 - leading_zeros as usize);
    } else {
        write_long_integer(out, number);
    }
}

#[inline(never)]
fn write_long_integer(out: &mut Buffer, number: i64) {
    if number < 0 {
        out.push(b'-');
    }
    let number = number.unsigned_abs();
    let (high, low) = (number / 100_000_000, (number % 100_000_000) as u32);
    if high == 0 {
        write_integer(out, low.into());
    } else {
        write_integer(out, high as i64);
        out.extend(&(eight(low) | ZEROS).to_le_bytes());
    }
}

/// A point and the microseconds, and how much of that is not trailing zeros: nothing for none.
#[inline]
pub fn fraction(microseconds: u32) -> ([u8; 8], usize) {
    if microseconds == 0 {
        return ([0; 8], 0);
    }
    let digits = eight(microseconds) >> 8;
    let text = ((digits | ZEROS) & !0xff) | u64::from(b'.');
    (text.to_le_bytes(), 8 - digits.leading_zeros() as usize / 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_match_the_standard_library() {
        for number in 0..10_000 {
            assert_eq!(four(number), format!("{number:04}").as_bytes());
            for number in [number, number * 10_000, number * 10_001] {
                let mut out = Buffer::default();
                write_integer(&mut out, number.into());
                assert_eq!(out.as_slice(), number.to_string().as_bytes());
            }
        }
    }
}
