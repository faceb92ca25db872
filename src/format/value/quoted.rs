//! A value's text inside SQL's or JSON's quotes.

use super::jsonb::{Destination, InJsonString, InSqlString, write_jsonb};
use super::{hex, text};
use crate::buffer::Buffer;
use crate::format::escape::{Escapes, JSON, SQL};
use crate::pg::settings::Settings;
use crate::pg::types::Kind;
use crate::pg::value::{Data, Value};

pub(super) fn write_sql_string(out: &mut Buffer, value: Value, settings: Settings) {
    out.push(b'\'');
    write_escaped::<InSqlString>(out, value, settings, &SQL);
    out.push(b'\'');
}

pub(super) fn write_json_string(out: &mut Buffer, value: Value, settings: Settings) {
    out.push(b'"');
    write_escaped::<InJsonString>(out, value, settings, &JSON);
    out.push(b'"');
}

/// Values that can be large are escaped as they are copied; the rest afterwards, if at all.
#[inline(always)]
fn write_escaped<D: Destination>(
    out: &mut Buffer,
    value: Value,
    settings: Settings,
    escapes: &Escapes,
) {
    match value.ty().kind {
        Kind::Text | Kind::Json | Kind::Jsonb | Kind::Bytea => match value.data() {
            Data::Text(text) | Data::Json(text) => escapes.write(out, text),
            Data::Jsonb(stored) if write_jsonb::<D>(out, stored).is_some() => {}
            Data::Bytea(bytes) if settings.has_hex_bytea() => {
                escapes.write(out, b"\\x");
                hex::write_hex(out, bytes);
            }
            _ => escapes.write(out, &value.output(settings)),
        },
        Kind::Uuid | Kind::Date | Kind::Time | Kind::Timestamp | Kind::Interval => {
            text::write(out, value, settings);
        }
        // Other styles name the zone, which may be called anything.
        Kind::TimestampTz if settings.has_iso_dates() => text::write(out, value, settings),
        _ => {
            let start = out.len();
            text::write(out, value, settings);
            escapes.rewrite(out, start);
        }
    }
}

/// Puts what has been written since `start` in double quotes, where it is.
#[inline(always)]
pub(super) fn quote_in_place(out: &mut Buffer, start: usize, escapes: &Escapes) -> Option<()> {
    escapes.rewrite(out, start);
    let end = out.len();
    out.fill(b'"', 2)?;
    let bytes = out.as_mut_slice();
    bytes.copy_within(start..end, start + 1);
    bytes[start] = b'"';
    Some(())
}
