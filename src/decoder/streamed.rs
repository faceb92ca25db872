//! Large transactions that are sent in blocks while in progress, which only an open gate allows.

use super::{Current, Decoder, Fate, candidate};
use crate::error::{Error, Result};
use crate::format::Boundary;
use crate::model::{OriginId, Xid};
use crate::pg::context::RecordKind;
use crate::pg::txn::Txn;

/// What is known of a transaction from its blocks so far.
#[derive(Clone, Copy)]
pub struct Streamed {
    origin: OriginId,
    fate: Fate,
    has_sent_block: bool,
}

impl Decoder {
    pub fn stream_start(&mut self, txn: Txn) -> Result<()> {
        if self.gate_can_hold()? {
            return Err(self.gated_while_streaming(txn.xid()));
        }
        let origin = self.seen_origins.of(txn);
        let first = Streamed { origin, fate: Fate::Undecided, has_sent_block: false };
        let streamed = *self.streamed.entry(txn.xid()).or_insert(first);
        let opening = Boundary::StreamStart { is_first: !streamed.has_sent_block };
        let block = Current::new(txn.xid(), streamed.origin, opening);
        self.arrive(txn, Current { fate: streamed.fate, ..block })
    }

    pub fn stream_stop(&mut self, txn: Txn) -> Result<()> {
        let is_sent = self.close(txn, Boundary::StreamStop)?;
        if let Some(streamed) = self.streamed.get_mut(&txn.xid()) {
            streamed.fate = self.current.fate;
            streamed.has_sent_block |= is_sent;
        }
        self.current = Current::none();
        Ok(())
    }

    /// `txn` is the transaction or one of its subtransactions.
    pub fn stream_abort(&mut self, txn: Txn, abort: Boundary) -> Result<()> {
        let streamed = self.streamed.get(&txn.top_xid()).copied();
        if txn.xid() == txn.top_xid() {
            self.streamed.remove(&txn.xid());
        }
        if has_sent(streamed) {
            self.format.boundary(&mut self.out, txn, abort)?;
        }
        Ok(())
    }

    pub fn stream_commit(&mut self, txn: Txn) -> Result<()> {
        let is_sent = self.end_stream(txn, Boundary::StreamCommit)?;
        self.report_end(is_sent)
    }

    pub fn stream_prepare(&mut self, txn: Txn) -> Result<()> {
        let is_sent = self.end_stream(txn, Boundary::StreamPrepare)?;
        if !is_sent && self.current.fate != Fate::Dropped && self.may_only_look_empty(txn) {
            self.current = Current::new(txn.xid(), self.current.origin, Boundary::BeginPrepare);
            return self.prepare(txn);
        }
        self.end_prepare(txn, is_sent)
    }

    fn end_stream(&mut self, txn: Txn, ending: Boundary) -> Result<bool> {
        let streamed = self.streamed.remove(&txn.xid());
        let (origin, fate) = streamed.map_or((0, Fate::Undecided), |it| (it.origin, it.fate));
        self.current = Current { fate, ..Current::new(txn.xid(), origin, ending) };
        let final_origin = match self.context.record_kind() {
            RecordKind::Outcome => origin,
            _ => self.context.record_origin(),
        };
        let filter = &self.filter.origins;
        if let Some(gate) = &self.gate
            && (filter.goes_by_name() || filter.only_local)
            && final_origin != origin
        {
            gate.forbid_streaming_here(&mut self.client)?;
            return Err(Error::OriginChangedWhileStreaming { xid: txn.xid() });
        }
        if !has_sent(streamed) {
            return Ok(false);
        }
        if let Some(gate) = &mut self.gate
            && !gate.admit_streamed(&candidate(txn, None), &mut self.client)?
        {
            return Err(self.gated_while_streaming(txn.xid()));
        }
        self.format.boundary(&mut self.out, txn.with_origin(final_origin), ending)?;
        Ok(true)
    }

    /// Turns streaming off once there is a gate, before the server can pick a transaction for it.
    pub(super) fn watch_gate_while_streaming(&mut self) -> Result<()> {
        if self.gate_can_hold()? {
            // The server forgets some transactions without a callback.
            self.streamed.retain(|&xid, _| self.context.top_transaction(xid).is_some());
            if let Some(&xid) = self.streamed.keys().next() {
                return Err(self.gated_while_streaming(xid));
            }
            self.context.forbid_streaming();
        }
        Ok(())
    }

    fn gate_can_hold(&mut self) -> Result<bool> {
        self.gate.as_mut().map_or(Ok(false), |gate| gate.can_hold())
    }

    fn gated_while_streaming(&self, xid: Xid) -> Error {
        Error::GatedWhileStreaming { slot: self.context.slot_name(), xid }
    }
}

/// Whether the client is to hear of the end of this transaction. PostgreSQL 18 reports streamed
/// aborts of transactions that it never streamed, even to a reader that has streaming off.
fn has_sent(streamed: Option<Streamed>) -> bool {
    streamed.is_some_and(|streamed| streamed.has_sent_block)
}
