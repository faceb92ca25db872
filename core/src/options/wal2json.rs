//! The options that only `format=wal2json` has.

use super::input::Input;
use super::parsed::FormatName::{self, Wal2json};
use super::parsed::Wal2jsonVersion;
use super::spec::{Spec, append, set, spec};
use crate::error::Result;
use crate::filter::wal2json::TableChoice;
use crate::model::OriginId;
use crate::user_text;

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
    spec("filter-origins", ONLY, |o, v| append(&mut o.filter.origins.dropped_ids, v, origin_ids)),
    spec("filter-tables", ONLY, |o, v| append(&mut o.filter.tables.filter_tables, v, tables)),
    spec("add-tables", ONLY, |o, v| append(o.filter.tables.add_tables.insert(vec![]), v, tables)),
];

fn version(input: &Input) -> Result<Wal2jsonVersion> {
    let forms = "1 or 2";
    match input.value.map_or(Ok(2), |_| input.count(forms))? {
        1 => Ok(Wal2jsonVersion::One),
        2 => Ok(Wal2jsonVersion::Two),
        _ => Err(input.invalid(forms)),
    }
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
