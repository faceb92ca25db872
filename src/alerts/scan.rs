//! Reads the raw WAL from where the last check ended, and judges each commit.

use std::time::Duration;

use rustc_hash::FxHashSet;
use walgate_core::alerts::{Listed, Lookahead, Target, Work};
use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::limits::{Limit, Limits, Lineage, Tally};
use walgate_core::model::{Action, Lsn, Timestamp, Xid};
use walgate_core::note::Note;
use walgate_core::wal::heap::{HeapRecord, Operation};
use walgate_core::wal::record::{Ending, Outcome, Record};

use super::conditions::Conditions;
use super::table_names::TableNames;
use crate::pg::backend::time;
use crate::pg::catalog::Catalog;
use crate::pg::slot::{Slot, wal};
use crate::rows::table_lookup;
use crate::wal::{Wal, WalRecord};

pub struct Scan<'a> {
    catalog: Catalog<'a>,
    slot: &'a Slot,
    limits: &'a Limits,
    /// The approved and the skipped transactions.
    decided: &'a FxHashSet<Xid>,
    tables: TableNames<'a>,
    conditions: Option<Conditions<'a>>,
}

impl<'a> Scan<'a> {
    pub fn new(
        catalog: Catalog<'a>,
        slot: &'a Slot,
        limits: &'a Limits,
        decided: &'a FxHashSet<Xid>,
    ) -> Self {
        let conditions = limits.conditions.as_deref().map(|rules| Conditions::new(catalog, rules));
        Self { catalog, slot, limits, decided, tables: TableNames::new(catalog), conditions }
    }

    /// Returns whether it has reached the end that the WAL had when it began.
    pub fn run(&mut self, lookahead: &mut Lookahead, longest: Duration) -> Result<bool> {
        let deadline = time::coarse_uptime() + longest;
        if lookahead.position >= wal::end() {
            return Ok(true);
        }
        let database = self.slot.database();
        let wal = Wal::open()?;
        let mut scan = wal.scan(lookahead.position..wal.end);
        // Another database's WAL has nothing to judge, but it may show that a transaction has ended.
        while scan.next_chunk(|chunk| {
            chunk.databases.contains(database)
                || chunk.files_of(database).next().is_some()
                || chunk.has_messages
                || chunk.next_xid.is_some()
        })? {
            while let Some(record) = scan.read()? {
                if self.conditions.is_some() {
                    self.apply_conditions(lookahead, &record)?;
                }
                self.take(lookahead, &record);
                lookahead.position = record.end;
                if time::coarse_uptime() >= deadline {
                    return Ok(false);
                }
            }
        }
        lookahead.position = lookahead.position.max(wal.last_record_end()?);
        Ok(true)
    }

