//! A table's changes, and its rows at an earlier moment, as rows of its own type.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Lsn, Oid, Timestamp};
use walgate_core::schema::{Difference, TableKind, TableSchema};
use walgate_core::user_text::quoted_bytes;

use super::changes;
use super::commits::Commit;
use super::context::Past;
use super::eras::LastRows;
use super::family::Family;
use super::lineage::Lineage;
use super::projection::Projection;
use super::subjects::{self, Relatives};
use super::table::{Generation, Incident, TableHistory};
use super::values::{Row, Values};
use crate::pg::catalog::Catalog;
use crate::pg::datum::row_type::TableRow;
use crate::pg::slot::Slot;
use crate::retention::dropped::KeptFiles;

const END: Lsn = Lsn(u64::MAX);

/// The commit times that a call asks for.
#[derive(Clone, Copy)]
pub struct Times {
    pub after: Option<Timestamp>,
    pub until: Timestamp,
}

/// Visits each change to the table, its descendants and its predecessors, with the old row and the new.
pub fn changes(
    catalog: Catalog,
    slot: Option<&Slot>,
    table: Oid,
    times: Times,
    mut visit: impl FnMut(Commit, Action, [Option<TableRow>; 2]) -> Result<()>,
) -> Result<()> {
    let Relatives { period, tables, family, predecessors, .. } =
        subjects::of_table(catalog, slot, table, times.after, false)?;
    let (mut eras, mut sources) = (vec![], vec![]);
    for table in &tables {
        let converts = |generation: &Generation| {
            let converts = |it: &Incident| {
                matches!(it.difference, Difference::Converted(_) | Difference::Rewritten)
            };
            table.beginning(generation).iter().any(converts)
        };
        let detours = table.detours.iter().map(|it| (&it.generations, it.until));
        for (generations, until) in [(&table.generations, END)].into_iter().chain(detours) {
            eras.extend(table.eras(generations, until, converts));
        }
        sources.resize(eras.len(), table);
    }
    let past = subjects::of_eras(period, eras)?;
    let mut drops = Vec::from_iter(predecessors.iter().filter_map(|family| {
        let table = tables.iter().find(|it| it.schema.oid == family.tables[0])?;
        table.incidents.iter().rfind(|it| it.difference == Difference::Dropped).copied()
    }));
    drops.reverse();
    let root = &tables[0].schema;
    let mut projections = Vec::from_iter(past.tables.iter().map(|_| None));
    let is_member = |table, commit: Commit| {
        family.has(table, commit.lsn) || predecessors.iter().any(|it| it.has(table, commit.lsn))
    };
    changes::for_each(&past, &is_member, &mut |values, change| {
        while let Some(drop) = drops.pop_if(|it| it.lsn < change.lsn) {
            if drop.commit.time <= times.until {
                visit(drop.commit, Action::Truncate, [None, None])?;
            }
        }
        if change.commit.time > times.until {
            return Ok(());
        } else if change.action == Action::Truncate {
            return visit(change.commit, change.action, [None, None]);
        }
        let (era, table) = (&past.tables[change.table], sources[change.table]);
        let projection = match &mut projections[change.table] {
            Some(projection) => projection,
            none if family.tables.contains(&table.schema.oid) => {
                let since = era.first_change.map_or(END, |(lsn, _)| lsn);
                require_same_columns(&past, root, table, &family, since)?;
                none.insert(Projection::of_member(&past, root, table, era)?)
            }
            none => none.insert(Projection::of_predecessor(&past, root, era)?),
        };
        let [old, new] =
            change.rows.map(|row| row.map(|it| projection.of(values, &it)).transpose());
        visit(change.commit, change.action, [old?, new?])
    })?;
    let mut rest = drops.iter().rev().filter(|it| it.commit.time <= times.until);
    rest.try_for_each(|drop| visit(drop.commit, Action::Truncate, [None, None]))
}

/// Fails if one of the root's columns has been altered since the table left the family. The two columns
/// may then differ in their units, or in what their type consists of.
fn require_same_columns(
    past: &Past,
    root: &TableSchema,
    table: &TableHistory,
    family: &Family,
    since: Lsn,
) -> Result<()> {
    for column in root.columns.iter().filter(|it| it.is_stored()) {
        if let Some(commit) = past.period.commit_of(column.xmin)?
            && commit.lsn > since
            && !family.has(table.schema.oid, Lsn(commit.lsn.0.saturating_add(1)))
            && family.moves(table.schema.oid).any(|it| it.lsn <= commit.lsn)
        {
            let (column, name) = (quoted_bytes(&column.name), &table.schema.name);
            let reason = format!("column {column} was altered after table {name} had left it");
            return Err(past.refuse(reason, None));
        }
    }
    Ok(())
}

