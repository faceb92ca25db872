//! The transactions that a slot has not confirmed, each summed up by table.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::filter::tables::Member;
use walgate_core::model::{Action, Boundary, Counts, Lsn, Oid, TableName, Timestamp, Xid};

use crate::decoder::{Observer, reading};
use crate::format::{Change, Transaction, Truncate};
use crate::pg::catalog::Catalog;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record::Record;
use crate::pg::slot::Slot;

pub struct Summary {
    pub xid: Xid,
    /// Of its commit, or of its PREPARE while that is unconfirmed.
    pub lsn: Lsn,
    pub time: Timestamp,
    /// Its PREPARE, if the slot is past that.
    pub earlier_prepare: Option<Lsn>,
    pub origin: Option<Vec<u8>>,
    /// In the order of their first changes.
    pub tables: Vec<(TableName, Counts)>,
}

/// Visits the pending transactions in the stream's order, whatever its filters.
pub fn for_each(
    catalog: Catalog,
    slot: &Slot,
    mut visit: impl FnMut(Summary) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let last = Rc::new(RefCell::new(None));
    let counter = Counter { last: Rc::clone(&last), positions: FxHashMap::default() };
    let mut visited = Ok(ControlFlow::Continue(()));
    // A WAL record ends one transaction at most, and all its changes come with that record.
    let is_done = |_: Record| {
        if let Some(transaction) = last.take() {
            visited = visit(transaction);
        }
        !matches!(visited, Ok(ControlFlow::Continue(())))
    };
    reading::observe(catalog, slot, Box::new(counter), is_done, |_| Ok(()))?;
    visited.map(drop)
}

struct Counter {
    last: Rc<RefCell<Option<Summary>>>,
    /// Where each table's counts are.
    positions: FxHashMap<Oid, usize>,
}

impl Counter {
    fn count(&mut self, (oid, name): (Oid, &TableName), action: Option<Action>) {
        let Some(transaction) = &mut *self.last.borrow_mut() else { return };
        let tables = &mut transaction.tables;
        let position = *self.positions.entry(oid).or_insert_with(|| {
            tables.push((name.clone(), Counts::default()));
            tables.len() - 1
        });
        action.inspect(|&action| tables[position].1.add(action));
    }
}

impl Observer for Counter {
    fn sees_prepares(&self) -> bool {
        true
    }

    fn names_origins(&self) -> bool {
        true
    }

    fn begin(&mut self, transaction: &Transaction, _: Txn, _: Catalog) {
        self.positions = FxHashMap::default();
        self.last.replace(Some(Summary {
            xid: transaction.xid,
            lsn: transaction.commit_lsn,
            time: transaction.local_time,
            earlier_prepare: None,
            origin: transaction.origin.as_ref().and_then(|origin| origin.name.clone()),
            tables: vec![],
        }));
    }

    fn end(&mut self, transaction: &Transaction, boundary: Boundary, _: Catalog) {
        if let (Boundary::CommitPrepared, Some(replayed)) = (boundary, &mut *self.last.borrow_mut())
        {
            replayed.earlier_prepare = Some(replayed.lsn);
            replayed.lsn = transaction.commit_lsn;
        }
    }

    fn dropped(&mut self, table: &Member) {
        self.count((table.oid, &table.name), None);
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        self.count((change.table.oid, &change.table.name), Some(change.action));
        Ok(())
    }

    fn truncate(&mut self, truncate: &Truncate) -> Result<()> {
        truncate
            .tables
            .iter()
            .for_each(|table| self.count((table.oid, &table.name), Some(Action::Truncate)));
        Ok(())
    }
}
