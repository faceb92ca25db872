//! `undo`, `run_undo` and `rescue`: reversing transactions.

use std::collections::BTreeSet;

use walgate_core::error::{Error, Result};
use walgate_core::model::{TableName, Xid};
use walgate_core::options::Choice;
use walgate_core::store::state::Rescue;
use walgate_core::user_text;

use super::arguments::{optional_slot_argument, slot_argument, xids_argument_at};
use super::stored;
use crate::pg::backend::strings::{quote_identifier, sql_name};
use crate::pg::backend::{encoding, report, transaction};
use crate::pg::call::{Call, Field, ResultRows};
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::Slot;
use crate::undo::{self, OnConflict, Outcome, Request};

pub fn undo(call: &Call) -> Result<()> {
    let arguments = Arguments::of(call)?;
    let mut rows = call.rows()?;
    let emit = &mut |statement: &[u8]| rows.push(&[Field::Bytes(statement)]);
    undo::script::write(call.catalog(), arguments.request(), emit)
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
        let name = relation_name(table)?;
        let counts = [counts.inserts, counts.updates, counts.deletes, *conflicts].map(Field::Count);
        rows.push(&[first, &[Field::Bytes(&name)], &counts].concat())
    })
}

/// A name that the client's encoding lacks would fail the undo as its report is sent, so it is escaped.
pub(super) fn relation_name(relation: &TableName) -> Result<Vec<u8>> {
    let name = match relation.schema.is_empty() {
        // Such as a schema or an extension.
        true => quote_identifier(&relation.table),
        false => user_text::to_bytes(&sql_name(relation)),
    };
    let can_be_sent =
        name.is_ascii() || transaction::attempt(|| encoding::require_convertible(&name))?.is_ok();
    Ok(if can_be_sent { name } else { name.escape_ascii().collect() })
}

pub fn rescue(call: &Call) -> Result<()> {
    let arguments = Arguments::of(call)?;
    let (mut rows, mut request) = (call.rows()?, arguments.request());
    crate::mesh::note_undo();
    report_outcomes(&mut rows, &[], &undo::rescue(call.catalog(), &mut request)?)?;
    let Request { slot, xids, choice, .. } = request;
    if let added @ 1.. = xids.len() - arguments.xids.len() {
        let message = format!("later transactions that conflict are undone too: {added}");
        report::notice(&message, Some("The column \"undoes\" of walgate.log() has them."));
    }
    // What is left of a transaction may be just what a limit has held it for.
    let approved = if choice.is_partial() { BTreeSet::new() } else { xids.clone() };
    let Some(slot) = slot else { return super::kept::end_alerts(&approved) };
    // Stored before the commit, and in force only after it, so no crash can come between the two.
    let (caller, own) = transaction::assign_ids();
    stored::update(slot, |state| {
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
            .push(Rescue { caller, approved: approved.iter().copied().chain([own]).collect() });
        Ok(())
    })
}

/// Those of `rescue`, `undo` and `preview`.
pub(super) struct Arguments {
    slot: Option<Slot>,
    xids: BTreeSet<Xid>,
    /// `None` for `cascade`.
    on_conflict: Option<OnConflict>,
    choice: Choice,
}

impl Arguments {
    pub fn of(call: &Call) -> Result<Self> {
        let (mut slot, next) = optional_slot_argument(call)?;
        let text = |index, name| call.is_given(index).then(|| call.text(index, name)).transpose();
        let mut values = <[Option<String>; 5]>::default();
        for (nth, name) in Choice::ARGUMENTS.into_iter().enumerate() {
            values[nth] = text(next + 2 + nth, name)?;
        }
        let mut word = match call.argument_count() > next + 1 {
            true => call.text(next + 1, "on_conflict")?,
            false => "fail".into(),
        };
        // Quoted values reach the form with no slot even if they are a slot, an xid and `on_conflict`.
        let is_xid = word
            .trim_ascii_start()
            .starts_with(|it: char| it.is_ascii_digit() || "{[".contains(it));
        let is_shifted = slot.is_none() && is_xid;
        if is_shifted {
            slot = Some(slot_argument(call)?);
            word = values[0].take_if(|it| on_conflict(it).is_ok()).unwrap_or("fail".into());
        }
        let xids = xids_argument_at(call, next + usize::from(is_shifted))?;
        let on_conflict = on_conflict(&word)?;
        let mut choice = Choice::parse(&values, &ServerLiterals)?;
        undo::choice::check(call.catalog(), slot.as_ref(), &xids, &mut choice)?;
        Ok(Self { slot, xids, on_conflict, choice })
    }

    pub fn request(&self) -> Request<'_> {
        Request {
            slot: self.slot.as_ref(),
            xids: self.xids.clone(),
            on_conflict: self.on_conflict.unwrap_or(OnConflict::Fail),
            cascades: self.on_conflict.is_none(),
            choice: &self.choice,
        }
    }
}

fn on_conflict(value: &str) -> Result<Option<OnConflict>> {
    let is = |word: &str| value.trim_ascii().eq_ignore_ascii_case(word);
    match OnConflict::ALL.into_iter().find(|it| is(it.as_str())) {
        None if !is("cascade") => Err(Error::InvalidArgument {
            name: "on_conflict",
            value: value.into(),
            hint: "Give fail, skip, merge, overwrite or cascade.",
        }),
        found => Ok(found),
    }
}
