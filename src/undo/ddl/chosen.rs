//! Which of the transactions' DDL goes with some tables.
//!
//! An object that is made, dropped or converted cannot be parted from what refers to it. So the undo takes back
//! the named tables with all that is linked to them in that way, and refuses if another table is among it.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::filter::tables::TableList;
use walgate_core::model::Oid;

use super::footprint::Lookup;
use super::objects::{references, relation};
use crate::past::Past;
use crate::pg::system_catalog::Address;
use crate::pg::xlog::object_rows::CLASSES;

/// The addresses of the entries that stay as they are. `lookup` has the reversal of all the DDL.
pub fn left_alone(past: &Past, lookup: &Lookup, list: &TableList) -> Result<FxHashSet<Address>> {
    let (reversal, objects) = (lookup.reversal, lookup.reversal.objects);
    let undone = || reversal.entries.iter().filter(|it| reversal.is_undone(it));
    let mut parents: FxHashMap<Oid, Vec<Oid>> = FxHashMap::default();
    for row in reversal.entries.iter().map(|it| it.last).filter(|it| it.is_in("pg_inherits")) {
        parents.entry(row.number("inhrelid")).or_default().push(row.number("inhparent"));
    }
    let mut chosen = FxHashSet::default();
    for whole in FxHashSet::from_iter(undone().map(|it| objects.whole(it.address))) {
        if whole.class == CLASSES && is_named(lookup, list, &parents, whole.oid)? {
            chosen.insert(whole);
        }
    }
    let is_other_table = |it: Address| {
        it.class == CLASSES && b"rpf".contains(&objects.kind(it.oid)) && !chosen.contains(&it)
    };
    // Another table's constraints, triggers and the like each stand by themselves.
    let unit = |object: Address| match objects.whole(object) {
        whole if is_other_table(whole) => Address { column: 0, ..object },
        whole => whole,
    };
    let mut links: FxHashMap<Address, Vec<Address>> = FxHashMap::default();
    for entry in reversal.changed() {
        let rows = [entry.last].into_iter().chain(entry.target.as_deref());
        for other in rows.flat_map(references) {
            if reversal
                .entry(other)
                .is_some_and(|it| it.copies != 0 || (other.column > 0 && it.is_changed()))
            {
                let (a, b) = (unit(entry.address), unit(other));
                links.entry(a).or_default().push(b);
                links.entry(b).or_default().push(a);
            }
        }
    }
    let (mut reached, mut next) = (chosen.clone(), Vec::from_iter(chosen.iter().copied()));
    while let Some(object) = next.pop() {
        if is_other_table(object) {
            return Err(past.period.scope.refuse_with_hint(
                &format!("the chosen tables' DDL cannot be parted from that of {}", objects.describe(object)),
                Some("They are linked by a foreign key, a view, a type or a schema that was made or dropped with them.".into()),
                "Add that table to the argument \"tables\".".into(),
            ));
        }
        next.extend(links.get(&object).into_iter().flatten().filter(|&&it| reached.insert(it)));
    }
    Ok(undone().map(|it| it.address).filter(|&it| !reached.contains(&unit(it))).collect())
}

/// By the name that it or an ancestor has had last, or gets back.
fn is_named(
    lookup: &Lookup,
    list: &TableList,
    parents: &FxHashMap<Oid, Vec<Oid>>,
    table: Oid,
) -> Result<bool> {
    let (mut seen, mut next) = (FxHashSet::from_iter([table]), vec![table]);
    while let Some(oid) = next.pop() {
        let rows =
            [lookup.row(relation(oid))?, lookup.reversal.objects.row(relation(oid)).cloned()];
        for row in rows.iter().flatten() {
            if lookup.name(row)?.is_some_and(|name| list.0.iter().any(|it| it.matches(&name))) {
                return Ok(true);
            }
        }
        let all =
            parents.get(&oid).into_iter().flatten().copied().chain(lookup.catalog.ancestors(oid));
        next.extend(all.filter(|&it| seen.insert(it)));
    }
    Ok(false)
}
