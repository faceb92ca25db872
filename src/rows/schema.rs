//! Finds a transaction's schema changes by comparing the decoded catalog with what the consumer was told.
//!
//! Nothing is kept from one transaction to the next: each starts from the catalog just before it. So
//! a reader can start anywhere.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Oid, Xid};
use walgate_core::schema::TableSchema;

use super::renames::Verdict;
use super::shapes::Known;
use super::stage::RowStage;
use super::table_lookup::{Position, repacked_table};
use crate::format::SchemaChange;
use crate::pg::catalog::Catalog;
use crate::pg::datum::table::Table;
use crate::pg::decode::context::Context;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::stages::{self, Stage, Staged};
use crate::pg::storage::labels;

pub struct Schemas {
    numbers_as_strings: bool,
    /// Several, where they are streamed in progress.
    open: FxHashMap<Xid, Altering>,
}

/// A transaction that changes the catalog.
#[derive(Default)]
struct Altering {
    /// Each table that it may change.
    tables: BTreeMap<Oid, Told>,
    /// The command at which a table was last compared.
    compared: FxHashMap<Oid, u32>,
    /// Whether it is a rescue that has taken files out of the ledger of kept ones, and so has brought
    /// back rows that are not in the stream.
    takes_files: OnceCell<bool>,
    /// Whether it may change what a rule calls. No table is invalidated for that.
    changes_functions: bool,
    /// The top-level tables of which it has truncated only some partitions, under `partition-root`.
    partly_truncated: BTreeSet<Oid>,
}

#[derive(Default)]
struct Told {
    before: Option<Rc<Known>>,
    /// Each later state, with the subtransaction that it was sent with.
    since: Vec<(Xid, Option<Rc<Known>>)>,
}

impl Told {
    fn latest(&self) -> Option<&Rc<Known>> {
        self.since.last().map_or(&self.before, |(_, known)| known).as_ref()
    }
}

/// A transaction at one of its callbacks.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub context: Context<'a>,
    pub txn: Txn<'a>,
    pub at: Position,
    pub is_streamed: bool,
}

impl Schemas {
    pub fn new(numbers_as_strings: bool) -> Self {
        Self { numbers_as_strings, open: FxHashMap::default() }
    }

    /// For the start of a transaction that has DDL, and of each of its blocks.
    pub fn arrive(
        &mut self,
        stage: &mut RowStage,
        Moment { context, txn, at, .. }: Moment,
    ) -> Result<()> {
        let (altering, xids) = (self.open.entry(txn.xid()).or_default(), txn.xids());
        altering.compared.clear();
        altering.takes_files.take();
        stages::at(context, &xids, Stage::Before, |staged @ Staged { catalog }| {
            let objects = match txn.may_change_types_or_schemas() {
                true => catalog.types_and_schemas_changed_by(&xids),
                false => vec![],
            };
            let mut tables = catalog.dependent_relations(txn.invalidated_relations(), objects);
            if stage.filter().tables.has_lists() {
                // A list covers a table's descendants, which a rename of it does not invalidate.
                let moved = tables.iter().filter(|&&it| catalog.may_be_moved_by(&xids, it));
                tables.extend(Vec::from_iter(moved.flat_map(|&it| catalog.descendants(it))));
            }
            let lists = &stage.filter().tables;
            let has_rules = lists.conditions.is_some() || lists.replacements.is_some();
            if has_rules && !altering.changes_functions && txn.may_change_functions() {
                altering.changes_functions = true;
                for (table, _) in catalog.tables() {
                    let verdict = stage.judge(catalog, table, at)?;
                    tables.extend(verdict.filter(|it| !it.formulas.is_empty()).map(|_| table));
                }
            }
            tables
                .extend(Vec::from_iter(tables.iter().flat_map(|&table| catalog.ancestors(table))));
            tables.retain(|&table| altering.tables.entry(table).or_default().since.is_empty());
            for (table, known) in altering.differences(stage, staged, tables, at)? {
                altering.tables.entry(table).or_default().before = known;
            }
            Ok(())
        })
    }

