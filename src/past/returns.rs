//! The tables that the caller's rescue has returned to an older file, and what was written in their detours.

use std::collections::BTreeSet;
use std::ops::Range;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, RelFileNode, Xid};
use walgate_core::schema::Difference;

use super::commits::Commit;
use super::context::{Past, who};
use super::demand::Demand;
use super::replay::{Change, Tag, Visitor, replay};
use super::subjects::of_transactions;
use super::table::{Detour, Incident, TableHistory};
use crate::pg::catalog::Catalog;
use crate::pg::datum::tuple::StoredTuple;
use crate::pg::slot::Slot;
use crate::retention::dropped::KeptFiles;
use crate::wal::WalRecord;

/// Places among the past's tables.
#[derive(Clone)]
pub struct Return {
    /// The table as it is now.
    pub home: usize,
    /// The eras of its detour, which follow that. Each but the first began with a rewrite or a `TRUNCATE`.
    pub eras: Range<usize>,
    /// The columns that the subjects added, and that the rescue has dropped.
    pub withdrawn: Vec<usize>,
    /// Where the first of those was added, or else where the detour began.
    since: Lsn,
}

/// Without the tables that have no write to carry over or to lose.
pub struct Returns<'a> {
    pub past: Past<'a>,
    pub tables: Vec<Return>,
    /// What the subjects have dropped.
    pub kept: KeptFiles<'a>,
}

/// A change in a detour. Or one in the older file: by the caller, or beside a column that is withdrawn.
pub struct Write<'a> {
    /// Its place among the past's tables.
    pub era: usize,
    pub generation: usize,
    pub lsn: Lsn,
    pub commit: Commit,
    pub writer: Xid,
    /// Whether it deletes a row that goes to another partition.
    pub is_move: bool,
    /// The old row and the new.
    pub tuples: [Option<StoredTuple<'a>>; 2],
}

impl<'a> Returns<'a> {
    /// Fails unless the WAL has all that other transactions did to the rows in the detours.
    pub fn of(catalog: Catalog<'a>, slot: Option<&Slot>, xids: &BTreeSet<Xid>) -> Result<Self> {
        let past = of_transactions(catalog, slot, xids)?.past;
        let period = &past.period;
        let is_subject = |commit| period.scope.is_subject(commit);
        let mut returned = vec![];
        for table in past.tables.iter().filter(|it| !it.is_dropped) {
            let is_ending = |it: &&Detour| {
                it.rescue.is_own() && it.generations[0].maker.is_some_and(is_subject)
            };
            if let Some(detour) = table.detours.iter().rfind(is_ending) {
                require_traceable(&past, table, detour)?;
                returned.push((table, detour));
            }
        }
        let files = returned.iter().flat_map(|(_, it)| &it.generations).map(|it| it.file);
        let later = Demand::of_files(period, files, |writer| {
            Ok(period.commit_of(writer)?.is_some_and(|it| !is_subject(it)))
        })?;
        let (mut eras, mut tables) = (vec![], vec![]);
        for (table, detour) in returned {
            let withdrawn = Vec::from_iter(withdrawn_columns(table));
            let added = withdrawn.iter().map(|&position| table.origins[position].added_at).min();
            let start = detour.generations[0].from;
            let since = added.map_or(start, |added| added.min(start));
            if since < start
                || detour.generations.iter().any(|it| later.files.contains_key(&it.file))
            {
                let converts = |it: &&Incident| {
                    !it.is_taken_back && matches!(it.difference, Difference::Converted(_))
                };
                if let Some(incident) = table.incidents_in(since..start).iter().find(converts) {
                    return Err(past.refuse_incident(table, incident));
                }
                let home = eras.len();
                let first =
                    table.generations.partition_point(|it| it.from < since).saturating_sub(1);
                eras.push(table.era(&table.generations[first..], Lsn(u64::MAX)));
                eras.extend(table.eras(&detour.generations, detour.until, |it| {
                    it.is_rewritten || it.is_emptied
                }));
                tables.push(Return { home, eras: home + 1..eras.len(), withdrawn, since });
            }
        }
        let droppers = xids.iter().copied().filter(|_| !tables.is_empty());
        let kept = KeptFiles::of(catalog, droppers)?;
        Ok(Self { past: Past::new(past.period, eras, past.demand.into_inner()), tables, kept })
    }

    /// In the WAL's order.
    pub fn for_each_write(&self, visit: impl FnMut(Write) -> Result<()>) -> Result<()> {
        let (past, period) = (&self.past, &self.past.period);
        let files = past.tables.iter().flat_map(|it| &it.generations).map(|it| it.file);
        let mut demand =
            Demand::of_files(period, files, |writer| Ok(period.commit_of(writer)?.is_some()))?;
        replay(period, &mut demand, |_| true, &mut Writes { past, tables: &self.tables, visit })
            .map(drop)
    }
}

fn withdrawn_columns(table: &TableHistory) -> impl Iterator<Item = usize> {
    table.incidents.iter().filter_map(|it| match it.difference {
        Difference::ColumnDropped(at) if it.commit.is_own() && !it.is_taken_back => Some(at),
        _ => None,
    })
}

fn require_traceable(past: &Past, table: &TableHistory, detour: &Detour) -> Result<()> {
    let name = &table.schema.name;
    for generation in &detour.generations {
        let other = generation.maker.filter(|&it| !past.period.scope.is_subject(it));
        if !generation.is_logged {
            let detail = "What was written to it since it was rewritten is not in the WAL.".into();
            return Err(past.refuse(format!("table {name} has been unlogged"), Some(detail)));
        } else if let Some(other) =
            other.filter(|_| generation.is_emptied || generation.is_rewritten)
        {
            let what = if generation.is_emptied { "truncated" } else { "rewritten" };
            let detail = format!("{} did that, and must be undone as well.", who(other));
            let rewrites = detour.generations.iter().filter(|it| it.is_emptied || it.is_rewritten);
            let hint = past.hint_to_undo(rewrites.filter_map(|it| Some(it.maker?.xid)))?;
            let reason = format!("table {name} has been {what} since");
            return Err(past.period.scope.refuse_with_hint(&reason, Some(detail), hint));
        }
    }
    Ok(())
}

struct Writes<'w, F> {
    past: &'w Past<'w>,
    tables: &'w [Return],
    visit: F,
}

impl<F: FnMut(Write) -> Result<()>> Visitor for Writes<'_, F> {
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        let Some((era, _)) = self.past.owner(file, wal.lsn) else { return Ok(None) };
        let table = &self.tables[self.tables.partition_point(|it| it.eras.end <= era)];
        let period = &self.past.period;
        let is_wanted = |&commit: &Commit| {
            era != table.home || (wal.lsn > table.since && !period.scope.is_subject(commit))
        };
        Ok(period.commit_of(wal.xid)?.filter(is_wanted))
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let Change { lsn, commit, writer, .. } = *change;
        let Some((era, generation)) = self.past.owner(change.file, lsn) else { return Ok(None) };
        let name = || format!("table {}", self.past.tables[era].schema.name);
        let [old, new] = [change.old, change.new]
            .map(|it| it.map(|it| change.require(&self.past.period, it, name)).transpose());
        let (is_move, tuples) = (change.heap.is_partition_move(), [old?, new?]);
        (self.visit)(Write { era, generation, lsn, commit, writer, is_move, tuples }).map(|()| None)
    }
}
