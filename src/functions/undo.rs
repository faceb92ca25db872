//! `undo`, `run_undo` and `rescue`: reversing pending transactions.

use walgate_core::error::{Error, Result};
use walgate_core::store::state::Rescue;
use walgate_core::user_text;

use super::arguments::{slot_argument, xids_argument};
use super::stored;
use crate::pg::backend::strings::sql_name;
use crate::pg::backend::{encoding, report, transaction};
use crate::pg::call::{Call, Field, ResultRows};
use crate::undo::{self, OnConflict, Outcome};

pub fn undo(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let xids = xids_argument(call)?;
    let on_conflict = on_conflict(call)?;
    let mut rows = call.rows()?;
    let emit = &mut |statement: &[u8]| rows.push(&[Field::Bytes(statement)]);
    undo::script::write(call.catalog(), &slot, &xids, on_conflict, emit)
}

/// The last step of a script.
pub fn run_undo(call: &Call) -> Result<()> {
    let header = call.text(0, "header")?;
    let mut rows = call.rows()?;
    let outcomes = undo::script::run(call.catalog(), &header)?;
    report_outcomes(&mut rows, &[Field::Xid(transaction::assign_ids().1)], &outcomes)
}

/// `first` are the fields before the table's name.
fn report_outcomes(rows: &mut ResultRows, first: &[Field], outcomes: &[Outcome]) -> Result<()> {
    outcomes.iter().try_for_each(|Outcome { table, counts, conflicts }| {
        // A name that the client's encoding lacks would fail the undo as its report is sent.
        let mut name = user_text::to_bytes(&sql_name(table));
        if !name.is_ascii()
            && transaction::attempt(|| encoding::require_convertible(&name))?.is_err()
        {
            name = name.escape_ascii().collect();
        }
        let counts = [counts.inserts, counts.updates, counts.deletes, *conflicts].map(Field::Count);
        rows.push(&[first, &[Field::Bytes(&name)], &counts].concat())
    })
}

pub fn rescue(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let xids = xids_argument(call)?;
    let on_conflict = on_conflict(call)?;
    let mut rows = call.rows()?;
    report_outcomes(&mut rows, &[], &undo::rescue(call.catalog(), &slot, &xids, on_conflict)?)?;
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
    // Until `ALTER EXTENSION UPDATE` has run, a form with no such argument calls this library.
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