    /// The changes that must come before a row of `table`, which the subtransaction `xid` wrote.
    pub fn before_row(
        &mut self,
        stage: &mut RowStage,
        moment: Moment,
        catalog: Catalog,
        (table, xid): (Oid, Xid),
    ) -> Result<Vec<SchemaChange>> {
        let (Some(altering), command) =
            (self.open.get_mut(&moment.txn.xid()), stages::current_command(catalog))
        else {
            return Ok(vec![]);
        };
        if altering.compared.insert(table, command) == Some(command) {
            return Ok(vec![]);
        }
        // The others could wait for the commit, but come in their order where they are known.
        let tables =
            stage.take_invalidated().into_iter().chain([table]).chain(catalog.ancestors(table));
        let tables = tables.filter(|table| altering.tables.contains_key(table)).collect();
        altering.compare(stage, moment, (Stage::SoFar, tables, xid), self.numbers_as_strings)
    }

    /// A consumer of rows under their top-level table's name cannot tell which of them a partition had.
    pub fn note_truncation(&mut self, xid: Xid, tables: &[Rc<Table>]) {
        if let Some(altering) = self.open.get_mut(&xid) {
            altering.partly_truncated.extend(tables.iter().filter_map(|it| it.root));
        }
    }

    /// The rest, at the transaction's commit or PREPARE.
    pub fn finish(&mut self, stage: &mut RowStage, moment: Moment) -> Result<Vec<SchemaChange>> {
        let xid = moment.txn.xid();
        // The catalog rows of a prepared transaction that has since been rolled back may be gone.
        let Some(mut altering) = self.open.remove(&xid).filter(|_| !moment.txn.has_aborted())
        else {
            return Ok(vec![]);
        };
        let tables = altering.tables.keys().copied().collect();
        altering.compare(stage, moment, (Stage::After, tables, xid), self.numbers_as_strings)
    }

    /// The client discards what was sent with an aborted subtransaction.
    pub fn abort(&mut self, txn: Txn) {
        if txn.xid() == txn.top_xid() {
            self.open.remove(&txn.xid());
        }
        for told in
            self.open.get_mut(&txn.top_xid()).into_iter().flat_map(|it| it.tables.values_mut())
        {
            told.since.truncate(told.since.iter().take_while(|(xid, _)| *xid != txn.xid()).count());
        }
    }

    /// The server forgets some transactions without a callback.
    pub fn retain(&mut self, is_open: impl Fn(Xid) -> bool) {
        self.open.retain(|&xid, _| is_open(xid));
    }
}

impl Altering {
    fn latest(&self, table: Oid) -> Option<&Rc<Known>> {
        self.tables.get(&table)?.latest()
    }

    /// Those of `tables` that may not be as the consumer was last told.
    fn differences(
        &self,
        stage: &mut RowStage,
        staged: Staged,
        tables: BTreeSet<Oid>,
        at: Position,
    ) -> Result<Vec<(Oid, Option<Rc<Known>>)>> {
        let read = |table| (table, staged.catalog.streamed_schema(table));
        let differs = |(table, schema): &(Oid, Option<TableSchema>)| match self.latest(*table) {
            Some(known) if Some(&known.schema) == schema.as_ref() => {
                (self.changes_functions && known.has_rules())
                    || may_be_sent_in_part(stage, &known.schema)
                    || known.ancestry != Known::ancestry_of(staged.catalog, *table)
            }
            known => known.is_some() || schema.is_some(),
        };
        let found: Vec<_> = tables.into_iter().map(read).filter(differs).collect();
        if found.is_empty() {
            return Ok(vec![]);
        }
        staged.with_caches(|catalog| {
            let know = |(table, schema): (Oid, Option<TableSchema>)| {
                let Some(schema) = schema else { return Ok((table, None)) };
                let schema =
                    if stage.filter().whole_rows { schema.with_full_identity() } else { schema };
                let is_copy = repacked_table(catalog, &schema.name).is_some();
                let verdict = judge(stage, catalog, &schema, at)?.filter(|_| !is_copy);
                Ok((table, Some(Rc::new(Known::new(catalog, table, schema, verdict)?))))
            };
            found.into_iter().map(know).collect()
        })
    }

