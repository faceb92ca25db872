//! What a transaction contains: row changes, truncations and messages.
//!
//! Each passes the row stage, then makes its transaction begin, and is then written.

use walgate_core::error::{Error, Result};
use walgate_core::note;
use walgate_core::policy::Candidate;
use walgate_core::transaction::{Pass, State};

use super::counting::Counted;
use super::stream::{Decoder, position};
use super::writer::Target;
use super::{blame, paths};
use crate::pg::backend::guard;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::datum::row::Memory;
use crate::pg::decode::change::{Message, RawChange, RawTruncate};
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::RawRecord;
use crate::rows::{Completed, Staged};

impl Decoder {
    #[inline]
    pub fn change(
        &mut self,
        context: Context,
        txn: Txn,
        raw: RawChange,
        is_streamed: bool,
    ) -> Result<()> {
        self.flow.attend(context, txn)?;
        let may_be_path =
            self.flow.state == State::Arrived && self.flow.origin != 0 && self.follows_paths();
        if (may_be_path && self.flow.paths.take(context, txn.xid(), raw)?)
            || (self.stage.filter().nodes.relay_to.is_some()
                && !self.follow_restatements(context, raw)?)
            || !self.is_wanted(context)
            || self.flow.notice_skip(context, txn)?
            || !self.screen(context, txn, raw, is_streamed)?
        {
            return Ok(());
        }
        self.send_earlier_ddl(context, txn, (raw.relation(), raw.source().0), is_streamed)?;
        let mut lack = None;
        let raw = match self.stage.filter().may_need_whole_rows()
            && self.whole_rows.as_ref().is_some_and(|it| it.attends_to(raw.action()))
        {
            true => self.complete(context, (txn, raw), is_streamed, &mut lack)?,
            false => raw,
        };
        let (staged, flow) = (
            self.stage.change(raw, position(context), is_streamed.then(|| txn.xid())),
            &mut self.flow,
        );
        let counts_as = match staged.map_err(|error| blame::transaction(error, txn.xid()))? {
            Staged::Sent(change) if flow.begin_row(context, txn)? => {
                if let (Some(lack), Target::Pgoutput(pgoutput)) = (lack, &mut flow.writer.target) {
                    pgoutput.refusal = Some(*lack);
                }
                match guard::catch(|| flow.writer.change(flow.route(context), txn, raw, &change)) {
                    Ok(action) => {
                        if let Some(published) = &mut flow.published {
                            let (gate, lineage) = (flow.gate.as_ref(), &change.table.lineage);
                            if action.is_some() {
                                let is_spooled = flow.state.is_spooled();
                                published.note_row((context, txn), gate, lineage, is_spooled)?;
                            } else {
                                published.note_unsent_row((context, txn), gate, lineage)?;
                            }
                        }
                        action.filter(|_| flow.state.is_spooled())
                    }
                    Err(error) => return Err(self.blame(context, txn, raw, error)),
                }
            }
            Staged::OnlyCounted
                if !is_streamed && (flow.state.is_spooled() || !flow.state.is_admitted()) =>
            {
                Some(raw.action())
            }
            _ => None,
        };
        if counts_as.is_none() && self.flow.has_newer_masks() {
            // A completed change has only true values, so the new masks can be applied to it.
            return self.change(context, txn, raw, is_streamed);
        }
        let Some(counts_as) = counts_as else { return Ok(()) };
        self.count(
            context,
            Counted {
                relation: raw.relation(),
                counts_as,
                change: Some(raw),
                memory: raw.memory(),
            },
        )
    }

