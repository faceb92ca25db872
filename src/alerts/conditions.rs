//! `hold-where` for the raw WAL, whose rows are read with their tables' present definitions.
//!
//! A change counts as caught wherever that cannot tell, so an alert may be needless but is never missed.

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::heap::record::{FileId, HeapRecord};
use walgate_core::heap::tuple::UNLOGGED;
use walgate_core::limits::{HoldRules, Lineage};
use walgate_core::model::{Action, Xid};

use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::definition::Definition;
use crate::pg::datum::heap::Heap;
use crate::pg::datum::row::RowBuffer;
use crate::pg::expression;
use crate::rows::rules::{Holds, Images};

pub struct Conditions<'a> {
    catalog: Catalog<'a>,
    rules: &'a HoldRules,
    /// `None` where the rules cannot be applied to the file's rows.
    compiled: FxHashMap<FileId, Option<Rc<Holds>>>,
    /// After an error, which is slow, the rest of a transaction is not looked at.
    failed: FxHashSet<Xid>,
    buffers: [RowBuffer; 2],
}

impl<'a> Conditions<'a> {
    pub fn new(catalog: Catalog<'a>, rules: &'a HoldRules) -> Self {
        Self {
            catalog,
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
        xid: Xid,
        record: HeapRecord,
        action: Action,
        lineage: &Lineage,
    ) -> Result<usize> {
        let Some(holds) =
            self.holds(record.block.file, lineage)?.filter(|_| !self.failed.contains(&xid))
        else {
            return Ok(1);
        };
        // A transaction that was rolled back may have added a column whose number has been reused since.
        if transaction::has_failed(xid) {
            return Ok(0);
        }
        let (catalog, buffers) = (self.catalog, &mut self.buffers);
        let mut count = || {
            let (mut heap, mut caught) = (Heap::open(catalog, lineage[0].oid)?, 0);
            for change in record.changes().into_iter().flatten() {
                let whole_old = change.old.and_then(|it| it.tuple);
                let logged = [whole_old.or(record.old_key()), change.new.and_then(|it| it.tuple)];
                let copies =
                    logged.map(|tuple| tuple.map(|bytes| [&[0; UNLOGGED], bytes].concat()));
                caught += usize::from(heap.with_copies(
                    copies.each_ref().map(Option::as_deref),
                    |tuples, memory| {
                        let mut images = Images::read(buffers, &holds.inputs, action, tuples);
                        // Here a value that was written to a TOAST table looks the same as one that was left alone.
                        (images.is_old_whole, images.has_new_values) = (whole_old.is_some(), false);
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

    /// A change of rows that the WAL does not have.
    pub fn catch_truncate(&mut self, lineage: &Lineage) -> Result<bool> {
        let catalog = self.catalog;
        let Some(file) = Definition::read(catalog, lineage[0].oid).and_then(|it| it.file) else {
            return Ok(true);
        };
        let Some(holds) = self.holds(file, lineage)? else { return Ok(true) };
        let catch = || {
            let images =
                Images::read(&mut self.buffers, &holds.inputs, Action::Truncate, [None; 2]);
            Heap::open(catalog, lineage[0].oid)?
                .with_copies([], |_, memory| holds.catch(&images, memory))
        };
        Ok(transaction::attempt(|| expression::as_nobody(catch))?.unwrap_or(true))
    }

    fn holds(&mut self, file: FileId, lineage: &Lineage) -> Result<Option<Rc<Holds>>> {
        if let Some(known) = self.compiled.get(&file) {
            return Ok(known.clone());
        }
        let (catalog, table) = (self.catalog, lineage[0].oid);
        // Only a rewrite changes how a column's values are stored, and that gives the table another file.
        let compile =
            || match Definition::read(catalog, table).is_some_and(|it| it.file == Some(file)) {
                true => Holds::compile(Heap::open(catalog, table)?.relation(), lineage, self.rules),
                false => Ok(None),
            };
        let holds = match catalog.try_lock_for_reading(table) {
            true => {
                transaction::attempt(|| expression::as_nobody(compile))?.ok().flatten().map(Rc::new)
            }
            false => None,
        };
        Ok(self.compiled.entry(file).or_insert(holds).clone())
    }
}
