//! Applies the lists of tables and columns to the catalog. Everything here needs a transaction.

use std::collections::BTreeSet;

use super::pins::{ColumnOption, Pin, Pins, StoredPins};
use super::tables::{Member, TableFilter};
use crate::model::{Lsn, Oid, TableName};
use crate::pg::catalog;

/// The table and all that it inherits from. Empty if there is no such table.
pub fn lineage(filter: &TableFilter, table: Oid) -> Vec<Member> {
    let member = |oid| {
        let columns = if filter.names_columns() { catalog::columns(oid) } else { vec![] };
        Some(Member { oid, name: catalog::table_name(oid)?, columns })
    };
    let Some(own) = member(table) else { return vec![] };
    let ancestors = if filter.needs_ancestors() { catalog::ancestors(table) } else { vec![] };
    [own].into_iter().chain(ancestors.into_iter().filter_map(member)).collect()
}

/// The tables that an entry names, with the descendants of those in a list of columns.
pub fn named_tables(filter: &TableFilter) -> BTreeSet<Oid> {
    let mut named = BTreeSet::new();
    for (oid, name) in catalog::tables() {
        let mut entries = filter.column_entries().map(|(_, entry)| &entry.table);
        if let Some(pattern) = entries.find(|pattern| pattern.matches(&name)) {
            if named.insert(oid) && !pattern.matches_all() {
                named.extend(catalog::descendants(oid));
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

/// Pins a list that is being stored to what it matches now. `earlier` is for the list it replaces.
pub fn pins_to_store(
    filter: &TableFilter,
    option: ColumnOption,
    earlier: Option<&StoredPins>,
    (stored_at, restart_lsn): (Lsn, Lsn),
) -> StoredPins {
    let pins_of = |table| Pins::default().judge(filter, &lineage(filter, table)).new_pins;
    let pins = named_tables(filter).into_iter().flat_map(pins_of);
    let is_named = |pin: &Pin| {
        filter.column_entries().any(|(of, entry)| of == option && entry.text == pin.entry)
    };
    let dropped = earlier.into_iter().flat_map(|earlier| {
        let may_be_pending = earlier.stored_at >= restart_lsn;
        let older = earlier.dropped.iter().filter(move |pin| may_be_pending || is_named(pin));
        earlier.pins.iter().filter_map(dropped_part).chain(older.cloned())
    });
    StoredPins {
        option,
        stored_at,
        pins: pins.filter(|pin| pin.option == option).collect(),
        dropped: dropped.collect(),
    }
}

fn dropped_part(pin: &Pin) -> Option<Pin> {
    let (present, mut part) = (catalog::columns(pin.table), pin.clone());
    part.columns.retain(|&number| present.iter().all(|column| column.0 != number));
    (!part.columns.is_empty() || catalog::table_name(pin.table).is_none()).then_some(part)
}
