//! Follows the WAL, which keeps its index current, to learn in which databases something has committed.

use std::collections::BTreeMap;
use std::time::Instant;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Xid, precedes};
use walgate_core::wal::index::{Builder, Summary};

use crate::pg::catalog::databases;
use crate::pg::slot::wal;
use crate::wal::Wal;

/// The most WAL that one step reads, so that the launcher soon gets back to its other work.
const STEP_BYTES: u64 = 32 << 20;

/// Stands for the settings of all databases, which are in a shared catalog.
const SETTINGS: Oid = 0;

#[derive(Default)]
pub struct Activity {
    position: Lsn,
    /// The end of the WAL when a step last reached it.
    seen: Lsn,
    /// The newest transaction that may have written to each database.
    writers: BTreeMap<Oid, Xid>,
    commits: BTreeMap<Oid, Instant>,
}

impl Activity {
    /// When a commit was last seen that may concern the database.
    pub fn last_commit(&self, database: Oid) -> Option<Instant> {
        self.commits.get(&database).copied()
    }

    pub fn last_change_of_settings(&self) -> Option<Instant> {
        self.last_commit(SETTINGS)
    }

    pub fn databases(&self) -> impl Iterator<Item = Oid> {
        self.commits.keys().copied().filter(|&database| database != SETTINGS)
    }

    pub fn forget(&mut self, database: Oid) {
        self.writers.remove(&database);
        self.commits.remove(&database);
    }

    /// Returns whether it has reached the end of the WAL.
    pub fn step(&mut self) -> Result<bool> {
        if wal::end() == self.seen {
            return Ok(true);
        }
        let wal = Wal::open()?;
        self.position = self.position.max(crate::wal::oldest()?);
        // The summary of the chunk that was last seen has what came before `position` too.
        let mut scan = wal.scan(self.position..wal.end);
        if scan.next_chunk(|_| true)? {
            let mut rest = Builder::default();
            while let Some(it) = scan.read()? {
                rest.add((it.lsn, it.end), it.xid, &it.record);
            }
            self.note(&rest.finish());
        }
        let start = self.position;
        let end = wal.end.min(Lsn(start.0 + STEP_BYTES));
        wal.scan(start..end).next_chunk(|summary| {
            let is_new = summary.start >= start;
            if is_new {
                self.note(summary);
            }
            !is_new
        })?;
        if end == wal.end {
            self.seen = end;
        }
        Ok(end == wal.end)
    }

    /// Below `wal_level = logical` a commit does not name its database. So it counts for each one that
    /// its own transaction, or a later one, has written to.
    fn note(&mut self, summary: &Summary) {
        self.position = self.position.max(summary.end);
        let later = |a, b| if precedes(a, b) { b } else { a };
        let bounds = |(first, last)| [first, last];
        if let Some(newest) = summary.writers.iter().flat_map(bounds).reduce(later) {
            let settings_file = databases::settings_file();
            for &((database, file), _) in &summary.files {
                if database != SETTINGS || file == settings_file {
                    let writer = self.writers.entry(database).or_insert(newest);
                    *writer = later(*writer, newest);
                }
            }
        }
        let earlier = |a, b| if precedes(a, b) { a } else { b };
        let Some(oldest) = summary.ended.iter().flat_map(bounds).reduce(earlier) else { return };
        // An xid that is this old has ended, and would soon compare as a new one.
        self.writers.retain(|_, writer| !precedes(writer.wrapping_add(1 << 30), oldest));
        let now = Instant::now();
        let concerned = self.writers.iter().filter(|(_, writer)| !precedes(**writer, oldest));
        self.commits.extend(concerned.map(|(&database, _)| (database, now)));
    }
}
