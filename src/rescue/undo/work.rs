//! Gathers what the script needs, from the WAL and then from the database.

use std::collections::{BTreeMap, BTreeSet};

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Counts, Oid, TableName, Xid};

use super::copies::Copies;
use super::image::{Image, Unwritable};
use super::refusal::Refusal;
use super::statements::Constant::{Bool, Integer, Text};
use super::statements::Statements;
use crate::format::Change;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::definition::{Definition, is_logged_table};
use crate::pg::datum::row::Row;
use crate::pg::datum::snapshot::{Snapshot, Visibility};
use crate::pg::datum::table::{ReplicaIdentity, Table};
use crate::pg::datum::types::Types;
use crate::pg::datum::value::Cell;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::fast;

const REMOVED: i64 = -1;
const WRITTEN: i64 = 1;

pub struct Work {
    xid: Xid,
    /// Of the snapshot under which tables are read at the end.
    visibility: Visibility,
    pub has_committed: bool,
    pub counts: Counts,
    current: Current,
    /// The tables whose rows the transaction changed.
    targets: BTreeMap<Oid, Target>,
    has_keyless_target: bool,
    /// The definitions that must still hold.
    definitions: BTreeMap<Oid, Vec<Definition>>,
    image: Image,
    tables: Statements,
    rows: Statements,
    copies: Copies,
}

/// The transaction whose changes are arriving.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Current {
    Undone,
    /// One that committed after it, and that the snapshot shows.
    Later,
    Other,
}

#[derive(Clone, Copy)]
struct Target {
    /// Its number in the script, from 1.
    id: i64,
    is_keyless: bool,
}

/// Marks a description of a table whose definition has been noted.
struct Noted;

impl Work {
    pub fn new(catalog: Catalog, xid: Xid, visibility: Visibility) -> Self {
        Self {
            xid,
            visibility,
            has_committed: false,
            counts: Counts::default(),
            current: Current::Other,
            targets: BTreeMap::new(),
            has_keyless_target: false,
            definitions: BTreeMap::new(),
            image: Image::default(),
            tables: Statements::new(catalog, "undo_tables"),
            rows: Statements::new(catalog, "undo_rows"),
            copies: Copies::new(catalog),
        }
    }

    /// Whether the rest of the WAL can be left unread.
    pub fn is_complete(&self) -> bool {
        self.has_committed && !self.has_keyless_target
    }

    pub fn begin(&mut self, txn: Txn, catalog: Catalog) {
        self.current = if txn.xid() == self.xid && self.visibility.has_ended(self.xid) {
            // A table that it alters or drops may have no change in the stream.
            for oid in txn.invalidated_relations().collect::<BTreeSet<_>>() {
                if is_logged_table(catalog, oid) {
                    self.note_definition(catalog, oid);
                }
            }
            Current::Undone
        } else if self.has_committed && self.visibility.has_ended(txn.xid()) {
            Current::Later
        } else {
            Current::Other
        };
    }

    pub fn commit(&mut self) {
        self.has_committed |= self.current == Current::Undone;
    }

    pub fn truncate(&mut self, table: &Table) -> Result<()> {
        match self.current {
            Current::Undone => Err(Refusal::Truncated(&table.own_name).of(self.xid)),
            Current::Later if self.keyless_target(table).is_some() => {
                Err(Refusal::Uncountable(&table.own_name).of(self.xid))
            }
            _ => Ok(()),
        }
    }

    pub fn change(&mut self, change: &Change) -> Result<()> {
        match self.current {
            Current::Undone if !change.table.is_materialized_view => self.record(change),
            Current::Later => self.discount(change),
            _ => Ok(()),
        }
    }

    fn record(&mut self, change: &Change) -> Result<()> {
        let (xid, name) = (self.xid, &change.table.own_name);
        let versions = versions(change).ok_or_else(|| Refusal::NoOldRows(name).of(xid))?;
        let target = self.target(change.catalog, change.table);
        self.counts.add(change.action);
        let step = self.counts.rows().cast_signed();
        for (sign, row) in versions {
            let image = self.image.of(cells(row, change)).map_err(|why| refuse(why, name, xid))?;
            if !self.rows.add(&[Integer(target.id), Integer(step), Integer(sign), Text(image)])? {
                return Err(Refusal::RowTooLarge(name).of(xid));
            }
            if target.is_keyless {
                self.copies.watch(image);
            }
        }
        Ok(())
    }

