//! Calls pgoutput or does without it, and sends the messages.

use rustc_hash::FxHashSet;
use walgate_core::buffer::{self, Buffer};
use walgate_core::error::{Culprit, Error, Result};
use walgate_core::mesh::Restatement;
use walgate_core::model::{Action, Boundary, Lsn, Oid};
use walgate_core::protocol::{self, Reader, Relation};

use super::direct::{Direct, Route};
use super::relay::Relay;
use crate::format::event::{Change, Transaction};
use crate::output::Output;
use crate::pg::backend::encoding;
use crate::pg::decode::change::RawChange;
use crate::pg::decode::compat::PGOUTPUT_DEFERS_BEGIN;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::pgoutput::{self as plugin, Call};

pub struct Pgoutput {
    plugin: plugin::Pgoutput,
    /// The relations that the current transaction has described to the client.
    described: FxHashSet<Oid>,
    /// `None` if pgoutput spells every message.
    direct: Option<Direct>,
    begin: Begin,
    /// `Some` under `relay-to`.
    relay: Option<Relay>,
    /// For a message that goes into a parcel.
    scratch: Buffer,
    /// Under `whole-rows`, pgoutput is given whole old rows, but goes by each table's own identity.
    pub assumes_full_identity: bool,
    /// What the next change fails with, unless no publication has it.
    pub refusal: Option<Error>,
}

/// How far the current transaction's Begin message has come.
#[derive(Clone, Copy, Default)]
struct Begin {
    /// Whether walgate may write it, and then writes the Commit message too.
    is_own: bool,
    /// Whether pgoutput has been told of such a transaction, which waits until it is needed.
    is_known_to_plugin: bool,
    is_sent: bool,
}

impl Pgoutput {
    /// Whether a stream with these options has rows that walgate can spell.
    pub fn spells_rows(options: &[(&str, String)], has_fast_paths: bool) -> bool {
        let is_binary = options.iter().any(|(name, value)| *name == "binary" && value == "true");
        has_fast_paths && !is_binary && !encoding::converts_for_client()
    }

    pub fn start(
        context: Context,
        options: &[(&str, String)],
        has_fast_paths: bool,
        relay: Option<Relay>,
    ) -> Result<Self> {
        Ok(Self {
            plugin: plugin::Pgoutput::start(context, options, has_fast_paths)?,
            described: FxHashSet::default(),
            direct: Self::spells_rows(options, has_fast_paths).then(Direct::default),
            begin: Begin::default(),
            relay,
            scratch: Buffer::default(),
            assumes_full_identity: false,
            refusal: None,
        })
    }

