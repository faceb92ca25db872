//! What the survey has found, for the steps that follow it.

use std::cell::RefCell;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::scratch::{Scratch, SparseArray};

use super::progress::Progress;
use super::scope::Scope;
use super::table::{Alteration, TableHistory};
use crate::decoder::reading::Extent;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::datum::snapshot::Snapshot;
use crate::pg::internals::required::temporary_file::TemporaryFile;

pub fn scratch(catalog: Catalog) -> Scratch {
    Scratch::new(Box::new(TemporaryFile::new(catalog)))
}

#[derive(Clone, Copy)]
pub struct Commit {
    /// The top-level transaction.
    pub xid: Xid,
    pub lsn: Lsn,
    pub time: Timestamp,
    pub is_subject: bool,
}

impl Commit {
    /// Stands for the caller's own transaction, and for what has committed since the snapshot.
    pub const TO_COME: Self =
        Self { xid: 0, lsn: Lsn(u64::MAX), time: Timestamp::INFINITY, is_subject: false };
}

/// The commit of each (sub)transaction that changed one of the tables.
pub struct Commits(RefCell<SparseArray<3>>);

impl Commits {
    pub fn new(catalog: Catalog) -> Self {
        Self(RefCell::new(SparseArray::new(scratch(catalog))))
    }

    pub fn add(&self, writer: Xid, commit: Commit) -> Result<()> {
        let xid = u64::from(commit.xid) << 1 | u64::from(commit.is_subject);
        self.0.borrow_mut().set(writer.into(), [commit.lsn.0, commit.time.0.cast_unsigned(), xid])
    }

    pub fn of(&self, writer: Xid) -> Result<Option<Commit>> {
        let [lsn, time, xid] = self.0.borrow_mut().get(writer.into())?;
        let (time, is_subject) = (Timestamp(time.cast_signed()), xid & 1 == 1);
        Ok((lsn != 0).then_some(Commit { xid: (xid >> 1) as Xid, lsn: Lsn(lsn), time, is_subject }))
    }
}

/// An alteration that was made by a subject, or after a subject had changed the table's rows.
pub struct Incident {
    pub table: usize,
    pub alteration: Alteration,
    pub commit: Commit,
    pub follows_changes: bool,
}

pub struct Past<'a> {
    pub catalog: Catalog<'a>,
    pub scope: Scope,
    /// Shows exactly the transactions that are in `commits` or came before them.
    pub snapshot: Snapshot<'a>,
    pub extent: Extent,
    pub tables: Vec<TableHistory>,
    pub incidents: Vec<Incident>,
    pub commits: Commits,
    /// From the first record of any subject to the last commit of one.
    pub subjects: Option<(Lsn, Lsn)>,
    pub progress: Progress,
}

impl Past<'_> {
    /// `None` if the changes of `writer` are not to be seen. An undo sees the caller's own.
    pub fn commit_of(&self, writer: Xid) -> Result<Option<Commit>> {
        let is_own =
            || matches!(self.scope, Scope::Transactions(_)) && transaction::is_current(writer);
        Ok(self.commits.of(writer)?.or_else(|| is_own().then_some(Commit::TO_COME)))
    }

    /// Fails at the first incident that `is_fatal`.
    pub fn require_none(&self, is_fatal: impl Fn(&Incident) -> bool) -> Result<()> {
        self.incidents.iter().find(|it| is_fatal(it)).map_or(Ok(()), |it| Err(self.refusal(it)))
    }

    fn refusal(&self, incident: &Incident) -> Error {
        let (what, how) = match incident.alteration {
            Alteration::Dropped => ("dropped", "dropped it, which puts no rows in the WAL"),
            Alteration::Truncated => ("truncated", "truncated it, which puts no rows in the WAL"),
            Alteration::Converted => {
                ("altered", "altered a column and rewrote the table, which can change every value")
            }
            Alteration::Filled => ("altered", "rewrote it to add a column"),
            Alteration::ColumnDropped => {
                ("altered", "dropped a column, whose values are not in the WAL")
            }
            Alteration::Reparented | Alteration::Moved => ("altered", "attached or detached it"),
            Alteration::Persistence => ("altered", "made it logged or unlogged"),
        };
        let name = &self.tables[incident.table].definition.name;
        let (reason, who) = match (incident.commit, incident.alteration, &self.scope) {
            (
                Commit { xid, is_subject: true, .. },
                Alteration::Truncated,
                Scope::Transactions(_),
            ) => (format!("it truncated table {name}"), format!("Transaction {xid}")),
            (Commit { xid: 0, .. }, ..) => (
                format!("table {name} was {what}"),
                "This transaction, or one that has just committed,".into(),
            ),
            (Commit { xid, .. }, ..) => {
                (format!("table {name} was {what}"), format!("Transaction {xid}"))
            }
        };
        self.scope.refuse(reason, Some(format!("{who} {how}.")))
    }
}
