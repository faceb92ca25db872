//! The transactions that a slot has not confirmed: where each is, what it did, and who ran it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::mesh;
use walgate_core::model::{
    Action, Counts, Lsn, Oid, OriginId, TableName, Timestamp, Xid, precedes,
};
use walgate_core::note::{Author, Note};
use walgate_core::wal::index::Summary;
use walgate_core::wal::mark;
use walgate_core::wal::record::{Ending, Outcome, Record};

use super::catalog::Viewpoint;
use super::migrations::Migration;
use super::period::{Now, Period};
use super::relations::{Relations, has_own_rows};
use super::scope::Scope;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::slot::{Slot, wal};
use crate::wal::{Wal, WalRecord};

/// Where the stream meets a transaction.
#[derive(Clone, Copy)]
pub struct Position {
    pub xid: Xid,
    /// Of its commit or, on a two-phase slot, of its PREPARE while that is unconfirmed.
    pub lsn: Lsn,
    /// Its PREPARE, if the slot is past that.
    pub earlier_prepare: Option<Lsn>,
}

/// Fails unless all of them are pending.
pub fn find(slot: &Slot, xids: &BTreeSet<Xid>) -> Result<Vec<Position>> {
    slot.require_readable()?;
    wal::flush();
    let is_two_phase = slot.two_phase_since().is_some();
    let mut endings: FxHashMap<Xid, [Option<Lsn>; 2]> = FxHashMap::default();
    let assigned = xids.iter().filter(|&&xid| transaction::is_assigned(xid));
    Wal::open()?.for_each_ending(slot.restart_lsn(), assigned.collect(), |lsn, ending, rest| {
        if may_be_of(ending, slot.database()) {
            let [prepare, commit] = endings.entry(ending.xid).or_default();
            *(if ending.outcome == Outcome::Prepare { prepare } else { commit }) = Some(lsn);
        }
        if !ending.was_prepared {
            rest.remove(ending.xid);
        }
        Ok(())
    })?;
    let position = |&xid: &Xid| {
        let [prepare, commit] = endings.get(&xid).copied().unwrap_or_default();
        match (prepare.filter(|_| is_two_phase), commit) {
            (Some(lsn), _) if slot.is_pending(lsn) => {
                Ok(Position { xid, lsn, earlier_prepare: None })
            }
            (earlier_prepare, Some(lsn)) if slot.is_pending(lsn) => {
                Ok(Position { xid, lsn, earlier_prepare })
            }
            _ => Err(Error::NotPending { slot: slot.name().into(), xid }),
        }
    };
    xids.iter().map(position).collect()
}

/// Below `wal_level = logical`, only a commit with DDL names its database.
pub fn may_be_of(ending: &Ending, database: Oid) -> bool {
    [database, 0].contains(&ending.database)
}

/// Whether a chunk has a database's changes, or may have the end of a transaction that has made some.
pub fn concerns(chunk: &Summary, database: Oid, has_open: bool) -> bool {
    chunk.databases.contains(database)
        || chunk.files_of(database).next().is_some()
        || (has_open && chunk.databases.contains(0))
}

/// Reads the pending WAL, and gathers a `T` for each subtransaction until the stream meets it.
struct Pending<'s, T> {
    slot: &'s Slot,
    open: FxHashMap<Xid, T>,
    /// The transactions that have been met at their PREPARE.
    prepared: FxHashSet<Xid>,
}

impl<'s, T> Pending<'s, T> {
    fn new(slot: &'s Slot) -> Self {
        Self { slot, open: FxHashMap::default(), prepared: FxHashSet::default() }
    }

