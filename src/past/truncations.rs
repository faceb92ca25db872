//! The subjects' `TRUNCATE`s, each of which counts as a delete of the rows in the file that it dropped.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, RelFileNode};

use super::commits::Commit;
use super::context::Past;
use super::scope::Scope;
use super::table::TableHistory;
use crate::retention::dropped::{Kept, KeptFiles};

#[derive(Clone, Copy)]
pub struct Truncation {
    pub table: usize,
    /// The generation that it ended.
    pub generation: usize,
    pub lsn: Lsn,
    pub commit: Commit,
    pub rows: Removed,
}

/// Where the rows are that a `TRUNCATE` removed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removed {
    Kept(RelFileNode),
    /// There were none, or only those that the same transaction wrote to the WAL.
    Logged,
    Lost,
    /// The table has been unlogged throughout.
    Unlogged,
}

impl Truncation {
    /// In the order of the tables, and then in the WAL's. Their files stay until the transaction ends.
    pub fn all(past: &Past) -> Result<Vec<Self>> {
        Self::by(past, |_, commit| past.period.scope.is_subject(commit))
    }

    /// Likewise, of the transactions that are chosen for a table.
    pub fn by(past: &Past, is_chosen: impl Fn(usize, Commit) -> bool) -> Result<Vec<Self>> {
        let mut found = vec![];
        for (position, table) in past.tables.iter().enumerate() {
            for (generation, next) in table.generations.iter().skip(1).enumerate() {
                if let Some(commit) =
                    next.maker.filter(|&it| next.is_emptied && is_chosen(position, it))
                {
                    let rows = Removed::of(table, generation, commit);
                    found.push(Self { table: position, generation, lsn: next.from, commit, rows });
                }
            }
        }
        let droppers = found.iter().filter(|it| matches!(it.rows, Removed::Kept(_)));
        let kept = KeptFiles::of(past.period.catalog, droppers.map(|it| it.commit.xid))?;
        for truncation in &mut found {
            if let Removed::Kept(file) = truncation.rows {
                truncation.rows = match kept.get(file) {
                    Some(Kept::File) => Removed::Kept(file),
                    Some(Kept::Empty) => Removed::Logged,
                    None => Removed::Lost,
                };
            }
        }
        Ok(found)
    }

    /// As [`Self::all`], and tells each table that has lost rows of this change.
    pub fn note_all(past: &mut Past) -> Result<Vec<Self>> {
        let found = Self::all(past)?;
        for it in found.iter().filter(|it| matches!(it.rows, Removed::Kept(_) | Removed::Lost)) {
            past.tables[it.table].note_change(it.lsn, it.commit);
        }
        Ok(found)
    }

    pub fn require_kept(&self, past: &Past) -> Result<()> {
        if self.rows != Removed::Lost {
            return Ok(());
        }
        let table = &past.tables[self.table];
        let ended = table.generations[self.generation];
        let why = match () {
            _ if !ended.is_logged => "The table was unlogged then.",
            _ if ended.maker == Some(self.commit) => "It had rewritten the table before that.",
            _ => {
                "The table's file was not kept, or has been let go since. It is kept for as long as \
                 walgate.keep says, with walgate in shared_preload_libraries."
            }
        };
        let (name, xid) = (&table.schema.name, self.commit.xid);
        let reason = match past.period.scope {
            Scope::Transactions(_) => format!("it truncated table {name}"),
            _ => format!("table {name} was truncated"),
        };
        let detail =
            format!("Transaction {xid} truncated it, which puts no rows in the WAL. {why}");
        Err(past.refuse(reason, Some(detail)))
    }
}

impl Removed {
    /// Before it is known which files are kept.
    fn of(table: &TableHistory, generation: usize, commit: Commit) -> Self {
        let ended = table.generations[generation];
        let began_empty = ended.is_emptied || generation == 0;
        match () {
            _ if table.generations.iter().all(|it| !it.is_logged) => Self::Unlogged,
            _ if !ended.is_logged => Self::Lost,
            _ if began_empty && ended.maker == Some(commit) => Self::Logged,
            _ if ended.file == table.generations[generation + 1].file => Self::Lost,
            _ => Self::Kept(ended.file),
        }
    }
}
