//! How a value becomes bytes, in each format.
//!
//! Common types are written directly from their stored form. Any other type, and any setting
//! that a direct writer does not reproduce, goes to the type's output function.

mod array;
mod composite;
mod datetime;
mod digits;
mod hex;
mod json;
mod json_text;
mod jsonb;
mod number;
mod quoted;
mod text;

pub use self::digits::write_integer;
pub use self::hex::{write_hex, write_lsn};
pub use self::json::{write_json, write_json_timestamptz};
use crate::buffer::Buffer;
use crate::format::escape::sql_string;
use crate::pg::settings::Settings;
use crate::pg::types::Kind;
use crate::pg::value::{Data, Value};

/// Writes a value as `test_decoding` does. It goes by the declared type, so a domain is quoted.
#[inline]
pub fn write_sql_literal(out: &mut Buffer, value: Value) {
    let ty = value.ty();
    match ty.kind {
        _ if ty.is_domain => quoted::write_sql_string(out, value, Settings::Session),
        // The commonest kinds are written in the caller's loop.
        Kind::Int4 | Kind::Int8 | Kind::Bool | Kind::Text => match value.data() {
            Data::Integer(number) => digits::write_integer(out, number),
            Data::Bool(true) => out.extend(b"true"),
            Data::Bool(false) => out.extend(b"false"),
            Data::Text(text) => sql_string(out, text),
            _ => write_text(out, value),
        },
        Kind::Int2 | Kind::Oid | Kind::Float4 | Kind::Float8 | Kind::Numeric => {
            write_text(out, value);
        }
        Kind::Bit => {
            out.push(b'B');
            quoted::write_sql_string(out, value, Settings::Session);
        }
        _ => quoted::write_sql_string(out, value, Settings::Session),
    }
}

/// Writes what the type's output function gives under the session's settings.
#[inline]
pub fn write_text(out: &mut Buffer, value: Value) {
    text::write(out, value, Settings::Session);
}

/// Writes the text of [`write_text`] as a JSON string.
#[inline]
pub fn write_text_as_json_string(out: &mut Buffer, value: Value) {
    quoted::write_json_string(out, value, Settings::Session);
}

/// Writes text that reads back as the same value whatever the session has set.
pub fn write_portable_text(out: &mut Buffer, value: Value) {
    text::write(out, value, Settings::Portable);
}
