//! The options that only `format=wal2json` has, and wal2json's syntax for lists.

use super::FormatName::{self, Wal2json};
use super::input::Input;
use super::table::{Spec, set, spec};
use crate::error::Result;
use crate::model::{OriginId, TableName};
use crate::user_text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// One record for each transaction.
    One,
    /// One record for each change.
    Two,
}

#[derive(Clone)]
pub struct Wal2jsonOptions {
    pub version: Version,
    pub include_lsn: bool,
    pub include_origin: bool,
    pub include_schemas: bool,
    pub include_types: bool,
    pub include_typmod: bool,
    pub include_type_oids: bool,
    pub include_domain_data_type: bool,
    pub include_column_positions: bool,
    pub include_not_null: bool,
    pub include_default: bool,
    pub include_pk: bool,
    pub pretty_print: bool,
    pub write_in_chunks: bool,
    pub filter_origins: Vec<OriginId>,
    pub filter_tables: Vec<TableChoice>,
    /// `None` stands for every table, an empty list for none.
    pub add_tables: Option<Vec<TableChoice>>,
}

impl Default for Wal2jsonOptions {
    fn default() -> Self {
        Self {
            version: Version::One,
            include_lsn: false,
            include_origin: false,
            include_schemas: true,
            include_types: true,
            include_typmod: true,
            include_type_oids: false,
            include_domain_data_type: false,
            include_column_positions: false,
            include_not_null: false,
            include_default: false,
            include_pk: false,
            pretty_print: false,
            write_in_chunks: false,
            filter_origins: vec![],
            filter_tables: vec![],
            add_tables: None,
        }
    }
}

impl Wal2jsonOptions {
    pub fn has_table_lists(&self) -> bool {
        self.add_tables.is_some() || !self.filter_tables.is_empty()
    }

    pub fn lists_keep(&self, name: &TableName) -> bool {
        let is_in = |list: &[TableChoice]| list.iter().any(|choice| choice.matches(name));
        !is_in(&self.filter_tables) && self.add_tables.as_deref().is_none_or(is_in)
    }
}

const ONLY: &[FormatName] = &[Wal2json];

macro_rules! switch {
    ($name:literal, $field:ident) => {
        spec($name, ONLY, |o, v| set(&mut o.wal2json.$field, v.boolean()))
    };
}

pub(super) const SPECS: &[Spec] = &[
    spec("format-version", ONLY, |o, v| set(&mut o.wal2json.version, version(v))),
    switch!("include-lsn", include_lsn),
    switch!("include-origin", include_origin),
    switch!("include-schemas", include_schemas),
    switch!("include-types", include_types),
    switch!("include-typmod", include_typmod),
    switch!("include-type-oids", include_type_oids),
    switch!("include-domain-data-type", include_domain_data_type),
    switch!("include-column-positions", include_column_positions),
    switch!("include-not-null", include_not_null),
    switch!("include-default", include_default),
    switch!("include-pk", include_pk),
    switch!("pretty-print", pretty_print),
    switch!("write-in-chunks", write_in_chunks),
    spec("include-empty-transaction", ONLY, |o, v| {
        set(&mut o.skip_empty_xacts, v.boolean().map(|include| !include))
    }),
    spec("include-unchanged-toast", ONLY, |_, v| {
        let detail = "An unchanged TOASTed value is not in the WAL.";
        Err(v.invalid_because(detail, "no such option: wal2json has withdrawn it too"))
    }),
    spec("filter-origins", ONLY, |o, v| append(&mut o.wal2json.filter_origins, v, origin_ids)),
    spec("filter-tables", ONLY, |o, v| append(&mut o.wal2json.filter_tables, v, tables)),
    spec("add-tables", ONLY, |o, v| append(o.wal2json.add_tables.insert(vec![]), v, tables)),
];

fn version(input: &Input) -> Result<Version> {
    let forms = "1 or 2";
    match input.value.map_or(Ok(2), |_| input.count(forms))? {
        1 => Ok(Version::One),
        2 => Ok(Version::Two),
        _ => Err(input.invalid(forms)),
    }
}

/// As in wal2json, a list that is given again grows, and one with no value is emptied.
pub(super) fn append<T>(
    list: &mut Vec<T>,
    input: &Input,
    parse: fn(&Input) -> Result<Vec<T>>,
) -> Result<()> {
    match input.value {
        Some(_) => list.extend(parse(input)?),
        None => list.clear(),
    }
    Ok(())
}

