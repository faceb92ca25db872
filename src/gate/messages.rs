//! What the gate tells the DBA.

use walgate_core::error::Error;
use walgate_core::filter::copies::NamedCopy;
use walgate_core::model::{Lsn, Xid};
use walgate_core::policy::Reason;
use walgate_core::store::held_copy::HeldCopy;
use walgate_core::user_text::{on_one_line, quoted_bytes};

use crate::pg::backend::{report, setting, worker};
use crate::pg::slot::settings;

/// What is held, for a message. `None` is a message outside any transaction.
pub fn describe(xid: Option<Xid>) -> String {
    xid.map_or("a message".into(), |xid| format!("transaction {xid}"))
}

pub fn log_hold(slot: &str, xid: Option<Xid>, reason: Reason) {
    let message =
        format!("walgate holds {} of slot \"{slot}\": {}", describe(xid), reason.as_str());
    report::log(&message, Some(&how_to_release(slot, xid.unwrap_or_default(), reason)));
}

pub fn log_skip(slot: &str, xid: Xid, lsn: Lsn) {
    report::log(&format!("walgate skipped transaction {xid} of slot \"{slot}\" at {lsn}"), None);
}

pub fn warn_of_passed_hold(slot: &str, xid: Xid, lsn: Lsn, reason: Reason) {
    let message = format!(
        "the reader of slot \"{slot}\" starts beyond transaction {xid} at {lsn}, which was held by {} \
         and never sent by walgate",
        reason.as_str(),
    );
    let hint = "The slot was advanced, or a client acknowledged or asked for a position that it had \
                not been sent.";
    report::warning(&message, Some(hint));
}

pub fn how_to_release(slot: &str, xid: Xid, reason: Reason) -> String {
    match reason {
        Reason::Paused => format!("To carry on: SELECT walgate.resume('{slot}');"),
        Reason::HoldDrops | Reason::HoldTruncates => how_to_decide_ddl(slot, xid),
        Reason::HoldDeletes | Reason::HoldUpdates | Reason::HoldWhere => how_to_decide(slot, xid),
        Reason::HoldCopies => "Call walgate.mask or walgate.expose for the copy.".into(),
        Reason::HoldAfter | Reason::Delay | Reason::DelayUntil => format!(
            "To carry on, change the client's option or the stored one: \
             SELECT walgate.reset('{slot}', '{}');",
            reason.as_str()
        ),
    }
}

/// For a `TRUNCATE` or a `DROP`, whose undo needs its files to be kept, and has no script.
pub fn how_to_decide_ddl(slot: &str, xid: Xid) -> String {
    match worker::has_launcher() && settings::keep().is_some() {
        true => format!("{} {}", how_to_undo(slot, xid), how_to_pass(slot, xid)),
        false => format!(
            "The WAL does not have what was lost, but the slot's replica may. {}",
            how_to_pass(slot, xid)
        ),
    }
}

fn how_to_undo(slot: &str, xid: Xid) -> String {
    format!("To undo it: SELECT * FROM walgate.rescue('{slot}', {xid});")
}

fn how_to_pass(slot: &str, xid: Xid) -> String {
    format!(
        "To send it: SELECT walgate.approve('{slot}', {xid}); \
         To leave it out: SELECT walgate.skip('{slot}', {xid});"
    )
}

pub fn how_to_decide(slot: &str, xid: Xid) -> String {
    format!(
        "{} {} To save a script that undoes it later: SELECT walgate.undo('{slot}', {xid});",
        how_to_undo(slot, xid),
        how_to_pass(slot, xid)
    )
}

/// For a slot with `keep`, which sends nothing.
pub fn how_to_rescue(slot: &str, xid: Xid) -> String {
    format!(
        "To undo it: SELECT * FROM walgate.rescue('{slot}', {xid}); \
         If it was intended, end the alert: SELECT walgate.approve('{slot}', {xid});"
    )
}

/// Likewise, for a `TRUNCATE` or a `DROP`. Only a preloaded library keeps their files.
pub fn how_to_rescue_ddl(slot: &str, xid: Xid) -> String {
    match worker::has_launcher() {
        true => how_to_rescue(slot, xid),
        false => format!(
            "The WAL does not have what was lost, so restore that from a backup. \
             To end the alert: SELECT walgate.approve('{slot}', {xid});"
        ),
    }
}

fn describe_copies(suspects: &[NamedCopy]) -> String {
    let describe = |it: &NamedCopy| match &it.column {
        Some(name) => format!("column {} of table {}", quoted_bytes(name), it.table),
        None => format!("table {}", it.table),
    };
    let all = Vec::from_iter(suspects.iter().map(describe)).join(", ");
    format!("{all} may be a copy of what the slot masks")
}

pub fn how_to_rule(slot: &str, suspects: &[NamedCopy]) -> String {
    let entries = Vec::from_iter(suspects.iter().map(NamedCopy::entry)).join(", ");
    let entries = on_one_line(&entries.replace('\'', "''"));
    format!(
        "To mask it like the original: SELECT walgate.mask('{slot}', '{entries}'); \
         To send it in clear: SELECT walgate.expose('{slot}', '{entries}');"
    )
}

pub fn log_copy(slot: &str, held: &HeldCopy) {
    let message = format!(
        "walgate alert for slot \"{slot}\": transaction {} is held by hold-copies: {}",
        held.xid,
        describe_copies(&held.suspects)
    );
    let hint = how_to_rule(slot, &held.suspects);
    setting::with(&[(c"client_min_messages", c"error")], || report::warning(&message, Some(&hint)));
}

/// For what cannot wait for a ruling.
pub fn refuse_copy(slot: &str, suspects: &[NamedCopy]) -> Error {
    Error::refusal("55000", describe_copies(suspects), &how_to_rule(slot, suspects))
}

pub fn copy_while_streaming(xid: Xid) -> Error {
    let message =
        format!("transaction {xid} has a likely copy of a masked column, and is being streamed");
    Error::refusal(
        "55000",
        message,
        "Reconnect, and it will be judged at its commit. Nothing is lost.",
    )
}

pub fn masked_meanwhile(xid: Xid) -> Error {
    let message =
        format!("the slot's masks were changed while transaction {xid} waited at the gate");
    Error::refusal(
        "55000",
        message,
        "Reconnect, and it will be sent under the new masks. Nothing is lost.",
    )
}

pub fn widened_meanwhile(xid: Xid) -> Error {
    Error::refusal(
        "55000",
        format!("a table was added to the slot while transaction {xid} was writing to it"),
        "Reconnect, and that transaction will be sent whole. Nothing is lost.",
    )
}