/// Visits the rows that the table and its descendants had at `moment`. If it is newer, they are those of
/// the table that had its name.
pub fn rows_at(
    catalog: Catalog,
    slot: Option<&Slot>,
    table: Oid,
    moment: Timestamp,
    mut visit: impl FnMut(TableRow) -> Result<()>,
) -> Result<()> {
    let Relatives { period, tables, family, predecessors, has_hidden_predecessor } =
        subjects::of_table(catalog, slot, table, Some(moment), true)?;
    let scope = period.scope.clone();
    let is_later = |commit: Commit| commit.is_own() || scope.is_subject(commit);
    let root = &tables[0].schema;
    // A database starts with a copy of its template's rows, and the WAL has their past under that one.
    if period.subject_of(period.landmarks.creator.unwrap_or(0))?.is_some() {
        return Err(scope.refuse("its database did not exist then", None));
    } else if has_hidden_predecessor {
        return Err(Error::Denied(format!("for dropped table {}", root.name)));
    } else if let Some(creation) = tables[0].creation.filter(|&it| is_later(it))
        && predecessors.is_empty()
    {
        let detail =
            (!creation.is_own()).then(|| format!("Transaction {} created it.", creation.xid));
        return Err(scope.refuse("it did not exist then", detail));
    }
    let family = predecessors.first().unwrap_or(&family);
    let (mut eras, mut members) = (vec![], vec![]);
    for table in tables.iter().filter(|it| !it.creation.is_some_and(is_later)) {
        let refuse = |incident: Incident| scope.refuse_incident(table, &incident);
        require_same_place(table, family, &is_later).map_err(refuse)?;
        if family.had(table.schema.oid, &is_later) {
            let (era, end) = era_at(table, &is_later).map_err(refuse)?;
            if table.schema.kind != TableKind::Partitioned {
                eras.push(era);
                members.push((table, end));
            }
        }
    }
    let past = subjects::of_eras(period, eras)?;
    let droppers = members.iter().filter_map(|(_, end)| Some(end.as_ref()?.commit.xid));
    let kept = KeptFiles::of(catalog, BTreeSet::from_iter(droppers))?;
    let mut readers = vec![];
    for (era, &(table, end)) in past.tables.iter().zip(&members) {
        if !era.schema.is_streamed() {
            let reason = format!("the changes to table {} are not logged", era.schema.name);
            return Err(past.refuse(reason, None));
        }
        let rows = match end {
            None => LastRows::Live,
            Some(end) => {
                LastRows::of(&past, era, &kept).ok_or_else(|| past.refuse_incident(table, &end))?
            }
        };
        let projection = if predecessors.is_empty() {
            if table.is_dropped {
                require_same_columns(&past, root, table, family, Lsn(0))?;
            }
            Projection::of_member(&past, root, table, era)?
        } else {
            Projection::of_predecessor(&past, root, era)?
        };
        readers.push((rows, projection));
    }
    let mut values = Values::new(&past)?;
    let mut lineage = Lineage::trace(&mut values)?;
    for (position, (era, (rows, projection))) in past.tables.iter().zip(&mut readers).enumerate() {
        rows.for_each(&past, era, |last| match lineage.claims(position, &last)? {
            true => Ok(()),
            false => visit(projection.of(lineage.values, &Row::new(era, last.tuple, 0)?)?),
        })?;
    }
    for number in 1..=lineage.count() {
        let story = lineage.story(number)?;
        if let Some([Some(first), _]) = story.steps.last() {
            let row = Row::of(&past.tables[story.table], first)?;
            visit(readers[story.table].1.of(lineage.values, &row)?)?;
        }
    }
    Ok(())
}

/// Fails if the table has since been attached or detached, unless that was by its drop or was taken back.
fn require_same_place(
    table: &TableHistory,
    family: &Family,
    is_later: &impl Fn(Commit) -> bool,
) -> Result<(), Incident> {
    let is_drop = |commit: Commit| {
        table.incidents.iter().any(|it| it.difference == Difference::Dropped && it.commit == commit)
    };
    let moved = family.lasting_moves(table.schema.oid).find(|&it| is_later(it) && !is_drop(it));
    moved.map_or(Ok(()), |commit| {
        let difference = Difference::Reparented;
        Err(Incident { difference, lsn: commit.lsn, commit, is_taken_back: false })
    })
}

/// The table's history up to the first later migration that has left its rows behind in a file, with that
/// migration. The error is one after which they cannot be known.
fn era_at(
    table: &TableHistory,
    is_later: &impl Fn(Commit) -> bool,
) -> Result<(TableHistory, Option<Incident>), Incident> {
    let later = || table.incidents.iter().filter(|it| is_later(it.commit));
    // A virtual column is computed by its present expression.
    let is_virtual =
        |position: usize| table.schema.columns.get(position).is_some_and(|it| it.is_virtual);
    let recomputed =
        later().find(|it| matches!(it.difference, Difference::Converted(at) if is_virtual(at)));
    // Commit times are only nearly in the WAL's order, so a moment can be in a detour of the period.
    let detour = table
        .detours
        .iter()
        .find(|it| is_later(it.rescue) && !it.generations[0].maker.is_some_and(is_later));
    let detour = detour.and_then(|it| table.incidents_in(it.until..END).first());
    if let Some(incident) = recomputed.or(detour) {
        return Err(*incident);
    }
    let end = later().find(|incident| match incident.difference {
        // The copy has the caller's own uncommitted rows, and they can no longer be told from others.
        Difference::Copied => incident.commit.is_own(),
        Difference::ColumnDropped(_) | Difference::Reparented => false,
        _ if incident.is_taken_back || table.schema.kind == TableKind::Partitioned => false,
        other => !other.keeps_rows(),
    });
    let generations = &table.generations[..];
    let Some(&end) = end else { return Ok((table.era(generations, END), None)) };
    let count = generations.partition_point(|it| it.from < end.lsn);
    let is_left = match end.difference {
        _ if end.commit.is_own() || count == 0 => false,
        Difference::Dropped => true,
        Difference::Persistence => false,
        _ => generations.get(count).is_some_and(|next| next.from == end.lsn),
    };
    is_left.then(|| (table.era(&generations[..count], end.lsn), Some(end))).ok_or(end)
}
