//! Keeps the rows of a dropped table from coming back as the children of other rows.
//!
//! While a foreign key was gone, a parent could be deleted and its key be given to a new row. The key is
//! then valid again, and wrong.

use std::collections::{BTreeMap, BTreeSet};

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid};
use walgate_core::scratch::DigestMap;

use super::footprint::Lookup;
use super::objects::{column, relation};
use super::occupants::{self, Occupants};
use super::refusals::list;
use super::reversal::{Entry, Reversal};
use crate::past::{Hasher, Past, Row, TableHistory, Values, scratch};
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::Unpacked;
use crate::pg::system_catalog::Address;
use crate::undo::apply::first_child_of;

/// How many parents one query asks about.
const BATCH: usize = 10_000;

/// The keys that rows of one parent table have taken, since a foreign key to it went.
pub struct NewParents {
    /// The foreign key that was declared, and one table with its children.
    constraint: Oid,
    child: Oid,
    name: String,
    table: Oid,
    positions: Vec<usize>,
    /// 1 for each such key.
    keys: DigestMap<i64>,
    /// Whether any row has given up a key, and whether a new one's could not be read.
    has_lost_rows: bool,
    has_unknown_keys: bool,
}

/// For before the catalog is written. A partitioned parent has a row of `pg_constraint` for each partition.
pub fn find(past: &Past, lookup: &Lookup) -> Result<Vec<NewParents>> {
    let reversal = lookup.reversal;
    let keys = Vec::from_iter(
        reversal.changed().filter_map(|entry| since(reversal, entry).map(|it| (entry, it))),
    );
    if keys.is_empty() {
        return Ok(vec![]);
    }
    let parents = BTreeSet::from_iter(keys.iter().map(|(it, _)| it.last.number("confrelid")));
    let histories = past.other_tables(parents.into_iter())?;
    let (mut found, mut tables) = (vec![], Vec::<(&TableHistory, Lsn)>::new());
    for (entry, since) in keys {
        let (row, table) = (entry.last, entry.last.number("confrelid"));
        let Some(history) = histories.iter().find(|it| it.schema.oid == table) else { continue };
        let numbers = row
            .of
            .position("confkey")
            .into_iter()
            .flat_map(|it| row.numbers_at(it, size_of::<i16>()));
        tables.push((history, since));
        let mut declared = entry.address;
        while let Some(oid) =
            lookup.row(declared)?.map(|it| it.number("conparentid")).filter(|&it| it != 0)
        {
            declared.oid = oid;
        }
        found.push(NewParents {
            constraint: declared.oid,
            child: row.number("conrelid"),
            name: reversal.objects.describe(entry.address),
            table,
            positions: numbers.map(|it| it as usize - 1).collect(),
            keys: DigestMap::new(|| scratch(past.period.catalog)),
            has_lost_rows: history.generations.iter().any(|it| {
                (it.is_emptied && it.from > since) || past.last_change(it.file) > Some(since)
            }),
            has_unknown_keys: false,
        });
    }
    let mut values = Values::new(past)?;
    let rescues = past.period.rescuers()?;
    past.later_changes(&tables, |place, change| {
        let parents = &mut found[place];
        let mut digest = |row: &Option<Row>| {
            row.as_ref().map(|it| values.digest(it, parents.positions.iter().copied())).transpose()
        };
        parents.has_lost_rows |= change.is_delete;
        let Some([old, new]) = &change.rows else {
            parents.has_unknown_keys |= change.is_insert;
            return Ok(());
        };
        let (old, new) = (digest(old)?, digest(new)?);
        parents.has_lost_rows |= old.is_some() && old != new;
        match new {
            // A rescue has brought the old parent back.
            Some(key) if rescues.contains(change.commit.xid) => {
                parents.keys.if_present(key, |it| *it = 0).map(drop)
            }
            Some(key) if old != new => parents.keys.with(key, |it| *it = 1),
            _ => Ok(()),
        }
    })?;
    found.retain(|it| it.has_lost_rows && (it.has_unknown_keys || !it.keys.is_empty()));
    Ok(found)
}

/// When a foreign key went, if the values of its columns come back with it and its parent lived on.
fn since(reversal: &Reversal, entry: &Entry) -> Option<Lsn> {
    let row = entry.restored().filter(|it| it.letter("contype") == b'f')?;
    let (child, parent) = (row.number("conrelid"), row.number("confrelid"));
    let mut columns = row.numbers_at(row.of.position("conkey")?, size_of::<i16>());
    let is_back = |it: &Entry| !it.exists || it.last.flag("attisdropped");
    let has_old_values = columns.any(|it| reversal.entry(column(child, it)).is_some_and(is_back));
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
        let numbers = row
            .of
            .position("conkey")
            .into_iter()
            .flat_map(|it| row.numbers_at(it, size_of::<i16>()));
        let columns = numbers.filter_map(|it| {
            Some(((histories.first()?, entry.last_write().lsn), column(child, it)))
        });
        if let Some(found) = occupants::of_columns(past, columns.collect())?.into_values().next() {
            return Err(past.period.scope.refuse_with_hint(
                &format!("later rows would get another parent, under {}", reversal.objects.describe(entry.address)),
                Some(format!("They may refer to rows of the table that is to be removed. Their writers include: {}.", list(&found.writers, ", "))),
                "Nothing was changed. Add their transactions to the array.".into(),
            ));
        }
    }
    Ok(())
}

impl NewParents {
    /// For after the rows have been restored. A parent that the undo has written is an old one.
    pub fn require_childless(mut self, catalog: Catalog) -> Result<()> {
        let schema = catalog.table_schema(self.table).ok_or(Error::NoSuchTable(self.table))?;
        let layouts = schema.layouts();
        let mut tids = vec![];
        let mut child = None;
        Snapshot::take(catalog).scan(self.table, true, |row| {
            let values = row.tuple.values(&layouts).unwrap_or_default();
            let (mut hasher, mut is_known) = (Hasher::new(self.table), !self.has_unknown_keys);
            for &position in &self.positions {
                match values.get(position).copied().flatten().map(|it| it.unpack()).transpose()? {
                    Some(Unpacked::Value(value)) => hasher.add(Some(&value)),
                    _ => is_known = false,
                }
            }
            let is_new = !is_known || self.keys.if_present(hasher.finish(), |it| *it)? == Some(1);
            if is_new && child.is_none() && !transaction::is_current(row.xmin) {
                tids.push(row.tid);
            }
            if tids.len() == BATCH {
                child = first_child_of(
                    catalog,
                    self.constraint,
                    [self.child, self.table],
                    &std::mem::take(&mut tids),
                )?;
            }
            Ok(())
        })?;
        let child = child.map_or_else(
            || first_child_of(catalog, self.constraint, [self.child, self.table], &tids),
            |it| Ok(Some(it)),
        )?;
        child.map_or(Ok(()), |key| {
            Err(Error::Inexact {
                message: format!("the undo would give a restored row another parent, under {}", self.name),
                detail: Some(format!("The row of table {} with key {key} is not the one that had this key.", schema.name)),
                hint: "Nothing was changed. Add the transaction that removed the old parent to the array, and give \
                       'overwrite' as on_conflict."
                    .into(),
            })
        })
    }
}
