//! `numeric`, from its stored form to the text that `numeric_out` gives.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::digits::{four, write_integer};

// The first word of a stored numeric, from the server's numeric.c. pg_upgrade keeps it stable.
const FORM: u16 = 0xc000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SPECIAL: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const MINUS_INFINITY: u16 = 0xf000;
const SHORT_NEGATIVE: u16 = 0x2000;

pub fn numeric_is_finite(stored: &[u8]) -> bool {
    (stored.first_chunk()).is_some_and(|&word| u16::from_ne_bytes(word) & FORM != SPECIAL)
}

/// A numeric is groups of four digits; `weight` is the first group's power of 10,000.
pub fn write_numeric(out: &mut Buffer, stored: &[u8]) -> Option<()> {
    let (header, mut groups) = stored.as_chunks::<2>().0.split_first()?;
    let header = u16::from_ne_bytes(*header);
    let (is_negative, scale, weight) = match header & FORM {
        SPECIAL => {
            out.extend(match header {
                INFINITY => b"Infinity",
                MINUS_INFINITY => b"-Infinity",
                _ => b"NaN",
            });
            return Some(());
        }
        // Six bits of scale, then seven of signed weight.
        SHORT => (header & SHORT_NEGATIVE != 0, (header >> 7) & 0x3f, (header << 9) as i16 >> 9),
        form => {
            let weight = i16::from_ne_bytes(*groups.split_off_first()?);
            (form == LONG_NEGATIVE, header & !FORM, weight)
        }
    };
    // Ten stored bytes can spell 130,000, so a document of them would take hours to be refused.
    if out.overflowed() {
        return Some(());
    }
    let weight = isize::from(weight);
    // Zeros at either end are not stored. A negative index wraps to one that is out of range.
    let group = |index: isize| {
        (groups.get(index as usize)).map_or(0, |&group| u32::from(u16::from_ne_bytes(group)))
    };
    if is_negative {
        out.push(b'-');
    }
    write_integer(out, if weight < 0 { 0 } else { group(0).into() });
    for index in 1..weight + 1 {
        out.extend(&four(group(index)));
    }
    if scale > 0 {
        out.push(b'.');
    }
    let (mut index, mut left) = (weight + 1, usize::from(scale));
    while left > 0 {
        let len = left.min(4);
        out.extend_prefix(&four(group(index)), len);
        index += 1;
        left -= len;
    }
    Some(())
}