    /// Takes a later change out of the copies that the table will be found to have.
    fn discount(&mut self, change: &Change) -> Result<()> {
        let Some(target) = self.keyless_target(change.table) else { return Ok(()) };
        let (xid, name) = (self.xid, &change.table.own_name);
        for (sign, row) in versions(change).ok_or_else(|| Refusal::Uncountable(name).of(xid))? {
            let image = self.image.of(cells(row, change)).map_err(|why| refuse(why, name, xid))?;
            self.copies.add(target.id, image, -sign)?;
        }
        Ok(())
    }

    fn target(&mut self, catalog: Catalog, table: &Table) -> Target {
        table.layout.get_or_build(|| {
            self.note_definition(catalog, table.oid);
            Noted
        });
        let id = self.targets.len() as i64 + 1;
        let target = *self.targets.entry(table.oid).or_insert_with(|| Target {
            id,
            is_keyless: !table.columns.iter().any(|column| column.in_primary_key),
        });
        self.has_keyless_target |= target.is_keyless;
        target
    }

    fn keyless_target(&self, table: &Table) -> Option<Target> {
        self.targets.get(&table.oid).copied().filter(|target| target.is_keyless)
    }

    fn note_definition(&mut self, catalog: Catalog, table: Oid) {
        let known = self.definitions.entry(table).or_default();
        let definition = Definition::read(catalog, table);
        known.extend(definition.filter(|definition| known.last() != Some(definition)));
    }

    /// Once the WAL has been read: checks the tables as they are now, and gives the script's data.
    pub fn finish(
        &mut self,
        catalog: Catalog,
        snapshot: &Snapshot,
    ) -> Result<[&mut Statements; 3]> {
        let xid = self.xid;
        for (&oid, earlier) in &self.definitions {
            let Some(first) = earlier.first() else { continue };
            let now = Definition::read(catalog, oid)
                .ok_or_else(|| Refusal::Dropped(&first.name).of(xid))?;
            if let Some(how) = earlier.iter().find_map(|then| then.difference(&now)) {
                return Err(Refusal::Altered(&first.name, how).of(xid));
            }
            if let Some(&Target { id, is_keyless }) = self.targets.get(&oid) {
                let (TableName { schema, table }, columns) = (&now.name, now.column_list(catalog));
                self.tables.add(&[
                    Integer(id),
                    Text(schema),
                    Text(table),
                    Text(&columns),
                    Bool(is_keyless),
                ])?;
            }
        }
        if self.targets.is_empty() {
            return Err(Refusal::NoRows.of(xid));
        }
        for (&oid, target) in self.targets.iter().filter(|(_, target)| target.is_keyless) {
            snapshot.scan(oid, Types::new(fast::is_enabled()), |cells| {
                match self.image.of(cells.iter().copied()) {
                    Ok(image) => self.copies.add(target.id, image, 1),
                    // Too large to be one of the transaction's rows.
                    Err(_) => Ok(()),
                }
            })?;
        }
        Ok([&mut self.tables, &mut self.rows, &mut self.copies.statements])
    }
}

/// The rows that a change removed and wrote, with their signs. `None` if the WAL lacks one.
fn versions<'a>(change: &Change<'a>) -> Option<impl Iterator<Item = (i64, Row<'a>)> + use<'a>> {
    let old = match change.action {
        Action::Insert => None,
        _ if change.table.replica_identity == ReplicaIdentity::Full => Some((REMOVED, change.old?)),
        _ => return None,
    };
    let new = if change.action == Action::Delete { None } else { Some((WRITTEN, change.new?)) };
    Some(old.into_iter().chain(new))
}

/// A TOASTed value that an update left alone is only in the old row.
fn cells<'a>(row: Row<'a>, change: &Change<'a>) -> impl Iterator<Item = Cell<'a>> + use<'a> {
    let old = change.old;
    row.cells().enumerate().map(move |(position, (_, cell))| match (cell, old) {
        (Cell::Unchanged, Some(old)) => old.cell(position),
        _ => cell,
    })
}

fn refuse(why: Unwritable, table: &TableName, xid: Xid) -> Error {
    match why {
        Unwritable::MissingValue => Refusal::IncompleteRow(table).of(xid),
        Unwritable::TooLarge => Refusal::RowTooLarge(table).of(xid),
    }
}
