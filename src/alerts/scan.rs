//! Reads the raw WAL from where the last check ended, and judges each commit.

use std::time::Duration;

use rustc_hash::FxHashSet;
use walgate_core::alerts::{Change, Listed, Lookahead, Target, Work};
use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::limits::{Limit, Limits, Lineage, Tally};
use walgate_core::model::{Action, Lsn, Xid};
use walgate_core::note::Note;
use walgate_core::wal::heap::{HeapRecord, Operation};
use walgate_core::wal::mark;
use walgate_core::wal::record::{Ending, Outcome, Record};

use super::conditions::Conditions;
use super::table_names::TableNames;
use crate::past::pending::{concerns, may_be_of};
use crate::past::{Now, Period, Relations, Scope, Viewpoint};
use crate::pg::backend::{time, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::publications::Publications;
use crate::pg::slot::{Slot, wal};
use crate::wal::WalRecord;

/// What a slot's transactions are judged by.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub slot: &'a Slot,
    pub limits: &'a Limits,
    /// Those that its client reads.
    pub publications: Option<&'a Publications>,
    /// The approved and the skipped transactions.
    pub decided: &'a FxHashSet<Xid>,
}

/// Where a scan has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    EndOfWal,
    Deadline,
    /// A commit is in the WAL before it is visible, and its DDL is known only then.
    InvisibleCommit,
}

pub fn run(
    catalog: Catalog,
    rules: Rules,
    lookahead: &mut Lookahead,
    longest: Duration,
) -> Result<Stop> {
    if lookahead.position >= wal::end() {
        return Ok(Stop::EndOfWal);
    }
    let began = time::coarse_uptime();
    let floor = rules.slot.restart_lsn();
    let period = Period::new(Now::take(catalog)?, Scope::Everything, lookahead.position, floor)?;
    period.gaps.allow();
    let relations = match has_ddl(&period, lookahead.position)? {
        true => Relations::read(&period, false)?,
        false => Relations::present(&period)?,
    };
    // The next run reads the rest of the catalog's past again, which must not take most of the time.
    let now = time::coarse_uptime();
    let deadline = now + longest.max((now - began) * 4);
    let conditions = rules.limits.conditions.as_deref().map(|it| Conditions::new(&period, it));
    let tables = TableNames::new(relations, rules.publications.map(|it| (catalog, it)));
    Scan { period: &period, rules, tables, conditions }.run(lookahead, deadline)
}

/// Whether the snapshot may show another catalog than there was at `start`.
fn has_ddl(period: &Period, start: Lsn) -> Result<bool> {
    let mut scan = period.wal.scan(start..period.wal.end);
    while scan.next_chunk(|chunk| chunk.has_ddl && chunk.databases.contains(period.database))? {
        while let Some(wal) = scan.read()? {
            if matches!(wal.record, Record::End(ending) if is_ddl(period, &ending)) {
                return Ok(true);
            }
        }
    }
    Ok(transaction::own_xid().is_some())
}

fn is_ddl(period: &Period, ending: &Ending) -> bool {
    ending.outcome == Outcome::Commit
        && ending.database == period.database
        && !ending.invalidations.is_empty()
}

struct Scan<'a> {
    period: &'a Period<'a>,
    rules: Rules<'a>,
    tables: TableNames<'a>,
    conditions: Option<Conditions<'a>>,
}

