//! What the transactions that have not ended yet have done.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::limits::Limit;
use crate::model::{Lsn, Oid, RelFileNode, Xid, precedes};
use crate::note::Author;

/// How a WAL record names a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    File(RelFileNode),
    Table(Oid),
}

/// By subtransaction. A commit record lists those that have not been rolled back.
#[derive(Default, Serialize, Deserialize)]
pub struct OpenTransactions(FxHashMap<Xid, Work>);

/// What one subtransaction has done to one table that a limit counts.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Change {
    pub target: Target,
    pub limit: Limit,
    pub rows: u64,
    /// Its first and its last record, between which the transaction may have renamed the table.
    pub span: [Lsn; 2],
}

#[derive(Default, Serialize, Deserialize)]
pub struct Work {
    pub changes: Vec<Change>,
    pub is_expected: bool,
    /// The author of the statement that changed the most, with how much that was.
    pub author: Option<(u64, Box<Author>)>,
    /// How much has been changed since the last author.
    unclaimed: u64,
}

impl OpenTransactions {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn count(&mut self, xid: Xid, lsn: Lsn, target: Target, limit: Limit) {
        let work = self.0.entry(xid).or_default();
        let weight = if limit == Limit::Truncates { u32::MAX.into() } else { 1 };
        work.unclaimed = work.unclaimed.saturating_add(weight);
        work.count(lsn, target, limit);
    }

    /// For a change to a table that no rule of `hold-where` names, as far as is known before the commit.
    #[inline]
    pub fn count_unjudged(&mut self, xid: Xid, lsn: Lsn, target: Target) {
        self.0.entry(xid).or_default().count(lsn, target, Limit::Where);
    }

    pub fn expect(&mut self, xid: Xid) {
        self.0.entry(xid).or_default().is_expected = true;
    }

    pub fn end_statement(&mut self, xid: Xid, author: Author) {
        let work = self.0.entry(xid).or_default();
        let weight = std::mem::take(&mut work.unclaimed);
        work.offer_author(Some((weight, author.into())));
    }

    /// Takes out a transaction's subtransactions, and returns all their work, if they did any.
    pub fn end(&mut self, xids: impl Iterator<Item = Xid>) -> Option<Work> {
        xids.filter_map(|xid| self.0.remove(&xid)).reduce(|mut all, work| {
            all.changes.extend(work.changes);
            all.is_expected |= work.is_expected;
            all.offer_author(work.author);
            all
        })
    }

    /// A transaction that a crash has ended has no abort record.
    pub fn forget_before(&mut self, oldest_running: Xid) {
        self.0.retain(|&xid, _| !precedes(xid, oldest_running));
    }
}

impl Work {
    #[inline]
    fn count(&mut self, lsn: Lsn, target: Target, limit: Limit) {
        match self.changes.iter_mut().rev().find(|it| (it.target, it.limit) == (target, limit)) {
            Some(change) => (change.rows, change.span[1]) = (change.rows + 1, lsn),
            None => self.changes.push(Change { target, limit, rows: 1, span: [lsn; 2] }),
        }
    }

    fn offer_author(&mut self, other: Option<(u64, Box<Author>)>) {
        if other.as_ref().map(|it| it.0) > self.author.as_ref().map(|it| it.0) {
            self.author = other;
        }
    }
}
