//! The tables that a slot's subscription has been told of. It drops the changes to any other.

use std::time::Duration;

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
}

impl Need {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Refresh => "needs-refresh",
            Self::Approval => "needs-approval",
            Self::Publication => "needs-publication",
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    /// The subscription that last read the slot. `None` while its refreshes are not followed.
    pub peer: Option<Peer>,
    pub tables: Vec<Entry>,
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

    pub fn accepts(&self, table: Oid, commit: Lsn) -> bool {
        self.accepted.iter().any(|&(oid, through)| oid == table && commit <= through)
    }
}
