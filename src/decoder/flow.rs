//! What follows the row stage: asking the gate, writing BEGIN, and ending the transaction.
//!
//! This carries out the steps of `walgate_core::transaction`, for the transaction or streamed block
//! whose changes are arriving.

use walgate_core::error::Result;
use walgate_core::limits::Tally;
use walgate_core::model::{Boundary, OriginId, Xid};
use walgate_core::policy::Candidate;
use walgate_core::transaction::{Pass, State};

use super::blame;
use super::conventions::Conventions;
use super::paths::Paths;
use super::published::Published;
use super::writer::{Route, Writer, local_time};
use crate::gate::{Gate, messages};
use crate::output::Presence;

use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;

pub struct Flow {
    pub state: State,
    pub xid: Xid,
    /// The origin under which it wrote.
    pub origin: OriginId,
    /// The record that it begins with.
    opening: Boundary,
    /// Whether it waits in the spool until its end, whatever the limits are.
    pub is_withheld: bool,
    pub tally: Tally,
    pub paths: Paths,
    /// `Some` in format `pgoutput`.
    pub published: Option<Published>,
    pub conventions: Conventions,
    /// `None` for an observer.
    pub gate: Option<Gate>,
    pub writer: Writer,
}

impl Flow {
    pub fn new(conventions: Conventions, gate: Option<Gate>, writer: Writer) -> Self {
        Self {
            state: State::Idle,
            xid: 0,
            origin: 0,
            opening: Boundary::Begin,
            is_withheld: false,
            tally: Tally::default(),
            paths: Paths::default(),
            published: None,
            conventions,
            gate,
            writer,
        }
    }

    #[inline]
    pub fn start(&mut self, state: State, txn: Txn, origin: OriginId, opening: Boundary) {
        self.state = self.state.replaced_by(state);
        (self.xid, self.origin, self.opening) = (txn.xid(), origin, opening);
        self.is_withheld =
            self.published.as_ref().is_some_and(|it| it.withholds(self.gate.as_ref()));
        self.tally.clear();
        self.published.iter_mut().for_each(Published::start);
    }

    /// Before anything is counted, fixes the `hold-where` by which all of the transaction will be judged.
    #[inline]
    pub fn open_tally(&mut self, context: Context) -> Result<()> {
        if let Some(gate) = self.gate.as_mut().filter(|_| self.tally.is_empty()) {
            // Rows of other shares can come before the gate has looked at the stored state.
            if !self.state.is_spooled() {
                gate.can_hold(context)?;
            }
            self.tally.judged_by =
                gate.limits().conditions.clone().filter(|_| !gate.approves(self.xid));
        }
        Ok(())
    }

