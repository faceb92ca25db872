//! Large transactions that are sent in blocks while in progress, which only an open gate allows.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Boundary, Xid};
use walgate_core::transaction::State;

use super::flow::candidate;
use super::stream::Decoder;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::{self, RawRecord, RecordKind};

impl Decoder {
    pub fn stream_start(&mut self, context: Context, txn: Txn) -> Result<()> {
        if self.gate_can_hold(context)? {
            return Err(gated_while_streaming(context, txn.xid()));
        }
        let first = (self.seen_origins.of(txn), State::Arrived);
        let (origin, state) = *self.streamed.entry(txn.xid()).or_insert(first);
        let opening = Boundary::StreamStart { is_first: !state.has_begun() };
        self.flow.start(state.for_next_block(), txn, origin, opening);
        self.flow.writer.client.renew_send_time();
        self.arrive(context, txn)
    }

    pub fn stream_stop(&mut self, context: Context, txn: Txn) -> Result<()> {
        self.close(context, txn, Boundary::StreamStop)?;
        if let Some((_, state)) = self.streamed.get_mut(&txn.xid()) {
            *state = state.after_block(self.flow.state);
        }
        self.flow.rest();
        Ok(())
    }

    /// `txn` is the transaction or one of its subtransactions. PostgreSQL 18 also reports aborts of
    /// transactions that it never streamed, even to a reader that has streaming off.
    pub fn stream_abort(&mut self, context: Context, txn: Txn, abort: Boundary) -> Result<()> {
        let has_begun =
            self.streamed.get(&txn.top_xid()).is_some_and(|(_, state)| state.has_begun());
        self.schemas.iter_mut().for_each(|schemas| schemas.abort(txn));
        if txn.xid() == txn.top_xid() {
            self.streamed.remove(&txn.xid());
            self.flow.paths.forget(txn.xid());
        }
        if has_begun {
            self.flow.write_boundary(context, txn, abort)?;
        }
        Ok(())
    }

    pub fn stream_commit(&mut self, context: Context, txn: Txn) -> Result<()> {
        self.send_last_block(context, txn)?;
        self.note_commit(context, txn)?;
        let is_sent = self.end_stream(context, txn, Boundary::StreamCommit)?;
        self.finish(context, txn, is_sent)
    }

    pub fn stream_prepare(&mut self, context: Context, txn: Txn) -> Result<()> {
        self.send_last_block(context, txn)?;
        let is_sent = self.end_stream(context, txn, Boundary::StreamPrepare)?;
        if !is_sent && !self.flow.state.is_left_out() && self.may_only_look_empty(txn) {
            self.flow.start(State::Arrived, txn, self.flow.origin, Boundary::BeginPrepare);
            return self.prepare(context, txn);
        }
        self.finish_prepare(context, txn, is_sent)
    }

    /// The schema changes that no row has followed get a block of their own.
    fn send_last_block(&mut self, context: Context, txn: Txn) -> Result<()> {
        if txn.has_ddl() {
            self.flow.check_migration(context, txn, true)?;
        }
        let changes =
            if txn.has_ddl() { self.last_schema_changes(context, txn, true)? } else { vec![] };
        if changes.is_empty() {
            return Ok(());
        }
        self.flow.writer.position = Some(txn.commit_lsn());
        self.stream_start(context, txn)?;
        if self.is_wanted(context) {
            self.flow.send_schema_changes(context, txn, &changes)?;
        }
        self.stream_stop(context, txn)?;
        self.flow.writer.position = None;
        Ok(())
    }

    /// Returns whether `ending` was sent, which it is if any block was.
    fn end_stream(&mut self, context: Context, txn: Txn, ending: Boundary) -> Result<bool> {
        let (origin, state) = self.streamed.remove(&txn.xid()).unwrap_or((0, State::Arrived));
        let record = RawRecord::current(context);
        let final_origin =
            if record.kind() == RecordKind::Outcome { origin } else { record.origin };
        self.flow.start(state, txn, final_origin, ending);
        let (filter, client) = (&self.stage.filter().origins, &mut self.flow.writer.client);
        if let Some(gate) = &mut self.flow.gate {
            if final_origin != origin && (filter.goes_by_name() || filter.only_local) {
                gate.forbid_streaming_here(context, client)?;
                return Err(Error::OriginChangedWhileStreaming { xid: txn.xid() });
            } else if self.flow.state.has_begun()
                && !gate.admit_streamed(context, &candidate(context, txn, None), client)?
            {
                return Err(gated_while_streaming(context, txn.xid()));
            }
        }
        self.flow.close(context, txn, ending)
    }

    /// Turns streaming off once there is a gate, before the server can pick a transaction for it.
    pub(super) fn stop_streaming_if_gated(&mut self, context: Context) -> Result<()> {
        if self.gate_can_hold(context)? {
            // The server forgets some transactions without a callback.
            self.streamed.retain(|&xid, _| record::is_open(context, xid));
            if let Some(&xid) = self.streamed.keys().next() {
                return Err(gated_while_streaming(context, xid));
            }
            context.forbid_streaming();
        }
        Ok(())
    }

    fn gate_can_hold(&mut self, context: Context) -> Result<bool> {
        self.flow.gate.as_mut().map_or(Ok(false), |gate| gate.can_hold(context))
    }
}

fn gated_while_streaming(context: Context, xid: Xid) -> Error {
    Error::GatedWhileStreaming { slot: context.slot_name(), xid }
}
