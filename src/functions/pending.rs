//! The transactions that a slot has not confirmed, each summed up by table.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::slot_argument;
use crate::error::Result;
use crate::format::{Boundary, Format, Traits};
use crate::model::{Action, Counts, Lsn, Oid, Table, TableName, Timestamp, Xid};
use crate::pg::call::{Call, Field};
use crate::pg::change::{Change, Message, Truncate};
use crate::pg::output::Output;
use crate::pg::slot::Slot;
use crate::pg::txn::Txn;
use crate::pg::{origin, reading};

pub struct Transaction {
    pub xid: Xid,
    /// Of its commit, or of its PREPARE while that is unconfirmed.
    pub lsn: Lsn,
    time: Timestamp,
    /// Its PREPARE, if the slot is past that.
    pub earlier_prepare: Option<Lsn>,
    origin: Option<Vec<u8>>,
    /// In the order of their first changes.
    tables: Vec<(TableName, Counts)>,
}

pub fn pending(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let mut rows = call.rows()?;
    for_each(&slot, |transaction| {
        for (table, counts) in &transaction.tables {
            rows.push(&[
                Field::Xid(transaction.xid),
                Field::Lsn(transaction.lsn),
                Field::Time(transaction.time),
                transaction.origin.as_deref().map_or(Field::Null, Field::Bytes),
                Field::Table(table),
                Field::Count(counts.inserts),
                Field::Count(counts.updates),
                Field::Count(counts.deletes),
                Field::Boolean(counts.truncates > 0),
            ])?;
        }
        Ok(ControlFlow::Continue(()))
    })
}

/// Visits the pending transactions in the stream's order, whatever its filters.
pub fn for_each(
    slot: &Slot,
    mut visit: impl FnMut(Transaction) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let last = Rc::new(RefCell::new(None));
    let counter = Counter { last: Rc::clone(&last), positions: FxHashMap::default() };
    let mut visited = Ok(ControlFlow::Continue(()));
    // A WAL record ends one transaction at most, and all its changes come with that record.
    reading::inspect(slot, Box::new(counter), || {
        if let Some(transaction) = last.take() {
            visited = visit(transaction);
        }
        !matches!(visited, Ok(ControlFlow::Continue(())))
    })?;
    visited.map(drop)
}

/// The format that writes nothing, and counts.
struct Counter {
    last: Rc<RefCell<Option<Transaction>>>,
    /// Where each table's counts are.
    positions: FxHashMap<Oid, usize>,
}

impl Counter {
    fn count(&mut self, table: &Table, action: Action) {
        let Some(transaction) = &mut *self.last.borrow_mut() else { return };
        let tables = &mut transaction.tables;
        let position = *self.positions.entry(table.oid).or_insert_with(|| {
            tables.push((table.name.clone(), Counts::default()));
            tables.len() - 1
        });
        tables[position].1.add(action);
    }
}

impl Format for Counter {
    fn traits(&self) -> Traits {
        Traits { two_phase: true, names_origins: true, ..Traits::default() }
    }

    fn boundary(&mut self, _: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        let mut last = self.last.borrow_mut();
        match (boundary, &mut *last) {
            (Boundary::Begin | Boundary::BeginPrepare, _) => {
                self.positions = FxHashMap::default();
                *last = Some(Transaction {
                    xid: txn.xid(),
                    lsn: txn.commit_lsn(),
                    time: txn.local_time(),
                    earlier_prepare: None,
                    origin: txn.origin().and_then(|it| origin::names(it.id).origin),
                    tables: vec![],
                });
            }
            (Boundary::CommitPrepared, Some(replayed)) => {
                replayed.earlier_prepare = Some(replayed.lsn);
                replayed.lsn = txn.commit_lsn();
            }
            _ => {}
        }
        Ok(())
    }

    fn change(&mut self, _: &mut Output, _: Txn, change: &Change) -> Result<()> {
        self.count(change.table, change.action);
        Ok(())
    }

    fn truncate(&mut self, _: &mut Output, _: Txn, truncate: &Truncate) -> Result<()> {
        truncate.tables.iter().for_each(|table| self.count(table, Action::Truncate));
        Ok(())
    }

    fn message(&mut self, _: &mut Output, _: Option<Txn>, _: &Message) -> Result<()> {
        Ok(())
    }
}
