//! The tables that a slot's subscription has been told of. It drops the changes to any other.

use std::time::Duration;

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::directory::SlotDirectory;
use super::envelope;
use super::unflushed::ROSTER;
use crate::error::Result;
use crate::model::{Lsn, Oid, TableName, Timestamp, Xid};

/// What the connections of one subscription have in common. A refresh does not name its slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    pub role: Oid,
    pub application_name: Vec<u8>,
    /// Empty for a Unix socket.
    pub address: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub oid: Oid,
    pub name: TableName,
    /// Whether it still existed when it was last found unpublished, so that it may have missed writes.
    pub may_have_gap: bool,
    /// The WAL's end when a refresh first found it gone. Later changes to it are not published.
    pub gone_since: Option<Lsn>,
}

/// What a stream that has ended with an error needs in order to go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Need {
    Refresh,
    Approval,
    Publication,
    Values,
}

impl Need {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refresh => "needs-refresh",
            Self::Approval => "needs-approval",
            Self::Publication => "needs-publication",
            Self::Values => "needs-values",
        }
    }
}

/// The transaction at which the stream last stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub need: Need,
    pub xid: Xid,
    pub lsn: Lsn,
    pub time: Timestamp,
}

/// A table that a refresh has added. The refresh may have failed, which the publisher is not told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trial {
    pub table: Oid,
    /// The first transaction with a change to it.
    pub sent: Option<Delivery>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub xid: Xid,
    pub lsn: Lsn,
    pub reader: u32,
    pub server_start: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The subscription that last read the slot. `None` while its refreshes are not followed.
    pub peer: Option<Peer>,
    pub tables: Vec<Entry>,
    /// Whether those are only what was published when a promoted server first served it.
    pub is_assumed: bool,
    /// Whether the subscription came from another server, and this one does not go on where it had come to.
    pub has_gap: bool,
    pub trials: Vec<Trial>,
    /// Those of the tables that the stream has seen leave its publications.
    pub lapsed: Vec<Oid>,
    /// The publications that the subscription last read with.
    pub publications: Vec<Vec<u8>>,
    /// Those that it has left, each with the WAL's end at that time.
    pub left: Vec<(Vec<u8>, Lsn)>,
    /// What the last few subscriptions have been told that may yet turn out to be the slot's own.
    pub answers: Vec<(Peer, Vec<Entry>)>,
    /// The process that served the last refresh to add a table, and when.
    pub refresh: Option<(u32, Timestamp)>,
    /// The tables for which a person has let the stream go on, each with the WAL's end at that time.
    pub accepted: Vec<(Oid, Lsn)>,
    pub stop: Option<Stop>,
}

impl Roster {
    /// `None` if the slot has none. A damaged one lists no table, so the stream asks for a refresh.
    pub fn read(directory: &SlotDirectory) -> Result<Option<Self>> {
        let damaged = |_| Self { peer: Some(Peer::default()), ..Self::default() };
        Ok(directory.read(ROSTER.name())?.map(|it| envelope::open(&it).unwrap_or_else(damaged)))
    }

    /// Changes it durably, in turn with other processes.
    pub fn update<R>(
        directory: &SlotDirectory,
        sleep: impl Fn(Duration),
        change: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let _turn = ROSTER.lock(directory, sleep)?;
        let before = Self::read(directory)?.unwrap_or_default();
        let mut after = before.clone();
        let outcome = change(&mut after)?;
        if after != before {
            directory.replace(ROSTER.name(), &envelope::seal(&after))?;
        }
        Ok(outcome)
    }

    pub fn note_answer(&mut self, peer: &Peer, tables: &[Entry]) {
        const MOST_ANSWERS: usize = 8;
        self.answers.retain(|(asker, _)| asker != peer);
        self.answers.insert(0, (peer.clone(), tables.into()));
        self.answers.truncate(MOST_ANSWERS);
    }