    /// Gives an update or a delete what its record leaves out. Only pgoutput knows whether it sends a
    /// change, so for that format the error about what cannot be had is left in `deferred`.
    fn complete<'a>(
        &mut self,
        context: Context,
        (txn, raw): (Txn, RawChange<'a>),
        is_streamed: bool,
        deferred: &mut Option<Box<Error>>,
    ) -> Result<RawChange<'a>> {
        let is_kept = self.stage.filter().keeps_action(raw.action());
        let Some(whole_rows) = self.whole_rows.as_mut().filter(|_| is_kept) else { return Ok(raw) };
        let blame = |error| blame::transaction(error, txn.xid());
        let described = self.stage.table(raw.relation(), position(context)).map_err(blame)?;
        let Some(described) = described else { return Ok(raw) };
        let Completed { raw, lack } =
            whole_rows.complete(context, &described, raw, is_streamed).map_err(blame)?;
        match (lack.map(blame), &self.flow.writer.target) {
            (Some(lack), Target::Pgoutput(_)) => *deferred = Some(Box::new(lack)),
            (Some(lack), _) => return Err(lack),
            (None, _) => {}
        }
        Ok(raw)
    }

    /// Returns whether the change may be relayed. A restatement that returns is this node's own
    /// change, whichever nodes the rest of its transaction has passed.
    #[inline]
    fn follow_restatements(&mut self, context: Context, raw: RawChange) -> Result<bool> {
        if let Some(restatement) = paths::restatement(raw)? {
            if restatement.returns
                && !self.is_wanted(context)
                && self.flow.state == State::Filtered
                && self.keeps_origin(context, 0)
            {
                self.flow.state = State::Kept;
                self.flow.paths.is_revived = true;
            }
            self.flow.paths.restatement = Some(restatement);
            return Ok(false);
        }
        if raw.relation().has_trigger(walgate_core::mesh::LOCAL_TRIGGER) {
            return Ok(false);
        }
        let restatement =
            self.flow.paths.restatement.take_if(|it| it.table == raw.relation().oid());
        self.flow.writer.note_restatement(restatement.as_ref());
        Ok(!self.flow.paths.is_revived || restatement.is_some_and(|it| it.returns))
    }

    /// The error ends the stream, so the row stage may be changed in order to explain it.
    #[cold]
    fn blame(&mut self, context: Context, txn: Txn, raw: RawChange, error: Error) -> Error {
        if !blame::is_about_a_value(&error) {
            return error;
        }
        self.stage.start_reading_rows();
        match self.stage.change(raw, position(context), None) {
            Ok(Staged::Sent(change)) => {
                blame::change(error, txn.xid(), &change, &self.flow.writer.records)
            }
            _ => error,
        }
    }

    pub fn truncate(
        &mut self,
        context: Context,
        txn: Txn,
        raw: RawTruncate,
        is_streamed: bool,
    ) -> Result<()> {
        self.flow.attend(context, txn)?;
        if !self.is_wanted(context)
            || self.flow.paths.is_revived
            || self.flow.notice_skip(context, txn)?
        {
            return Ok(());
        }
        for &relation in raw.relations() {
            if self.is_wanted(context) {
                self.send_earlier_ddl(context, txn, (relation, raw.source().0), is_streamed)?;
            }
        }
        if self.is_wanted(context)
            && let Some(truncate) = self
                .stage
                .truncate(raw, position(context), is_streamed.then(|| txn.xid()))
                .map_err(|error| blame::transaction(error, txn.xid()))?
            && self.flow.begin(context, txn)?
        {
            self.schemas.iter_mut().for_each(|it| it.note_truncation(txn.xid(), &truncate.tables));
            let written = self.flow.writer.truncate(self.flow.route(context), txn, raw, &truncate);
            let written = written.map_err(|error| blame::transaction(error, txn.xid()))?;
            if let Some(published) = &mut self.flow.published {
                let tables = truncate.tables.iter().map(|table| &table.lineage);
                let how = (written.is_some(), self.flow.state.is_spooled());
                published.note_truncate((context, txn), self.flow.gate.as_ref(), tables, how)?;
            }
            if let Some(action) = written.filter(|_| self.flow.state.is_spooled()) {
                let scratch = MemoryContext::new(c"walgate truncation");
                for &relation in raw
                    .relations()
                    .iter()
                    .filter(|it| truncate.tables.iter().any(|table| table.oid == it.oid()))
                {
                    let memory = Memory::new(&scratch, relation.catalog());
                    self.count(
                        context,
                        Counted { relation, counts_as: action, change: None, memory },
                    )?;
                }
            }
        }
        Ok(())
    }

    pub fn message(&mut self, context: Context, txn: Option<Txn>, message: &Message) -> Result<()> {
        if message.prefix == note::PREFIX {
            return txn
                .filter(|_| message.is_transactional)
                .map_or(Ok(()), |txn| self.note(context, txn, message));
        }
        let is_kept = self.stage.keeps_message(message);
        let is_sent = match txn.filter(|_| message.is_transactional) {
            Some(txn) => {
                self.flow.attend(context, txn)?;
                is_kept
                    && self.is_wanted(context)
                    && match self.flow.conventions.message_begins {
                        true => self.flow.begin(context, txn)?,
                        false => self.flow.admit(context, txn)?,
                    }
            }
            None => {
                is_kept
                    && self.keeps_origin(context, RawRecord::current(context).origin)
                    && self.flow.pass(context, &Candidate::Message)? == Pass::Send
            }
        };
        if is_sent {
            let written = self.flow.writer.message(self.flow.route(context), txn, message);
            written.map_err(|error| blame::message(error, txn.map(Txn::xid), message))?;
        }
        Ok(())
    }
}
