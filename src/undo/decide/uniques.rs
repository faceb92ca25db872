//! Finds the restored rows that a unique index or an exclusion constraint would refuse. A row whose values are
//! in the way is none if the undo takes them from it.

use walgate_core::error::Result;
use walgate_core::model::{Action, Tid};
use walgate_core::scratch::{DigestMap, List};

use super::run::Run;
use super::verdicts::{Deed, Obstacle, Reason, Verdicts};
use super::writes::{self, Write};
use crate::past::{Hasher, scratch};
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::executor::{TableWriter, Unique};
use crate::undo::plan::{Conflict, TablePlan};

pub fn judge<'r>(
    run: &mut Run<'r>,
    snapshot: &Snapshot<'r>,
    verdicts: &mut Verdicts,
    place: usize,
) -> Result<()> {
    let (catalog, table) = (run.catalog, &run.tables[place]);
    let schema = &table.schema;
    let has_inserts = !table.inserts.is_empty();
    let has_arrivals = !verdicts.arrivals[place].is_empty();
    if !has_inserts && !has_arrivals && table.updates.is_empty() {
        return Ok(());
    }
    let is_updated = |&at: &usize| {
        table.updated.contains(at) || (schema.columns[at].is_generated && !table.updates.is_empty())
    };
    // An overwritten row may get all of its values back.
    let has_whole_rows = has_inserts || verdicts.has_conflicts[place];
    let is_at_stake = |unique: &&Unique| {
        let has_been_asked = unique.is_primary && unique.is_equality && !table.is_keyless;
        has_arrivals || unique.columns.iter().any(is_updated) || (has_whole_rows && !has_been_asked)
    };
    TableWriter::rehearse(snapshot, schema, |writer| {
        writer.with_uniques(|writer, uniques| {
            let uniques = Vec::from_iter(uniques.iter().filter(is_at_stake));
            if uniques.is_empty() {
                return Ok(());
            }
            let reason = |unique: &&Unique| Reason {
                conflict: if unique.is_primary { Conflict::ExistsAgain } else { Conflict::Taken },
                columns: verdicts.name_columns(schema, unique.columns.iter().copied()),
                writer: 0,
            };
            let mut trial = Trial {
                table,
                reasons: uniques.iter().map(reason).collect(),
                uniques,
                entries: DigestMap::new(|| scratch(catalog)),
                clashes: List::default(),
            };
            let actions = [Action::Update, Action::Insert];
            writes::for_each(run, verdicts, place, &actions, |verdicts, it| {
                trial.add(writer, verdicts, it)
            })?;
            let mut clashes = trial.clashes.cursor();
            while let Some((number, nth, holder)) = clashes.next(&mut verdicts.lists)? {
                let (unique, finder) = (trial.uniques[nth], &mut *writer.finder);
                let writer = finder.by_tid(holder).and(finder.writer()).unwrap_or(0);
                let reason = Reason { writer, ..trial.reasons[nth] };
                if let Some(leaver) = verdicts.leaver(unique.oid, schema.oid, holder)? {
                    verdicts.need(number, leaver, reason)?;
                } else {
                    verdicts.object(number, reason)?;
                    verdicts.note_obstacle(|| {
                        Obstacle::taken(catalog, finder, schema, &unique.columns)
                    })?;
                }
            }
            Ok(())
        })
    })
}

struct Trial<'t> {
    table: &'t TablePlan,
    uniques: Vec<&'t Unique>,
    reasons: Vec<Reason>,
    /// The entries that the lines so far would add to the indexes.
    entries: DigestMap<i64>,
    /// A line, an index and a row that is in its way there.
    clashes: List<(u64, usize, Tid)>,
}

impl Trial<'_> {
    fn add(
        &mut self,
        writer: &mut TableWriter,
        verdicts: &mut Verdicts,
        write: Write,
    ) -> Result<()> {
        let Write { number, verdict, old, .. } = write;
        let Some(row) = write.new.filter(|_| verdict.deed != Deed::Skip) else { return Ok(()) };
        let schema = &self.table.schema;
        let is_written = |&at: &usize| {
            old.is_none() || row.columns.contains(at) || schema.columns[at].is_generated
        };
        let is_touched = |unique: &Unique| unique.columns.iter().any(is_written);
        if !self.uniques.iter().any(|it| is_touched(it)) {
            return Ok(());
        } else if old.and_then(|tid| writer.finder.by_tid(tid)).is_none() {
            writer.finder.forget();
        }
        writer.stage(
            |position| row.get(position),
            |writer| {
                for (nth, unique) in self.uniques.iter().enumerate().filter(|it| is_touched(it.1)) {
                    let mut is_kept = false;
                    writer.for_each_rival(unique, |holder| {
                        if Some(holder) == old {
                            is_kept = unique.is_equality;
                            return Ok(());
                        }
                        self.clashes.push(&mut verdicts.lists, &(number, nth, holder))
                    })?;
                    if is_kept {
                        continue;
                    } else if let Some(tid) = old {
                        verdicts.leave(unique.oid, schema.oid, tid, number)?;
                    }
                    let Some(entry) = writer.staged_entry(unique)?.filter(|_| unique.is_equality)
                    else {
                        continue;
                    };
                    let mut hasher = Hasher::new(unique.oid);
                    entry.iter().for_each(|value| hasher.add(value.as_ref()));
                    if self.entries.with(hasher.finish(), |count| std::mem::replace(count, 1))? > 0
                    {
                        verdicts.object(number, self.reasons[nth])?;
                    }
                }
                Ok(())
            },
        )
    }
}
