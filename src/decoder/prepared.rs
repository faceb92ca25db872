//! Two-phase commit. An outcome is sent if and only if its PREPARE was.

use std::ffi::CStr;

use walgate_core::error::Result;
use walgate_core::model::{Boundary, Xid};
use walgate_core::policy::Candidate;
use walgate_core::store::state::Decision;
use walgate_core::store::withheld::Unsent;
use walgate_core::transaction::{Pass, State};

use super::conventions::LoneOutcomes;
use super::stream::Decoder;
use super::writer::local_time;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::{RawRecord, RecordKind};

impl Decoder {
    /// Whether a prepared transaction is decoded as an ordinary one, at its commit. The server asks
    /// at its PREPARE and again at its outcome, which may come to a reader with another format.
    pub fn decodes_at_commit(&mut self, context: Context, xid: Xid, gid: &CStr) -> Result<bool> {
        let (defers, lsn) =
            (self.flow.conventions.decodes_at_commit(gid.to_bytes()), context.record_lsn());
        let was_deferred = self.unsent(context, xid) == Some(Unsent::Deferred);
        if RawRecord::current(context).kind() == RecordKind::Prepare && !context.starts_beyond(lsn)
        {
            if defers || was_deferred {
                self.journal(context, Decision { xid, lsn }, defers.then_some(Unsent::Deferred))?;
            }
            return Ok(defers);
        }
        Ok(defers || was_deferred)
    }

    pub fn begin_prepare(&mut self, context: Context, txn: Txn) -> Result<()> {
        self.flow.start(State::Arrived, txn, txn.reported_origin(), Boundary::BeginPrepare);
        self.arrive(context, txn)
    }

    pub fn prepare(&mut self, context: Context, txn: Txn) -> Result<()> {
        if self.flow.xid != txn.xid() {
            // Some servers give no begin_prepare for a transaction that changed nothing. The plugins
            // that send such a PREPARE then send it with no BEGIN.
            let state = if self.sends_lone_outcomes() { State::Arrived } else { State::Filtered };
            self.flow.start(state, txn, txn.reported_origin(), Boundary::BeginPrepare);
            if self.is_wanted(context) && self.flow.admit(context, txn)? {
                self.flow.state = self.flow.state.after_begin();
            }
        } else if !self.flow.state.has_begun() && self.may_only_look_empty(txn) {
            self.begin_now(context, txn)?;
        }
        self.finish_ddl(context, txn)?;
        let is_sent = self.close(context, txn, Boundary::Prepare)?;
        self.finish_prepare(context, txn, is_sent)
    }

    /// The server stops decoding a prepared transaction that has been rolled back. An earlier reader
    /// may have been sent it whole without confirming it, and then the client needs the outcome.
    pub(super) fn may_only_look_empty(&self, txn: Txn) -> bool {
        self.flow.conventions.skips_empty && !self.sends_lone_outcomes() && txn.has_aborted()
    }

    /// Journals a PREPARE whose outcome is not to be sent.
    pub(super) fn finish_prepare(
        &mut self,
        context: Context,
        txn: Txn,
        is_sent: bool,
    ) -> Result<()> {
        let sends_outcome = is_sent || (self.sends_lone_outcomes() && self.is_wanted(context));
        let prepare = Decision { xid: txn.xid(), lsn: txn.commit_lsn() };
        self.journal(context, prepare, (!sends_outcome).then_some(Unsent::Dropped))?;
        self.flow.finish(context, is_sent);
        Ok(())
    }

    /// `outcome` is COMMIT PREPARED or ROLLBACK PREPARED.
    pub fn finish_prepared(&mut self, context: Context, txn: Txn, outcome: Boundary) -> Result<()> {
        if outcome == Boundary::CommitPrepared {
            self.note_commit(context, txn)?;
        }
        // The server decodes no PREPARE that changed nothing, nor one from before two-phase
        // decoding began that was then rolled back.
        let was_decoded = txn.has_snapshot()
            && !matches!(outcome, Boundary::RollbackPrepared { prepare_end_lsn, .. }
                if prepare_end_lsn <= context.two_phase_since());
        let candidate = Candidate::Outcome { xid: txn.xid(), time: local_time(context, txn) };
        let is_sent = self.unsent(context, txn.xid()).is_none()
            && (was_decoded
                || (self.sends_lone_outcomes()
                    && self.keeps_origin(context, txn.reported_origin())))
            && self.flow.pass(context, &candidate)? == Pass::Send;
        if is_sent {
            self.flow.write_boundary(context, txn, outcome)?;
        }
        self.flow.finish(context, is_sent);
        Ok(())
    }

    fn unsent(&self, context: Context, xid: Xid) -> Option<Unsent> {
        self.withheld.as_ref()?.get(xid, context.restart_lsn())
    }

    fn journal(
        &mut self,
        context: Context,
        prepare: Decision,
        unsent: Option<Unsent>,
    ) -> Result<()> {
        let withheld = self.withheld.as_mut().filter(|_| self.flow.state != State::Halted);
        withheld.map_or(Ok(()), |all| all.set(prepare, unsent, context.restart_lsn()))
    }

    fn sends_lone_outcomes(&self) -> bool {
        let filter = self.stage.filter();
        !filter.drops_more_than_foreign_origins()
            && match self.flow.conventions.lone_outcomes {
                LoneOutcomes::Never => false,
                LoneOutcomes::Unfiltered => !filter.origins.only_local,
                LoneOutcomes::UnlessFilteredByName => true,
            }
    }
}
