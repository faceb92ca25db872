//! The text that a type's output function gives, written directly where that is known.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::{digits, hex};

use super::{array, composite, datetime, number};
use crate::pg::catalog::settings::Settings;
use crate::pg::datum::data::Data;
use crate::pg::datum::value::Value;
use crate::pg::internals::fast::jsonb::{Bare, write_jsonb};
use crate::pg::internals::fast::numeric;

pub(super) fn write(out: &mut Buffer, value: Value, settings: Settings) {
    let start = out.len();
    // What has overflowed is lost anyway, and the output function would only overflow again.
    if write_directly(out, value.data(), settings).is_none() && !out.overflowed() {
        out.truncate(start);
        out.extend(&value.output(settings));
    }
}

/// `None` asks for the output function instead of whatever was written.
#[inline(always)]
fn write_directly(out: &mut Buffer, data: Data, settings: Settings) -> Option<()> {
    let nested = |out: &mut Buffer, value: Value| write(out, value, settings);
    match data {
        Data::Bool(value) => out.push(if value { b't' } else { b'f' }),
        Data::Integer(value) => digits::write_integer(out, value),
        Data::Oid(value) => digits::write_integer(out, value.into()),
        Data::Float4(value) if settings.has_shortest_floats() => number::write_float4(out, value),
        Data::Float8(value) if settings.has_shortest_floats() => number::write_float8(out, value),
        Data::Numeric(stored) => numeric::write_numeric(out, stored)?,
        Data::Xml(text) if settings == Settings::Default => out.extend(text),
        Data::Text(text) | Data::Json(text) => out.extend(text),
        Data::Char(byte @ 1..0x80) => out.push(byte),
        Data::Bytea(bytes) if settings.has_hex_bytea() => {
            out.extend(b"\\x");
            hex::write_hex(out, bytes);
        }
        Data::Uuid(uuid) => hex::write_uuid(out, uuid),
        Data::Date(days) if settings.has_iso_dates() => datetime::write_date(out, days),
        Data::Time(time) => datetime::write_time(out, time),
        Data::Timestamp(time) if settings.has_iso_dates() => {
            datetime::write_timestamp(out, time, b' ', b"");
        }
        Data::TimestampTz(time, offsets) if settings.has_iso_dates() => {
            datetime::write_timestamptz(
                out,
                time,
                (settings == Settings::Session).then_some(offsets),
            )?;
        }
        Data::Interval(interval) if settings.has_postgres_intervals() => {
            datetime::write_interval(out, interval)?;
        }
        Data::Jsonb(stored) => write_jsonb::<Bare>(out, stored)?,
        Data::Enum(label) => out.extend(&label.text()),
        Data::Array(array) => array::write_array_text(out, array, nested)?,
        Data::Composite(row) => composite::write_composite(out, &row, &nested)?,
        Data::Range(range) => composite::write_range(out, range, &nested)?,
        Data::Inet4 { address, prefix } => write_inet4(out, address, prefix),
        _ => return None,
    }
    Some(())
}

fn write_inet4(out: &mut Buffer, address: [u8; 4], prefix: u8) {
    for (index, byte) in address.into_iter().enumerate() {
        if index > 0 {
            out.push(b'.');
        }
        digits::write_integer(out, byte.into());
    }
    if prefix != 32 {
        out.push(b'/');
        digits::write_integer(out, prefix.into());
    }
}

/// Writes what the type's output function gives under the session's settings.
#[inline]
pub fn write_text(out: &mut Buffer, value: Value) {
    write(out, value, Settings::Session);
}

/// As [`write_text`], under settings that are the same on every server.
pub fn write_portable_text(out: &mut Buffer, value: Value) {
    write(out, value, Settings::Portable);
}
