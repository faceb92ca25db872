//! A stream's state, and the callbacks that begin and end an ordinary transaction.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::limits::Limit;
use walgate_core::model::{Boundary, OriginId, Xid};
use walgate_core::store::withheld::Withheld;
use walgate_core::transaction::State;

use super::backfills::Backfills;
use super::flow::Flow;
use super::masking::Masking;
use super::origins::SeenOrigins;
use super::shedding::{Selection, Shedder};
use super::writer::Target;
use crate::format::SchemaChange;
use crate::gate::Gate;
use crate::pg::backend::report;
use crate::pg::datum::relation::Relation;
use crate::pg::decode::compat::ABORTS_STREAM_OF_DROPPED_COMMIT;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::historic;
use crate::pg::internals::required::record::{self, RawRecord, RecordKind};
use crate::rows::{Moment, Position, RowStage, Schemas, WholeRows, existence};

pub struct Decoder {
    pub(super) stage: RowStage,
    pub(super) flow: Flow,
    /// `None` for an observer.
    pub(super) withheld: Option<Withheld>,
    /// `None` for an observer.
    pub(super) backfills: Option<Backfills>,
    /// `None` for an observer.
    pub(super) masking: Option<Masking>,
    /// `Some` under `include-schema-changes`.
    pub(super) schemas: Option<Schemas>,
    /// `None` for an observer.
    pub(super) whole_rows: Option<WholeRows>,
    /// `None` if every change must come to the row stage.
    pub(super) shedder: Option<Shedder>,
    pub(super) seen_origins: SeenOrigins,
    /// The names in the row limits that no table has.
    pub(super) lost_limits: Vec<(Limit, Vec<u8>)>,
    /// The transactions that are being streamed in progress: the origin of each, and its state after
    /// its blocks so far.
    pub(super) streamed: FxHashMap<Xid, (OriginId, State)>,
}

impl Decoder {
    /// Whether the reader must stop before the record that it last decoded.
    pub fn is_halted(&self) -> bool {
        self.flow.state == State::Halted
    }

    pub fn shut_down(&mut self, context: Context) -> Result<()> {
        // An error now would lose the rows of an SQL function, which has already confirmed them.
        let withheld = self.withheld.as_ref().map(|it| it.settle(context.confirmed_lsn()));
        let window = self.flow.gate.as_mut().map(|gate| gate.settle(context.confirmed_lsn()));
        let backfills = self.backfills.as_mut().map(|it| it.settle(context.confirmed_lsn()));
        for error in [withheld, window, backfills].into_iter().flatten().filter_map(Result::err) {
            report::warning(&error.to_string(), None);
        }
        self.flow.writer.shut_down(context)
    }

    /// Whether the server should pass over the current WAL record, which has this origin.
    #[inline]
    pub fn drops_record(&mut self, context: Context, origin: OriginId) -> Result<bool> {
        if context.is_streaming_allowed() {
            self.stop_streaming_if_gated(context)?;
        }
        if let Target::Sampler(sampler) = &self.flow.writer.target
            && !sampler.borrow_mut().wants(RawRecord::current(context))
        {
            return Ok(true);
        } else if origin != 0 && self.drops_origin(context, origin)? {
            return Ok(true);
        }
        let lists = &self.stage.filter().tables;
        let publications = self.flow.published.as_ref().map(|it| &it.publications);
        match &mut self.shedder {
            Some(shedder) => shedder.sheds(context, Selection { lists, publications }),
            None => Ok(false),
        }
    }

    fn drops_origin(&mut self, context: Context, origin: OriginId) -> Result<bool> {
        let record = RawRecord::current(context);
        let can_drop = match record.kind() {
            RecordKind::Change => {
                self.seen_origins.note(context, record.xid(), origin)?;
                true
            }
            RecordKind::End => {
                ABORTS_STREAM_OF_DROPPED_COMMIT || !self.streamed.contains_key(&record.xid())
            }
            // An outcome follows its PREPARE, whoever gives it, so both are judged later.
            RecordKind::Prepare | RecordKind::Outcome => false,
        };
        let origins = &self.stage.filter().origins;
        Ok((can_drop && origins.only_local) || origins.drops_records_of(origin))
    }

    pub fn begin(&mut self, context: Context, txn: Txn) -> Result<()> {
        // A transaction that comes straight from the WAL has not passed `drops_record`. It must not be held
        // while the client has part of another.
        if !self.streamed.is_empty() {
            self.stop_streaming_if_gated(context)?;
        }
        let origin = match RawRecord::current(context).kind() {
            // The record has the origin of the session that committed, not of the one that wrote.
            RecordKind::Outcome => self.seen_origins.of(txn),
            _ => txn.reported_origin(),
        };
        self.flow.start(State::Arrived, txn, origin, Boundary::Begin);
        self.arrive(context, txn)
    }

    pub fn commit(&mut self, context: Context, txn: Txn) -> Result<()> {
        self.finish_ddl(context, txn)?;
        self.note_commit(context, txn)?;
        let is_sent = self.close(context, txn, Boundary::Commit)?;
        self.finish(context, txn, is_sent)
    }

    /// For a commit whose closing record has been written, if it has one.
    #[inline]
    pub(super) fn finish(&mut self, context: Context, txn: Txn, is_sent: bool) -> Result<()> {
        let has_passed = !self.flow.state.is_left_out();
        self.backfills.as_mut().map_or(Ok(()), |it| it.commit(context, txn.xid(), has_passed))?;
        self.flow.finish(context, is_sent);
        Ok(())
    }