    fn apply_conditions(&mut self, lookahead: &mut Lookahead, wal: &WalRecord) -> Result<()> {
        let Some(conditions) = &mut self.conditions else { return Ok(()) };
        let database = self.slot.database();
        let (change, truncated) = match wal.record {
            Record::Heap(heap) if heap.block.database == database => {
                (written(heap).map(|action| (heap.block.file, action)), &[][..])
            }
            Record::Truncate { database: of, tables } if of == database => (None, tables),
            _ => return Ok(()),
        };
        let truncated = truncated.iter().map(|&table| Target::Table(table));
        for target in change.map(|(file, _)| Target::File(file)).into_iter().chain(truncated) {
            let Some((now, then)) = self.tables.of(target, wal.xid) else { continue };
            let Some(lineage) =
                then.as_ref().into_iter().chain([now]).find(|it| conditions.name(it))
            else {
                continue;
            };
            let caught = match change {
                Some((file, action)) => conditions.count(wal, file, action, lineage)?,
                None => conditions.catch_truncate(wal.xid, lineage)?.into(),
            };
            (0..caught).for_each(|_| lookahead.open.count(wal.xid, target, Limit::Where));
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, lookahead: &mut Lookahead, wal: &WalRecord) {
        let open = &mut lookahead.open;
        let own = self.slot.database();
        match wal.record {
            Record::Heap(heap) if heap.block.database == own => {
                if let Some(limit) =
                    heap.action().and_then(Limit::of).filter(|&it| self.limits.has(it))
                {
                    open.count(wal.xid, Target::File(heap.block.file), limit);
                }
            }
            Record::End(ending) if ending.outcome != Outcome::Prepare => {
                self.end(lookahead, wal.lsn, &ending);
            }
            Record::Truncate { database, tables } if database == own => {
                tables
                    .iter()
                    .for_each(|&it| open.count(wal.xid, Target::Table(it), Limit::Truncates));
            }
            Record::Message { database, content } if database == own => {
                Note::parse(content).into_iter().for_each(|note| open.note(wal.xid, note));
            }
            Record::RunningXacts(running) => open.forget_before(running.oldest),
            _ => {}
        }
    }

    fn end(&mut self, lookahead: &mut Lookahead, lsn: Lsn, ending: &Ending) {
        let mut work = lookahead.open.end(ending.xids());
        let is_to_judge = ending.outcome == Outcome::Commit
            && ending.database == self.slot.database()
            && self.slot.is_pending(lsn)
            && !self.decided.contains(&ending.xid);
        if !is_to_judge {
            return;
        }
        if self.limits.has(Limit::Drops) && ending.invalidated_relations().next().is_some() {
            let xids = Vec::from_iter(ending.xids());
            let drops = table_lookup::drops(self.catalog, &xids, ending.invalidated_relations());
            let drops =
                drops.iter().map(|lineage| (Target::Table(lineage[0].oid), Limit::Drops, 1));
            work.get_or_insert_default().changes.extend(drops);
        }
        if let Some(work) = work {
            self.judge(lookahead, ending.xid, (lsn, ending.time), work);
        }
    }

    fn judge(&mut self, lookahead: &mut Lookahead, xid: Xid, end: (Lsn, Timestamp), work: Work) {
        let mut tally = Tally::default();
        (tally.is_expected, tally.judged_by) = (work.is_expected, self.limits.conditions.clone());
        for (target, limit, rows) in work.changes {
            // The WAL does not say under which of two names the rows were changed, so the stricter counts.
            let count = |lineage: &Lineage| {
                self.limits
                    .counts(limit)
                    .map_or(Some((0, 0)), |it| it.of(lineage))
                    .map_or(u64::MAX, |it| it.1)
            };
            match self.tables.of(target, xid) {
                // A partition that is dropped is not a drop of its parent.
                Some((now, _)) if limit == Limit::Drops => {
                    let own =
                        Member { oid: now[0].oid, name: now[0].name.clone(), columns: vec![] };
                    tally.add(&[own].into(), limit, rows)
                }
                Some((now, Some(then))) if count(&then) <= count(now) => {
                    tally.add(&then, limit, rows)
                }
                Some((now, _)) => tally.add(now, limit, rows),
                None => {}
            }
        }
        let (charges, window) = (self.limits.charges(&tally), self.limits.window_length());
        let (breach, (lsn, time)) = (self.limits.breach(&charges, &lookahead.window, end), end);
        // One that only the window holds may pass after all, where the window has rows that a filter drops.
        let counted = window.filter(|_| charges.iter().all(|charge| charge.rows <= charge.most));
        counted.inspect(|&length| _ = lookahead.window.count(&charges, end, length));
        let listed = breach.map_or(&charges[..], std::slice::from_ref);
        for charge in listed.iter().filter(|_| breach.is_some() || window.is_some()) {
            let listed = Listed {
                xid,
                lsn,
                time,
                rows: charge.rows,
                is_held: breach.is_some(),
                is_counted: counted.is_some(),
            };
            lookahead.alerts.add(listed, charge, work.author.as_ref().map(|it| &*it.1), window);
        }
    }
}

/// The change whose row a record has. That of `INSERT … ON CONFLICT` is in its speculative insert.
fn written(heap: HeapRecord) -> Option<Action> {
    match heap.operation {
        Operation::SpeculativeInsert => Some(Action::Insert),
        Operation::Confirm => None,
        _ => heap.action(),
    }
}
