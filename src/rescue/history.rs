//! A table's pending changes, and its rows at an earlier moment.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Lsn, Oid, Timestamp};
use walgate_core::retention::Landmark;
use walgate_core::user_text::quoted_bytes;

pub use super::past::Commit;
use super::past::{
    Alteration, Lineage, Pass, Past, Row, Scope, TableHistory, Values, replay, survey,
};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::definition::Definition;
use crate::pg::slot::wal_reader::WalReader;
use crate::pg::slot::{Slot, wal};

/// The stored bytes of each attribute of the table that was asked for.
pub type WholeRow = Vec<Option<Vec<u8>>>;

/// Visits each pending change to the table and its descendants, with the old row and the new.
pub fn changes(
    catalog: Catalog,
    slot: &Slot,
    table: Oid,
    mut visit: impl FnMut(Commit, Action, [Option<WholeRow>; 2]) -> Result<()>,
) -> Result<()> {
    let (root, scope) = open(catalog, table, None)?;
    survey(catalog, slot, scope, |past| {
        use Alteration::{Converted, Truncated};
        past.require_none(|it| it.follows_changes && it.alteration == Converted)?;
        let (mut values, maps) = (Values::new(past)?, column_maps(past, &root)?);
        let truncations =
            past.incidents.iter().filter(|it| it.alteration == Truncated && it.commit.is_subject);
        let mut truncations = truncations.map(|incident| incident.commit).peekable();
        let last = past.subjects.map_or(Lsn(0), |(_, last)| last);
        let pass = Pass {
            of_toast: false,
            needs: &|_, _| true,
            needs_through: last,
            visits_through: last,
        };
        replay(past, pass, |event| {
            let (history, commit) = (&past.tables[event.source.table], event.commit);
            if history.until.is_some_and(|until| until < commit.lsn) {
                return Ok(0);
            }
            while let Some(truncation) = truncations.next_if(|it| it.lsn < commit.lsn) {
                visit(truncation, Action::Truncate, [None, None])?;
            }
            values.note(&event)?;
            let mut rows = [None, None];
            for (whole, version) in rows.iter_mut().zip([event.old, event.new]) {
                if let Some(version) = version {
                    let row = Row::new(
                        history,
                        version.tuple.ok_or_else(|| event.unknown_row(past))?,
                        commit.lsn,
                    )?;
                    *whole = Some(project(&mut values, &row, &maps[event.source.table])?);
                }
            }
            let action = match rows {
                [None, _] => Action::Insert,
                [_, None] => Action::Delete,
                _ => Action::Update,
            };
            visit(commit, action, rows).map(|()| 0)
        })?;
        truncations.try_for_each(|commit| visit(commit, Action::Truncate, [None, None]))
    })
}

/// Visits the rows that the table and its descendants had at `moment`.
pub fn rows_at(
    catalog: Catalog,
    slot: &Slot,
    (table, moment): (Oid, Timestamp),
    mut visit: impl FnMut(WholeRow) -> Result<()>,
) -> Result<()> {
    let (root, scope) = open(catalog, table, Some(moment))?;
    survey(catalog, slot, scope, |past| {
        require_reach(past, slot, moment)?;
        past.require_none(|it| {
            let is_harmless =
                matches!(it.alteration, Alteration::ColumnDropped | Alteration::Reparented);
            !is_harmless && (it.commit.is_subject || it.commit.xid == 0)
        })?;
        let members = || past.tables.iter().enumerate().filter(|(_, table)| table.until.is_none());
        if let Some((_, table)) =
            members().find(|(_, it)| !it.definition.is_logged || it.definition.is_foreign)
        {
            return Err(past.scope.refuse(
                format!("the changes to table {} are not logged", table.definition.name),
                None,
            ));
        }
        let (mut values, maps) = (Values::new(past)?, column_maps(past, &root)?);
        let mut lineage = Lineage::trace(&mut values)?;
        for (position, table) in members().filter(|(_, table)| table.definition.file.is_some()) {
            past.snapshot.scan(table.oid, |live| {
                match lineage.claims(&mut values, position, &live)? {
                    true => Ok(()),
                    false => visit(project(
                        &mut values,
                        &Row::new(table, live.bytes, Commit::TO_COME.lsn)?,
                        &maps[position],
                    )?),
                }
            })?;
        }
        for nth in 0..lineage.count() {
            let story = lineage.story(nth)?;
            if let Some([Some(first), _]) = story.steps.last() {
                visit(project(
                    &mut values,
                    &Row::of(&past.tables[story.table], first)?,
                    &maps[story.table],
                )?)?;
            }
        }
        Ok(())
    })
}

