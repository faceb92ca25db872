//! The order of the steps.

use walgate_core::error::Result;
use walgate_core::model::{Counts, TableName};
use walgate_core::scratch::List;
use walgate_core::wal::mark::Mark;

use super::constraints::{ForeignKeys, check_deferrable};
use super::insert::insert;
use super::revert::revert;
use super::routing::route;
use super::state::{Arrival, Run, TableState};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::xlog::cluster::write_mark;
use crate::undo::plan::{Plan, TablePlan};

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
    let Plan { tables, on_conflict, is_script, .. } = plan;
    let on_conflict = *on_conflict;
    let mut keys = ForeignKeys::read(catalog, tables)?;
    let mut run = Run::new(catalog, tables, &mut plan.store, on_conflict, *is_script);
    let mut states = Vec::from_iter(tables.iter().map(|_| TableState::default()));

    for (place, table) in tables.iter().enumerate() {
        let reverted = keys.with_sets(place, |sets| revert(&mut run, place, sets))?;
        reverted.state.conflicts.require_bearable(table, on_conflict)?;
        states[place] =
            TableState { arrivals: std::mem::take(&mut states[place].arrivals), ..reverted.state };
        reverted.arrivals.into_iter().for_each(|(home, rows)| states[home].arrivals.push(rows));
    }
    let mut returned = vec![];
    for (place, (table, state)) in tables.iter().zip(&mut states).enumerate() {
        returned.push(keys.with_sets(place, |sets| insert(&mut run, place, state, true, sets))?);
        state.conflicts.require_bearable(table, on_conflict)?;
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
        keys.with_sets(place, |sets| insert(&mut run, place, state, false, sets))?;
        check_deferrable(catalog, &table.schema, &mut state.unchecked)?;
        state.conflicts.warn(table, on_conflict);
        keys.warn_of_unlogged(place, table);
    }
    keys.check(catalog)?;

    if !plan.xids.is_empty() {
        write_mark(&Mark::Undoes(plan.xids.iter().copied().collect()));
    }
    let outcome = |(table, state): (&TablePlan, TableState)| Outcome {
        table: table.schema.name.clone(),
        counts: state.counts,
        conflicts: state.conflicts.count,
    };
    Ok(tables.iter().zip(states).map(outcome).collect())
}
