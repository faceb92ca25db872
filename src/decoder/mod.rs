//! One stream: what the server decodes goes through the filter and the gate to the format.
//!
//! A transaction is judged and begun when there is first something of it to send.

mod blame;
mod changes;
mod origins;
mod prepared;
mod renames;
mod startup;
mod streamed;
mod tables;

use rustc_hash::FxHashMap;

use self::origins::SeenOrigins;
pub use self::startup::Purpose;
use self::streamed::Streamed;
use self::tables::Tables;
use crate::error::Result;
use crate::filter::Filter;
use crate::format::{Boundary, Format, Traits};
use crate::gate::policy::Candidate;
use crate::gate::{Gate, Pass};
use crate::model::{Counts, OriginId, Xid};
use crate::pg::change::Rows;
use crate::pg::client::Client;
use crate::pg::context::{Context, RecordKind};
use crate::pg::output::Output;
use crate::pg::txn::Txn;
use crate::pg::{compat, origin, report, time};
use crate::store::withheld::Withheld;

pub struct Decoder {
    context: Context,
    filter: Filter,
    /// `None`, like `withheld`, for a reader that only inspects the slot.
    gate: Option<Gate>,
    withheld: Option<Withheld>,
    format: Box<dyn Format>,
    traits: Traits,
    out: Output,
    tables: Tables,
    rows: Rows,
    seen_origins: SeenOrigins,
    current: Current,
    streamed: FxHashMap<Xid, Streamed>,
    client: Client,
    is_halted: bool,
}

/// The transaction, or the block of a streamed one, whose changes are arriving.
#[derive(Clone, Copy)]
struct Current {
    xid: Xid,
    origin: OriginId,
    /// The record that opens it.
    opening: Boundary,
    is_open: bool,
    fate: Fate,
    counts: Counts,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Undecided,
    Sent,
    /// Its output waits in the spool until its rows have been counted.
    Spooled,
    Dropped,
}

impl Current {
    fn new(xid: Xid, origin: OriginId, opening: Boundary) -> Self {
        Self {
            xid,
            origin,
            opening,
            is_open: false,
            fate: Fate::Undecided,
            counts: Counts::default(),
        }
    }

    fn none() -> Self {
        Self { fate: Fate::Dropped, ..Self::new(0, 0, Boundary::Begin) }
    }

    fn is_block(&self) -> bool {
        matches!(self.opening, Boundary::StreamStart { .. })
    }
}

impl Decoder {
    /// Whether the gate has turned the reader back, at the record that it stands on.
    pub fn is_halted(&self) -> bool {
        self.is_halted
    }

    pub fn shut_down(&mut self) {
        // An error now would lose the rows of an SQL function, which has already confirmed them.
        if let Some(Err(error)) =
            self.withheld.as_ref().map(|it| it.settle(self.context.confirmed_lsn()))
        {
            report::warning(&error.to_string(), None);
        }
        self.format.shut_down();
    }

    /// Whether the server should pass over the current WAL record, which has this origin.
    pub fn drops_record(&mut self, origin: OriginId) -> Result<bool> {
        if self.context.is_streaming_allowed() {
            self.watch_gate_while_streaming()?;
        }
        if origin == 0 {
            return Ok(false);
        }
        let drops_for_only_local = match self.context.record_kind() {
            RecordKind::Change => {
                self.seen_origins.note(self.context, origin);
                true
            }
            RecordKind::End => {
                compat::ABORTS_STREAM_OF_DROPPED_COMMIT
                    || !self.streamed.contains_key(&self.context.record_xid())
            }
            // An outcome follows its PREPARE, whoever gives it, so both are judged later.
            RecordKind::Prepare | RecordKind::Outcome => false,
        };
        Ok((drops_for_only_local && self.filter.origins.only_local)
            || self.format.drops_origin(origin))
    }

    pub fn begin(&mut self, txn: Txn) -> Result<()> {
        let origin = match self.context.record_kind() {
            // The record has the origin of the session that committed, not of the one that wrote.
            RecordKind::Outcome => self.seen_origins.of(txn),
            _ => txn.reported_origin(),
        };
        self.arrive(txn, Current::new(txn.xid(), origin, Boundary::Begin))
    }

    pub fn commit(&mut self, txn: Txn) -> Result<()> {
        if txn.has_ddl() {
            self.tables.catch_up(&self.filter.tables, true, true)?;
        }
        let is_sent = self.close(txn, Boundary::Commit)?;
        self.report_end(is_sent)
    }

