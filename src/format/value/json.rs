//! Values of the `json` format: what `to_json` gives, wherever `json_populate_record` would read
//! that back exactly, and otherwise the text form in a string.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::digits;
use walgate_core::spelling::escape::json_string;

use super::quoted::write_json_string;
use super::{array, datetime, json_text, number};
use crate::pg::backend::memory::check_stack_depth;
use crate::pg::catalog::settings::Settings;
use crate::pg::datum::array::Array;
use crate::pg::datum::data::{Composite, Data};
use crate::pg::datum::types::Kind;
use crate::pg::datum::value::Value;
use crate::pg::internals::fast::jsonb::{Bare, write_jsonb};
use crate::pg::internals::fast::numeric;

/// Writes a value of the `json` format.
#[inline(always)]
pub fn write_json(out: &mut Buffer, value: Value, numbers_as_strings: bool) {
    // The commonest kinds are written in the caller's loop.
    match value.ty().kind() {
        Kind::Int4 | Kind::Int8 | Kind::Text => match value.data() {
            Data::Integer(number) if !numbers_as_strings => digits::write_integer(out, number),
            Data::Text(text) => json_string(out, text),
            _ => write_json_string(out, value, Settings::Default),
        },
        _ => write_any(out, value, numbers_as_strings),
    }
}

/// Writes microseconds since 2000-01-01 UTC as `to_json` writes a `timestamptz` in UTC.
pub fn write_json_timestamptz(out: &mut Buffer, microseconds: i64) {
    out.push(b'"');
    datetime::write_timestamp(out, microseconds, b'T', b"+00:00");
    out.push(b'"');
}

#[inline(never)]
fn write_any(out: &mut Buffer, value: Value, numbers_as_strings: bool) {
    let start = out.len();
    if write_unless_text(out, value, numbers_as_strings).is_none() {
        out.truncate(start);
        write_json_string(out, value, Settings::Default);
    }
}

/// `None` asks for the text form instead of whatever was written.
#[inline(always)]
fn write_unless_text(out: &mut Buffer, value: Value, numbers_as_strings: bool) -> Option<()> {
    let kind = value.ty().kind();
    // These are not read here, since that would decompress them twice.
    if matches!(kind, Kind::Bytea | Kind::Range(_)) || (numbers_as_strings && kind.is_number()) {
        return None;
    }
    match value.data() {
        Data::Bool(true) => out.extend(b"true"),
        Data::Bool(false) => out.extend(b"false"),
        Data::Integer(number) => digits::write_integer(out, number),
        Data::Float4(number) if number.is_finite() => number::write_float4(out, number),
        Data::Float8(number) if number.is_finite() => number::write_float8(out, number),
        Data::Numeric(stored) if numeric::numeric_is_finite(stored) => {
            numeric::write_numeric(out, stored)?;
        }
        // As PostgreSQL 15 and later write it. 14 writes the bare byte, which is not valid text.
        Data::Char(byte @ 0x80..) => {
            let [high, middle, low] = [byte >> 6, (byte >> 3) & 7, byte & 7].map(|d| b'0' + d);
            json_string(out, &[b'\\', high, middle, low]);
        }
        Data::Timestamp(time) => {
            out.push(b'"');
            datetime::write_timestamp(out, time, b'T', b"");
            out.push(b'"');
        }
        Data::TimestampTz(time, _) => write_json_timestamptz(out, time),
        Data::Json(text) => json_text::write_on_one_line(out, text),
        Data::Jsonb(stored) => write_jsonb::<Bare>(out, stored)
            .unwrap_or_else(|| out.extend(&value.output(Settings::Default))),
        Data::Array(array) => write_array(out, array, numbers_as_strings)?,
        Data::Composite(row) => write_composite(out, &row, numbers_as_strings)?,
        // With the fast paths off, these two are not read from their stored forms.
        Data::Other if matches!(kind, Kind::Jsonb | Kind::Numeric) => {
            let text = value.output(Settings::Default);
            // Only NaN and the infinities end in a letter.
            if matches!(kind, Kind::Numeric) && !text.last()?.is_ascii_digit() {
                return None;
            }
            out.extend(&text);
        }
        _ => return None,
    }
    Some(())
}

fn write_array(out: &mut Buffer, array: Array, numbers_as_strings: bool) -> Option<()> {
    let mut is_first = true;
    array::walk(out, array, *b"[,]", |out, element| {
        let start = out.len();
        write_nested(out, element, numbers_as_strings)?;
        // The reader counts the opening brackets to learn the number of dimensions.
        let adds_dimension = is_first && out.as_slice().get(start) == Some(&b'[');
        is_first = false;
        (!adds_dimension).then_some(())
    })
}

fn write_composite(out: &mut Buffer, row: &Composite, numbers_as_strings: bool) -> Option<()> {
    check_stack_depth();
    out.push(b'{');
    for (index, (field, value)) in row.fields().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        json_string(out, &field.name);
        out.push(b':');
        write_nested(out, value, numbers_as_strings)?;
    }
    out.push(b'}');
    Some(())
}

/// Writes an element or a field. `None` if it would not read back, which only the text form of
/// what holds it can mend: a string in a JSON value's place is read as a JSON string.
#[inline]
fn write_nested(out: &mut Buffer, value: Option<Value>, numbers_as_strings: bool) -> Option<()> {
    let Some(value) = value else {
        out.extend(b"null");
        return Some(());
    };
    let start = out.len();
    write_json(out, value, numbers_as_strings);
    let written = &out.as_slice()[start..];
    match value.ty().kind() {
        Kind::Json => json_text::reads_back(written),
        Kind::Jsonb => written != b"null",
        _ => true,
    }
    .then_some(())
}