    fn compare(
        &mut self,
        stage: &mut RowStage,
        moment: Moment,
        (when, tables, xid): (Stage, BTreeSet<Oid>, Xid),
        numbers_as_strings: bool,
    ) -> Result<Vec<SchemaChange>> {
        let xids = moment.txn.xids();
        stages::at(moment.context, &xids, when, |staged @ Staged { catalog }| {
            let found = self.differences(stage, staged, tables, moment.at)?;
            let mut stale =
                self.stale_tables(catalog, &found, &xids, stage.filter().shard.is_some());
            stale.extend(self.partly_truncated.iter().filter(|_| when == Stage::After));
            let mut found = BTreeMap::from_iter(found);
            // A top-level table can be stale although only its partitions have changed.
            stale.iter().for_each(|&table| {
                _ = found.entry(table).or_insert_with(|| self.latest(table).cloned())
            });
            let mut changes = vec![];
            for (table, new) in &found {
                let old = self.latest(*table);
                // Without `partition-root`, no rows go by the name of a partitioned table.
                let has_rows = new.as_ref().is_some_and(|it| it.schema.file.is_some())
                    || stage.filter().tables.partition_root;
                let is_stale = has_rows && stale.contains(table);
                let [before, after] = [old, new.as_ref()].map(|known| known?.shape.clone());
                if before == after && !(is_stale && after.is_some()) {
                    continue;
                }
                let fills = match (old.filter(|_| before.is_some()), new) {
                    (Some(old), Some(new)) if !(is_stale && new.schema.file.is_none()) => staged
                        .with_caches(|catalog| new.fills_since(old, catalog, numbers_as_strings)),
                    _ => vec![],
                };
                let is_stale = is_stale && after.is_some();
                changes.push(SchemaChange {
                    before,
                    after,
                    fills,
                    is_stale,
                    xid,
                    is_streamed: moment.is_streamed,
                });
            }
            found.into_iter().for_each(|(table, new)| {
                self.tables.entry(table).or_default().since.push((xid, new))
            });
            // Names are given up before they are taken.
            changes.sort_by_key(|change| (change.after.is_some(), change.before.is_none()));
            Ok(changes)
        })
    }

    /// The tables, by the names that rows go by, of which the consumer may now hold wrong rows or lack some.
    fn stale_tables(
        &self,
        catalog: Catalog,
        found: &[(Oid, Option<Rc<Known>>)],
        xids: &[Xid],
        is_sharded: bool,
    ) -> BTreeSet<Oid> {
        let mut stale = BTreeSet::new();
        let takes_files =
            || *self.takes_files.get_or_init(|| labels::is_any_deleted_by(catalog, xids));
        for (table, new) in found {
            let (old, new) = (self.latest(*table), new.as_ref());
            let [from, to] = [old, new]
                .map(|known| known.and_then(|it| it.sent_as.or(it.shape.as_ref().map(|_| *table))));
            let is_created =
                old.is_none() && new.is_some_and(|it| xids.contains(&it.schema.creator));
            let [old_file, new_file] = [old, new].map(|known| known?.schema.file);
            match (old, new) {
                // What was written while it was unlogged is not in the WAL.
                _ if old_file != new_file && catalog.was_unlogged_by(xids, *table) => {
                    stale.extend(from.into_iter().chain(to))
                }
                (Some(old), Some(new)) if from == to => stale.extend(to.filter(|_| {
                    new.is_stale_since(old, catalog, xids, is_sharded)
                        || (old_file != new_file && takes_files())
                })),
                _ if is_created => stale.extend(to.filter(|_| new_file.is_some() && takes_files())),
                _ => stale.extend(from.into_iter().chain(to)),
            }
        }
        stale
    }
}

/// Whether it is a top-level table whose name the rows of some partitions may go by, though no list has it.
fn may_be_sent_in_part(stage: &RowStage, schema: &TableSchema) -> bool {
    let lists = &stage.filter().tables;
    lists.partition_root && lists.include.is_some() && schema.file.is_none() && !schema.is_partition
}

/// `None` if no row goes by the table's name, nor by its top-level table's for it.
fn judge(
    stage: &mut RowStage,
    catalog: Catalog,
    schema: &TableSchema,
    at: Position,
) -> Result<Option<Verdict>> {
    let own = stage.judge(catalog, schema.oid, at)?;
    if own.is_none() && may_be_sent_in_part(stage, schema) {
        for partition in catalog.descendants(schema.oid) {
            if let Some(verdict) = stage.judge(catalog, partition, at)? {
                return Ok(Some(Verdict { goes_by_root: false, ..verdict }));
            }
        }
    }
    Ok(own)
}
