//! `undo`, `run_undo` and `rescue`: reversing transactions.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;
use walgate_core::store::state::Rescue;
use walgate_core::user_text;

use super::arguments::{optional_slot_argument, slot_argument, xids_argument_at};
use super::stored;
use crate::pg::backend::strings::{quote_identifier, sql_name};
use crate::pg::backend::{encoding, report, transaction};
use crate::pg::call::{Call, Field, ResultRows};
use crate::pg::slot::Slot;
use crate::undo::{self, OnConflict, Outcome};

pub fn undo(call: &Call) -> Result<()> {
    let Arguments { slot, xids, on_conflict } = Arguments::of(call)?;
    let mut rows = call.rows()?;
    let emit = &mut |statement: &[u8]| rows.push(&[Field::Bytes(statement)]);
    undo::script::write(call.catalog(), slot.as_ref(), &xids, on_conflict, emit)
}

/// The last step of a script.
pub fn run_undo(call: &Call) -> Result<()> {
    let header = call.text(0, "header")?;
    let mut rows = call.rows()?;
    crate::mesh::note_undo();
    let outcomes = undo::script::run(call.catalog(), &header)?;
    report_outcomes(&mut rows, &[Field::Xid(transaction::assign_ids().1)], &outcomes)
}

/// `first` are the fields before the table's name.
fn report_outcomes(rows: &mut ResultRows, first: &[Field], outcomes: &[Outcome]) -> Result<()> {
    outcomes.iter().try_for_each(|Outcome { table, counts, conflicts }| {
        // A name that the client's encoding lacks would fail the undo as its report is sent.
        let mut name = match table.schema.is_empty() {
            // Such as a schema or an extension.
            true => quote_identifier(&table.table),
            false => user_text::to_bytes(&sql_name(table)),
        };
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
    let Arguments { slot, xids, on_conflict } = Arguments::of(call)?;
    let mut rows = call.rows()?;
    crate::mesh::note_undo();
    report_outcomes(
        &mut rows,
        &[],
        &undo::rescue(call.catalog(), slot.as_ref(), &xids, on_conflict)?,
    )?;
    let Some(slot) = slot else { return super::kept::end_alerts(&xids) };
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

struct Arguments {
    slot: Option<Slot>,
    xids: BTreeSet<Xid>,
    on_conflict: OnConflict,
}

impl Arguments {
    fn of(call: &Call) -> Result<Self> {
        let (mut slot, mut next) = optional_slot_argument(call)?;
        // Two quoted values reach the same form whether they are a slot and an xid, or an xid and `on_conflict`.
        let is_xid = |text: String| {
            text.trim_ascii_start().starts_with(|it: char| it.is_ascii_digit() || "{[".contains(it))
        };
        if slot.is_none() && is_xid(call.text(1, "on_conflict")?) {
            (slot, next) = (Some(slot_argument(call)?), 1);
        }
        let xids = xids_argument_at(call, next)?;
        Ok(Self { slot, xids, on_conflict: on_conflict(call, next + 1)? })
    }
}

fn on_conflict(call: &Call, index: usize) -> Result<OnConflict> {
    if call.argument_count() <= index {
        return Ok(OnConflict::Fail);
    }
    let value = call.text(index, "on_conflict")?;
    let found =
        OnConflict::ALL.into_iter().find(|it| value.trim_ascii().eq_ignore_ascii_case(it.as_str()));
    found.ok_or(Error::InvalidArgument {
        name: "on_conflict",
        value,
        hint: "Give fail, skip or overwrite.",
    })
}
