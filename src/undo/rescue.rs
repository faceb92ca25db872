//! An undo in the caller's transaction.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::apply::{self, Outcome};
use super::plan::OnConflict;
use super::planner;
use crate::past;
use crate::pg::catalog::Catalog;
use crate::pg::slot::Slot;

/// The tables' writers go on while the WAL is read, and wait only while the plan is applied.
pub fn rescue(
    catalog: Catalog,
    slot: Option<&Slot>,
    xids: &BTreeSet<Xid>,
    on_conflict: OnConflict,
) -> Result<Vec<Outcome>> {
    apply::require_permitted()?;
    let mut planned = planner::plan(catalog, slot, xids, on_conflict, false)?;
    apply::lock_plan(catalog, &planned.plan)?;
    // Only the WAL shows that another session has just put back the rows of a table with no key.
    if planned.plan.tables.iter().any(|table| table.is_keyless)
        && past::undone_since(planned.unseen_from, &planned.snapshot, xids)?
    {
        drop(planned);
        planned = planner::plan(catalog, slot, xids, on_conflict, false)?;
    }
    apply::apply(catalog, &mut planned.plan)
}
