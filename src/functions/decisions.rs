//! `approve` and `skip`: decisions on pending transactions.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Xid};
use walgate_core::policy::Reason;
use walgate_core::store::state::{Decision, LOCK_RETRY};
use walgate_core::store::status::Status;
use walgate_core::store::withheld::{Unsent, Withheld};

use super::arguments::{slot_argument, xids_argument};
use super::stored;
use crate::past::pending::{self, Position};
use crate::pg::backend::{latch, report};
use crate::pg::call::Call;
use crate::pg::slot::{Slot, wal};

/// How long a reader may take to show where it stands. Its gate is shut for that time.
const READER_WAIT: Duration = Duration::from_secs(2);

/// A pending transaction.
#[derive(Clone, Copy)]
struct Found {
    decision: Decision,
    /// Its PREPARE, if the slot is past that.
    earlier_prepare: Option<Lsn>,
}

impl Found {
    /// Whether only its COMMIT PREPARED is left for the stream to send.
    fn is_prepare_confirmed(self, slot: &Slot) -> bool {
        let was_two_phase = |prepare| slot.two_phase_since().is_some_and(|since| prepare >= since);
        self.earlier_prepare.is_some_and(was_two_phase) && !was_deferred(slot, self.decision.xid)
    }
}

pub fn approve(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let all = find(call, &slot)?;
    stored::update(&slot, |state| {
        let skipped = in_force(&state.skipped, &slot);
        // The later decision counts, as long as the stream has not acted on the earlier one.
        for found in all.iter().filter(|found| skipped.contains(&found.decision.xid)) {
            if found.is_prepare_confirmed(&slot) || !is_ahead_of_reader(&slot, found.decision)? {
                return Err(Error::AlreadySkipped {
                    slot: slot.name().into(),
                    xid: found.decision.xid,
                });
            }
        }
        let named: FxHashSet<_> = all.iter().map(|found| found.decision.xid).collect();
        for decisions in [&mut state.skipped, &mut state.approved] {
            decisions.retain(|decision| !named.contains(&decision.xid));
        }
        state.approved.extend(all.iter().map(|found| found.decision));
        Ok(())
    })?;
    slot.record_options(call.catalog())
}

pub fn skip(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let all = find(call, &slot)?;
    stored::update(&slot, |state| {
        let skipped = in_force(&state.skipped, &slot);
        for found in &all {
            let xid = found.decision.xid;
            if skipped.contains(&xid) {
                continue;
            } else if found.is_prepare_confirmed(&slot) {
                return Err(Error::PrepareAlreadySent { slot: slot.name().into(), xid });
            } else if !is_ahead_of_reader(&slot, found.decision)? {
                return Err(Error::AlreadySent { slot: slot.name().into(), xid });
            }
            state.skipped.push(found.decision);
        }
        Ok(())
    })?;
    slot.record_options(call.catalog())?;
    for Decision { xid, .. } in all.iter().map(|found| found.decision) {
        report::log(
            &format!("walgate will skip transaction {xid} of slot \"{}\"", slot.name()),
            None,
        );
    }
    Ok(())
}

fn in_force(decisions: &[Decision], slot: &Slot) -> FxHashSet<Xid> {
    decisions.iter().filter(|it| it.still_applies(slot.restart_lsn())).map(|it| it.xid).collect()
}

fn not_pending(slot: &Slot, xid: Xid) -> Error {
    Error::NotPending { slot: slot.name().into(), xid }
}

/// The transactions that the call names.
fn find(call: &Call, slot: &Slot) -> Result<Vec<Found>> {
    let xids = xids_argument(call)?;
    if let [&xid] = Vec::from_iter(&xids)[..]
        && let Some(lsn) = held_position(slot, xid)
    {
        return Ok(vec![Found { decision: Decision { xid, lsn }, earlier_prepare: None }]);
    }
    let found = |it: Position| Found {
        decision: Decision { xid: it.xid, lsn: it.lsn },
        earlier_prepare: it.earlier_prepare,
    };
    Ok(pending::find(slot, &xids)?.into_iter().map(found).collect())
}

/// The usual case needs no search, and works from any database: the gate last stopped at this transaction.
fn held_position(slot: &Slot, xid: Xid) -> Option<Lsn> {
    let status = Status::read(slot.directory())?;
    // Any other hold of a two-phase slot may be that of an outcome, whose PREPARE has been sent.
    let is_unsent = match status.reason? {
        reason if reason.limit().is_some() || reason == Reason::HoldCopies => true,
        _ => slot.two_phase_since().is_none() || was_deferred(slot, xid),
    };
    (is_unsent && status.transaction?.0 == xid && slot.is_pending(status.lsn)).then_some(status.lsn)
}

/// Whether the transaction's PREPARE was passed over by a format that sends it at its commit.
fn was_deferred(slot: &Slot, xid: Xid) -> bool {
    let withheld = Withheld::open(slot.directory());
    withheld.is_ok_and(|all| all.get(xid, slot.restart_lsn()) == Some(Unsent::Deferred))
}

/// Whether the gate has yet to judge the transaction. The caller has shut the gate, so that stays
/// true, and a reader that has not passed the transaction will soon be seen standing before it.
fn is_ahead_of_reader(slot: &Slot, Decision { xid, lsn }: Decision) -> Result<bool> {
    let start = Instant::now();
    loop {
        let slot = slot.refreshed()?;
        if !slot.is_pending(lsn) {
            return Err(not_pending(&slot, xid));
        } else if slot.reader().is_none() {
            return Ok(true);
        } else if let Some(status) = slot.reader_status() {
            return Ok(status.lsn <= lsn);
        }
        match slot.sent_lsn()? {
            Some(end) if end > lsn => return Ok(false),
            Some(end) if wal::has_record_between(end, lsn) => return Ok(true),
            _ if start.elapsed() > READER_WAIT => {
                return Err(Error::ReaderBusy { slot: slot.name().into(), xid });
            }
            _ => latch::sleep(LOCK_RETRY),
        }
    }
}
