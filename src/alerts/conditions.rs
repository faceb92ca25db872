//! `hold-where` for the raw WAL, whose rows are read with their tables' present definitions.
//!
//! A change counts as caught wherever that cannot tell, so an alert may be needless.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::limits::{HoldRules, Lineage};
use walgate_core::model::{Action, RelFileNode, Xid, precedes};
use walgate_core::wal::heap::HeapRecord;

use crate::past::Period;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::datum::heap::Heap;
use crate::pg::datum::row::RowBuffer;
use crate::pg::expression;
use crate::rows::rules::{Holds, Images};
use crate::wal::WalRecord;

struct Compiled {
    holds: Holds,
    /// The last transaction to change what the conditions read. An earlier one's rows may have meant something else.
    definer: Option<Xid>,
}

pub struct Conditions<'a> {
    period: &'a Period<'a>,
    catalog: Catalog<'a>,
    rules: &'a HoldRules,
    /// `None` where the rules cannot be applied to the file's rows.
    compiled: FxHashMap<RelFileNode, Option<Rc<Compiled>>>,
    /// After an error, which is slow, the rest of a transaction is not looked at.
    failed: FxHashSet<Xid>,
    buffers: [RowBuffer; 2],
}

impl<'a> Conditions<'a> {
    pub fn new(period: &'a Period<'a>, rules: &'a HoldRules) -> Self {
        Self {
            period,
            catalog: period.catalog,
            rules,
            compiled: Default::default(),
            failed: Default::default(),
            buffers: Default::default(),
        }
    }

    pub fn name(&self, lineage: &Lineage) -> bool {
        self.rules.of(lineage).next().is_some()
    }

    /// How many of the record's changes are caught.
    pub fn count(
        &mut self,
        record: &WalRecord,
        logged: HeapRecord,
        action: Action,
        lineage: &Lineage,
    ) -> Result<usize> {
        let xid = record.xid;
        let Some(compiled) =
            self.compiled(logged.block.file, lineage, xid)?.filter(|_| !self.failed.contains(&xid))
        else {
            return Ok(1);
        };
        let holds = &compiled.holds;
        // A transaction that was rolled back may have added a column whose number has been reused since.
        if self.has_failed(xid)? {
            return Ok(0);
        }
        let (catalog, buffers) = (self.catalog, &mut self.buffers);
        let mut count = || {
            let (mut heap, mut caught) = (Heap::open(catalog, lineage[0].oid)?, 0);
            // Below `wal_level = logical`, a row is left out of a record that has its page's image.
            let is_in_image = logged.block.has_image && logged.block.data.is_empty();
            let image = is_in_image.then(|| record.image(0)).transpose()?;
            for change in record.changes() {
                let change = change?;
                let whole_old = change.old.and_then(|(_, tuple)| tuple);
                let new = change.new.and_then(|(tid, written)| {
                    written.whole().or_else(|| image.as_ref()?.tuple(tid.offset))
                });
                caught += usize::from(heap.with_copies(
                    [whole_old.or(record.old_key()), new],
                    |tuples, memory| {
                        let mut images = Images::read(buffers, &holds.inputs, action, tuples);
                        // Here a value that was written to a TOAST table looks the same as one that was left alone.
                        (images.is_old_whole, images.has_new_values) = (whole_old.is_some(), false);
                        images.has_changed_keys = !logged.is_undecoded_update();
                        holds.catch(&images, memory)
                    },
                )?);
            }
            Ok(caught)
        };
        Ok(transaction::attempt(|| expression::as_nobody(&mut count))?.unwrap_or_else(|_| {
            self.failed.insert(xid);
            1
        }))
    }

    /// The server may have forgotten how an old transaction ended, but the WAL has each commit.
    fn has_failed(&self, xid: Xid) -> Result<bool> {
        Ok(match self.period.snapshot.has_ended(xid) {
            true => self.period.ending_of(xid)?.is_none(),
            false => transaction::has_failed(xid),
        })
    }

    /// A change of rows that the WAL does not have.
    pub fn catch_truncate(&mut self, xid: Xid, lineage: &Lineage) -> Result<bool> {
        let catalog = self.catalog;
        let Some(file) = catalog.table_schema(lineage[0].oid).and_then(|it| it.file) else {
            return Ok(true);
        };
        let Some(compiled) = self.compiled(file, lineage, xid)? else { return Ok(true) };
        let holds = &compiled.holds;
        let catch = || {
            let images =
                Images::read(&mut self.buffers, &holds.inputs, Action::Truncate, [None; 2]);
            Heap::open(catalog, lineage[0].oid)?
                .with_copies([], |_, memory| holds.catch(&images, memory))
        };
        Ok(transaction::attempt(|| expression::as_nobody(catch))?.unwrap_or(true))
    }

    /// `None` if the conditions cannot judge the rows that `xid` wrote to this file.
    fn compiled(
        &mut self,
        file: RelFileNode,
        lineage: &Lineage,
        xid: Xid,
    ) -> Result<Option<Rc<Compiled>>> {
        let fits = |it: &Rc<Compiled>| it.definer.is_none_or(|definer| precedes(definer, xid));
        if let Some(known) = self.compiled.get(&file) {
            return Ok(known.clone().filter(fits));
        }
        let (catalog, table) = (self.catalog, lineage[0].oid);
        // Only a rewrite changes how a column's values are stored, and that gives the table another file.
        let compile = || match catalog.table_schema(table).is_some_and(|it| it.file == Some(file)) {
            true => Holds::compile(Heap::open(catalog, table)?.relation(), lineage, self.rules),
            false => Ok(None),
        };
        let holds = match catalog.try_lock_for_reading(table) {
            true => transaction::attempt(|| expression::as_nobody(compile))?.ok().flatten(),
            false => None,
        };
        let compiled = holds.map(|holds| {
            // A frozen row can have any xid.
            let recent = holds
                .definers(catalog)
                .into_iter()
                .filter(|&it| precedes(it, transaction::next_xid()));
            Rc::new(Compiled {
                definer: recent.reduce(|a, b| if precedes(a, b) { b } else { a }),
                holds,
            })
        });
        Ok(self.compiled.entry(file).or_insert(compiled).clone().filter(fits))
    }
}
