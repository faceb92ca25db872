//! The order of the steps.

use walgate_core::error::Result;
use walgate_core::model::{Counts, TableName};
use walgate_core::scratch::List;
use walgate_core::wal::mark::Mark;

use super::aside::{mark_taken, set_aside};
use super::constraints::{check_deferrable, check_foreign_keys};
use super::foreign_keys::ForeignKeys;
use super::insert::insert;
use super::later::LaterWriters;
use super::new_parents::check_new_parents;
use super::refill::refill;
use super::revert::{Reverted, revert};
use super::routing::route;
use super::sequences::restore_sequences;
use super::state::{Arrival, Run, TableState};
use crate::pg::backend::{report, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::xlog::cluster::write_mark;
use crate::undo::plan::{OnConflict, Plan, TablePlan};

/// What has been done to one table.
pub struct Outcome {
    pub table: TableName,
    pub counts: Counts,
    pub conflicts: u64,
}

/// The caller has locked the plan's tables. After an error, the transaction's abort takes all of it back.
pub fn apply(catalog: Catalog, plan: &mut Plan) -> Result<Vec<Outcome>> {
    plan.warnings.iter().for_each(|warning| report::warning(warning, None));
    route(catalog, plan)?;
    let mut later = LaterWriters::new(catalog, plan);
    let Plan { tables, on_conflict, is_script, new_parents, .. } = plan;
    let mut keys = ForeignKeys::read(catalog, tables)?;
    let mut run = Run::new(catalog, tables, &mut plan.store, *on_conflict, *is_script);
    let first_own = transaction::next_xid();
    let mut write_all = || write(&mut run, &mut keys, &mut later);
    // The undo's own rows are told from the caller's earlier ones by their xid.
    let states = match transaction::own_xid() {
        Some(_) => transaction::attempt(write_all)??,
        None => write_all()?,
    };
    check_foreign_keys(catalog, &keys, &mut later, first_own)?;
    check_new_parents(catalog, &keys, new_parents, *on_conflict)?;
    keys.close();
    restore_sequences(catalog, &plan.sequences)?;

    if !plan.xids.is_empty() {
        write_mark(&Mark::Undoes(plan.xids.iter().copied().collect()));
    }
    let outcome = |(table, state): (&TablePlan, TableState)| Outcome {
        table: table.schema.name.clone(),
        counts: state.counts,
        conflicts: state.conflicts.count + state.conflicts.kept,
    };
    Ok(tables.iter().zip(states).map(outcome).collect())
}

fn write(
    run: &mut Run,
    keys: &mut ForeignKeys,
    later: &mut LaterWriters,
) -> Result<Vec<TableState>> {
    let Run { catalog, tables, on_conflict, .. } = *run;
    let mut states = Vec::from_iter(tables.iter().map(|_| TableState::default()));
    for (place, (table, state)) in tables.iter().zip(&mut states).enumerate() {
        keys.with_sets(place, |sets| refill(run, table, &table.refills, state, sets))?;
    }
    let is_marked = match on_conflict {
        OnConflict::Fail => vec![],
        _ => set_aside(run, keys)?,
    };
    for (place, table) in tables.iter().enumerate() {
        let Reverted { state: reverted, arrivals } =
            keys.with_sets(place, |sets| revert(run, place, sets))?;
        reverted.conflicts.require_bearable(table, on_conflict, later)?;
        let state = &mut states[place];
        state.counts.add_all(reverted.counts);
        state.conflicts.append(reverted.conflicts);
        state.unchecked.extend(reverted.unchecked);
        keys.with_sets(place, |sets| refill(run, table, &table.late_refills, state, sets))?;
        arrivals.into_iter().for_each(|(home, rows)| states[home].arrivals.push(rows));
    }
    let mut returned = vec![];
    for (place, (table, state)) in tables.iter().zip(&mut states).enumerate() {
        if on_conflict == OnConflict::Skip && !is_marked[place] {
            mark_taken(run, place)?;
        }
        returned.push(keys.with_sets(place, |sets| insert(run, place, state, true, sets))?);
        state.conflicts.require_bearable(table, on_conflict, later)?;
    }
    // A row that is skipped in the partition that it came from stays in the one that it was moved to.
    for rows in returned {
        let mut cursor = rows.cursor();
        while let Some((place, row)) = cursor.next(&mut run.store.lines)? {
            let state = &mut states[place];
            state.arrivals.resize_with(1, List::default);
            state.arrivals[0].push(&mut run.store.lines, &Arrival { row, source: None })?;
        }
    }
    for (place, (table, state)) in tables.iter().zip(&mut states).enumerate() {
        keys.with_sets(place, |sets| insert(run, place, state, false, sets))?;
        check_deferrable(catalog, &table.schema, &mut state.unchecked)?;
        state.conflicts.warn(table, on_conflict);
        keys.warn_of_unlogged(place, table);
    }
    Ok(states)
}
