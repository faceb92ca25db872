//! Keeps a large transaction's changes to tables that are not sent out of the reorder buffer.
//!
//! A change is judged by the catalog as of its WAL record, as it would be at its commit. That is the
//! decoded catalog so far, unless its own transaction has altered something that bears on the table.
//! Such changes are left to the server, and so are all that are in doubt.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::filter::tables::{Member, TableFilter};
use walgate_core::mesh;
use walgate_core::model::{Lsn, Oid, RelFileNode, TableName, Xid};
use walgate_core::wal::heap::{HeapRecord, Operation};
use walgate_core::wal::record::Record;

use crate::pg::backend::socket;
use crate::pg::catalog::publications::Publications;
use crate::pg::catalog::{Catalog, invalidation};
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::historic;
use crate::pg::internals::required::record::{self, RawRecord};
use crate::rows::table_lookup;

/// So much of each transaction is queued in any case. Small ones then cost no lookups, and each meets
/// the gate and its format as it would with all its changes.
const QUEUED_FIRST: usize = 32 << 10;
/// Where transactions are streamed in progress, none is spilled, and fewer changes mean other blocks than
/// pgoutput would make. That is worth it only for one that has lasted so much WAL.
const LEAST_SPAN_IF_STREAMED: u64 = 16 << 20;
const SMALLEST_SWEEP: usize = 256;

#[derive(Default)]
pub struct Shedder {
    /// Schema records are written when the next row arrives, even one that is not sent.
    has_schema_records: bool,
    /// `None` for a file whose changes are kept.
    by_file: FxHashMap<RelFileNode, Option<Rc<Unsent>>>,
    /// The count of the catalog's changes for which `by_file` holds.
    as_of: u64,
    /// By top-level transaction.
    open: FxHashMap<Xid, Shed>,
    size_after_sweep: usize,
}

/// A table of which nothing is sent.
struct Unsent {
    lineage: Vec<Member>,
    /// The hash of each member's schema.
    schemas: Vec<u32>,
    sent_as: TableName,
    /// Whether the file is that of its TOAST table.
    is_toast: bool,
}

#[derive(Default)]
struct Shed {
    /// This tells the transaction from an earlier use of its xid.
    first_lsn: Lsn,
    tables: FxHashMap<Oid, Written>,
    /// A row can take several records, such as the chunks of its values. They all go as the first has,
    /// since the server could make nothing of a part. This has the subtransaction of an unfinished row.
    unfinished: Option<(Xid, bool)>,
}

/// An unsent table that a transaction has written.
struct Written {
    table: Rc<Unsent>,
    /// How many of the transaction's invalidations are known not to bear on it. `None` once one does.
    checked: Option<usize>,
    /// That count when a row was last kept for the schema records' sake, and the row's subtransaction.
    kept: (usize, Xid),
}

/// What decides which tables are sent.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub lists: &'a TableFilter,
    pub publications: Option<&'a Publications>,
}

impl Shedder {
    pub fn new(has_schema_records: bool) -> Self {
        Self { has_schema_records, ..Self::default() }
    }

    /// Whether the server is to pass over the current WAL record.
    #[inline]
    pub fn sheds(&mut self, context: Context, selection: Selection) -> Result<bool> {
        let record = RawRecord::current(context);
        let Record::Heap(heap) = record.parse() else { return Ok(false) };
        let Some(txn) = record::top_transaction(context, record.xid())? else { return Ok(false) };
        let is_unfinished = heap.is_toast_insert()
            || heap.operation == Operation::SpeculativeInsert
            || !heap.ends_batch();
        let span = context.record_lsn().0 - txn.first_lsn().0;
        let is_large = txn.queued_size() >= QUEUED_FIRST
            && (span >= LEAST_SPAN_IF_STREAMED || !context.is_streaming_allowed());
        let known = self.open.get_mut(&txn.xid()).filter(|it| it.first_lsn == txn.first_lsn());
        if known.is_none() && !is_large && !is_unfinished {
            return Ok(false);
        }
        let earlier = known.as_ref().and_then(|it| it.unfinished).filter(|it| it.0 == record.xid());
        let may_shed = is_large || known.as_ref().is_some_and(|it| !it.tables.is_empty());
        if let Some(shed) = known.filter(|_| heap.operation == Operation::Abandon) {
            // A row that was kept for the schema records will not arrive.
            shed.tables.values_mut().for_each(|it| it.kept = (0, 0));
        }
        let is_shed = match (earlier, heap.operation) {
            (Some((_, is_shed)), _) => is_shed,
            (None, Operation::Confirm | Operation::Abandon) => false,
            (None, _) => may_shed && self.is_unsent(context, selection, (txn, record.xid()), heap),
        };
        // An update deletes its old chunks before its own record.
        if is_unfinished || (earlier.is_some() && heap.operation != Operation::Delete) {
            self.of(context, txn).unfinished = is_unfinished.then_some((record.xid(), is_shed));
        }
        Ok(is_shed)
    }

