//! Floats, `numeric` and `money`.

use super::digits::{four, two, write_integer};
use crate::buffer::Buffer;
use crate::pg::float::{spell_float4, spell_float8};

// zmij is the faster printer, and is used where the server writes no exponent. Elsewhere the two
// differ in notation and, from 2^53 (2^24 for float4), in digits: the server never prints the
// midpoint between two floats, even if that is shorter.

pub(super) fn write_float8(out: &mut Buffer, value: f64) {
    if (1e-4..1e15).contains(&value.abs()) {
        write_without_zero_fraction(out, zmij::Buffer::new().format_finite(value));
    } else {
        let (text, len) = spell_float8(value);
        out.extend_prefix(&text, len);
    }
}

pub(super) fn write_float4(out: &mut Buffer, value: f32) {
    if (1e-4..1e6).contains(&value.abs()) {
        write_without_zero_fraction(out, zmij::Buffer::new().format_finite(value));
    } else {
        let (text, len) = spell_float4(value);
        out.extend_prefix(&text, len);
    }
}

#[inline]
fn write_without_zero_fraction(out: &mut Buffer, text: &str) {
    out.extend(text.strip_suffix(".0").unwrap_or(text).as_bytes());
}

// The first word of a stored numeric, from the server's numeric.c. pg_upgrade keeps it stable.
const FORM: u16 = 0xc000;
const LONG_NEGATIVE: u16 = 0x4000;
const SHORT: u16 = 0x8000;
const SPECIAL: u16 = 0xc000;
const INFINITY: u16 = 0xd000;
const MINUS_INFINITY: u16 = 0xf000;
const SHORT_NEGATIVE: u16 = 0x2000;

pub(super) fn numeric_is_finite(stored: &[u8]) -> bool {
    (stored.first_chunk()).is_some_and(|&word| u16::from_ne_bytes(word) & FORM != SPECIAL)
}

/// A numeric is groups of four digits; `weight` is the first group's power of 10,000.
pub(super) fn write_numeric(out: &mut Buffer, stored: &[u8]) -> Option<()> {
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

/// Writes money as the C locale does: `-$1,234.50`.
pub(super) fn write_money(out: &mut Buffer, cents: i64) {
    out.extend(if cents < 0 { b"-$" } else { b"$" });
    let cents = cents.unsigned_abs();
    let mut digits = itoa::Buffer::new();
    let dollars = digits.format(cents / 100).as_bytes();
    for (index, group) in dollars.rchunks(3).rev().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        out.extend(group);
    }
    out.push(b'.');
    out.extend(&two((cents % 100) as u32));
}