    pub fn boundary<'a>(
        &mut self,
        context: Context,
        out: &mut Output,
        (txn, boundary): (Txn, Boundary),
        plain: impl FnOnce() -> Transaction<'a>,
    ) -> Result<()> {
        match (&mut self.relay, boundary) {
            (Some(relay), Boundary::Begin) => relay.begin(plain()),
            (Some(relay), Boundary::Commit) => {
                // pgoutput may have had nothing to send, and then writes no Commit message either.
                if relay.has_news() && !self.begin.is_sent {
                    let is_known_to_plugin = self.begin.is_known_to_plugin || !self.begin.is_own;
                    self.begin = Begin { is_own: true, is_known_to_plugin, is_sent: true };
                    send_begin(out, txn)?;
                }
                relay.commit(out)?
            }
            _ => {}
        }
        match boundary {
            Boundary::Begin | Boundary::BeginPrepare => {
                self.described.clear();
                // An Origin message is rare, and is left to pgoutput.
                let is_own = PGOUTPUT_DEFERS_BEGIN
                    && boundary == Boundary::Begin
                    && self.direct.is_some()
                    && txn.reported_origin() == 0;
                self.begin = Begin { is_own, ..Begin::default() };
                if is_own {
                    return Ok(());
                }
            }
            Boundary::Commit if self.begin.is_own => {
                let Begin { is_known_to_plugin, is_sent, .. } = std::mem::take(&mut self.begin);
                if is_sent {
                    send_commit(out, txn)?;
                }
                // This frees pgoutput's state. It comes second, as it can send a keepalive.
                if is_known_to_plugin {
                    self.plugin.call(context, Call::Boundary(txn, boundary), |_, _| Ok(()))?;
                }
                return Ok(());
            }
            Boundary::StreamStart { .. } => {
                self.direct.iter_mut().for_each(Direct::start_block);
                self.begin = Begin { is_sent: true, ..Begin::default() };
            }
            _ => self.begin.is_own = false,
        }
        self.call(context, out, Call::Boundary(txn, boundary), |_| Ok(())).map(drop)
    }

    /// Returns what the change was written as. The publication may drop it, and a row filter may turn
    /// an update into an insert or a delete.
    #[inline]
    pub fn change(
        &mut self,
        context: Context,
        out: &mut Output,
        (txn, raw): (Txn, RawChange),
        change: &Change,
    ) -> Result<Option<Action>> {
        let row = (change, raw.tuples());
        let route = self.direct.as_ref().map_or(Route::Plugin, |direct| direct.route(row));
        if let Some(refusal) = self.refusal.take() {
            return self.refuse_if_published(context, out, (txn, raw), change, refusal);
        }
        let Begin { is_own, is_sent, .. } = self.begin;
        match (route, &mut self.direct) {
            (Route::Unpublished, _) => {
                self.relay.iter_mut().for_each(|relay| relay.note_withheld(raw.relation()));
                return Ok(None);
            }
            (Route::Direct, Some(direct)) if is_sent || is_own => {
                if !std::mem::replace(&mut self.begin.is_sent, true) {
                    send_begin(out, txn)?;
                }
                match &mut self.relay {
                    Some(relay) if relay.is_shared(raw.relation()) => {
                        direct.write(&mut self.scratch, row);
                        if self.scratch.overflowed() {
                            return Err(Error::RecordTooLarge(Culprit::default()));
                        }
                        relay.take_row(out, raw.relation(), self.scratch.as_slice())?;
                        self.scratch.clear();
                        self.scratch.shrink();
                    }
                    relay => {
                        if let Some(relay) = relay {
                            relay.announce_unshared(raw.relation().oid());
                            if change.action == Action::Update && raw.tuples()[0].is_some() {
                                relay.count_update(raw.relation().oid());
                            }
                            relay.make_way(out)?;
                        }
                        direct.write(out.start(), row);
                        out.send()?;
                    }
                }
                return Ok(Some(change.action));
            }
            _ => {}
        }
        let (call, mut message) =
            (Call::Change { txn, change: raw, is_streamed: change.streamed_in.is_some() }, None);
        let written = self.write(context, out, Some(txn), call, |row_message| {
            if route == Route::Unknown {
                message = Some(buffer::copy_of(row_message)?);
            }
            Ok(())
        })?;
        if let (Route::Unknown, Some(direct)) = (route, &mut self.direct) {
            direct.learn(row, message.as_deref());
        }
        Ok(written)
    }

    #[cold]
    fn refuse_if_published(
        &mut self,
        context: Context,
        out: &mut Output,
        (txn, raw): (Txn, RawChange),
        change: &Change,
        refusal: Error,
    ) -> Result<Option<Action>> {
        let call = Call::Change { txn, change: raw, is_streamed: change.streamed_in.is_some() };
        let mut refusal = Some(refusal);
        self.write(context, out, Some(txn), call, |_| refusal.take().map_or(Ok(()), Err))
    }

    /// Makes a call that is no boundary. `txn` is the transaction that its messages would be part of,
    /// and `see` is shown the message of a change.
    #[inline]
    pub fn write(
        &mut self,
        context: Context,
        out: &mut Output,
        txn: Option<Txn>,
        call: Call,
        see: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<Action>> {
        // pgoutput needs its own state for the transaction, but writes nothing for that yet.
        if let Some(txn) = txn.filter(|_| self.begin.is_own && !self.begin.is_known_to_plugin) {
            self.begin.is_known_to_plugin = true;
            self.call(context, out, Call::Boundary(txn, Boundary::Begin), |_| Ok(()))?;
        }
        self.call(context, out, call, see)
    }

    #[inline]
    fn call(
        &mut self,
        context: Context,
        out: &mut Output,
        call: Call,
        mut see: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Option<Action>> {
        let position: Option<Lsn> = match call {
            Call::Boundary(txn, Boundary::Begin | Boundary::BeginPrepare) => Some(txn.first_lsn()),
            _ => None,
        };
        let body = match call {
            Call::Change { is_streamed: true, .. } | Call::Truncate { is_streamed: true, .. } => {
                5..
            }
            _ => 1..,
        };
        let mut written = None;
        self.plugin.call(context, call, |message, is_last| {
            let mut copy;
            let mut message = message;
            if let (true, &[kind @ (b'R' | b'U' | b'D'), ..]) =
                (self.assumes_full_identity, message)
            {
                copy = buffer::copy_of(message)?;
                copy.get_mut(body.clone()).and_then(|it| protocol::assume_full_identity(kind, it));
                message = &copy;
            }
            written = match *message {
                [b'I', ..] => Some(Action::Insert),
                [b'U', ..] => Some(Action::Update),
                [b'D', ..] => Some(Action::Delete),
                [b'T', ..] => Some(Action::Truncate),
                _ => None,
            };
            match *message {
                [b'B' | b'b', ..] if std::mem::replace(&mut self.begin.is_sent, true) => {
                    return Ok(());
                }
                [b'R', ..] => {
                    if let Some(relation) = message.get(body.clone()).and_then(Relation::parse) {
                        self.described.insert(relation.id);
                        self.relay.iter_mut().for_each(|it| it.note_relation(relation.id, message));
                        if let Some(direct) = &mut self.direct {
                            direct.note_relation(relation);
                        }
                    }
                }
                _ if written.is_some() => see(message)?,
                _ => {}
            }
            if let Some(relay) = self.relay.as_mut().filter(|_| written.is_some()) {
                match call {
                    Call::Change { change, .. } if relay.is_shared(change.relation()) => {
                        return relay.take_row(out, change.relation(), message);
                    }
                    Call::Truncate { .. } => relay.announce_truncation(message),
                    _ => Reader(&message[1..]).oid().into_iter().for_each(|id| {
                        relay.announce_unshared(id);
                        if matches!(*message, [b'U', _, _, _, _, b'K' | b'O', ..]) {
                            relay.count_update(id);
                        }
                    }),
                }
                relay.make_way(out)?;
            }
            let record = match position {
                _ if !is_last => out.start_partial(),
                Some(lsn) => out.start_at(lsn),
                None => out.start(),
            };
            record.extend(message);
            out.send()
        })?;
        match (&mut self.relay, call) {
            (Some(relay), Call::Change { change, .. }) if written != Some(change.action()) => {
                relay.note_withheld(change.relation())
            }
            (Some(relay), Call::Truncate { truncate, .. }) if written.is_none() => {
                truncate.relations().iter().for_each(|&table| relay.note_withheld(table))
            }
            _ => {}
        }
        Ok(written)
    }

    pub fn note_shared(&mut self, table: Oid) {
        self.relay.iter_mut().for_each(|relay| relay.note_shared(table));
    }

    #[inline]
    pub fn note_restatement(&mut self, restatement: Option<&Restatement>) {
        self.relay.iter_mut().for_each(|relay| relay.note_restatement(restatement));
    }

    /// Makes pgoutput describe again the relations that the client has not heard of after all.
    pub fn retract(&mut self) {
        self.relay.iter_mut().for_each(Relay::retract);
        self.described.drain().for_each(|relation| self.plugin.forget_relation(relation));
    }
}

fn send_begin(out: &mut Output, txn: Txn) -> Result<()> {
    let record = out.start();
    record.push(b'B');
    record.extend(&txn.commit_lsn().0.to_be_bytes());
    record.extend(&txn.reported_time().0.to_be_bytes());
    record.extend(&txn.xid().to_be_bytes());
    out.send()
}

fn send_commit(out: &mut Output, txn: Txn) -> Result<()> {
    let record = out.start();
    record.extend(b"C\0");
    record.extend(&txn.commit_lsn().0.to_be_bytes());
    record.extend(&txn.end_lsn().0.to_be_bytes());
    record.extend(&txn.reported_time().0.to_be_bytes());
    out.send()
}
