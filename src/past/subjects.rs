//! Opens the past of some transactions, or of a table.

use std::collections::BTreeSet;

use rustc_hash::FxHashSet;
use walgate_core::error::{Error, Result};
use walgate_core::mesh;
use walgate_core::model::{Oid, TableName, Timestamp, Xid};
use walgate_core::schema::Difference;

use super::catalog::{CatalogHistory, Viewpoint};
use super::context::Past;
use super::demand::Demand;
use super::family::Family;
use super::period::{Now, Period};
use super::predecessors;
use super::reach::{Since, Subjects};
use super::restarts::Restart;
use super::scope::Scope;
use super::table::{Generation, TableHistory};
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::catalog::{Catalog, oids};
use crate::pg::slot::Slot;

/// Some transactions, with the logged tables that they changed or altered in the order of their changes.
pub struct Accident<'a> {
    pub past: Past<'a>,
    /// Whether they removed a large object, or wrote over a part of one.
    pub has_changed_large_objects: bool,
    /// A composite type of which they dropped an attribute.
    pub narrowed_type: Option<TableName>,
    pub restarts: Vec<Restart>,
}

impl Accident<'_> {
    /// Whether all that they did to any table's rows was to drop it.
    pub fn has_only_dropped(&self) -> bool {
        let is_untouched = |table: &TableHistory| {
            table.first_change.is_none()
                && table.detours.is_empty()
                && table.incidents.iter().all(|it| it.difference == Difference::Dropped)
        };
        !self.has_changed_large_objects
            && self.narrowed_type.is_none()
            && self.restarts.is_empty()
            && self.past.tables.iter().all(is_untouched)
    }
}

/// Which tables must be locked is known only from the WAL, and one can be altered before it is locked.
/// So `find` runs again until it has seen them as they stay. The locks are kept for the transaction.
fn with_locks<'a, T>(
    first: Snapshot<'a>,
    mut find: impl FnMut(Now<'a>) -> Result<(T, Vec<Oid>)>,
) -> Result<(T, Vec<Oid>)> {
    let (catalog, mut locked) = (first.catalog, FxHashSet::default());
    let mut first = Some(first);
    loop {
        let now = first.take().map_or_else(|| Now::take(catalog), Now::at)?;
        let snapshot = now.snapshot.clone();
        let (found, tables) = find(now)?;
        let new = Vec::from_iter(tables.iter().filter(|&&table| locked.insert(table)));
        new.iter().for_each(|&&table| catalog.lock_for_reading(table));
        if new.iter().all(|&&table| snapshot.shows_present_table(table)) {
            return Ok((found, tables));
        }
    }
}

pub fn of_transactions<'a>(
    catalog: Catalog<'a>,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
) -> Result<Accident<'a>> {
    of_transactions_at(Snapshot::take(catalog), slot, xids)
}

/// As of a snapshot, unless one of the tables has been altered since.
pub fn of_transactions_at<'a>(
    snapshot: Snapshot<'a>,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
) -> Result<Accident<'a>> {
    of_transactions_with(snapshot, slot, xids, &BTreeSet::new())
}

/// The last names of the relations that have been made, altered or dropped in the transactions' period.
/// It locks none of them.
pub fn names_of_relations(
    catalog: Catalog,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
) -> Result<Vec<TableName>> {
    slot.map_or(Ok(()), Slot::require_readable)?;
    let (period, _) = Period::of_transactions(Now::take(catalog)?, slot, xids)?;
    let history = CatalogHistory::read(&period, false)?;
    let classes = history.classes.keys().filter_map(|&it| history.last_class(&period, it));
    let classes = classes.filter(|it| !it.is_index() && !it.is_toast() && !it.is_transient);
    Ok(classes.map(|it| history.name(&period, &it, Viewpoint::NOW)).collect())
}