impl Scan<'_> {
    fn run(&mut self, lookahead: &mut Lookahead, deadline: Duration) -> Result<Stop> {
        let period = self.period;
        let mut scan = period.wal.scan(lookahead.position..period.wal.end);
        // Another database's WAL has nothing to judge, but it may show that a transaction has ended.
        while scan.next_chunk(|chunk| {
            let has_open = !lookahead.open.is_empty();
            concerns(chunk, period.database, has_open)
                || (has_open && (chunk.has_messages || chunk.next_xid.is_some()))
        })? {
            while let Some(record) = scan.read()? {
                if let Record::End(ending) = &record.record
                    && is_ddl(period, ending)
                    && !period.snapshot.has_ended(ending.xid)
                {
                    return Ok(Stop::InvisibleCommit);
                }
                if self.conditions.is_some() {
                    self.apply_conditions(lookahead, &record)?;
                }
                self.take(lookahead, &record);
                lookahead.position = record.end;
                // The next run must find the earlier pages again, which must not take most of the time.
                let spent = self.conditions.as_ref().map(Conditions::time_looking_back);
                if time::coarse_uptime() >= deadline + spent.unwrap_or_default() * 4 {
                    return Ok(Stop::Deadline);
                }
            }
        }
        lookahead.position = lookahead.position.max(period.wal.last_record_end()?);
        Ok(Stop::EndOfWal)
    }

    fn apply_conditions(&mut self, lookahead: &mut Lookahead, wal: &WalRecord) -> Result<()> {
        let Some(conditions) = &mut self.conditions else { return Ok(()) };
        let database = self.period.database;
        let (change, truncated) = match wal.record {
            Record::Heap(heap) if heap.block.database == database => {
                (written(heap).map(|action| (heap, action)), &[][..])
            }
            Record::Truncate { database: of, tables } if of == database => (None, tables),
            _ => return Ok(()),
        };
        let truncated = truncated.iter().map(|&table| Target::Table(table));
        let file = change.map(|(heap, _)| Target::File(heap.block.file));
        for target in file.into_iter().chain(truncated) {
            // The writer may be a subtransaction, so this leaves out its own DDL.
            let lineage = self.tables.of(target, Viewpoint { lsn: wal.lsn, xid: Xid::MAX });
            let Some(lineage) = lineage.filter(|it| conditions.name(it)) else {
                lookahead.open.count_unjudged(wal.xid, wal.lsn, target);
                continue;
            };
            let caught = match change {
                Some((heap, action)) => conditions.count(wal, heap, action, &lineage)?,
                None => conditions.catch_truncate(wal.xid, &lineage)?.into(),
            };
            (0..caught).for_each(|_| lookahead.open.count(wal.xid, wal.lsn, target, Limit::Where));
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, lookahead: &mut Lookahead, wal: &WalRecord) {
        let open = &mut lookahead.open;
        let own = self.period.database;
        match wal.record {
            Record::Heap(heap) if heap.block.database == own => {
                if let Some(limit) =
                    heap.action().and_then(Limit::of).filter(|&it| self.rules.limits.has(it))
                {
                    open.count(wal.xid, wal.lsn, Target::File(heap.block.file), limit);
                }
            }
            Record::End(ending) if ending.outcome != Outcome::Prepare => {
                self.end(lookahead, wal.lsn, &ending);
            }
            Record::Truncate { database, tables } if database == own => {
                for &table in tables {
                    open.count(wal.xid, wal.lsn, Target::Table(table), Limit::Truncates);
                }
            }
            Record::Author(_) => {
                let author = mark::author(&wal.record);
                author.into_iter().for_each(|author| open.end_statement(wal.xid, author));
            }
            Record::Expect { database } if database == own => open.expect(wal.xid),
            Record::Message { database, content } if database == own => {
                match Note::parse(content, || self.period.catalog.ran_under_0_2_0(wal.xid)) {
                    Some(Note::Expect(_)) => open.expect(wal.xid),
                    Some(Note::Author(author)) => open.end_statement(wal.xid, author),
                    _ => {}
                }
            }
            Record::RunningXacts(running) => open.forget_before(running.oldest),
            _ => {}
        }
    }

    fn end(&mut self, lookahead: &mut Lookahead, lsn: Lsn, ending: &Ending) {
        let mut work = lookahead.open.end(ending.xids());
        let is_to_judge = ending.outcome == Outcome::Commit
            && may_be_of(ending, self.period.database)
            && self.rules.slot.is_pending(lsn)
            && !self.rules.decided.contains(&ending.xid);
        let has_ddl = is_ddl(self.period, ending);
        if is_to_judge && has_ddl {
            self.add_migrations(work.get_or_insert_default(), lsn, ending);
        }
        if let Some(work) = work.filter(|_| is_to_judge) {
            let tally = self.tally(&work, ending.xid, has_ddl);
            self.judge(lookahead, (lsn, ending), &tally, &work);
        }
        if has_ddl {
            self.tables.forget();
        }
    }

    fn add_migrations(&mut self, work: &mut Work, lsn: Lsn, ending: &Ending) {
        // Only at `wal_level = logical` does a TRUNCATE have a record of its own.
        let recorded = work.changes.iter().filter(|it| it.limit == Limit::Truncates);
        let recorded = FxHashSet::from_iter(recorded.map(|it| it.target));
        for migration in self.tables.relations.migrations(lsn, ending) {
            let target = Target::Table(migration.relation);
            let is_truncate = migration.is_truncate && !recorded.contains(&target);
            let limits = [
                (migration.is_drop, Limit::Drops),
                (is_truncate, Limit::Truncates),
                (is_truncate, Limit::Where),
            ];
            let span = [migration.lsn; 2];
            let counted = limits.into_iter().filter(|(is_so, _)| *is_so);
            work.changes.extend(counted.map(|(_, limit)| Change { target, limit, rows: 1, span }));
        }
    }

    fn tally(&mut self, work: &Work, xid: Xid, has_ddl: bool) -> Tally {
        let limits = self.rules.limits;
        let mut tally = Tally::default();
        (tally.is_expected, tally.judged_by) = (work.is_expected, limits.conditions.clone());
        for &Change { target, limit, rows, span } in &work.changes {
            let mut at = |lsn| {
                if has_ddl {
                    self.tables.forget();
                }
                let lineage = self.tables.of(target, Viewpoint { lsn, xid })?;
                let is_named = || self.conditions.as_ref().is_some_and(|it| it.name(&lineage));
                (limit != Limit::Where || is_named()).then_some(lineage)
            };
            let allowance = |lineage: &Lineage| {
                let allowance = limits.counts(limit).map_or(Some((0, 0)), |it| it.of(lineage));
                allowance.map_or(u64::MAX, |it| it.1)
            };
            // The rows are not counted by name, so of two names the stricter counts for all.
            let lineage = match (at(span[0]), has_ddl.then(|| at(span[1])).flatten()) {
                (Some(first), Some(last)) if allowance(&last) < allowance(&first) => Some(last),
                (first, last) => first.or(last),
            };
            match lineage {
                // A partition that is dropped is not a drop of its parent.
                Some(lineage) if limit == Limit::Drops => {
                    let Member { oid, name, .. } = &lineage[0];
                    let own = Member { oid: *oid, name: name.clone(), columns: vec![] };
                    tally.add(&[own].into(), limit, rows)
                }
                Some(lineage) => tally.add(&lineage, limit, rows),
                None => {}
            }
        }
        tally
    }

    fn judge(
        &self,
        lookahead: &mut Lookahead,
        (lsn, &Ending { xid, time, .. }): (Lsn, &Ending),
        tally: &Tally,
        work: &Work,
    ) {
        let (limits, end) = (self.rules.limits, (lsn, time));
        let (charges, window) = (limits.charges(tally), limits.window_length());
        let breach = limits.breach(&charges, &lookahead.window, end);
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
