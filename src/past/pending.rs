//! The transactions that a slot has not confirmed: where each is, what it did, and who ran it.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::mesh;
use walgate_core::model::{
    Action, Counts, Lsn, Oid, OriginId, RelFileNode, TableName, Timestamp, Xid, precedes,
};
use walgate_core::note::{Author, Note};
use walgate_core::wal::index::Summary;
use walgate_core::wal::record::{Ending, Outcome, Record};

use super::catalog::{CatalogHistory, Holder, Viewpoint};
use super::period::{Now, Period};
use super::scope::Scope;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::schema::Class;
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
    let assigned = xids.iter().filter(|&&xid| precedes(xid, transaction::next_xid()));
    Wal::open()?.for_each_ending(slot.restart_lsn(), assigned.collect(), |lsn, ending, rest| {
        if ending.database == slot.database() {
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
        let is_pending = self.slot.is_pending(wal.lsn) && ending.database == self.slot.database();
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
            if let Record::Message { database, content } = wal.record
                && database == period.database
                && let Some(Note::Author(author)) = Note::parse(content)
            {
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
    let period = period(catalog, slot)?;
    let history = CatalogHistory::read(&period, slot.two_phase_since().is_some())?;
    let mut names = Names { period: &period, history: &history, unchanged: FxHashMap::default() };
    let mut drops = drops(&period, &history);
    let mut holders: FxHashMap<RelFileNode, Vec<Holder>> = FxHashMap::default();
    let mut pending = Pending::<Work>::new(slot);
    let database = period.database;
    let is_of_database = |chunk: &Summary| {
        chunk.databases.contains(database) || chunk.files_of(database).next().is_some()
    };
    let mut scan = period.wal.scan(period.start..period.wal.end);
    while scan.next_chunk(is_of_database)? {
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
                Record::Heap(heap)
                    if heap.block.database == database && !heap.is_undecoded_insert() =>
                {
                    let file = period.moved(heap.block.file, wal.lsn);
                    let all =
                        holders.entry(file).or_insert_with(|| history.holders_of(&period, file));
                    let holder = all.iter().rfind(|it| it.from < wal.lsn);
                    if let Some((holder, action)) = holder.zip(heap.action()) {
                        count(holder.relation, action, heap.row_count());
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
            let origin =
                works.iter().map(|work| work.origin).chain([wal.origin]).find(|&it| it != 0);
            let at = Viewpoint { lsn: wal.lsn, xid: ending.xid };
            let dropped = drops.remove(&ending.xid).unwrap_or_default();
            visit(Transaction {
                xid: ending.xid,
                lsn: wal.lsn,
                time: ending.time,
                origin: origin.and_then(|origin| history.origin_name(&period, origin, at)),
                tables: names.tables(ending.xid, works, dropped),
            })?;
        }
    }
    Ok(())
}

/// For each transaction, the older tables that it dropped or detached, or dropped a column of.
fn drops(period: &Period, history: &CatalogHistory) -> FxHashMap<Xid, Vec<(Lsn, Oid)>> {
    let mut found: FxHashMap<_, Vec<_>> = FxHashMap::default();
    let mut note = |relation, commit: super::Commit, lsn| {
        let class = history.class(period, relation, Viewpoint { lsn, xid: commit.xid });
        let is_older = history.creation(relation) != Some(commit);
        if is_older && class.is_some_and(|it| it.is_logged() && it.table_kind().is_some()) {
            found.entry(commit.xid).or_default().push((lsn, relation));
        }
    };
    for (&relation, writes) in &history.classes {
        for write in writes {
            let [was, is] = [&write.old, &write.new].map(|it| Some(it.as_ref()?.is_partition));
            if is.is_none() || (was, is) == (Some(true), Some(false)) {
                note(relation, write.commit, write.lsn);
            }
        }
    }
    for (&relation, writes) in &history.attributes {
        let added = FxHashSet::from_iter(
            writes
                .iter()
                .filter(|it| it.old.is_none())
                .filter_map(|it| Some((it.commit.xid, it.either()?.number))),
        );
        for write in writes {
            if let (Some(old), Some(new)) = (&write.old, &write.new)
                && new.column.is_dropped
                && !old.column.is_dropped
                && !added.contains(&(write.commit.xid, new.number))
            {
                note(relation, write.commit, write.lsn);
            }
        }
    }
    found
}

struct Names<'n, 'p> {
    period: &'n Period<'p>,
    history: &'n CatalogHistory,
    /// The relations that the period has not altered.
    unchanged: FxHashMap<Oid, Option<Class>>,
}

impl Names<'_, '_> {
    fn tables(
        &mut self,
        xid: Xid,
        works: Vec<Work>,
        drops: Vec<(Lsn, Oid)>,
    ) -> Vec<(TableName, Counts)> {
        let changed = works.into_iter().flat_map(|work| work.relations);
        let mut all = Vec::from_iter(changed.map(|(oid, (lsn, counts))| (false, lsn, oid, counts)));
        all.extend(drops.into_iter().map(|(lsn, oid)| (true, lsn, oid, Counts::default())));
        all.sort_by_key(|&(is_drop, lsn, oid, _)| (is_drop, lsn, oid));
        let mut positions = FxHashMap::default();
        let mut tables: Vec<(TableName, Counts)> = vec![];
        for (_, lsn, relation, counts) in all {
            let position = *positions.entry(relation).or_insert_with(|| {
                tables.push((self.of(relation, Viewpoint { lsn, xid })?, Counts::default()));
                Some(tables.len() - 1)
            });
            position.inspect(|&position| tables[position].1.add_all(counts));
        }
        tables
    }

    /// `None` unless the stream has the relation's changes.
    fn of(&mut self, relation: Oid, at: Viewpoint) -> Option<TableName> {
        let Self { period, history, .. } = *self;
        let class = match history.classes.contains_key(&relation) {
            true => history.class(period, relation, at),
            false => self
                .unchanged
                .entry(relation)
                .or_insert_with(|| period.snapshot.class(relation))
                .clone(),
        }?;
        let is_table = class.table_kind().is_some() || class.is_materialized_view();
        let name = (is_table && !class.is_transient).then(|| history.name(period, &class, at));
        name.filter(|name| !mesh::is_own_table(name))
    }
}
