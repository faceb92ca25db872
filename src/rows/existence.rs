//! Catches misspelt names, which would otherwise filter silently.

use std::cell::LazyCell;
use std::fmt::Display;

use walgate_core::error::{Error, Result};
use walgate_core::filter::Filter;
use walgate_core::filter::origins::OriginList;
use walgate_core::filter::pins::{ColumnOption, Pin};
use walgate_core::filter::tables::{ColumnPattern, TableFilter, TablePattern};
use walgate_core::limits::{Limit, Limits};
use walgate_core::model::{Oid, TableName};
use walgate_core::user_text::{self, quoted, quoted_bytes};

use crate::pg::backend::report;
use crate::pg::catalog::Catalog;

/// A stored entry that names no column now, and has no pin, as with one that version 0.1.0 stored.
/// Its error is raised unless the column is found where the slot starts.
pub struct Unconfirmed {
    pub option: ColumnOption,
    pub entry: String,
    pub error: Error,
}

/// Neither remedy sends a column that the entry was meant to leave out.
const MISSING_COLUMN_HINT: &str = "Give [schema.]table.column, with double quotes around a part \
    that has capitals. If the column was dropped or renamed, keep the entry with a * at its end, \
    for the rows that are pending, and add the new name.";

const MISSING_TABLE_HINT: &str = "Give [schema.]table, with double quotes around a part that has \
    capitals. Create a table before you give a rule for it. If it was dropped, keep \
    the rule as it was first given until its pending rows have been read.";

/// Checks the names against the catalog as it is now.
///
/// `is_stored` tells which options are stored already. Those may name an origin that has gone, and
/// have punctuation that an earlier release took. A column may have gone if it has one of `pins`.
pub fn check(
    catalog: Catalog,
    filter: &Filter,
    is_stored: impl Fn(&str) -> bool,
    pins: &[&Pin],
) -> Result<Vec<Unconfirmed>> {
    let (origins, tables) = (&filter.origins, &filter.tables);
    let is_pinned = |option: &str, entry: &str| {
        pins.iter().any(|pin| pin.option.as_str() == option && pin.entry == entry)
    };
    for (option, entry, foreign) in unmatched_foreign_entries(catalog, filter) {
        let problem = format!("matches nothing, and has the character \"{foreign}\"");
        let hint = match option {
            "add-tables" | "filter-tables" => {
                "Separate entries with commas, and write no quotes. If the character is part of a \
                 name, put a backslash before it."
            }
            _ => {
                "Separate entries with commas, and use * as the wildcard. If the character is part \
                 of a name, put the name in double quotes."
            }
        };
        if is_stored(option) || is_pinned(option, &entry) {
            report::warning(
                &format!("option \"{option}\": {} {problem}", quoted(&entry)),
                Some(hint),
            );
        } else {
            let (name, detail) = (option.into(), Some(format!("The entry {problem}.")));
            return Err(Error::InvalidOption { name, value: entry, detail, hint: hint.into() });
        }
    }
    for (option, list) in [("origins", &origins.include), ("exclude-origins", &origins.exclude)] {
        for name in list.iter().flat_map(|list| missing_origins(catalog, list)) {
            let problem = format!("no replication origin or subscription {}", quoted_bytes(name));
            if is_stored(option) {
                report::warning(&format!("option \"{option}\": there is {problem}"), None);
            } else {
                let hint = "Give names from pg_replication_origin or pg_subscription, or local. \
                            An origin's name is case-sensitive.";
                return Err(missing(option, name, &problem, hint));
            }
        }
    }
    let mut unconfirmed = vec![];
    let all_tables = LazyCell::new(|| catalog.tables());
    for (list, entry) in tables.column_entries() {
        // Earlier releases stored such rules, and a client's is pinned once it has met a table.
        if entry.formula.is_some()
            && !is_stored(list.as_str())
            && !is_pinned(list.as_str(), &entry.text)
        {
            require_match(list.as_str(), &entry.table, &all_tables)?;
        }
        let (kind, name, hint) = match list {
            ColumnOption::Where => (
                "table",
                look_up(catalog, &entry.table).filter(|it| it.1.is_empty()).map(|it| it.0),
                MISSING_TABLE_HINT,
            ),
            _ => ("column", missing_column(catalog, entry), MISSING_COLUMN_HINT),
        };
        let (option, Some(name)) = (list.as_str(), name) else { continue };
        let problem = format!("no {kind} {}", quoted_bytes(&name));
        if !is_pinned(option, &entry.text) {
            let error = missing(option, &name, &problem, hint);
            if !is_stored(option) {
                return Err(error);
            }
            unconfirmed.push(Unconfirmed { option: list, entry: entry.text.clone(), error });
        }
        report::warning(
            &format!("option \"{option}\": there is {problem} any more"),
            Some("The entry goes on applying to what had that name."),
        );
    }
    for (option, list) in [("tables", &tables.include), ("exclude-tables", &tables.exclude)] {
        list.iter().for_each(|list| warn_of_missing_tables(catalog, option, list.0.iter()));
    }
    warn_of_joined_prefixes(filter);
    Ok(unconfirmed)
}

