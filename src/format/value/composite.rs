//! Composites and ranges, as `record_out` and `range_out` write them.
//!
//! Each function takes a `write` that gives the text of one field or bound.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::{FIELD, quote_in_place};

use crate::pg::backend::memory::check_stack_depth;
use crate::pg::datum::data::{Composite, Range};
use crate::pg::datum::value::Value;

pub(super) fn write_composite(
    out: &mut Buffer,
    row: &Composite,
    write: &impl Fn(&mut Buffer, Value),
) -> Option<()> {
    check_stack_depth();
    out.push(b'(');
    for (index, (_, value)) in row.fields().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        write_part(out, value, write, false)?;
    }
    out.push(b')');
    Some(())
}

pub(super) fn write_range(
    out: &mut Buffer,
    range: Range,
    write: &impl Fn(&mut Buffer, Value),
) -> Option<()> {
    let Some([lower, upper]) = range.bounds else {
        out.extend(b"empty");
        return Some(());
    };
    check_stack_depth();
    out.push(if lower.is_inclusive { b'[' } else { b'(' });
    write_part(out, lower.value, write, true)?;
    out.push(b',');
    write_part(out, upper.value, write, true)?;
    out.push(if upper.is_inclusive { b']' } else { b')' });
    Some(())
}

/// A null field and an absent bound are written as nothing.
fn write_part(
    out: &mut Buffer,
    value: Option<Value>,
    write: &impl Fn(&mut Buffer, Value),
    is_bound: bool,
) -> Option<()> {
    let Some(value) = value else { return Some(()) };
    let start = out.len();
    write(out, value);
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
