//! The alerts of one slot. Under a window, a run of transactions on one table is one alert.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::limits::{Charge, Limit};
use crate::model::{Lsn, Oid, TableName, Timestamp, Xid};
use crate::note::Author;

/// Beyond this many transactions, only a new table or limit gets an alert until there is room.
const MOST_LISTED: usize = 100_000;

/// How many of the transactions that passed are remembered, in case they prove to start a run.
const MOST_RECENT: usize = 1000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Listed {
    pub xid: Xid,
    pub lsn: Lsn,
    pub time: Timestamp,
    pub rows: u64,
    /// False for the start of a run, which was still within the limit.
    pub is_held: bool,
    /// Whether it has been added to the window.
    pub is_counted: bool,
}

/// What the transactions of a run have in common.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Kind {
    limit: Limit,
    table: Oid,
    /// A digest of the role and the application, where they are known.
    source: Option<u32>,
}

impl Kind {
    fn of(charge: &Charge, author: Option<&Author>) -> Self {
        let digest =
            |it: &Author| crc32fast::hash([&*it.role, &it.application_name].join("\0").as_bytes());
        let table = charge.table().map_or(0, |table| table.oid);
        Self { limit: charge.counter.limit, table, source: author.map(digest) }
    }

    /// Whether a transaction of the kind `joining` can be in a run of this kind. A job's last batch may
    /// be too small to have an author.
    fn admits(self, joining: Self) -> bool {
        (self.limit, self.table) == (joining.limit, joining.table)
            && (joining.source.is_none() || joining.source == self.source)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Alert {
    kind: Kind,
    pub relation: Option<TableName>,
    pub author: Option<Author>,
    /// The limit's count.
    pub most: u64,
    /// The most rows that one of its transactions has.
    largest: u64,
    /// In the order of their commits.
    pub transactions: Vec<Listed>,
    /// Whether a window is in force, so that more transactions may join it.
    pub is_run: bool,
    pub is_logged: bool,
}

impl Alert {
    pub fn limit(&self) -> Limit {
        self.kind.limit
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Alerts {
    pub all: Vec<Alert>,
    recent: VecDeque<(Kind, Listed)>,
    listed: usize,
    /// Whether a transaction was left out for want of room.
    is_cut: bool,
    /// The transactions that were logged before the WAL was judged anew.
    logged: BTreeSet<Lsn>,
}

impl Alerts {
    /// Takes a transaction with its charge: the one that holds it, or any if it passes.
    pub fn add(
        &mut self,
        listed: Listed,
        charge: &Charge,
        author: Option<&Author>,
        window: Option<i64>,
    ) {
        let kind = Kind::of(charge, author);
        let is_recent =
            |earlier: &Listed| window.is_some_and(|it| listed.time.0 - earlier.time.0 <= it);
        if !listed.is_held {
            self.recent.push_back((kind, listed));
            while self.recent.len() > MOST_RECENT
                || self.recent.front().is_some_and(|it| !is_recent(&it.1))
            {
                self.recent.pop_front();
            }
            return;
        }
        let is_full = self.listed >= MOST_LISTED;
        let last = (is_full || window.is_some())
            .then(|| self.all.iter_mut().rev().find(|alert| alert.kind.admits(kind)))
            .flatten();
        if is_full && last.is_some() {
            self.is_cut = true;
            return;
        }
        let mut transactions = vec![];
        self.recent.retain(|(other, earlier)| {
            transactions.extend((kind.admits(*other) && is_recent(earlier)).then_some(*earlier));
            !kind.admits(*other)
        });
        transactions.push(listed);
        self.listed += transactions.len();
        // An accident of another size must not hide in a run.
        let is_alike = |run: &Alert| listed.rows <= charge.most.max(run.largest.saturating_mul(2));
        match last.filter(|run| run.transactions.last().is_some_and(is_recent) && is_alike(run)) {
            Some(run) => {
                run.transactions.extend(transactions);
                run.largest = run.largest.max(listed.rows);
            }
            None => self.all.push(Alert {
                kind,
                relation: charge.table().map(|table| table.name.clone()),
                author: author.cloned(),
                most: charge.most,
                largest: listed.rows,
                transactions,
                is_run: window.is_some(),
                is_logged: self.logged.contains(&listed.lsn),
            }),
        }
    }

    /// Drops the transactions that the slot has left behind, and those that are decided.
    ///
    /// Returns whether the WAL must be judged anew: because there is room again, or because rows that
    /// had filled a window no longer count.
    pub fn prune(&mut self, restart_lsn: Lsn, is_decided: impl Fn(&Listed) -> bool) -> bool {
        let is_open = |it: &Listed| it.lsn >= restart_lsn && !is_decided(it);
        let in_runs = self.all.iter().flat_map(|alert| &alert.transactions);
        let mut counted = in_runs.chain(self.recent.iter().map(|it| &it.1));
        let has_freed_window = counted.any(|it| it.is_counted && is_decided(it));
        self.recent.retain(|(_, listed)| is_open(listed));
        self.all.retain_mut(|alert| {
            alert.transactions.retain(is_open);
            alert.transactions.iter().any(|it| it.is_held)
        });
        self.logged.retain(|&lsn| lsn >= restart_lsn);
        self.listed = self.all.iter().map(|alert| alert.transactions.len()).sum();
        has_freed_window || (self.is_cut && self.listed < MOST_LISTED / 2)
    }

    /// How much it holds, which [`Self::prune`] can only lessen.
    pub fn size(&self) -> usize {
        self.listed + self.recent.len() + self.logged.len()
    }

    /// Keeps only what must not be logged again.
    pub(super) fn emptied(mut self) -> Self {
        let logged =
            self.all.iter().filter(|alert| alert.is_logged).flat_map(|it| &it.transactions);
        self.logged.extend(logged.filter(|it| it.is_held).map(|it| it.lsn));
        Self { logged: self.logged, ..Self::default() }
    }
}