    #[inline]
    pub fn route<'a>(&self, context: Context<'a>) -> Route<'a> {
        Route { context, is_spooling: self.state.is_spooled() }
    }

    /// Asks the gate about a transaction whose origin is kept, if that has not been done. Returns
    /// whether it may be written.
    #[inline]
    pub fn admit(&mut self, context: Context, txn: Txn) -> Result<bool> {
        if self.state == State::Kept {
            // Blocks are streamed only while the gate can hold nothing, and it judges their commit.
            let pass = match self.opening {
                Boundary::StreamStart { .. } => Pass::Send,
                _ if self.is_withheld
                    && self.gate.as_ref().is_some_and(|it| !it.skips(txn.xid())) =>
                {
                    Pass::Count
                }
                _ => self.pass(context, &candidate(context, txn, None))?,
            };
            self.state = self.state.after_gate(pass);
        }
        Ok(self.state.is_admitted())
    }

    /// A rule that fails comes before the gate, so a skip has to be noticed before the rules are run.
    #[inline]
    pub fn notice_skip(&mut self, context: Context, txn: Txn) -> Result<bool> {
        let is_skipped = self.state == State::Kept
            && self.gate.as_ref().is_some_and(|gate| gate.skips(txn.xid()));
        Ok(is_skipped && !self.admit(context, txn)?)
    }

    /// As [`Self::admit`], and writes the opening record if that has not been done.
    #[inline]
    pub fn begin(&mut self, context: Context, txn: Txn) -> Result<bool> {
        if !self.state.has_begun() && self.admit(context, txn)? {
            self.write_boundary(context, txn, self.opening)?;
            self.state = self.state.after_begin();
        }
        Ok(self.state.has_begun())
    }

    /// As [`Self::begin`], for a row that the row stage has just made. It is false as well if the gate has
    /// brought newer masks, and the row must then be made again.
    #[inline]
    pub fn begin_row(&mut self, context: Context, txn: Txn) -> Result<bool> {
        Ok(self.begin(context, txn)? && !self.has_newer_masks())
    }

    #[inline]
    pub fn has_newer_masks(&self) -> bool {
        self.gate.as_ref().is_some_and(Gate::has_newer_masks)
    }

    /// Writes the closing record, if the transaction has begun and passes the row limits. Returns
    /// whether it was sent.
    #[inline]
    pub fn close(&mut self, context: Context, txn: Txn, closing: Boundary) -> Result<bool> {
        if self.state.is_spooled() {
            let tally = std::mem::take(&mut self.tally);
            let pass = self.pass(context, &candidate(context, txn, Some(&tally)))?;
            self.state = self.state.after_gate(pass);
            match pass {
                Pass::Send if self.has_newer_masks() => {
                    return Err(messages::masked_meanwhile(txn.xid()));
                }
                Pass::Send => {
                    self.check_tables(context, txn)?;
                    self.writer.send_spooled(context)?;
                }
                _ => self.writer.discard_spooled(),
            }
        } else if let (Some(gate), State::Kept, false) =
            (&mut self.gate, self.state, self.tally.is_empty())
        {
            gate.count_unsent(&candidate(context, txn, Some(&self.tally)))?;
        }
        if self.state.has_begun() {
            if closing != Boundary::StreamStop {
                self.check_tables(context, txn)?;
            }
            let written = self.write_boundary(context, txn, closing);
            written.map_err(|error| blame::transaction(error, txn.xid()))?;
        }
        Ok(self.state.has_begun())
    }

    #[inline]
    pub(super) fn check_tables(&mut self, context: Context, txn: Txn) -> Result<()> {
        let gate = self.gate.as_ref();
        self.published.as_mut().map_or(Ok(()), |it| it.close((context, txn), gate))
    }

    /// Feeds the server's lag tracking, and tells synchronous replication of a commit that was not sent.
    #[inline]
    pub fn finish(&mut self, context: Context, is_sent: bool) {
        self.paths.forget(self.xid);
        self.rest();
        if self.state != State::Halted {
            context.update_progress(!is_sent);
        }
    }

    /// Until the next transaction or block starts.
    #[inline]
    pub fn rest(&mut self) {
        (self.state, self.xid) = (self.state.replaced_by(State::Idle), 0);
    }

    #[inline]
    pub fn write_boundary(&mut self, context: Context, txn: Txn, boundary: Boundary) -> Result<()> {
        use Boundary::{Begin, BeginPrepare, StreamCommit, StreamPrepare, StreamStart};
        let names_origin = self.conventions.names_origins
            && matches!(
                boundary,
                Begin | BeginPrepare | StreamStart { .. } | StreamCommit | StreamPrepare
            );
        let origin =
            if names_origin { (self.origin, self.paths.stored(txn.xid())) } else { (0, None) };
        self.writer.boundary(self.route(context), txn, boundary, origin)
    }

    /// Waits at the gate.
    #[inline]
    pub fn pass(&mut self, context: Context, candidate: &Candidate) -> Result<Pass> {
        let pass = match &mut self.gate {
            _ if self.state == State::Halted => Pass::Halt,
            Some(gate) => gate.admit(context, candidate, &mut self.writer.client)?,
            None => Pass::Send,
        };
        if pass == Pass::Halt {
            self.state = State::Halted;
        }
        self.writer.client.renew_send_time();
        Ok(pass)
    }

    /// For each change, sent or not.
    #[inline]
    pub fn attend(&mut self, context: Context, txn: Txn) -> Result<()> {
        if !self.writer.client.is_due() {
            return Ok(());
        }
        if self.writer.client.attend(context)? == Presence::Gone {
            self.writer.records.discard_spooled();
            self.state = State::Halted;
        } else if let (Some(gate), true) = (&mut self.gate, self.state.is_spooled()) {
            gate.announce_arrival(context, &candidate(context, txn, None));
        }
        Ok(())
    }
}

#[inline]
pub fn candidate<'a>(context: Context, txn: Txn, tally: Option<&'a Tally>) -> Candidate<'a> {
    Candidate::Transaction {
        xid: txn.xid(),
        lsn: context.record_lsn(),
        time: local_time(context, txn),
        tally,
    }
}