    #[inline]
    fn is_unsent(
        &mut self,
        context: Context,
        selection: Selection,
        (txn, xid): (Txn, Xid),
        heap: HeapRecord,
    ) -> bool {
        if !historic::is_catalog_whole(context) {
            return false;
        }
        let changes = invalidation::count_of_changes();
        if std::mem::replace(&mut self.as_of, changes) != changes {
            self.by_file = FxHashMap::default();
        }
        let file = heap.block.file;
        let verdict = self.by_file.entry(file).or_insert_with(|| {
            // The lookups can wait for a lock on a catalog.
            socket::flush();
            historic::with_catalog(context, |catalog| look_up(catalog, selection, file))
                .map(Rc::new)
        });
        let Some(table) = verdict.clone() else { return false };
        let has_schema_records = self.has_schema_records;
        let new = || Written { table: table.clone(), checked: Some(0), kept: (0, 0) };
        let known = self.of(context, txn).tables.entry(table.lineage[0].oid).or_insert_with(new);
        if !Rc::ptr_eq(&known.table, &table) {
            // A table's TOAST file has a verdict of its own, which is no reason to check it all again.
            let oid = |member: &Member| member.oid;
            let has_moved = known.table.lineage.iter().map(oid).ne(table.lineage.iter().map(oid))
                || known.table.schemas != table.schemas;
            known.checked = known.checked.map(|checked| if has_moved { 0 } else { checked });
            known.table = table;
        }
        let Unsent { lineage, schemas, is_toast, .. } = &*known.table;
        let is_related = |oid| lineage.iter().any(|member| member.oid == oid);
        known.checked =
            known.checked.and_then(|it| txn.leaves_selection_alone(it, schemas, is_related));
        let Some(checked) = known.checked else { return false };
        // The deletion of a chunk never reaches the plugin.
        if !has_schema_records || checked == 0 || (*is_toast && heap.operation == Operation::Delete)
        {
            return true;
        }
        // The first row after any DDL is kept. One of another subtransaction may have been rolled back.
        let has_kept = known.kept == (checked, xid) || known.kept == (checked, txn.xid());
        if !has_kept {
            known.kept = (checked, xid);
        }
        has_kept
    }

    #[inline]
    fn of(&mut self, context: Context, txn: Txn) -> &mut Shed {
        // Transactions can end without a callback.
        if self.open.len() > SMALLEST_SWEEP.max(2 * self.size_after_sweep) {
            self.open.retain(|&xid, _| record::is_open(context, xid));
            self.size_after_sweep = self.open.len();
        }
        let shed = self.open.entry(txn.xid()).or_default();
        if shed.first_lsn != txn.first_lsn() {
            *shed = Shed { first_lsn: txn.first_lsn(), ..Shed::default() };
        }
        shed
    }

    /// For lists that have changed. Returns an open transaction that lacks changes which they send.
    pub fn adopt(&mut self, context: Context, lists: &TableFilter) -> Option<Xid> {
        self.by_file = FxHashMap::default();
        self.open.retain(|&xid, _| record::is_open(context, xid));
        let lacks = |shed: &Shed| shed.tables.values().any(|it| it.table.is_kept_by(lists));
        self.open.iter().find(|(_, shed)| lacks(shed)).map(|(&xid, _)| xid)
    }
}

impl Unsent {
    fn is_kept_by(&self, lists: &TableFilter) -> bool {
        lists.keeps(lists.lists_matching(&self.lineage, &self.sent_as))
    }
}

/// It goes past the system caches, since the changes that are queued may need an older catalog in those.
#[cold]
fn look_up(catalog: Catalog, selection: Selection, file: RelFileNode) -> Option<Unsent> {
    let Selection { lists, publications } = selection;
    let class = catalog.table_with_file(file)?;
    let mut lineage = table_lookup::lineage(catalog, lists, class.oid);
    let goes_by_root = lists.partition_root && class.is_partition;
    let sent_as = if goes_by_root { lineage.last() } else { lineage.first() }?.name.clone();
    let is_listed = lists.keeps(lists.lists_matching(&lineage, &sent_as));
    let is_published =
        || publications.is_none_or(|it| it.send_as(catalog, None, class.oid).is_some());
    if (is_listed && is_published()) || mesh::is_own_table(&lineage[0].name) {
        return None;
    } else if !lists.needs_ancestors() {
        lineage =
            table_lookup::names_in_lineage(catalog, class.oid, lineage[0].name.clone()).to_vec();
    }
    let schemas = lineage.iter().map(|it| catalog.schema_hash(it.oid)).collect::<Option<_>>()?;
    Some(Unsent { lineage, schemas, sent_as, is_toast: class.file != Some(file) })
}
