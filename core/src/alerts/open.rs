//! What the transactions that have not ended yet have done.

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::limits::Limit;
use crate::model::{Oid, RelFileNode, Xid, precedes};
use crate::note::{Author, Note};

/// How a WAL record names a table.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    File(RelFileNode),
    Table(Oid),
}

/// By subtransaction. A commit record lists those that have not been rolled back.
#[derive(Default, Serialize, Deserialize)]
pub struct OpenTransactions(FxHashMap<Xid, Work>);

#[derive(Default, Serialize, Deserialize)]
pub struct Work {
    pub changes: Vec<(Target, Limit, u64)>,
    pub is_expected: bool,
    /// The author of the statement that changed the most, with how much that was.
    pub author: Option<(u64, Box<Author>)>,
    /// How much has been changed since the last author.
    unclaimed: u64,
}

impl OpenTransactions {
    #[inline]
    pub fn count(&mut self, xid: Xid, target: Target, limit: Limit) {
        let work = self.0.entry(xid).or_default();
        let weight = if limit == Limit::Truncates { u32::MAX.into() } else { 1 };
        work.unclaimed = work.unclaimed.saturating_add(weight);
        match work.changes.iter_mut().rev().find(|it| (it.0, it.1) == (target, limit)) {
            Some((.., rows)) => *rows += 1,
            None => work.changes.push((target, limit, 1)),
        }
    }

    pub fn note(&mut self, xid: Xid, note: Note) {
        let work = self.0.entry(xid).or_default();
        match note {
            Note::Expect(_) => work.is_expected = true,
            Note::Backfill | Note::Shared(_) => {}
            Note::Author(author) => {
                let weight = std::mem::take(&mut work.unclaimed);
                work.offer_author(Some((weight, author.into())));
            }
        }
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
    fn offer_author(&mut self, other: Option<(u64, Box<Author>)>) {
        if other.as_ref().map(|it| it.0) > self.author.as_ref().map(|it| it.0) {
            self.author = other;
        }
    }
}