    /// For a reader that starts when the WAL ends at `end`. Returns whether all its publications are new.
    pub fn note_publications(&mut self, names: &[Vec<u8>], end: Lsn) -> bool {
        let former = std::mem::replace(&mut self.publications, names.into());
        let are_new = !former.iter().any(|name| names.contains(name));
        self.left.extend(former.into_iter().map(|name| (name, end)));
        self.left.retain(|(name, _)| !names.contains(name));
        are_new
    }

    /// For the slot's first reader, or the first with these publications.
    pub fn take_answer(&mut self, peer: &Peer) -> Option<Vec<Entry>> {
        let mut answers = std::mem::take(&mut self.answers).into_iter();
        answers.find(|(asker, _)| asker == peer).map(|(_, tables)| tables)
    }

    pub fn add(&mut self, tables: Vec<Entry>) {
        let known = FxHashSet::from_iter(self.tables.iter().map(|it| it.oid));
        self.tables.extend(tables.into_iter().filter(|it| !known.contains(&it.oid)));
    }

    /// For a refresh that leaves the subscription with these tables, if it succeeds.
    pub fn note_refresh(&mut self, tables: Vec<Entry>, is_pending: impl Fn(Lsn) -> bool) {
        self.trials.retain(|it| it.sent.is_none_or(|sent| is_pending(sent.lsn)));
        let mut proven = FxHashSet::from_iter(self.tables.iter().map(|it| it.oid));
        self.trials.iter().for_each(|it| _ = proven.remove(&it.table));
        let unproven = tables.iter().filter(|it| !proven.contains(&it.oid));
        self.trials = unproven.map(|it| Trial { table: it.oid, sent: None }).collect();
        (self.tables, self.is_assumed) = (tables, false);
        self.answers.clear();
    }

    pub fn note_lapses(&mut self, tables: &[Oid]) {
        let lapsed = FxHashSet::from_iter(self.lapsed.iter().chain(tables).copied());
        self.lapsed =
            self.tables.iter().map(|it| it.oid).filter(|it| lapsed.contains(it)).collect();
    }

    /// Whether the subscription has had the table all through a time in which it was not published, and
    /// which has ended at `lsn`. One that is on trial may have been copied since.
    pub fn has_kept_lapsed(&self, table: Oid, lsn: Lsn) -> bool {
        let is_older = |trial: &Trial| trial.sent.is_some_and(|sent| sent.lsn < lsn);
        self.lapsed.contains(&table)
            && self.tables.iter().any(|it| it.oid == table)
            && self.trials.iter().all(|it| it.table != table || is_older(it))
    }

    /// For a change to `table` that is being sent. `is_first` says that its reader has sent no other
    /// transaction's.
    ///
    /// A refresh fails if the subscriber lacks a table. It then also fails at that table's first change, and
    /// asks for that again. Once the table is there it would drop the change, so the refresh must be repeated.
    pub fn note_delivery(
        &mut self,
        table: Oid,
        delivery: Delivery,
        is_first: bool,
        is_pending: impl Fn(Lsn) -> bool,
    ) {
        self.trials.retain(|it| it.sent.is_none_or(|sent| is_pending(sent.lsn)));
        let Some(trial) = self.trials.iter_mut().find(|it| it.table == table) else { return };
        match trial.sent {
            Some(sent) if sent.xid != delivery.xid || sent.reader == delivery.reader => {}
            Some(sent) if is_first && sent.server_start == delivery.server_start => {
                let unproven = FxHashSet::from_iter(self.trials.drain(..).map(|it| it.table));
                self.tables.retain(|it| !unproven.contains(&it.oid));
            }
            _ => trial.sent = Some(delivery),
        }
    }

    /// A connection that walgate itself ends shows nothing about a refresh.
    pub fn note_stop(&mut self, stop: Stop, is_pending: impl Fn(Lsn) -> bool) {
        self.stop = Some(stop);
        self.trials.iter_mut().for_each(|it| _ = it.sent.take_if(|sent| is_pending(sent.lsn)));
    }

    pub fn accepts(&self, table: Oid, commit: Lsn) -> bool {
        self.accepted.iter().any(|&(oid, through)| oid == table && commit <= through)
    }
}
