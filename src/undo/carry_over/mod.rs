//! Carries later writes over to the tables that a rescue has returned to an older file.
//!
//! | Step | Does |
//! |---|---|
//! | `rewrites` | Finds what each rewrite did to each column, by comparing the rows on its two sides |
//! | `columns` | Gives a later value the type that its column has again |
//! | `chains` | Links the changes to each row, by its key or else by its content |
//! | `net` | Finds what one row's changes come to, without those of the undone transactions |
//! | `lines` | Finds the row in the older file, settles conflicts, and makes a plan that has none |

mod chains;
mod columns;
mod lines;
mod net;
mod rewrites;

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::Xid;

use self::chains::Chains;
use self::columns::Columns;
use super::apply::{self, Outcome};
use super::decide::LaterWriters;
use super::plan::{OnConflict, Plan, Store};
use crate::past::{Returns, Values, scratch};
use crate::pg::catalog::Catalog;
use crate::pg::datum::labels::Enums;
use crate::pg::datum::tuple_store::TupleStore;
use crate::pg::slot::Slot;

/// For after the rows of `xids` have been undone. The caller has locked the tables. There is an outcome
/// for each that others had written to. `enums` has those that the rescue has removed.
pub fn carry_over(
    catalog: Catalog,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    on_conflict: OnConflict,
    mut enums: Enums,
) -> Result<Vec<Outcome>> {
    let returns = Returns::of(catalog, slot, xids)?;
    if returns.tables.is_empty() {
        return Ok(vec![]);
    }
    // What others wrote is carried over column by column in any case.
    let on_conflict = if on_conflict.sets_aside() { OnConflict::Skip } else { on_conflict };
    enums.read(catalog)?;
    let mut values = Values::new(&returns.past)?;
    let effects = rewrites::effects(&returns, &enums, &mut values)?;
    let columns = returns.tables.iter().map(|it| Columns::new(&returns.past, &enums, it, &effects));
    let mut columns = Vec::from_iter(columns);
    let mut chains = Chains::trace(&returns, &mut values, &mut columns)?;

    let period = &returns.past.period;
    let mut plan = Plan {
        xids: BTreeSet::new(),
        part: None,
        on_conflict: OnConflict::Fail,
        is_script: false,
        first_commit: Some(period.start),
        tables: vec![],
        sequences: vec![],
        new_parents: vec![],
        store: Store { tuples: TupleStore::new(scratch(catalog)), lines: scratch(catalog) },
        warnings: vec![],
    };
    let (mut later, mut conflicts) = (LaterWriters::new(catalog, &plan), vec![]);
    for (place, columns) in columns.iter_mut().enumerate() {
        let (table, found) =
            lines::plan(&mut values, &mut chains, place, columns, &mut plan.store, on_conflict)?;
        found.require_bearable(&table, on_conflict, &mut later)?;
        found.warn(&table, on_conflict);
        conflicts.push(found.count);
        plan.tables.push(table);
    }
    // The rows that refer to one that is carried over are its own children, however new they are.
    plan.first_commit = Some(period.wal.end);
    let mut outcomes = apply::apply(catalog, &mut plan)?;
    outcomes.iter_mut().zip(conflicts).for_each(|(outcome, count)| outcome.conflicts += count);
    Ok(outcomes)
}
