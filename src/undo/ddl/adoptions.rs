//! Keeps the rows that come back with a file or a column from becoming the children of other rows.

use std::collections::{BTreeMap, BTreeSet};

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid};

use super::footprint::Lookup;
use super::objects::{column, relation};
use super::occupants::{self, Occupants};
use super::refusals::{MOST_WRITERS, list};
use super::reversal::{Entry, Reversal};
use crate::past::{Key, Past, ReusedKeys};
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{Address, Row};
use crate::undo::apply::first_child_of;

/// The keys that rows of one parent table have taken, since a foreign key to it went.
pub struct NewParents {
    /// The foreign key that was declared, and one table with its children.
    constraint: Oid,
    child: Oid,
    name: String,
    /// Whether the later writes to that table are carried over. Those know of the new parents.
    is_returning: bool,
    keys: ReusedKeys,
}

fn numbers(constraint: &Row, list: &str) -> Vec<u32> {
    let position = constraint.of.position(list).into_iter();
    position.flat_map(|it| constraint.numbers_at(it, size_of::<i16>())).collect()
}

/// For before the catalog is written. A partitioned parent has a row of `pg_constraint` for each partition.
pub fn find(past: &Past, lookup: &Lookup) -> Result<Vec<NewParents>> {
    let reversal = lookup.reversal;
    let restored = Vec::from_iter(
        reversal.changed().filter_map(|entry| since(reversal, entry).map(|it| (entry, it))),
    );
    if restored.is_empty() {
        return Ok(vec![]);
    }
    let parents = BTreeSet::from_iter(restored.iter().map(|(it, _)| it.last.number("confrelid")));
    let histories = past.other_tables(parents.into_iter())?;
    let keys = restored.into_iter().filter_map(|(entry, since)| {
        let table = histories.iter().find(|it| it.schema.oid == entry.last.number("confrelid"))?;
        let positions = numbers(entry.last, "confkey").iter().map(|&it| it as usize - 1).collect();
        Some((entry, Key { table, positions, since }))
    });
    let (entries, keys): (Vec<_>, Vec<_>) = keys.unzip();
    let mut found = vec![];
    for (entry, keys) in entries.into_iter().zip(ReusedKeys::find(past, &keys)?) {
        let Some(keys) = keys else { continue };
        let mut declared = entry.address;
        while let Some(oid) =
            lookup.row(declared)?.map(|it| it.number("conparentid")).filter(|&it| it != 0)
        {
            declared.oid = oid;
        }
        let child = entry.last.number("conrelid");
        found.push(NewParents {
            constraint: declared.oid,
            child,
            name: reversal.objects.describe(entry.address),
            is_returning: reversal.returns.contains_key(&child),
            keys,
        });
    }
    Ok(found)
}

/// When a foreign key went, if the values of its columns come back with it and its parent lived on.
fn since(reversal: &Reversal, entry: &Entry) -> Option<Lsn> {
    let row = entry.restored().filter(|it| it.letter("contype") == b'f')?;
    let (child, parent) = (row.number("conrelid"), row.number("confrelid"));
    let mut columns = numbers(row, "conkey").into_iter();
    let is_back = |it: &Entry| !it.exists || it.last.flag("attisdropped");
    let has_old_values = reversal.returns.contains_key(&child)
        || columns.any(|it| reversal.entry(column(child, it)).is_some_and(is_back));
    let write = entry.last_write();
    let went_too = reversal
        .entry(relation(parent))
        .is_some_and(|it| !it.exists && it.last_write().commit == write.commit);
    let are_stored = [child, parent].map(|it| reversal.objects.kind(it)) == [b'r'; 2];
    (has_old_values && !went_too && are_stored).then_some(write.lsn)
}

/// The reverse: a table that lived on has gained children of the rows in a new table, which has the old
/// parent's name and is to be removed. They would pass to the old rows with those keys.
pub fn require_no_new_children(
    past: &Past,
    reversal: &Reversal,
    occupants: &BTreeMap<Address, Occupants>,
) -> Result<()> {
    let name = |table| reversal.objects.row(table).map(|it| it.name("relname"));
    let replaced = BTreeSet::from_iter(
        occupants.keys().filter(|it| it.column == 0).map(|&it| name(reversal.objects.whole(it))),
    );
    let is_doubtful = |entry: &&Entry| {
        let [child, parent] = ["conrelid", "confrelid"].map(|it| relation(entry.last.number(it)));
        entry.restored().is_some_and(|it| it.letter("contype") == b'f')
            && reversal.entry(child).is_none_or(|it| it.exists)
            && reversal.entry(parent).is_some_and(|it| !it.exists)
            && replaced.contains(&name(parent))
    };
    for entry in reversal.changed().filter(is_doubtful) {
        let (row, child) = (entry.last, entry.last.number("conrelid"));
        let histories = past.other_tables([child].into_iter())?;
        let columns = numbers(row, "conkey").into_iter().filter_map(|it| {
            Some(((histories.first()?, entry.last_write().lsn), column(child, it)))
        });
        if let Some(found) = occupants::of_columns(past, columns.collect())?.into_values().next() {
            return Err(past.period.scope.refuse_with_hint(
                &format!("later rows would get another parent, under {}", reversal.objects.describe(entry.address)),
                Some(format!("They may refer to rows of the table that is to be removed. Their writers include: {}.", list(&found.writers.iter().take(MOST_WRITERS).collect(), ", "))),
                "Nothing was changed. Add their transactions to the array.".into(),
            ));
        }
    }
    Ok(())
}

impl NewParents {
    /// For after the rows have been restored.
    pub fn require_childless(mut self, catalog: Catalog) -> Result<()> {
        let tables = [self.child, self.keys.table];
        let parent = catalog.table_name(tables[1]).ok_or(Error::NoSuchTable(tables[1]))?;
        let child = self.keys.find_in_rows(catalog, true, |rows| {
            first_child_of(catalog, self.constraint, tables, rows, !self.is_returning)
        })?;
        child.map_or(Ok(()), |key| {
            Err(Error::Inexact {
                message: format!("the undo would give a restored row another parent, under {}", self.name),
                detail: Some(format!("{key} refers to a row of table {parent} that has taken this key since.")),
                hint: "Nothing was changed. Add the transaction that removed the old parent to the array, and give \
                       'overwrite' as on_conflict."
                    .into(),
            })
        })
    }
}