pub fn is_table(catalog: Catalog, oid: Oid) -> bool {
    Definition::read(catalog, oid).is_some()
}

/// Locks the table's descendants, before any snapshot is taken of them.
fn open(catalog: Catalog, root: Oid, after: Option<Timestamp>) -> Result<(Definition, Scope)> {
    let definition = Definition::read(catalog, root).ok_or(Error::NoSuchTable(root))?;
    catalog.require_select(root)?;
    catalog.descendants(root).into_iter().for_each(|table| catalog.lock_for_reading(table));
    let name = definition.name.clone();
    Ok((definition, Scope::Table { root, name, after }))
}

/// For each table, where it has each of the root's attributes. A descendant has them by name.
fn column_maps(past: &Past, root: &Definition) -> Result<Vec<Vec<Option<usize>>>> {
    let map = |table: &TableHistory| {
        let is_read = table.since.is_some() || table.until.is_none();
        let own = &table.definition.attributes;
        (root.attributes.iter())
            .map(|wanted| {
                let found = table
                    .stored_columns()
                    .find(|&at| own[at].name == wanted.name && own[at].ty == wanted.ty);
                if found.is_none() && is_read && !wanted.is_dropped && !wanted.is_virtual {
                    let (name, column) = (&table.definition.name, quoted_bytes(&wanted.name));
                    return Err(past
                        .scope
                        .refuse(format!("table {name} no longer has its column {column}"), None));
                }
                Ok(found)
            })
            .collect()
    };
    past.tables.iter().map(map).collect()
}

/// A column that a later rewrite added is null.
fn project(values: &mut Values, row: &Row, map: &[Option<usize>]) -> Result<WholeRow> {
    let value = |position: &Option<usize>| {
        position.filter(|&at| row.knows(at)).map_or(Ok(None), |at| values.owned(row, at))
    };
    map.iter().map(value).collect()
}

/// Fails unless every transaction that committed after `moment` is still pending.
fn require_reach(past: &Past, slot: &Slot, moment: Timestamp) -> Result<()> {
    let (confirmed, oldest) = (past.extent.confirmed, wal::oldest()?);
    // The confirmed position may be inside a record, and `restart_lsn` never is.
    let mut reader = WalReader::new(past.extent.restart)?;
    let (mut bound, mut before) = (None::<Timestamp>, None);
    while let Some(wal) = reader.read()? {
        before.get_or_insert(wal.record.previous());
        match wal.record.landmark() {
            Some(Landmark::Commit(time)) if wal.lsn < confirmed => bound = bound.max(Some(time)),
            Some(Landmark::Commit(time)) if time <= moment => return Ok(()),
            Some(Landmark::Checkpoint(it)) if it.redo >= confirmed && it.time <= moment => {
                return Ok(());
            }
            // A checkpoint's time is rounded up to a second, so an earlier commit may yet follow it.
            Some(Landmark::Checkpoint(it))
                if it.redo >= confirmed && it.time.0 - 1_000_000 > moment.0 =>
            {
                break;
            }
            _ => {}
        }
    }
    // Otherwise the last commit that was confirmed decides, wherever the WAL still has that.
    while let Some(lsn) = before.filter(|&lsn| bound.is_none() && lsn >= oldest) {
        reader.seek(lsn);
        let record = reader.read()?.map(|wal| wal.record);
        before = record.map(|record| record.previous());
        if let Some(Landmark::Commit(time)) = record.and_then(|record| record.landmark()) {
            bound = Some(time);
        }
    }
    if bound.is_some_and(|time| time <= moment) {
        return Ok(());
    }
    let detail = "A transaction that committed after that moment may no longer be pending.";
    Err(past.scope.refuse(
        format!("slot \"{}\" does not reach back so far", slot.name()),
        Some(detail.into()),
    ))
}
