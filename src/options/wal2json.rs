//! The options that only `format=wal2json` has, and wal2json's syntax for lists.

use super::FormatName::{self, Wal2json};
use super::input::Input;
use super::table::{Spec, set, spec};
use crate::error::Result;
use crate::filter::wal2json::TableChoice;
use crate::model::OriginId;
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
        }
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
    spec("filter-tables", ONLY, |o, v| append(&mut o.filter.tables.filter_tables, v, tables)),
    spec("add-tables", ONLY, |o, v| append(o.filter.tables.add_tables.insert(vec![]), v, tables)),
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
