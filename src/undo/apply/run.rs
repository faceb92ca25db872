//! The order of the steps.

use walgate_core::error::Result;
use walgate_core::model::{Action, Counts, Oid, TableName};
use walgate_core::wal::mark::Mark;

use super::constraints::{check_deferrable, check_foreign_keys};
use super::insert::insert;
use super::locks;
use super::new_parents::check_new_parents;
use super::refill::refill;
use super::revert::revert;
use super::sequences::{advance_sequences, restore_sequences};
use super::state::{TableState, Writing};
use crate::past::ReusedKeys;
use crate::pg::backend::{report, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::xlog::cluster::write_mark;
use crate::undo::decide::foreign_keys::ForeignKeys;
use crate::undo::decide::{
    Conflicts, Deed, Depth, Feeds, LaterWriters, Run, Verdicts, decide, route,
};
use crate::undo::plan::{OnConflict, Plan, TablePlan};

/// For fewer rows, a subtransaction costs more than it can spare.
const LEAST_FOR_TRIAL: u64 = 1000;
const CONSTRAINT_VIOLATIONS: &str = "23";

/// What has been done to one table.
pub struct Outcome {
    pub table: TableName,
    pub counts: Counts,
    pub conflicts: u64,
}

/// The caller has locked the plan's tables. After an error, the transaction's abort takes all of it back.
pub fn apply(catalog: Catalog, plan: &mut Plan) -> Result<Vec<Outcome>> {
    plan.warnings.iter().for_each(|warning| report::warning(warning, None));
    if let Some(part) = &mut plan.part {
        let refilled = plan.tables.iter().filter(|it| it.is_keyless && !it.inserts.is_empty());
        part.keyless_tables = refilled.map(|it| it.schema.oid).collect();
    }
    route(catalog, plan, |table| locks::lock(catalog, [table].into_iter()))?;
    let later = LaterWriters::new(catalog, plan);
    let Plan { tables, on_conflict, is_script, new_parents, .. } = plan;
    let mut applier = Applier {
        keys: ForeignKeys::read(catalog, tables)?,
        feeds: Feeds::read(catalog, tables)?,
        run: Run::new(catalog, tables, &mut plan.store, *on_conflict, *is_script),
        new_parents,
        later,
    };
    let first_own = transaction::next_xid();
    // The undo's own rows are told from the caller's earlier ones by their xid.
    let states = match transaction::own_xid() {
        Some(_) => transaction::attempt(|| applier.all())??,
        None => applier.all()?,
    };
    let Applier { keys, feeds, mut later, .. } = applier;
    check_foreign_keys(catalog, &keys, &mut later, first_own)?;
    check_new_parents(catalog, &keys, new_parents, *on_conflict)?;
    keys.close();
    restore_sequences(catalog, &plan.sequences)?;
    advance_sequences(catalog, &feeds)?;

    if !plan.xids.is_empty() {
        write_mark(&Mark::undoes(plan.xids.iter().copied(), plan.part.take()));
    }
    let outcome = |(table, state): (&TablePlan, TableState)| Outcome {
        table: table.schema.name.clone(),
        counts: state.counts,
        conflicts: state.conflicts.count + state.conflicts.kept,
    };
    Ok(tables.iter().zip(states).map(outcome).collect())
}

struct Applier<'a, 'r> {
    run: Run<'r>,
    keys: ForeignKeys,
    feeds: Feeds,
    new_parents: &'a mut [(Oid, ReusedKeys)],
    later: LaterWriters<'r>,
}

impl Applier<'_, '_> {
    fn all(&mut self) -> Result<Vec<TableState>> {
        let Run { tables, on_conflict, .. } = self.run;
        let mut states = Vec::from_iter(tables.iter().map(|_| TableState::default()));
        for (place, (table, state)) in tables.iter().zip(&mut states).enumerate() {
            self.keys.with_sets(place, |sets| {
                refill(&mut self.run, table, &table.refills, state, sets)
            })?;
        }
        // A primary key's index finds a row that exists again by itself, and that ends the undo.
        // So the look-ups, which name the row, wait until it has.
        let is_deferrable =
            |it: &TablePlan| it.schema.primary_key.as_ref().is_some_and(|it| it.is_deferrable);
        let keyed = tables.iter().filter(|it| !it.is_keyless);
        let is_trial = on_conflict == OnConflict::Fail
            && keyed.map(|it| it.inserts.len()).sum::<u64>() >= LEAST_FOR_TRIAL
            && !tables.iter().any(is_deferrable);
        let depth = match on_conflict {
            _ if is_trial => Depth::Rows,
            OnConflict::Fail | OnConflict::Overwrite => Depth::Keys,
            OnConflict::Skip | OnConflict::Merge => Depth::Constraints,
        };
        let mut verdicts = self.decide(depth, &mut states)?;
        if !is_trial {
            return self.write(&mut verdicts, &mut states).map(|()| states);
        }
        match transaction::attempt(|| self.write(&mut verdicts, &mut states))? {
            Err(error) if error.sqlstate().starts_with(CONSTRAINT_VIOLATIONS) => {
                self.decide(Depth::Keys, &mut states).and(Err(error))
            }
            outcome => outcome.map(|()| states),
        }
    }

    /// Fails if a conflict ends the undo.
    fn decide(&mut self, depth: Depth, states: &mut [TableState]) -> Result<Verdicts> {
        let Self { run, keys, new_parents, later, .. } = self;
        run.catalog.next_command();
        let snapshot = Snapshot::take(run.catalog);
        let mut verdicts = decide(run, &snapshot, depth, keys, new_parents, later)?;
        for (place, state) in states.iter_mut().enumerate() {
            if verdicts.has_conflicts[place] {
                let found = conflicts(run, &mut verdicts, place)?;
                found.require_bearable(&run.tables[place], run.on_conflict, later)?;
                state.conflicts.append(found);
            }
        }
        Ok(verdicts)
    }

    fn write(&mut self, verdicts: &mut Verdicts, states: &mut [TableState]) -> Result<()> {
        let Self { run, keys, feeds, .. } = self;
        let Run { catalog, tables, on_conflict, .. } = *run;
        run.begin("restoring the rows");
        let writing = &mut Writing { run, verdicts, feeds };
        for (place, (table, state)) in tables.iter().zip(&mut *states).enumerate() {
            let reverted = keys.with_sets(place, |sets| revert(writing, place, sets))?;
            state.counts.add_all(reverted.counts);
            state.displaced = reverted.displaced;
            state.unchecked.extend(reverted.unchecked);
            keys.with_sets(place, |sets| {
                refill(writing.run, table, &table.late_refills, state, sets)
            })?;
        }
        for (place, (table, state)) in tables.iter().zip(states).enumerate() {
            keys.with_sets(place, |sets| insert(writing, place, state, sets))?;
            check_deferrable(catalog, &table.schema, &mut state.unchecked)?;
            state.conflicts.warn(table, on_conflict);
            keys.warn_of_unlogged(place, table);
        }
        Ok(())
    }
}

fn conflicts(run: &mut Run, verdicts: &mut Verdicts, place: usize) -> Result<Conflicts> {
    let (table, mut buffer) = (&run.tables[place], OwnedTuple::default());
    let mut found = Conflicts::default();
    for (action, list) in table.lists() {
        let mut cursor = list.cursor();
        for number in verdicts.numbers(place, action) {
            let Some(line) = cursor.next(&mut run.store.lines)? else { break };
            let verdict = verdicts.get(number)?;
            let Some(reason) = verdict.reason else { continue };
            let image = if action == Action::Insert { &line.before } else { &line.after };
            let row = table.load(&mut run.store.tuples, image, &mut buffer)?;
            found.add(run.catalog, table, &row, reason.conflict, verdict.deed != Deed::Skip)?;
            found.note_xid(Some(reason.writer).filter(|&it| it != 0));
        }
    }
    Ok(found)
}