    /// For the commit or PREPARE of a transaction that was not streamed.
    #[inline]
    pub(super) fn finish_ddl(&mut self, context: Context, txn: Txn) -> Result<()> {
        if !txn.has_ddl() {
            return Ok(());
        }
        let changes = self.last_schema_changes(context, txn, false)?;
        if !self.is_wanted(context) {
            return Ok(());
        }
        self.flow.writer.position = Some(txn.commit_lsn());
        self.flow.send_schema_changes(context, txn, &changes)?;
        self.flow.writer.position = None;
        self.flow.count_drops(context, txn, &mut self.stage, position(context))?;
        self.flow.check_migration(context, txn, false)
    }

    pub(super) fn last_schema_changes(
        &mut self,
        context: Context,
        txn: Txn,
        is_streamed: bool,
    ) -> Result<Vec<SchemaChange>> {
        let Some(schemas) = &mut self.schemas else { return Ok(vec![]) };
        let moment = Moment { context, txn, at: position(context), is_streamed };
        if is_streamed {
            schemas.arrive(&mut self.stage, moment)?;
        }
        schemas.finish(&mut self.stage, moment)
    }

    /// Sends what must come before a change that the subtransaction `xid` made to `relation`.
    #[inline]
    pub(super) fn send_earlier_ddl(
        &mut self,
        context: Context,
        txn: Txn,
        (relation, xid): (Relation, Xid),
        is_streamed: bool,
    ) -> Result<()> {
        let Some(schemas) = self.schemas.as_mut().filter(|_| txn.has_ddl()) else { return Ok(()) };
        let moment = Moment { context, txn, at: position(context), is_streamed };
        let changes = schemas.before_row(
            &mut self.stage,
            moment,
            relation.catalog(),
            (relation.oid(), xid),
        )?;
        self.flow.send_schema_changes(context, txn, &changes)
    }

    /// For a transaction or block that the flow has just started.
    #[inline]
    pub(super) fn arrive(&mut self, context: Context, txn: Txn) -> Result<()> {
        self.renew_masks(context, txn)?;
        if self.stage.follows_catalog(txn.has_ddl()) {
            historic::with_catalog(context, |catalog| {
                self.stage.catch_up(catalog, position(context), None)
            })?;
            self.flow.is_withheld |= self.may_meet_suspect(txn);
        }
        if let Some(schemas) = self.schemas.as_mut().filter(|_| txn.has_ddl()) {
            schemas.retain(|xid| record::is_open(context, xid));
            schemas.arrive(
                &mut self.stage,
                Moment { context, txn, at: position(context), is_streamed: false },
            )?;
        }
        // An origin that was created in this transaction has no name until its first change, which
        // is also where a path is.
        let needs_name = self.stage.filter().origins.goes_by_name() || self.follows_paths();
        if !(self.flow.conventions.skips_empty || (needs_name && self.flow.origin != 0)) {
            self.begin_now(context, txn)?;
        }
        Ok(())
    }

    /// Shows the row stage the catalog as this commit leaves it.
    #[inline]
    pub(super) fn note_commit(&mut self, context: Context, txn: Txn) -> Result<()> {
        let limits = self.flow.gate.as_ref().filter(|_| txn.has_ddl()).map(Gate::limits);
        if let Some(limits) = limits.filter(|limits| limits.named_tables().next().is_some()) {
            historic::with_catalog(context, |catalog| {
                existence::warn_of_lost_limits(catalog, limits, &mut self.lost_limits)
            });
        }
        if !(txn.has_ddl() && self.stage.follows_catalog(true)) {
            return Ok(());
        }
        let changed: Vec<_> = txn.invalidated_relations().collect();
        historic::with_catalog(context, |catalog| {
            self.stage.catch_up(catalog, position(context), Some(&changed))
        })
    }

    /// Judges the transaction's origin, if that has not been done. Returns whether its changes are wanted.
    #[inline]
    pub(super) fn is_wanted(&mut self, context: Context) -> bool {
        if self.flow.state == State::Arrived {
            self.flow.state =
                self.flow.state.after_filter(self.keeps_origin(context, self.flow.origin));
        }
        !self.flow.state.is_left_out()
    }

    #[inline]
    pub(super) fn keeps_origin(&self, context: Context, id: OriginId) -> bool {
        let Filter { origins, nodes, .. } = self.stage.filter();
        origins.keeps_id(id, |id| historic::origin_names(context, id))
            && (!nodes.is_active() || self.flow.paths.is_kept(context, nodes, (self.flow.xid, id)))
    }

    #[inline]
    pub(super) fn follows_paths(&self) -> bool {
        self.flow.conventions.names_origins || self.stage.filter().nodes.is_active()
    }

    /// Writes the opening record without waiting for a change.
    #[inline]
    pub(super) fn begin_now(&mut self, context: Context, txn: Txn) -> Result<bool> {
        Ok(self.is_wanted(context) && self.flow.begin(context, txn)?)
    }

    /// Ends the transaction or block with `closing`. Returns whether that was sent.
    #[inline]
    pub(super) fn close(&mut self, context: Context, txn: Txn, closing: Boundary) -> Result<bool> {
        if !self.flow.conventions.skips_empty {
            self.begin_now(context, txn)?;
        }
        self.flow.close(context, txn, closing)
    }
}

#[inline]
pub(super) fn position(context: Context) -> Position {
    Position { lsn: context.record_lsn(), restart_lsn: context.restart_lsn() }
}
