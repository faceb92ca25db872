//! Keeps a stream's masks up to date, and holds it at the first row of a likely copy.

use rustc_hash::FxHashSet;
use walgate_core::error::Result;
use walgate_core::filter::copies::NamedCopy;
use walgate_core::options::{self, Options};
use walgate_core::store::held_copy::HeldCopy;
use walgate_core::transaction::{Pass, State};

use super::blame;
use super::flow::candidate;
use super::stream::{Decoder, position};
use super::writer::local_time;
use crate::gate::{Gate, messages};
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::datum::relation::Relation;
use crate::pg::decode::change::RawChange;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::historic;
use crate::pg::internals::required::stages::{self, Stage};
use crate::rows::table_lookup;

impl Decoder {
    /// For the start of a transaction or block, before the row stage sees its catalog.
    #[inline]
    pub(super) fn renew_masks(&mut self, context: Context, txn: Txn) -> Result<()> {
        let is_screened = txn.has_ddl() || self.stage.has_suspects();
        if is_screened {
            self.masking.iter_mut().for_each(|it| it.looked_ahead = FxHashSet::default());
        }
        // Tables are dropped, schema records made and a spool filled before the gate is asked.
        if is_screened || self.stage.filter().tables.names_tables() {
            self.flow.gate.as_mut().map(|gate| gate.can_hold(context)).transpose()?;
        }
        self.follow_masks(context).map(drop)
    }

    /// Whether a transaction could have a row of a suspect, so that none of it may be sent before its end.
    #[inline]
    pub(super) fn may_meet_suspect(&self, txn: Txn) -> bool {
        (self.stage.has_suspects() || txn.has_ddl()) && self.stage.filter().tables.holds_copies()
    }

    /// Gives the row stage the masks that the gate has last read. Returns whether their options differ.
    #[inline]
    fn follow_masks(&mut self, context: Context) -> Result<bool> {
        if self.flow.has_newer_masks() { self.adopt_masks(context) } else { Ok(false) }
    }

    #[cold]
    fn adopt_masks(&mut self, context: Context) -> Result<bool> {
        let newer = self.flow.gate.as_mut().map(Gate::take_masks);
        let (Some(masks), Some(masking)) = (newer, &mut self.masking) else { return Ok(false) };
        options::check_format(masks.settings.iter(), masking.format)?;
        let is_changed = masking.settings != masks.settings;
        masking.settings.clone_from(&masks.settings);
        masking.looked_ahead.clear();
        historic::with_catalog(context, |catalog| {
            let lists = Options::parse(masks.settings.iter(), &ServerLiterals)?.filter.tables;
            self.stage.adopt_masks(lists, masks, &masking.directory, position(context))?;
            self.stage.catch_up(catalog, position(context), None)
        })?;
        let lists = &self.stage.filter().tables;
        let lacking = self.shedder.as_mut().and_then(|shedder| shedder.adopt(context, lists));
        lacking.map_or(Ok(is_changed), |xid| Err(messages::widened_meanwhile(xid)))
    }

    /// For each change, before the row stage takes it. Returns whether its transaction is still wanted.
    #[inline]
    pub(super) fn screen(
        &mut self,
        context: Context,
        txn: Txn,
        raw: RawChange,
        is_streamed: bool,
    ) -> Result<bool> {
        self.follow_masks(context)?;
        let filter = self.stage.filter();
        if !(filter.tables.has_masks() && filter.keeps_action(raw.action())) {
            return Ok(true);
        }
        self.screen_table(context, txn, raw.relation(), is_streamed)
    }

    /// Likewise, for the rows of one table in a part of a backfill. They have no second try, so the
    /// gate comes first.
    pub(super) fn screen_part(
        &mut self,
        context: Context,
        txn: Txn,
        relation: Relation,
        is_streamed: bool,
    ) -> Result<()> {
        if self.stage.table(relation, position(context))?.is_some()
            && self.flow.admit(context, txn)?
        {
            self.follow_masks(context)?;
            self.screen_table(context, txn, relation, is_streamed)?;
        }
        Ok(())
    }

    fn screen_table(
        &mut self,
        context: Context,
        txn: Txn,
        relation: Relation,
        is_streamed: bool,
    ) -> Result<bool> {
        let mut has_held = false;
        loop {
            if txn.has_ddl() && !is_streamed {
                self.look_ahead_for_parents(context, txn, relation);
            }
            let described = self.stage.table(relation, position(context));
            let described = described.map_err(|error| blame::transaction(error, txn.xid()))?;
            let Some(described) = described.filter(|it| !it.suspects.is_empty()) else { break };
            if !self.hold(context, txn, described.suspects.clone(), is_streamed)? {
                return Ok(false);
            }
            has_held = true;
        }
        if let Some(masking) = self.masking.as_ref().filter(|_| has_held) {
            HeldCopy::remove(&masking.directory);
        }
        Ok(true)
    }

    /// A table that is loaded and then attached has its parent's masks from its first row.
    fn look_ahead_for_parents(&mut self, context: Context, txn: Txn, relation: Relation) {
        let table = relation.oid();
        if self.masking.as_mut().is_some_and(|it| it.looked_ahead.insert(table)) {
            let filter = &self.stage.filter().tables;
            let lineage = stages::at(context, &txn.xids(), Stage::After, |staged| {
                table_lookup::lineage(staged.catalog, filter, table)
            });
            let present = relation.catalog().ancestors(table);
            let later = lineage.into_iter().skip(1).filter(|it| !present.contains(&it.oid));
            self.stage.foresee_parents(table, later.collect());
        }
    }

    /// Waits until the masks or the rulings change. Returns whether the transaction is still wanted.
    #[cold]
    fn hold(
        &mut self,
        context: Context,
        txn: Txn,
        suspects: Vec<NamedCopy>,
        is_streamed: bool,
    ) -> Result<bool> {
        let flow = &mut self.flow;
        // An observer sends nothing.
        let Some(gate) = &mut flow.gate else { return Ok(false) };
        if is_streamed {
            gate.forbid_streaming_here(context, &mut flow.writer.client)?;
            return Err(messages::copy_while_streaming(txn.xid()));
        }
        let (xid, lsn, time) = (txn.xid(), context.record_lsn(), local_time(context, txn));
        let held = HeldCopy { xid, lsn, time, suspects };
        let is_unsent = flow.state == State::Kept || flow.state.is_spooled();
        let waiting = candidate(context, txn, None);
        let pass =
            gate.hold_copy(context, (&waiting, &held), is_unsent, &mut flow.writer.client)?;
        flow.writer.client.renew_send_time();
        if pass != Pass::Send {
            flow.state = flow.state.after_gate(pass);
            flow.writer.discard_spooled();
            return Ok(false);
        }
        // A ruling is on columns of which nothing has been written. A new option may be on any.
        let has_written =
            flow.state.has_begun() && (!flow.tally.is_empty() || self.schemas.is_some());
        match self.follow_masks(context)? && has_written {
            true => Err(messages::masked_meanwhile(xid)),
            false => Ok(true),
        }
    }
}
