//! Waiting at a likely copy of what the slot masks.

use std::time::Instant;

use walgate_core::error::{Error, Result};
use walgate_core::policy::{Candidate, Reason};
use walgate_core::store::held_copy::HeldCopy;
use walgate_core::store::state::LOCK_RETRY;
use walgate_core::transaction::Pass;

use super::holding::{Gate, HOLD_TICK, LONG_HOLD, ReaderKind, retry};
use super::messages;
use crate::output::{Client, Presence};
use crate::pg::decode::context::Context;
use crate::pg::internals::required::record::RawRecord;

impl Gate {
    /// Waits at a row of a likely copy until the masks or the rulings change, which gives `Pass::Send`.
    /// `is_unsent` says that the client has had nothing of the transaction.
    pub fn hold_copy(
        &mut self,
        context: Context,
        (candidate, held): (&Candidate, &HeldCopy),
        is_unsent: bool,
        client: &mut Client,
    ) -> Result<Pass> {
        let since = Instant::now();
        let mut is_reported = false;
        loop {
            let Some(claim) = self.claim_in_turn(context, candidate)? else {
                retry(context, client, LOCK_RETRY)?;
                continue;
            };
            if is_unsent && self.skips(held.xid) {
                drop(claim);
                return self.admit(context, candidate, client);
            } else if self.has_newer_masks() {
                match is_unsent {
                    true => self.announce(context, candidate, None, None),
                    false => self.withdraw_status(context),
                }
                return Ok(Pass::Send);
            }
            self.announce(context, candidate, Some(Reason::HoldCopies), None);
            drop(claim);
            if !std::mem::replace(&mut is_reported, true) {
                self.report_copy(context, held, is_unsent)?;
            }
            if since.elapsed() >= LONG_HOLD {
                self.status.make_durable();
            }
            if self.reader_kind == ReaderKind::Poll
                || client.hold(context, HOLD_TICK)? == Presence::Gone
            {
                return Ok(Pass::Halt);
            }
        }
    }

    /// Raises the alert once. It is an error for a reader that can neither wait for ever nor stop short.
    fn report_copy(&self, context: Context, held: &HeldCopy, is_unsent: bool) -> Result<()> {
        let slot = self.directory.slot();
        if !context.is_ephemeral_slot() && HeldCopy::read(&self.directory).as_ref() != Some(held) {
            held.write(&self.directory)?;
            messages::log_copy(slot, held);
        }
        match self.reader_kind {
            ReaderKind::Stream => Ok(()),
            ReaderKind::Poll if is_unsent => Ok(()),
            _ => Err(Error::HeldWithNoEnd {
                slot: slot.into(),
                held: messages::describe(Some(held.xid)),
                reason: Reason::HoldCopies.as_str(),
                upto_lsn: RawRecord::current(context).upto_lsn_before(),
                release: messages::how_to_rule(slot, &held.suspects),
            }),
        }
    }
}