    /// What a transaction's subtransactions have gathered, if the stream meets it at this record.
    fn meet<'a>(&mut self, wal: &WalRecord<'a>) -> Option<(Ending<'a>, Vec<T>)> {
        let ending = match wal.record {
            Record::End(ending) => ending,
            // A transaction that a crash has ended has no abort record.
            Record::RunningXacts(running) => {
                self.open.retain(|&xid, _| !precedes(xid, running.oldest));
                return None;
            }
            _ => return None,
        };
        let is_pending = self.slot.is_pending(wal.lsn) && may_be_of(&ending, self.slot.database());
        let is_met = match ending.outcome {
            Outcome::Prepare if is_pending && self.slot.two_phase_since().is_some() => {
                self.prepared.insert(ending.xid)
            }
            Outcome::Prepare => return None,
            Outcome::Commit => !self.prepared.remove(&ending.xid) && is_pending,
            Outcome::Abort => false,
        };
        let gathered = ending.xids().filter_map(|xid| self.open.remove(&xid)).collect();
        is_met.then_some((ending, gathered))
    }
}

fn period<'a>(catalog: Catalog<'a>, slot: &Slot) -> Result<Period<'a>> {
    slot.require_readable()?;
    Period::new(Now::take(catalog)?, Scope::Everything, slot.confirmed_lsn(), slot.restart_lsn())
}

/// Visits the noted statements of the pending transactions, in the stream's order.
pub fn authors(
    catalog: Catalog,
    slot: &Slot,
    mut visit: impl FnMut(Xid, &Author) -> Result<()>,
) -> Result<()> {
    let period = period(catalog, slot)?;
    let mut pending = Pending::<Vec<(Lsn, Author)>>::new(slot);
    let mut scan = period.wal.scan(period.start..period.wal.end);
    while scan.next_chunk(|chunk| {
        chunk.has_messages || pending.open.keys().any(|&xid| chunk.ended.contains(xid))
    })? {
        while let Some(wal) = scan.read()? {
            let author = match wal.record {
                Record::Message { content, .. } => {
                    match Note::parse(content, || catalog.ran_under_0_2_0(wal.xid)) {
                        Some(Note::Author(author)) => Some(author),
                        _ => None,
                    }
                }
                _ => mark::author(&wal.record),
            };
            if let Some(author) = author.filter(|it| !it.statement.is_empty()) {
                pending.open.entry(wal.xid).or_default().push((wal.lsn, author));
            } else if let Some((ending, notes)) = pending.meet(&wal) {
                let mut notes = notes.concat();
                notes.sort_by_key(|(lsn, _)| *lsn);
                notes.iter().try_for_each(|(_, author)| visit(ending.xid, author))?;
            }
        }
    }
    Ok(())
}

pub struct Transaction {
    pub xid: Xid,
    /// As in [`Position`].
    pub lsn: Lsn,
    pub time: Timestamp,
    pub origin: Option<Vec<u8>>,
    /// In the order of their first changes.
    pub tables: Vec<(TableName, Counts)>,
}

#[derive(Default)]
struct Work {
    /// For each relation, its first change and the counts.
    relations: FxHashMap<Oid, (Lsn, Counts)>,
    origin: OriginId,
}

/// Visits the pending transactions in the stream's order, whatever its filters.
pub fn for_each(
    catalog: Catalog,
    slot: &Slot,
    mut visit: impl FnMut(Transaction) -> Result<()>,
) -> Result<()> {
    for_each_work(catalog, slot, |relations, wal, ending, works| {
        let origin = works.iter().map(|work| work.origin).chain([wal.origin]).find(|&it| it != 0);
        let at = Viewpoint { lsn: wal.lsn, xid: ending.xid };
        let migrations = relations.migrations(wal.lsn, ending);
        visit(Transaction {
            xid: ending.xid,
            lsn: wal.lsn,
            time: ending.time,
            origin: origin.and_then(|origin| relations.origin_name(origin, at)),
            tables: tables(relations, ending.xid, works, migrations),
        })
    })
}

