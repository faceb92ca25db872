//! Looks up in the catalog which tables and columns the lists name, and what those tables inherit from.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use walgate_core::filter::pins::{ColumnOption, Pin, Pins, StoredPins};
use walgate_core::filter::tables::{ColumnList, Member, TableFilter};
use walgate_core::limits::Lineage;
use walgate_core::model::{Lsn, Oid, TableName};
use walgate_core::user_text;

use crate::pg::catalog::Catalog;

/// A position in the WAL, and how far back the slot could be read from again.
#[derive(Clone, Copy)]
pub struct Position {
    pub lsn: Lsn,
    pub restart_lsn: Lsn,
}

/// The table and all that it inherits from. Empty if there is no such table.
pub fn lineage(catalog: Catalog, filter: &TableFilter, table: Oid) -> Vec<Member> {
    let member = |oid| {
        let columns = if filter.has_pins() { catalog.columns(oid) } else { vec![] };
        Some(Member { oid, name: catalog.table_name(oid)?, columns })
    };
    let Some(own) = member(table) else { return vec![] };
    let ancestors = if filter.needs_ancestors() { catalog.ancestors(table) } else { vec![] };
    [own].into_iter().chain(ancestors.into_iter().filter_map(member)).collect()
}

/// As [`lineage`], for the row limits, which need no columns.
pub fn names_in_lineage(catalog: Catalog, table: Oid, name: TableName) -> Lineage {
    let ancestors = catalog
        .ancestors(table)
        .into_iter()
        .filter_map(|oid| Some((oid, catalog.table_name(oid)?)));
    [(table, name)]
        .into_iter()
        .chain(ancestors)
        .map(|(oid, name)| Member { oid, name, columns: vec![] })
        .collect()
}

/// The tables that an entry names, with the descendants of those in a list that has pins.
pub fn named_tables(catalog: Catalog, filter: &TableFilter) -> BTreeSet<Oid> {
    let mut named = BTreeSet::new();
    for (oid, name) in catalog.tables() {
        let excluded = filter.exclude.iter().flat_map(|list| &list.0);
        let mut entries = filter.column_entries().map(|(_, entry)| &entry.table).chain(excluded);
        if let Some(pattern) = entries.find(|pattern| pattern.matches(&name)) {
            if named.insert(oid) && !pattern.matches_all() {
                named.extend(catalog.descendants(oid));
            }
        } else if is_listed(filter, oid, name) {
            named.insert(oid);
        }
    }
    named
}

fn is_listed(filter: &TableFilter, oid: Oid, name: TableName) -> bool {
    let lineage = [Member { oid, name, columns: vec![] }];
    filter.lists_matching(&lineage, &lineage[0].name).contains(&true)
}

/// Pins a list that is being stored to what it matches now, and carries over what it cannot know of.
///
/// `earlier` is for the list that it replaces, and `found` has the pins that readers have found.
pub fn pins_to_store<'a>(
    catalog: Catalog,
    filter: &TableFilter,
    option: ColumnOption,
    earlier: Option<&'a StoredPins>,
    found: impl Iterator<Item = (&'a Pin, Lsn)>,
    now: Position,
) -> StoredPins {
    let since = earlier.map_or(Lsn(0), |earlier| earlier.stored_at);
    let found = found.filter(|&(pin, at)| pin.option == option && at >= since).map(|(pin, _)| pin);
    let in_force: FxHashSet<&Pin> = earlier.iter().flat_map(|it| &it.pins).chain(found).collect();
    // The columns' earlier names stay, so that storing a list lets in none that has taken a listed name.
    let (names, in_force): (Vec<&Pin>, Vec<&Pin>) =
        in_force.into_iter().partition(|pin| !pin.names.is_empty());
    let mut pins =
        Vec::from_iter(names.into_iter().filter(|it| catalog.is_table(it.table)).cloned());
    let mut known = Pins::default();
    pins.iter().for_each(|pin| known.add(pin.clone()));
    let pins_of = |table| known.judge(filter, &lineage(catalog, filter, table)).new_pins;
    let new = named_tables(catalog, filter).into_iter().flat_map(pins_of);
    pins.extend(new.filter(|pin| pin.option == option));
    let mut list =
        StoredPins { option, stored_at: now.lsn, pins, dropped: vec![], renamed: vec![] };
    if let Some(earlier) = earlier {
        let is_named = |pin: &Pin| filter.has_entry(option, &pin.entry);
        let is_needed = |pin: &&Pin| earlier.stored_at >= now.restart_lsn || is_named(pin);
        list.dropped.extend(earlier.dropped.iter().filter(is_needed).cloned());
        list.renamed
            .extend(earlier.renamed.iter().filter(|(_, until)| *until >= now.restart_lsn).cloned());
    }

    for pin in in_force {
        let lineage = lineage(catalog, filter, pin.table);
        let with = |columns| Pin { columns, ..pin.clone() };
        let Some(table) = lineage.first() else {
            list.dropped.push(pin.clone());
            continue;
        };
        if option == ColumnOption::ExcludeTables {
            continue;
        }
        let is_gone = |number: &i16| table.columns.iter().all(|column| column.0 != *number);
        let gone: Vec<_> = pin.columns.iter().copied().filter(is_gone).collect();
        list.dropped.extend((!gone.is_empty()).then(|| with(gone)));

        let renamed = renamed_columns(pin, &lineage);
        if !renamed.is_empty() {
            list.renamed.push((with(renamed.iter().map(|column| column.0).collect()), now.lsn));
        }
    }
    list
}

/// The pin's columns that its entry no longer matches by name.
fn renamed_columns<'a>(pin: &Pin, lineage: &'a [Member]) -> Vec<&'a (i16, Vec<u8>)> {
    let entries = ColumnList::parse(&user_text::to_bytes(&pin.entry), &<[u8]>::len);
    let matches = |name: &[u8]| {
        entries.iter().flat_map(|list| &list.0).any(|entry| {
            entry.table.covers(lineage)
                && (pin.option == ColumnOption::Columns || entry.column.matches(name))
        })
    };
    let columns = lineage.iter().take(1).flat_map(|table| &table.columns);
    columns.filter(|(number, name)| pin.columns.contains(number) && !matches(name)).collect()
}

/// The table that `pg_repack` has made this one for: `repack.table_OID` or `repack.log_OID`.
pub fn repacked_table(catalog: Catalog, name: &TableName) -> Option<Oid> {
    name.repacks().filter(|&table| catalog.is_table(table))
}
