//! An undo in the caller's transaction.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::apply::{self, Outcome};
use super::carry_over::carry_over;
use super::ddl::{Step, Undoer};
use super::plan::OnConflict;
use super::planner::{self, Ddl};
use crate::past::{self, Accident};
use crate::pg::catalog::Catalog;
use crate::pg::datum::labels::Enums;
use crate::pg::slot::Slot;

/// The tables' writers go on while the WAL is read, and wait only while the plan is applied.
pub fn rescue(
    catalog: Catalog,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    on_conflict: OnConflict,
) -> Result<Vec<Outcome>> {
    apply::require_permitted()?;
    let read = || past::of_transactions(catalog, slot, xids);
    let mut accident = read()?;
    if !catalog.is_superuser() {
        return undo_rows(accident, slot, xids, on_conflict, &Ddl::LeftOut);
    }
    let mut undoer = Undoer::default();
    let mut enums = Enums::default();
    loop {
        if accident.past.tables.iter().any(|it| it.generations.len() > 1) {
            enums.read(catalog)?;
        }
        let undone = accident.past.period.undone()?;
        let unfinished = match undoer.step(&accident.past, xids, on_conflict)? {
            Step::NotNeeded => return undo_rows(accident, slot, xids, on_conflict, &Ddl::Harmless),
            Step::Again => None,
            Step::Done(unfinished) if accident.has_only_dropped() => {
                return unfinished.finish(catalog, vec![]);
            }
            Step::Done(unfinished) => Some(unfinished),
        };
        drop(accident);
        accident = read()?;
        if let Some(unfinished) = unfinished {
            let has_returns = accident.past.tables.iter().any(|it| !it.detours.is_empty());
            let mut rows = undo_rows(accident, slot, xids, on_conflict, &Ddl::TakenBack(undone))?;
            if has_returns {
                rows.extend(carry_over(catalog, slot, xids, on_conflict, enums)?);
            }
            return unfinished.finish(catalog, rows);
        }
    }
}

fn undo_rows(
    accident: Accident,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    on_conflict: OnConflict,
    ddl: &Ddl,
) -> Result<Vec<Outcome>> {
    let catalog = accident.past.period.catalog;
    let plan = |accident| planner::plan(accident, slot, xids, on_conflict, false, ddl);
    let mut planned = plan(accident)?;
    apply::lock_plan(catalog, &planned.plan)?;
    // Only the WAL shows that another session has just put back the rows of a table with no key.
    if planned.plan.tables.iter().any(|table| table.is_keyless)
        && past::undone_since(planned.unseen_from, &planned.snapshot, xids)?
    {
        drop(planned);
        planned = plan(past::of_transactions(catalog, slot, xids)?)?;
    }
    apply::apply(catalog, &mut planned.plan)
}
