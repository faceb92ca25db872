//! How a value becomes bytes, in each format.

use crate::buffer::Buffer;
use crate::format::escape::{json_string, sql_string};
use crate::pg::settings::Settings;
use crate::pg::types::Kind;
use crate::pg::value::{Data, Value};

/// Writes a value as `test_decoding` does. It goes by the declared type, so a domain is quoted.
pub fn write_sql_literal(out: &mut Buffer, value: Value) {
    let text = value.output(Settings::Session);
    match value.ty().kind {
        _ if value.ty().is_domain => sql_string(out, &text),
        Kind::Bool => out.extend(if *text == *b"t" { b"true" } else { b"false" }),
        Kind::Int2 | Kind::Int4 | Kind::Int8 | Kind::Oid => out.extend(&text),
        Kind::Float4 | Kind::Float8 | Kind::Numeric => out.extend(&text),
        Kind::Bit => {
            out.push(b'B');
            sql_string(out, &text);
        }
        _ => sql_string(out, &text),
    }
}

/// Writes what the type's output function gives under the session's settings.
pub fn write_text(out: &mut Buffer, value: Value) {
    out.extend(&value.output(Settings::Session));
}

/// Writes the text of [`write_text`] as a JSON string.
pub fn write_text_as_json_string(out: &mut Buffer, value: Value) {
    json_string(out, &value.output(Settings::Session));
}

/// Writes text that reads back as the same value whatever the session has set.
pub fn write_portable_text(out: &mut Buffer, value: Value) {
    out.extend(&value.output(Settings::Portable));
}

/// Writes a value of the `json` format.
pub fn write_json(out: &mut Buffer, value: Value, numbers_as_strings: bool) {
    match value.data() {
        Data::Bool(true) => out.extend(b"true"),
        Data::Bool(false) => out.extend(b"false"),
        Data::Integer(number) if !numbers_as_strings => out.integer(number),
        _ => json_string(out, &value.output(Settings::Default)),
    }
}
