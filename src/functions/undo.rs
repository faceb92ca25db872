//! `undo` and `rescue`: reversing pending transactions.

use walgate_core::error::{Error, Result};
use walgate_core::store::state::Rescue;

use super::arguments::{slot_argument, xids_argument};
use super::stored;
use crate::pg::backend::{report, transaction};
use crate::pg::call::{Call, Field};
use crate::rescue::undo::{OnConflict, Undo};

pub fn undo(call: &Call) -> Result<()> {
    let (slot, xids, on_conflict) =
        (slot_argument(call)?, xids_argument(call)?, on_conflict(call)?);
    let mut rows = call.rows()?;
    let undo = Undo::new(call.catalog(), &slot, xids, on_conflict)?;
    undo.write(&mut |statement| rows.push(&[Field::Bytes(statement)]))
}

pub fn rescue(call: &Call) -> Result<()> {
    let (slot, xids, on_conflict) =
        (slot_argument(call)?, xids_argument(call)?, on_conflict(call)?);
    let mut rows = call.rows()?;
    Undo::require_runnable()?;
    for outcome in
        Undo::new(call.catalog(), &slot, xids.clone(), on_conflict)?.run(call.catalog(), &slot)?
    {
        rows.push(&Vec::from_iter(outcome.iter().map(|text| Field::Literal(text))))?;
    }
    // Stored before the commit, and in force only after it, so no crash can come between the two.
    let (caller, own) = transaction::assign_ids();
    stored::update(&slot, |state| {
        if let Some(skipped) = state.skipped.iter().find(|it| xids.contains(&it.xid)) {
            let (xid, name) = (skipped.xid, slot.name());
            report::warning(
                &format!("slot \"{name}\" skips transaction {xid}, but will send its undo"),
                Some(&format!(
                    "Pause the slot, commit, and then: SELECT walgate.skip('{name}', {own});"
                )),
            );
        }
        state
            .rescues
            .push(Rescue { caller, approved: xids.iter().copied().chain([own]).collect() });
        Ok(())
    })
}

fn on_conflict(call: &Call) -> Result<OnConflict> {
    if call.argument_count() < 3 {
        return Ok(OnConflict::Fail);
    }
    let value = call.text(2, "on_conflict")?;
    let found =
        OnConflict::ALL.into_iter().find(|it| value.trim_ascii().eq_ignore_ascii_case(it.as_str()));
    found.ok_or(Error::InvalidArgument {
        name: "on_conflict",
        value,
        hint: "Give fail, skip or overwrite.",
    })
}
