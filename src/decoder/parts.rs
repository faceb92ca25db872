//! On decoding a backfill's logical message, sends the part file that the message's LSN names.

use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid};
use walgate_core::store::backfill::{self, Header, Lookup, Part, PartKind};
use walgate_core::store::state::LOCK_RETRY;
use walgate_core::transaction::State;

use super::blame;
use super::stream::{Decoder, position};
use crate::format::{Load, Step};
use crate::output::Presence;
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::datum::heap::Heap;
use crate::pg::datum::table::Table;
use crate::pg::datum::tuple::StoredTuple;
use crate::pg::decode::change::Message;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::historic;

/// The logical message that is being decoded.
#[derive(Clone, Copy)]
struct At<'a> {
    context: Context<'a>,
    txn: Txn<'a>,
    is_streamed: bool,
    catalog: Catalog<'a>,
}

impl Decoder {
    pub(super) fn backfill_part(
        &mut self,
        context: Context,
        txn: Txn,
        note: &Message,
    ) -> Result<()> {
        if !self.is_wanted(context) {
            return Ok(());
        }
        self.flow.notice_skip(context, txn)?;
        let Some(part) = self.wait_for_part(context, note.lsn)? else { return Ok(()) };
        let missed = historic::with_catalog(context, |catalog| {
            if self.flow.state.is_left_out() {
                return Ok(vec![]);
            }
            let at = At { context, txn, is_streamed: note.is_streamed, catalog };
            match part.header.kind {
                PartKind::Rows => self.send_rows(at, &part),
                _ => self.send_marks(at, &part.header),
            }
        });
        let missed = missed.map_err(|error| blame::transaction(error, txn.xid()))?;
        if let Some(backfills) = &mut self.backfills {
            backfills.note_part(txn.xid(), part.header, missed);
        }
        Ok(())
    }

    fn wait_for_part(&mut self, context: Context, note: Lsn) -> Result<Option<Part>> {
        let Some(backfills) = self.backfills.as_mut().filter(|it| it.are_sent) else {
            return Ok(None);
        };
        loop {
            match backfill::look_up(&backfills.source, note) {
                Ok(Lookup::Found(part)) => return Ok(Some(part)),
                Ok(Lookup::Absent) => return Ok(None),
                // The gap keeps the backfill from ending, and no change is lost.
                Err(error @ Error::DamagedState { .. }) => {
                    report::warning(&error.to_string(), error.detail().as_deref());
                    backfills.note_damage(note);
                    return Ok(None);
                }
                Ok(Lookup::NotYet)
                    if self.flow.writer.client.retry(context, LOCK_RETRY)? == Presence::Gone =>
                {
                    self.flow.state = State::Halted;
                    return Ok(None);
                }
                outcome => outcome.map(drop)?,
            }
        }
    }

    /// Returns the tables that the filter drops.
    fn send_rows(
        &mut self,
        At { context, txn, is_streamed, catalog }: At,
        part: &Part,
    ) -> Result<Vec<Oid>> {
        let mut rows = StoredTuple::in_part(part).peekable();
        let mut missed = vec![];
        while let Some(&(leaf, _)) = rows.peek() {
            let mut heap = Heap::open(catalog, leaf)?;
            self.screen_part(context, txn, heap.relation(), is_streamed)?;
            let table = self
                .stage
                .table(heap.relation(), position(context))?
                .filter(|it| is_whole(&it.table, &part.header));
            missed.extend(table.is_none().then_some(leaf));
            while let Some((_, stored)) = rows.next_if(|(next, _)| *next == leaf) {
                self.flow.attend(context, txn)?;
                let Some(table) = table.as_ref().filter(|_| !self.flow.state.is_left_out()) else {
                    continue;
                };
                heap.with_copy(stored, |tuple| match self.stage.read(tuple, table)? {
                    Some(row) if self.flow.begin(context, txn)? => {
                        let load = Load {
                            step: Step::Read(row),
                            table: &table.table,
                            xid: txn.xid(),
                            is_streamed,
                            catalog,
                        };
                        self.flow.writer.load(self.flow.route(context), &load)
                    }
                    _ => Ok(()),
                })?;
            }
        }
        Ok(missed)
    }

    /// Writes a start or an end for each name that the part's tables go by.
    fn send_marks(
        &mut self,
        At { context, txn, is_streamed, catalog }: At,
        header: &Header,
    ) -> Result<Vec<Oid>> {
        let mut tables: Vec<Rc<Table>> = vec![];
        let mut missed = vec![];
        // A top-level table that has lost its last partition must still end with no rows.
        let is_bare_root = header.leaves.is_empty() && self.stage.filter().tables.partition_root;
        for leaf in header.leaves.iter().copied().chain(is_bare_root.then_some(header.table)) {
            // A start locks no partition, so one may have been dropped.
            let heap = catalog.is_table(leaf).then(|| Heap::open(catalog, leaf)).transpose()?;
            let table = heap
                .map(|heap| self.stage.table(heap.relation(), position(context)))
                .transpose()?;
            match table.flatten().map(|it| Rc::clone(&it.table)).filter(|it| is_whole(it, header)) {
                Some(table) => tables.push(table),
                None => missed.push(leaf),
            }
        }
        let step = if header.kind == PartKind::End { Step::End } else { Step::Start };
        let oids = Vec::from_iter(tables.iter().map(|it| it.oid));
        if let (Step::End, Some(table), Some(backfills)) = (step, tables.first(), &self.backfills)
            && !backfills.is_complete(header, &oids)
        {
            report::warning(
                &format!(
                    "the backfill of table {} does not end, because some of it was not sent",
                    table.name
                ),
                Some(
                    "It was skipped or filtered, or read in another format. Call walgate.backfill again.",
                ),
            );
            return Ok(missed);
        }
        if let (Step::End, Some(table)) = (step, tables.first())
            && header.relies_on_changes
            && self.stage.filter().may_hide_versions()
        {
            report::warning(
                &format!(
                    "the backfill of table {} does not end, because this reader's filter may have dropped rows that were updated meanwhile",
                    table.name
                ),
                Some(
                    "Store the filter with walgate.configure, so that the backfill knows of it, and call walgate.backfill again.",
                ),
            );
            return Ok(missed);
        }
        // A partition that joins needs no start if it goes by a name that has had one.
        tables.retain(|table| header.kind != PartKind::Join || table.root.is_none());
        tables.dedup_by_key(|table| table.root.unwrap_or(table.oid));
        for table in &tables {
            if self.flow.begin(context, txn)? {
                self.flow.writer.load(
                    self.flow.route(context),
                    &Load { step, table, xid: txn.xid(), is_streamed, catalog },
                )?;
            }
        }
        Ok(missed)
    }
}

/// Under `partition-root`, the end of one partition's backfill would make a consumer delete the others' rows.
fn is_whole(table: &Table, header: &Header) -> bool {
    table.root.is_none_or(|root| root == header.table)
}
