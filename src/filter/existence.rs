//! Catches misspelt names, which would otherwise filter silently. Needs a transaction.

use super::Filter;
use super::origins::OriginList;
use super::tables::{ColumnList, TableList, TablePattern};
use crate::error::{Error, Result};
use crate::model::Oid;
use crate::pg::{catalog, origin, report};
use crate::user_text::{self, quoted_bytes};

/// Checks every name without a wildcard against the catalog as it is now.
///
/// `outlives_origins` tells which options may name a dropped origin: stored ones, once stored.
pub fn check(filter: &Filter, outlives_origins: impl Fn(&str) -> bool) -> Result<()> {
    let (origins, tables) = (&filter.origins, &filter.tables);
    for (option, list) in [("origins", &origins.include), ("exclude-origins", &origins.exclude)] {
        for name in list.iter().flat_map(missing_origins) {
            let problem = format!("no replication origin or subscription {}", quoted_bytes(name));
            if outlives_origins(option) {
                report::warning(&format!("option \"{option}\": there is {problem}"), None);
            } else {
                let hint = "Give names from pg_replication_origin or pg_subscription, or local. \
                            An origin's name is case-sensitive.";
                return Err(missing(option, name, &problem, hint));
            }
        }
    }
    for (option, list) in
        [("columns", &tables.include_columns), ("exclude-columns", &tables.exclude_columns)]
    {
        if let Some(name) = list.as_ref().and_then(first_missing_column) {
            let problem = format!("no column {}", quoted_bytes(&name));
            let hint =
                "Give [schema.]table.column, with double quotes around a part that has capitals.";
            return Err(missing(option, &name, &problem, hint));
        }
    }
    for (option, list) in [("tables", &tables.include), ("exclude-tables", &tables.exclude)] {
        list.iter().for_each(|list| warn_of_missing_tables(option, list));
    }
    Ok(())
}

fn missing(option: &str, name: &[u8], problem: &str, hint: &str) -> Error {
    Error::InvalidOption {
        name: option.into(),
        value: user_text::from_bytes(name),
        detail: Some(format!("There is {problem}.")),
        hint: hint.into(),
    }
}

fn missing_origins(list: &OriginList) -> impl Iterator<Item = &[u8]> {
    list.entries().iter().filter_map(|entry| {
        let (name, folded) = (entry.as_typed.plain()?, entry.as_identifier.plain()?);
        let exists = origin::exists(name)
            || origin::subscription_exists(name)
            || origin::subscription_exists(folded);
        (!exists).then_some(name)
    })
}

/// The dotted name and the tables that have it, for a pattern without wildcards.
fn look_up(pattern: &TablePattern) -> Option<(Vec<u8>, Vec<Oid>)> {
    let table = pattern.table.plain()?;
    let schema = match &pattern.schema {
        Some(schema) => Some(schema.plain()?),
        None => None,
    };
    let dotted = schema.map_or(table.to_vec(), |schema| [schema, table].join(&b'.'));
    Some((dotted, catalog::tables_named(schema, table)))
}

fn first_missing_column(list: &ColumnList) -> Option<Vec<u8>> {
    list.0.iter().find_map(|(table, column)| {
        let ((table_name, tables), column) = (look_up(table)?, column.plain()?);
        let exists = tables.iter().any(|&table| catalog::column_number(table, column).is_some());
        (!exists).then(|| [&table_name, column].join(&b'.'))
    })
}

fn warn_of_missing_tables(option: &str, list: &TableList) {
    const MOST_NAMED: usize = 10;
    let missing = list.0.iter().filter_map(look_up).filter(|(_, tables)| tables.is_empty());
    let names: Vec<_> = missing.map(|(name, _)| quoted_bytes(&name)).collect();
    if names.is_empty() {
        return;
    }
    let (named, rest) = names.split_at(names.len().min(MOST_NAMED));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    report::warning(
        &format!("option \"{option}\": there is no table {}{more}", named.join(", ")),
        Some("A table that is created later under that name will match."),
    );
}