fn origin_ids(input: &Input) -> Result<Vec<OriginId>> {
    let items = input.value.unwrap_or_default().split(',').map(str::trim_ascii);
    let ids: Result<_, _> = items.filter(|item| !item.is_empty()).map(str::parse).collect();
    ids.map_err(|_| {
        input.invalid("a comma-separated list of origin ids (exclude-origins takes names)")
    })
}

fn tables(input: &Input) -> Result<Vec<TableChoice>> {
    let forms = "a comma-separated list of schema.table, in which * stands for a whole part and \
                 \\ goes before a space, comma, dot, * or \\ in a name";
    let list = TableChoice::parse_list(&user_text::to_bytes(input.value.unwrap_or_default()));
    list.map_err(|error| input.invalid_because(error.to_string(), forms))
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum SyntaxError {
    #[error("An entry is empty.")]
    EmptyEntry,
    #[error("An entry has no schema.")]
    NoSchema,
    #[error("A space has no backslash before it, or a comma is missing.")]
    UnescapedSpace,
}

/// An entry of `add-tables` or `filter-tables`. Letter case counts, and `None` is `*`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableChoice {
    schema: Option<Vec<u8>>,
    table: Option<Vec<u8>>,
}

/// A byte of a list. One that followed a backslash has no special meaning.
#[derive(Clone, Copy, PartialEq)]
enum Symbol {
    Plain(u8),
    Escaped(u8),
    /// A backslash at the very end, which wal2json leaves out of the name.
    Dangling,
}

impl Symbol {
    fn read_all(text: &[u8]) -> Vec<Self> {
        let mut bytes = text.iter().copied();
        let next = || match bytes.next()? {
            b'\\' => Some(bytes.next().map_or(Self::Dangling, Self::Escaped)),
            byte => Some(Self::Plain(byte)),
        };
        std::iter::from_fn(next).collect()
    }

    fn is_space(&self) -> bool {
        matches!(self, Self::Plain(b' ' | b'\t'..=b'\r'))
    }

    fn byte(&self) -> Option<u8> {
        match *self {
            Self::Plain(byte) | Self::Escaped(byte) => Some(byte),
            Self::Dangling => None,
        }
    }
}

impl TableChoice {
    fn parse_list(text: &[u8]) -> Result<Vec<Self>, SyntaxError> {
        let symbols = Symbol::read_all(text);
        if symbols.iter().all(Symbol::is_space) {
            return Ok(vec![]);
        }
        symbols.split(|&symbol| symbol == Symbol::Plain(b',')).map(Self::parse).collect()
    }

    fn parse(entry: &[Symbol]) -> Result<Self, SyntaxError> {
        let mut words = entry.split(Symbol::is_space).filter(|word| !word.is_empty());
        let name = words.next().ok_or(SyntaxError::EmptyEntry)?;
        if words.next().is_some() {
            return Err(SyntaxError::UnescapedSpace);
        }
        let dot = name.iter().position(|&symbol| symbol == Symbol::Plain(b'.'));
        let dot = dot.ok_or(SyntaxError::NoSchema)?;
        let part = |symbols: &[Symbol]| {
            (symbols != [Symbol::Plain(b'*')])
                .then(|| symbols.iter().filter_map(Symbol::byte).collect())
        };
        Ok(Self { schema: part(&name[..dot]), table: part(&name[dot + 1..]) })
    }

    fn matches(&self, name: &TableName) -> bool {
        self.schema.as_ref().is_none_or(|schema| *schema == name.schema)
            && self.table.as_ref().is_none_or(|table| *table == name.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choice(schema: Option<&str>, table: Option<&str>) -> TableChoice {
        TableChoice { schema: schema.map(Into::into), table: table.map(Into::into) }
    }

    #[test]
    fn a_backslash_takes_the_meaning_from_any_character() {
        assert_eq!(
            TableChoice::parse_list(br" *.T , \*.* ,a\.b.c\ \,d.\\,s.t*").unwrap(),
            [
                choice(None, Some("T")),
                choice(Some("*"), None),
                choice(Some("a.b"), Some(r"c ,d.\")),
                choice(Some("s"), Some("t*")),
            ]
        );
    }

    #[test]
    fn broken_lists_are_refused() {
        assert_eq!(TableChoice::parse_list(b"t"), Err(SyntaxError::NoSchema));
        assert_eq!(TableChoice::parse_list(b"s.t,"), Err(SyntaxError::EmptyEntry));
        assert_eq!(TableChoice::parse_list(b"s.t s.u"), Err(SyntaxError::UnescapedSpace));
    }
}
