//! Floats.

use walgate_core::buffer::Buffer;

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