/// As [`check`], for the tables that the row limits name.
pub fn check_limits(catalog: Catalog, limits: &Limits) -> Result<()> {
    for limit in Limit::ALL {
        let patterns = || limits.named_tables().filter(|it| it.0 == limit).map(|it| it.1);
        for pattern in patterns() {
            if let Some(foreign) = pattern.foreign()
                && !catalog.tables().iter().any(|(_, name)| pattern.matches(name))
            {
                return Err(Error::InvalidOption {
name: limit.option().into(),
value: pattern.to_string(),
detail: Some(format!("The entry matches nothing, and has the character \"{foreign}\".")),
hint: "Use * as the wildcard. If the character is part of a name, put the name in double quotes.".into(),
});
            }
        }
        warn_of_missing_tables(catalog, limit.option(), patterns());
    }
    Ok(())
}

/// For `hold-where` as it is stored. A reader must go on after the table has been dropped.
pub fn check_held_tables(catalog: Catalog, limits: &Limits) -> Result<()> {
    let tables = LazyCell::new(|| catalog.tables());
    let mut rules = limits.conditions.iter().flat_map(|it| &it.rules);
    rules.try_for_each(|(pattern, _)| require_match("hold-where", pattern, &tables))
}

/// A rule for a misspelt table would leave the real one's rows unfiltered.
fn require_match(option: &str, pattern: &TablePattern, tables: &[(Oid, TableName)]) -> Result<()> {
    if pattern.matches_all() || tables.iter().any(|(_, name)| pattern.matches(name)) {
        return Ok(());
    }
    let name = pattern.to_string();
    let problem = format!("no table {}", quoted(&name));
    Err(missing(option, &user_text::to_bytes(&name), &problem, MISSING_TABLE_HINT))
}

/// A limit goes by name, so it loses a table that is renamed. `missing` has the names that were warned of.
pub fn warn_of_lost_limits(catalog: Catalog, limits: &Limits, missing: &mut Vec<(Limit, Vec<u8>)>) {
    let is_missing = |(limit, pattern)| {
        look_up(catalog, pattern).filter(|it| it.1.is_empty()).map(|it| (limit, it.0))
    };
    let earlier =
        std::mem::replace(missing, limits.named_tables().filter_map(is_missing).collect());
    for (limit, name) in missing.iter().filter(|it| !earlier.contains(it)) {
        report::warning(
            &format!(
                "option \"{}\": there is no table {} at this point of the stream",
                limit.option(),
                quoted_bytes(name)
            ),
            Some("A limit goes by name. If the table was renamed, add a rule for its new name."),
        );
    }
}

/// A prefix can be any text, and no catalog lists them, so this cannot be an error.
fn warn_of_joined_prefixes(filter: &Filter) {
    let is_odd = |prefix: &&Vec<u8>| {
        prefix.contains(&b';') || prefix.starts_with(b"{") || prefix.starts_with(b"'")
    };
    for prefix in filter.include_prefixes.iter().chain(&filter.exclude_prefixes).filter(is_odd) {
        report::warning(
            &format!("{} is read as one message prefix", quoted_bytes(prefix)),
            Some("Separate prefixes with commas, and write no quotes or braces."),
        );
    }
}

