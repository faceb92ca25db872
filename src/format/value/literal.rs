//! A value as an SQL literal.

use walgate_core::buffer::Buffer;
use walgate_core::spelling::digits;
use walgate_core::spelling::escape::sql_string;

use super::quoted;
use super::text::write_text;
use crate::pg::catalog::settings::Settings;
use crate::pg::datum::data::Data;
use crate::pg::datum::types::Kind;
use crate::pg::datum::value::Value;

/// Writes a value as `test_decoding` does. It goes by the declared type, so a domain is quoted.
#[inline]
pub fn write_sql_literal(out: &mut Buffer, value: Value) {
    let ty = value.ty();
    match ty.kind() {
        _ if ty.is_domain() => quoted::write_sql_string(out, value, Settings::Session),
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
