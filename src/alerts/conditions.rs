//! `hold-where` for the raw WAL, whose rows are read with their tables' present definitions.
//!
//! A change counts as caught wherever that cannot tell, so an alert may be needless.

use std::rc::Rc;
use std::time::Duration;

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
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::expression;
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::rows::rules::{Holds, Images};
use crate::wal::WalRecord;
use crate::whole::{Finder, Source, Use};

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
    /// It starts at the first record that is judged.
    finder: Option<Finder>,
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
            finder: None,
        }
    }

    /// As [`Finder::time_looking_back`].
    pub fn time_looking_back(&self) -> Duration {
        self.finder.as_ref().map(Finder::time_looking_back).unwrap_or_default()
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
        let new_finder = || Finder::new(record.lsn, Use::LookAhead, &TemporaryFile::new(catalog));
        let finder = self.finder.get_or_insert_with(new_finder);
        let source = Source { catalog, xid, lsn: record.lsn };
        let mut count = || {
            let (mut heap, mut caught) = (Heap::open(catalog, lineage[0].oid)?, 0);
            // Below `wal_level = logical`, a row is left out of a record that has its page's image.
            let is_in_image = logged.block.has_image && logged.block.data.is_empty();
            let image = is_in_image.then(|| record.image(0)).transpose()?;
            for change in record.changes() {
                let change = change?;
                let mut rebuilt = OwnedTuple::default();
                let whole_old = change.old.and_then(|(_, tuple)| tuple);
                let new = change.new.and_then(|(tid, written)| {
                    written.whole().or_else(|| image.as_ref()?.tuple(tid.offset))
                });
                let mut judge = |rows, is_old_whole, finder: Option<&mut Finder>| {
                    heap.with_copies(rows, |mut tuples, memory| {
                        if let Some(finder) = finder {
                            let is_read = |_, number| {
                                holds.inputs.columns.iter().any(|it| it.number() == number)
                            };
                            tuples = finder.fill(source, tuples, is_read)?.tuples;
                        }
                        let mut images = Images::read(buffers, &holds.inputs, action, tuples);
                        // Here a value that was written to a TOAST table looks the same as one that was left alone.
                        (images.is_old_whole, images.has_new_values) = (is_old_whole, false);
                        images.has_changed_keys = !logged.is_undecoded_update();
                        holds.judge(&images, memory)
                    })
                };
                let mut verdict =
                    judge([whole_old.or(record.old_key()), new], whole_old.is_some(), None)?;
                let lacks_old = verdict.is_none() && change.old.is_some() && whole_old.is_none();
                let found =
                    if lacks_old { finder.old_row(source)?.map(OwnedTuple::from) } else { None };
                if verdict.is_none() {
                    let old = whole_old.or(found.as_ref().map(OwnedTuple::as_stored));
                    let is_rebuilt = new.is_none()
                        && change
                            .new
                            .zip(old)
                            .is_some_and(|((_, it), old)| it.rebuild(old, &mut rebuilt));
                    let new = new.or(is_rebuilt.then(|| rebuilt.as_stored()));
                    verdict = judge([old.or(record.old_key()), new], old.is_some(), Some(finder))?;
                }
                caught += usize::from(verdict != Some(false));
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
