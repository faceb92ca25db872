//! Composites and ranges, as `record_out` and `range_out` write them.

use super::quoted::quote_in_place;
use super::text;
use crate::buffer::Buffer;
use crate::format::escape::FIELD;
use crate::pg::memory::check_stack_depth;
use crate::pg::settings::Settings;
use crate::pg::value::{Composite, Range, Value};

pub(super) fn write_composite(out: &mut Buffer, row: &Composite, settings: Settings) -> Option<()> {
    check_stack_depth();
    out.push(b'(');
    for (index, (_, value)) in row.fields().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_part(out, value, settings, false)?;
    }
    out.push(b')');
    Some(())
}

pub(super) fn write_range(out: &mut Buffer, range: Range, settings: Settings) -> Option<()> {
    let Some([lower, upper]) = range.bounds else {
        out.extend(b"empty");
        return Some(());
    };
    check_stack_depth();
    out.push(if lower.is_inclusive { b'[' } else { b'(' });
    write_part(out, lower.value, settings, true)?;
    out.push(b',');
    write_part(out, upper.value, settings, true)?;
    out.push(if upper.is_inclusive { b']' } else { b')' });
    Some(())
}

/// A null field and an absent bound are written as nothing.
fn write_part(
    out: &mut Buffer,
    value: Option<Value>,
    settings: Settings,
    is_bound: bool,
) -> Option<()> {
    let Some(value) = value else { return Some(()) };
    let start = out.len();
    text::write(out, value, settings);
    let text = &out.as_slice()[start..];
    let is_syntax = |byte: &u8| match byte {
        b'"' | b'\\' | b'(' | b')' | b',' | b' ' | b'\t'..=b'\r' => true,
        b'[' | b']' => is_bound,
        _ => false,
    };
    if text.is_empty() || text.iter().any(is_syntax) {
        return quote_in_place(out, start, &FIELD);
    }
    // The server asks the locale what a space is, and some count these two bytes.
    memchr::memchr2(0x85, 0xa0, text).is_none().then_some(())
}
