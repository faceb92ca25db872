//! Reads the raw WAL from where the last check ended, and judges each commit.

use std::time::Duration;

use rustc_hash::FxHashSet;
use walgate_core::alerts::{Listed, Lookahead, Target, Work};
use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::limits::{Limit, Limits, Lineage, Tally};
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::note::Note;
use walgate_core::retention::Landmark;

use super::conditions::Conditions;
use super::table_names::TableNames;
use crate::pg::backend::time;
use crate::pg::catalog::Catalog;
use crate::pg::slot::wal_reader::{WalReader, WalRecord};
use crate::pg::slot::{Slot, wal};
use crate::rows::survey;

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
        let (end, deadline) = (wal::end(), time::coarse_uptime() + longest);
        if lookahead.position >= end {
            return Ok(true);
        }
        let mut reader = WalReader::new(lookahead.position)?;
        while let Some(wal) = reader.read()? {
            if self.conditions.is_some() {
                self.apply_conditions(lookahead, &wal)?;
            }
            self.take(lookahead, &wal);
            lookahead.position = wal.end;
            if wal.end >= end || time::coarse_uptime() >= deadline {
                return Ok(wal.end >= end);
            }
        }
        Ok(true)
    }

    fn apply_conditions(
        &mut self,
        lookahead: &mut Lookahead,
        &WalRecord { record, .. }: &WalRecord,
    ) -> Result<()> {
        let (Some(conditions), xid) = (&mut self.conditions, record.xid()) else { return Ok(()) };
        let change = record.heap().and_then(|heap| Some((heap, heap.action()?)));
        let truncated = record.truncated_tables().into_iter().flatten().map(Target::Table);
        for target in change.map(|it| Target::File(it.0.block.file)).into_iter().chain(truncated) {
            let Some((now, then)) = self.tables.of(target, xid) else { continue };
            let Some(lineage) =
                then.as_ref().into_iter().chain([now]).find(|it| conditions.name(it))
            else {
                continue;
            };
            let caught = match change {
                Some((heap, action)) => conditions.count(xid, heap, action, lineage)?,
                None => conditions.catch_truncate(xid, lineage)?.into(),
            };
            (0..caught).for_each(|_| lookahead.open.count(xid, target, Limit::Where));
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, lookahead: &mut Lookahead, &WalRecord { lsn, record, .. }: &WalRecord) {
        let open = &mut lookahead.open;
        if let Some(heap) = record.heap() {
            if let Some(limit) = heap.action().and_then(Limit::of).filter(|&it| self.limits.has(it))
            {
                open.count(record.xid(), Target::File(heap.block.file), limit);
            }
        } else if let Some(ending) = record.ending() {
            let mut work = open.end(ending.xids());
            let is_to_judge = ending.committed_in == Some(self.slot.database())
                && self.slot.is_pending(lsn)
                && !self.decided.contains(&ending.xid);
            let Some(time) = record.time().filter(|_| is_to_judge) else { return };
            if self.limits.has(Limit::Drops) && ending.invalidated_relations().next().is_some() {
                let drops = survey::drops(
                    self.catalog,
                    &Vec::from_iter(ending.xids()),
                    ending.invalidated_relations(),
                );
                let drops =
                    drops.iter().map(|lineage| (Target::Table(lineage[0].oid), Limit::Drops, 1));
                work.get_or_insert_default().changes.extend(drops);
            }
            if let Some(work) = work {
                self.judge(lookahead, ending.xid, (lsn, time), work);
            }
        } else if let Some(tables) = record.truncated_tables() {
            tables
                .for_each(|table| open.count(record.xid(), Target::Table(table), Limit::Truncates));
        } else if let Some(note) = record.note().and_then(Note::parse) {
            open.note(record.xid(), note);
        } else if let Some(Landmark::OldestRunning(xid)) = record.landmark() {
            open.forget_before(xid);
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