/// The period also has the `earlier` transactions, which are no subjects.
pub(super) fn of_transactions_with<'a>(
    snapshot: Snapshot<'a>,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    earlier: &BTreeSet<Xid>,
) -> Result<Accident<'a>> {
    slot.map_or(Ok(()), Slot::require_readable)?;
    let ((period, history, demand), found) = with_locks(snapshot, |now| {
        let (mut period, Subjects { writers, last, .. }) =
            Period::of_transactions(now, slot, &(xids | earlier))?;
        period.scope = Scope::Transactions(xids.clone());
        let mut demand = Demand::new(&period);
        demand.add(
            &period,
            period.start..last,
            |summary| summary.writers.intersects(&writers),
            |_, writer| {
                Ok(writers.contains(writer)
                    && (earlier.is_empty() || period.subject_of(writer)?.is_some()))
            },
        )?;
        let history = CatalogHistory::read(&period, false)?;
        let tables = tables_of_subjects(&period, &history, &demand);
        Ok(((period, history, demand), tables))
    })?;
    let tables = read_tables(&period, &history, &found)?;
    let has_old_rows = |catalog| {
        let files = history.files_of(&period, catalog);
        files.iter().any(|file| demand.files.get(file).is_some_and(|it| it.has_old_rows))
    };
    let has_changed_large_objects =
        [oids::LargeObjectRelationId, oids::LargeObjectMetadataRelationId]
            .into_iter()
            .any(has_old_rows);
    let narrowed_type = narrowed_type(&period, &history);
    let restarts = Restart::all(&period, &history);
    let past = with_changes(period, tables, demand)?;
    Ok(Accident { past, has_changed_large_objects, narrowed_type, restarts })
}

fn tables_of_subjects(period: &Period, history: &CatalogHistory, demand: &Demand) -> Vec<Oid> {
    let mut found = vec![];
    for (&file, changes) in &demand.files {
        let holders = history.holders_of(period, file).into_iter();
        let holders = holders.filter(|it| it.from < changes.last && it.until > changes.first);
        found.extend(holders.map(|it| (changes.first.max(it.from), it.relation)));
    }
    for (&relation, writes) in &history.classes {
        let own = writes.iter().find(|write| period.scope.is_subject(write.commit));
        found.extend(own.map(|_| (period.wal.end, relation)));
    }
    for (&relation, writes) in &history.attributes {
        let own = writes.iter().find(|write| period.scope.is_subject(write.commit));
        found.extend(own.map(|_| (period.wal.end, relation)));
    }
    found.sort_unstable();
    let is_table = |relation: Oid| {
        history.last_class(period, relation).is_some_and(|class| {
            let name = history.name(period, &class, Viewpoint::NOW);
            class.table_kind().is_some()
                && !class.is_transient
                && !class.is_temporary()
                && name.repacks().is_none()
                && !mesh::is_own_table(&name)
        })
    };
    let mut seen = FxHashSet::default();
    found.into_iter().map(|(_, oid)| oid).filter(|&oid| seen.insert(oid) && is_table(oid)).collect()
}

fn narrowed_type(period: &Period, history: &CatalogHistory) -> Option<TableName> {
    history.attributes.iter().find_map(|(&relation, writes)| {
        let drop = writes.iter().find(|write| {
            let [was, is] = [&write.old, &write.new].map(|it| Some(it.as_ref()?.column.is_dropped));
            period.scope.is_subject(write.commit) && (was, is) == (Some(false), Some(true))
        })?;
        let class = history.last_class(period, relation).filter(|it| it.is_composite_type())?;
        let is_older = history.creation(relation) != Some(drop.commit);
        is_older.then(|| history.name(period, &class, Viewpoint::NOW))
    })
}

/// The period of a slot's pending transactions, or else of the last hour. Or, of either, that after a moment.
fn period_after<'a>(
    now: Now<'a>,
    scope: &Scope,
    slot: Option<&Slot>,
    after: Option<Timestamp>,
) -> Result<Period<'a>> {
    let Some(slot) = slot else {
        return Period::since(now, scope.clone(), after.map_or(Since::Default, Since::Moment));
    };
    let first = after.map_or(Ok(None), |moment| now.wal.first_commit_after(moment))?;
    let first = first.filter(|&first| first >= slot.confirmed_lsn());
    if first.is_none() && matches!(scope, Scope::Table { is_as_of: true, .. }) {
        let detail = "A transaction that committed after that moment may no longer be pending.";
        let reason = format!("slot \"{}\" does not reach back so far", slot.name());
        return Err(scope.refuse(reason, Some(detail.into())));
    }
    Period::new(now, scope.clone(), first.unwrap_or(slot.confirmed_lsn()), slot.restart_lsn())
}