/// The entries that have another syntax's punctuation and match nothing: option, entry, character.
fn unmatched_foreign_entries(
    catalog: Catalog,
    filter: &Filter,
) -> Vec<(&'static str, String, char)> {
    let mut found = vec![];
    let mut note =
        |option, entry: &dyn Display, foreign: Option<char>, matches: &dyn Fn() -> bool| {
            found.extend(foreign.filter(|_| !matches()).map(|it| (option, entry.to_string(), it)));
        };
    let all_tables: LazyCell<Vec<(Oid, TableName)>, _> = LazyCell::new(|| catalog.tables());
    let all_origins = LazyCell::new(|| catalog.origins());
    let TableFilter { include, exclude, add_tables, filter_tables, .. } = &filter.tables;
    for (option, list) in [("tables", include), ("exclude-tables", exclude)] {
        for entry in list.iter().flat_map(|list| &list.0) {
            let matches = || all_tables.iter().any(|(_, name)| entry.matches(name));
            note(option, entry, entry.foreign(), &matches);
        }
    }
    let added = add_tables.iter().flatten().map(|entry| ("add-tables", entry));
    for (option, entry) in added.chain(filter_tables.iter().map(|entry| ("filter-tables", entry))) {
        note(option, entry, entry.foreign, &|| {
            all_tables.iter().any(|(_, name)| entry.matches(name))
        });
    }
    for (option, ColumnPattern { table, column, text, .. }) in filter.tables.column_entries() {
        let has_column = |oid| catalog.columns(oid).iter().any(|(_, name)| column.matches(name));
        let matches =
            || all_tables.iter().any(|(oid, name)| table.matches(name) && has_column(*oid));
        note(option.as_str(), text, table.foreign().or(column.foreign), &matches);
    }
    let origins = &filter.origins;
    for (option, list) in [("origins", &origins.include), ("exclude-origins", &origins.exclude)] {
        for entry in list.iter().flat_map(OriginList::entries) {
            let matches = || all_origins.iter().any(|names| entry.matches(names));
            note(option, &entry.as_typed, entry.as_typed.foreign, &matches);
        }
    }
    found
}

fn missing(option: &str, name: &[u8], problem: &str, hint: &str) -> Error {
    Error::InvalidOption {
        name: option.into(),
        value: user_text::from_bytes(name),
        detail: Some(format!("There is {problem}.")),
        hint: hint.into(),
    }
}

fn missing_origins<'a>(catalog: Catalog, list: &'a OriginList) -> impl Iterator<Item = &'a [u8]> {
    list.entries().iter().filter_map(move |entry| {
        let (name, folded) = (entry.as_typed.plain()?, entry.as_identifier.plain()?);
        let exists = catalog.has_origin(name)
            || catalog.has_subscription(name)
            || catalog.has_subscription(folded);
        (!exists).then_some(name)
    })
}

/// The dotted name and the tables that have it, for a pattern without wildcards.
fn look_up(catalog: Catalog, pattern: &TablePattern) -> Option<(Vec<u8>, Vec<Oid>)> {
    let table = pattern.table.plain()?;
    let schema = match &pattern.schema {
        Some(schema) => Some(schema.plain()?),
        None => None,
    };
    let dotted = schema.map_or(table.to_vec(), |schema| [schema, table].join(&b'.'));
    Some((dotted, catalog.tables_named(schema, table)))
}

/// The dotted name of an entry without wildcards, if there is no such column.
fn missing_column(catalog: Catalog, entry: &ColumnPattern) -> Option<Vec<u8>> {
    let ((table_name, tables), column) = (look_up(catalog, &entry.table)?, entry.column.plain()?);
    let exists =
        tables.iter().any(|&table| catalog.columns(table).iter().any(|(_, name)| name == column));
    (!exists).then(|| [&table_name, column].join(&b'.'))
}

fn warn_of_missing_tables<'a>(
    catalog: Catalog,
    option: &str,
    list: impl Iterator<Item = &'a TablePattern>,
) {
    const MOST_NAMED: usize = 10;
    let missing =
        list.filter_map(|it| look_up(catalog, it)).filter(|(_, tables)| tables.is_empty());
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
