//! Two-phase commit. An outcome is sent if and only if its PREPARE was.

use std::ffi::CStr;

use super::{Current, Decoder, Fate};
use crate::error::Result;
use crate::format::{Boundary, Orphans};
use crate::gate::Pass;
use crate::gate::policy::Candidate;
use crate::model::Xid;
use crate::pg::context::RecordKind;
use crate::pg::txn::Txn;
use crate::store::state::Decision;
use crate::store::withheld::Unsent;

impl Decoder {
    /// Whether a prepared transaction is decoded as an ordinary one, at its commit. The server asks
    /// at its PREPARE and again at its outcome, which may come to a reader with another format.
    pub fn decodes_at_commit(&mut self, xid: Xid, gid: &CStr) -> Result<bool> {
        let defers = !self.traits.two_phase || self.format.decodes_at_commit(gid.to_bytes());
        let lsn = self.context.record_lsn();
        if self.context.record_kind() == RecordKind::Prepare && !self.context.starts_beyond(lsn) {
            if defers || self.unsent(xid) == Some(Unsent::Deferred) {
                self.note(Decision { xid, lsn }, defers.then_some(Unsent::Deferred))?;
            }
            return Ok(defers);
        }
        Ok(defers || self.unsent(xid) == Some(Unsent::Deferred))
    }

    pub fn begin_prepare(&mut self, txn: Txn) -> Result<()> {
        self.arrive(txn, Current::new(txn.xid(), txn.reported_origin(), Boundary::BeginPrepare))
    }

    pub fn prepare(&mut self, txn: Txn) -> Result<()> {
        if self.current.xid != txn.xid() {
            // Some servers give no begin_prepare for a transaction that changed nothing.
            self.current = Current::new(txn.xid(), txn.reported_origin(), Boundary::BeginPrepare);
            self.current.is_open = self.sends_orphans() && self.admit(txn)?;
            if !self.current.is_open {
                self.current.fate = Fate::Dropped;
            }
        } else if !self.current.is_open && self.may_only_look_empty(txn) {
            self.open(txn)?;
        }
        let is_sent = self.close(txn, Boundary::Prepare)?;
        self.end_prepare(txn, is_sent)
    }

    /// The server stops decoding a prepared transaction that has been rolled back. An earlier reader
    /// may have been sent it whole without confirming it, and then the client needs the outcome.
    pub(super) fn may_only_look_empty(&self, txn: Txn) -> bool {
        self.traits.skips_empty && !self.sends_orphans() && txn.has_aborted()
    }

    /// Remembers a PREPARE that was left out.
    pub(super) fn end_prepare(&mut self, txn: Txn, is_sent: bool) -> Result<()> {
        let was_only_empty =
            || self.current.fate != Fate::Dropped && self.keeps_origin(self.current.origin);
        let sends_outcome = is_sent || (self.sends_orphans() && was_only_empty());
        let prepare = Decision { xid: txn.xid(), lsn: txn.commit_lsn() };
        self.note(prepare, (!sends_outcome).then_some(Unsent::Dropped))?;
        self.report_end(is_sent)
    }

    /// `outcome` is COMMIT PREPARED or ROLLBACK PREPARED.
    pub fn finish_prepared(&mut self, txn: Txn, outcome: Boundary) -> Result<()> {
        let is_withheld = self.unsent(txn.xid()).is_some();
        // The server decodes no PREPARE that changed nothing, nor one from before two-phase
        // decoding began that was then rolled back.
        let was_decoded = txn.has_snapshot()
            && !matches!(outcome, Boundary::RollbackPrepared { prepare_end_lsn, .. }
                if prepare_end_lsn <= self.context.two_phase_since());
        let candidate = Candidate::Outcome { xid: txn.xid(), time: txn.local_time() };
        let is_sent = !is_withheld
            && (was_decoded || (self.sends_orphans() && self.keeps_origin(txn.reported_origin())))
            && self.pass(&candidate)? == Pass::Send;
        if is_sent {
            self.format.boundary(&mut self.out, txn, outcome)?;
        }
        self.report_end(is_sent)
    }

    fn unsent(&self, xid: Xid) -> Option<Unsent> {
        self.withheld.as_ref()?.get(xid, self.context.restart_lsn())
    }

    fn note(&mut self, prepare: Decision, unsent: Option<Unsent>) -> Result<()> {
        let withheld = self.withheld.as_mut().filter(|_| !self.is_halted);
        withheld.map_or(Ok(()), |all| all.set(prepare, unsent, self.context.restart_lsn()))
    }

    /// Whether to send an outcome without its PREPARE, as the plugin that the format mirrors does.
    fn sends_orphans(&self) -> bool {
        !self.filter.drops_more_than_foreign_origins()
            && match self.traits.orphans {
                Orphans::Never => false,
                Orphans::Unfiltered => !self.filter.origins.only_local,
                Orphans::UnlessFilteredByName => true,
            }
    }
}