/// The tables that have pending changes, and those that they are partitions of, each with its name and position at the first.
pub fn changed_tables(
    catalog: Catalog,
    slot: &Slot,
    skipped: &FxHashSet<Xid>,
) -> Result<Vec<(Oid, TableName, Lsn)>> {
    let mut seen = FxHashSet::default();
    let mut found = vec![];
    for_each_work(catalog, slot, |relations, _, ending, works| {
        for (table, (lsn, _)) in works.into_iter().flat_map(|work| work.relations) {
            if seen.contains(&table) || skipped.contains(&ending.xid) {
                continue;
            }
            let at = Viewpoint { lsn, xid: ending.xid };
            let is_partition = relations.class(table, at).is_some_and(|it| it.is_partition);
            let ancestors = if is_partition { relations.ancestors(table, at) } else { vec![] };
            for oid in ancestors.into_iter().chain([table]).filter(|&oid| seen.insert(oid)) {
                let class = relations.class(oid, at);
                found.extend(class.map(|class| (oid, relations.name(&class, at), lsn)));
            }
        }
        Ok(())
    })?;
    Ok(found)
}

fn for_each_work(
    catalog: Catalog,
    slot: &Slot,
    mut visit: impl FnMut(&mut Relations, &WalRecord, &Ending, Vec<Work>) -> Result<()>,
) -> Result<()> {
    let period = period(catalog, slot)?;
    let mut relations = Relations::read(&period, slot.two_phase_since().is_some())?;
    let mut pending = Pending::<Work>::new(slot);
    let database = period.database;
    let mut scan = period.wal.scan(period.start..period.wal.end);
    while scan.next_chunk(|chunk| concerns(chunk, database, !pending.open.is_empty()))? {
        let done = scan.chunk_end().0.saturating_sub(period.start.0);
        let total = period.wal.end.0 - period.start.0;
        period.progress.note("reading the pending transactions", done, total);
        while let Some(wal) = scan.read()? {
            let mut count = |relation: Oid, action: Action, rows: u16| {
                let work = pending.open.entry(wal.xid).or_default();
                work.origin = if work.origin == 0 { wal.origin } else { work.origin };
                let counts =
                    &mut work.relations.entry(relation).or_insert((wal.lsn, Counts::default())).1;
                counts.add(action, rows.into());
            };
            match wal.record {
                Record::Heap(heap) if heap.block.database == database => {
                    let relation = relations.with_file(heap.block.file, wal.lsn);
                    if let Some((relation, action)) = relation.zip(heap.action()) {
                        count(relation, action, heap.row_count());
                    }
                }
                Record::Truncate { database: of, tables } if of == database => {
                    tables.iter().for_each(|&table| count(table, Action::Truncate, 1));
                }
                _ => {}
            }
            let Some((ending, works)) = pending.meet(&wal) else { continue };
            if ending.outcome == Outcome::Commit && !period.snapshot.has_ended(ending.xid) {
                continue;
            }
            visit(&mut relations, &wal, &ending, works)?;
        }
    }
    Ok(())
}

fn tables(
    relations: &mut Relations,
    xid: Xid,
    works: Vec<Work>,
    migrations: Vec<Migration>,
) -> Vec<(TableName, Counts)> {
    let changed = works.into_iter().flat_map(|work| work.relations);
    let mut all = Vec::from_iter(changed.map(|(oid, (lsn, counts))| (false, lsn, oid, counts)));
    all.extend(migrations.iter().filter(|it| it.is_drop || it.is_truncate).map(|it| {
        let counts = Counts { truncates: it.is_truncate.into(), ..Counts::default() };
        (true, it.lsn, it.relation, counts)
    }));
    all.sort_by_key(|&(is_ddl, lsn, oid, _)| (is_ddl, lsn, oid));
    let mut positions = FxHashMap::default();
    let mut tables: Vec<(TableName, Counts)> = vec![];
    for (_, lsn, relation, counts) in all {
        let at = Viewpoint { lsn, xid };
        let position = *positions.entry(relation).or_insert_with(|| {
            let class = relations.class(relation, at).filter(has_own_rows)?;
            let name = Some(relations.name(&class, at)).filter(|it| !mesh::is_own_table(it))?;
            tables.push((name, Counts::default()));
            Some(tables.len() - 1)
        });
        position.inspect(|&position| tables[position].1.add_all(counts));
    }
    tables
}
