//! What wal2json says about a column, and how it writes the column's values.

use walgate_core::buffer::Buffer;
use walgate_core::options::Wal2jsonVersion;
use walgate_core::spelling::digits::write_integer;
use walgate_core::spelling::escape::json_string;
use walgate_core::spelling::hex::write_hex;

use super::config::Config;
use super::syntax::quoted;
use crate::format::value::{write_text, write_text_as_json_string};
use crate::pg::catalog::Catalog;
use crate::pg::datum::data::Data;
use crate::pg::datum::table::{Column, Table};
use crate::pg::datum::types::Kind;
use crate::pg::datum::value::{Cell, Value};

/// A column's constant parts, each as a JSON value. What the options leave out is `None`.
pub struct Description {
    pub name: Vec<u8>,
    pub ty: Option<Vec<u8>>,
    pub type_oid: Option<Vec<u8>>,
    pub position: Option<Vec<u8>>,
    pub optional: Option<Vec<u8>>,
    pub default: Option<Vec<u8>>,
    pub spelling: Spelling,
    pub in_identity: bool,
    pub in_primary_key: bool,
}

pub fn describe_all(config: &Config, table: &Table, catalog: Catalog) -> Vec<Description> {
    table.columns.iter().map(|column| describe(config, table, column, catalog)).collect()
}

fn describe(config: &Config, table: &Table, column: &Column, catalog: Catalog) -> Description {
    let options = &config.own;
    let is_version_1 = options.version == Wal2jsonVersion::One;
    let declared = column.declared();
    let names_base = options.include_types && options.include_domain_data_type;
    let named = catalog.domain_base(declared.oid).filter(|_| names_base).unwrap_or(declared);
    // In version 1 the oid and the values follow the type that is named. In 2 they do not.
    let effective = if is_version_1 { named } else { declared };
    let type_name = || match is_version_1 && !options.include_typmod {
        true => quoted(&catalog.typname(named.oid)),
        false => quoted_type_name(catalog.declared_name(named)),
    };
    let default = || {
        let is_plain = column.generated.is_none() && !column.is_replaced();
        let text = is_plain.then(|| catalog.column_default(table.oid, column.number()));
        text.flatten().map_or(b"null".into(), |text| quoted(&text))
    };
    Description {
        name: quoted(&column.name),
        ty: options.include_types.then(type_name),
        type_oid: options.include_type_oids.then(|| effective.oid.to_string().into()),
        position: options.include_column_positions.then(|| column.number().to_string().into()),
        optional: options.include_not_null.then(|| (!column.not_null).to_string().into()),
        default: options.include_default.then(default),
        spelling: match catalog.domain_base(effective.oid) {
            Some(_) => Spelling::String,
            None => Spelling::of(column.ty().kind(), config.numbers_as_strings),
        },
        in_identity: column.in_identity_index || !table.has_identity_index,
        in_primary_key: column.in_primary_key,
    }
}

/// wal2json takes the quotes of an SQL name for those of a JSON string. That holds for `"Status"`;
/// it does not for `"App"."Status"`, which is escaped like any other text.
fn quoted_type_name(sql_name: Vec<u8>) -> Vec<u8> {
    match &sql_name[..] {
        [b'"', inner @ .., b'"'] if quoted(inner) == sql_name => sql_name,
        _ => quoted(&sql_name),
    }
}

#[derive(Clone, Copy)]
pub enum Spelling {
    /// An integer, a boolean, text or `bytea`, written from its stored form.
    Direct,
    /// Any other number. It is null if it is not finite.
    Number,
    String,
}

impl Spelling {
    fn of(kind: &Kind, numbers_as_strings: bool) -> Self {
        match kind {
            Kind::Bool | Kind::Text | Kind::Bytea => Self::Direct,
            _ if numbers_as_strings => Self::String,
            Kind::Int2 | Kind::Int4 | Kind::Int8 => Self::Direct,
            Kind::Oid | Kind::Float4 | Kind::Float8 | Kind::Numeric => Self::Number,
            _ => Self::String,
        }
    }

    /// The caller leaves an unchanged TOASTed value out altogether.
    #[inline(always)]
    pub fn write(self, out: &mut Buffer, cell: Cell) {
        let Cell::Present(value) = cell else { return out.extend(b"null") };
        match self {
            Self::Direct => match value.data() {
                Data::Integer(number) => write_integer(out, number),
                Data::Text(text) => json_string(out, text),
                Data::Bool(true) => out.extend(b"true"),
                Data::Bool(false) => out.extend(b"false"),
                Data::Bytea(bytes) => write_hex_string(out, bytes),
                _ => write_text_as_json_string(out, value),
            },
            Self::Number => write_number(out, value),
            Self::String => write_text_as_json_string(out, value),
        }
    }
}

fn write_number(out: &mut Buffer, value: Value) {
    let start = out.len();
    write_text(out, value);
    // Only NaN and the infinities end in a letter.
    if !out.as_slice().last().is_some_and(u8::is_ascii_digit) {
        out.truncate(start);
        out.extend(b"null");
    }
}

/// Hexadecimal digits with no `\x`, whatever `bytea_output` is.
pub fn write_hex_string(out: &mut Buffer, bytes: &[u8]) {
    out.push(b'"');
    write_hex(out, bytes);
    out.push(b'"');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_plain_quoted_name_stands_as_its_own_json_string() {
        let json = |name: &str| String::from_utf8(quoted_type_name(name.into())).unwrap();
        assert_eq!(json("integer"), r#""integer""#);
        assert_eq!(json(r#""Status""#), r#""Status""#);
        assert_eq!(json(r#""Status"[]"#), r#""\"Status\"[]""#);
        assert_eq!(json(r#""App"."Status""#), r#""\"App\".\"Status\"""#);
        assert_eq!(json(r#""a\b""#), r#""\"a\\b\"""#);
    }
}