/// The past of the changed tables whose own name, or an ancestor's, `is_wanted`.
pub fn of_tables<'a>(
    catalog: Catalog<'a>,
    after: Option<Timestamp>,
    is_wanted: impl Fn(&TableName) -> bool,
) -> Result<Past<'a>> {
    let scope = Scope::Tables { after };
    let ((period, history, demand), found) = with_locks(Snapshot::take(catalog), |now| {
        let period = period_after(now, &scope, None, after)?;
        let mut demand = Demand::new(&period);
        demand.add(
            &period,
            period.start..period.wal.end,
            |summary| summary.files_of(period.database).next().is_some(),
            |_, writer| Ok(period.subject_of(writer)?.is_some()),
        )?;
        let history = CatalogHistory::read(&period, false)?;
        let name = |table| {
            Some(history.name(&period, &history.last_class(&period, table)?, Viewpoint::NOW))
        };
        let mut tables = tables_of_subjects(&period, &history, &demand);
        tables.retain(|&table| {
            let lineage = [table].into_iter().chain(catalog.ancestors(table));
            lineage.filter_map(name).any(|name| is_wanted(&name))
        });
        Ok(((period, history, demand), tables))
    })?;
    let tables = read_tables(&period, &history, &found)?;
    with_changes(period, tables, demand)
}

/// A table, with all that have descended from it or have had its name.
pub struct Relatives<'a> {
    pub period: Period<'a>,
    /// The table itself is the first.
    pub tables: Vec<TableHistory>,
    pub family: Family,
    /// Those that the caller may read, oldest first.
    pub predecessors: Vec<Family>,
    pub has_hidden_predecessor: bool,
}

pub fn of_table<'a>(
    catalog: Catalog<'a>,
    slot: Option<&Slot>,
    root: Oid,
    after: Option<Timestamp>,
    is_as_of: bool,
) -> Result<Relatives<'a>> {
    slot.map_or(Ok(()), Slot::require_readable)?;
    catalog.require_select(root)?;
    let name = catalog.table_name(root).ok_or(Error::NoSuchTable(root))?;
    let scope = Scope::Table { name, after, is_as_of };
    let ((mut relatives, history), found) = with_locks(Snapshot::take(catalog), |now| {
        let period = period_after(now, &scope, slot, after)?;
        let history = CatalogHistory::read(&period, false)?;
        let family = Family::read(&period, &history, root);
        let all = predecessors::of(&period, &history, root);
        let readable = all.iter().filter(|it| it.is_readable);
        let predecessors =
            Vec::from_iter(readable.map(|it| Family::read(&period, &history, it.table)));
        let has_hidden_predecessor = predecessors.len() < all.len();
        let mut seen = FxHashSet::default();
        let members = [&family].into_iter().chain(&predecessors).flat_map(|it| &it.tables);
        let tables = members.copied().filter(|&it| seen.insert(it)).collect();
        let relatives =
            Relatives { period, tables: vec![], family, predecessors, has_hidden_predecessor };
        Ok(((relatives, history), tables))
    })?;
    relatives.tables = read_tables(&relatives.period, &history, &found)?;
    Ok(relatives)
}

/// The past of some tables' eras.
pub fn of_eras(period: Period<'_>, eras: Vec<TableHistory>) -> Result<Past<'_>> {
    let files = eras.iter().flat_map(|table| {
        let own = table.generations.iter().map(|generation| generation.file);
        own.chain(table.toasts.iter().map(|(_, file)| *file))
    });
    let demand =
        Demand::of_files(&period, files, |writer| Ok(period.subject_of(writer)?.is_some()))?;
    with_changes(period, eras, demand)
}

fn read_tables(
    period: &Period,
    history: &CatalogHistory,
    tables: &[Oid],
) -> Result<Vec<TableHistory>> {
    tables.iter().filter_map(|&oid| TableHistory::read(period, history, oid).transpose()).collect()
}

/// Tells each table of the subjects' first change to it.
fn with_changes(
    period: Period<'_>,
    mut tables: Vec<TableHistory>,
    demand: Demand,
) -> Result<Past<'_>> {
    for table in &mut tables {
        let ends = table.generations.iter().skip(1).map(|it| it.from).chain([table.until]);
        let first = table.generations.iter().zip(ends).find_map(|(generation, until)| {
            let changes = demand.files.get(&generation.file)?;
            let overlaps = generation.from < changes.last && until > changes.first;
            overlaps.then_some((changes.first.max(generation.from), changes.first_writer))
        });
        if let Some((lsn, writer)) = first
            && let Some(commit) = period.commit_of(writer)?
        {
            table.note_change(lsn, commit);
        }
        table.changed_detour = table.detours.iter().position(|detour| {
            let first = detour.generations[0];
            let is_ending =
                detour.rescue.is_own() && first.maker.is_some_and(|it| period.scope.is_subject(it));
            let is_changed = |generation: &Generation| {
                let changes = demand.files.get(&generation.file);
                changes.is_some_and(|it| generation.from < it.last && it.first < detour.until)
            };
            !is_ending && detour.generations.iter().any(is_changed)
        });
    }
    Ok(Past::new(period, tables, demand))
}
