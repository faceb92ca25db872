//! A value's text inside SQL's or JSON's quotes.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::escape::{Escapes, JSON, SQL};
use walgate_core::spelling::hex;

use super::text;
use crate::pg::catalog::settings::Settings;
use crate::pg::datum::data::Data;
use crate::pg::datum::types::Kind;
use crate::pg::datum::value::Value;
use crate::pg::internals::fast::jsonb::{Destination, InJsonString, InSqlString, write_jsonb};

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
    match value.ty().kind() {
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
        Kind::TimestampTz(_) if settings.has_iso_dates() => text::write(out, value, settings),
        _ => {
            let start = out.len();
            text::write(out, value, settings);
            escapes.rewrite(out, start);
        }
    }
}

/// Writes the text of [`text::write_text`] as a JSON string.
#[inline]
pub fn write_text_as_json_string(out: &mut Buffer, value: Value) {
    write_json_string(out, value, Settings::Session);
}