    #[inline]
    fn arrive(&mut self, txn: Txn, current: Current) -> Result<()> {
        self.out.wake_client();
        self.current = current;
        self.tables.catch_up(&self.filter.tables, txn.has_ddl(), false)?;
        // An origin that was created in this transaction has no name until its first change.
        let needs_name = self.filter.origins.goes_by_name() || self.traits.names_origins;
        if !(self.traits.skips_empty || (needs_name && current.origin != 0)) {
            self.open(txn)?;
        }
        Ok(())
    }

    /// Decides the current transaction's fate, if that is still open. Returns whether to write it.
    #[inline]
    fn admit(&mut self, txn: Txn) -> Result<bool> {
        if self.current.fate == Fate::Undecided {
            self.current.fate = if !self.keeps_origin(self.current.origin) {
                Fate::Dropped
            } else if self.current.is_block() || self.passes_unjudged() {
                self.out.date_after(|| txn.local_time());
                Fate::Sent
            } else {
                self.judge(txn)?
            };
        }
        Ok(self.current.fate != Fate::Dropped)
    }

    #[inline]
    fn passes_unjudged(&mut self) -> bool {
        !self.is_halted && self.gate.as_mut().is_none_or(Gate::waves_through)
    }

    #[inline(never)]
    fn judge(&mut self, txn: Txn) -> Result<Fate> {
        Ok(match self.pass(&candidate(txn, None))? {
            Pass::Send => Fate::Sent,
            Pass::Skip | Pass::Halt => Fate::Dropped,
            Pass::Count => {
                self.out.start_spooling();
                Fate::Spooled
            }
        })
    }

    /// As [`Self::admit`], and writes the opening record.
    #[inline]
    fn open(&mut self, txn: Txn) -> Result<bool> {
        if !self.current.is_open && self.admit(txn)? {
            let txn = txn.with_origin(self.current.origin);
            self.format.boundary(&mut self.out, txn, self.current.opening)?;
            self.current.is_open = true;
        }
        Ok(self.current.is_open)
    }

    /// Ends the current transaction or block with `closing`. Returns whether that was sent.
    #[inline]
    fn close(&mut self, txn: Txn, closing: Boundary) -> Result<bool> {
        if !self.traits.skips_empty {
            self.open(txn)?;
        }
        if self.current.fate == Fate::Spooled {
            self.judge_spooled(txn)?;
        }
        let is_sent = self.current.is_open && self.current.fate != Fate::Dropped;
        if is_sent {
            let closed =
                self.format.boundary(&mut self.out, txn.with_origin(self.current.origin), closing);
            closed.map_err(|error| blame::transaction(error, txn))?;
        }
        Ok(is_sent)
    }

    #[inline(never)]
    fn judge_spooled(&mut self, txn: Txn) -> Result<()> {
        if self.pass(&candidate(txn, Some(self.current.counts)))? == Pass::Send {
            return self.out.send_spooled();
        }
        self.out.discard_spooled();
        self.format.retract();
        self.current.fate = Fate::Dropped;
        Ok(())
    }

    fn pass(&mut self, candidate: &Candidate) -> Result<Pass> {
        let pass = match &mut self.gate {
            _ if self.is_halted => Pass::Halt,
            Some(gate) => gate.admit(candidate, &mut self.client)?,
            None => Pass::Send,
        };
        self.is_halted = pass == Pass::Halt;
        // It may have fallen due since the batch was opened.
        self.out.date_after(time::now);
        Ok(pass)
    }

    #[inline]
    fn keeps_origin(&self, id: OriginId) -> bool {
        self.filter.origins.keeps_id(id, origin::names)
    }

    /// Feeds the server's lag tracking, and tells synchronous replication of a dropped commit.
    #[inline]
    fn report_end(&mut self, is_sent: bool) -> Result<()> {
        self.current = Current::none();
        if self.is_halted {
            return Ok(());
        }
        let is_caught_up = self.context.report_transaction_end(!is_sent);
        match &mut self.gate {
            Some(gate) if is_caught_up => gate.renew_lease(),
            _ => Ok(()),
        }
    }
}

fn candidate(txn: Txn, counts: Option<Counts>) -> Candidate {
    Candidate::Transaction { xid: txn.xid(), time: txn.local_time(), counts }
}
