//! Floats and `money`.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::digits::two;

use crate::pg::backend::float::{spell_float4, spell_float8};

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
