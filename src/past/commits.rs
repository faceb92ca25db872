//! Which top-level transaction each subtransaction belongs to, and when that committed.
//!
//! It goes by the commit records, since the server may have forgotten an old transaction's status.

use rustc_hash::FxHashSet;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Timestamp, Xid};
use walgate_core::scratch::{Scratch, SparseArray};
use walgate_core::wal::index::Summary;
use walgate_core::wal::record::{Outcome, Record};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::wal::Wal;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Commit {
    /// The top-level transaction.
    pub xid: Xid,
    pub lsn: Lsn,
    pub time: Timestamp,
    /// Whether this is only its PREPARE.
    pub is_prepare: bool,
}

impl Commit {
    /// Stands for the caller's own transaction.
    pub const OWN: Self =
        Self { xid: 0, lsn: Lsn(u64::MAX), time: Timestamp::INFINITY, is_prepare: false };

    pub fn is_own(self) -> bool {
        self.xid == 0
    }
}

/// All zero for a subtransaction whose ending has not been read.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    lsn: u64,
    time: i64,
    xid: Xid,
    is_commit: u16,
    /// Whether every chunk that may have its ending has been read.
    is_settled: u16,
}

/// The commits and PREPAREs from one position on. A chunk's are read when one of them is first asked for.
pub struct Commits {
    since: Lsn,
    entries: SparseArray<Entry>,
    /// Where each chunk that has been read ends.
    read: FxHashSet<Lsn>,
}

impl Commits {
    pub fn new(since: Lsn, scratch: Scratch) -> Self {
        Self { since, entries: SparseArray::new(scratch), read: FxHashSet::default() }
    }

    pub fn of(&mut self, wal: &Wal, writer: Xid) -> Result<Option<Commit>> {
        let mut entry = self.entries.get(writer.into())?;
        if entry.is_commit == 0 && entry.is_settled == 0 {
            self.search(wal, writer)?;
            entry = Entry { is_settled: 1, ..self.entries.get(writer.into())? };
            self.entries.set(writer.into(), &entry)?;
        }
        Ok((entry.lsn != 0).then_some(Commit {
            xid: entry.xid,
            lsn: Lsn(entry.lsn),
            time: Timestamp(entry.time),
            is_prepare: entry.is_commit == 0,
        }))
    }

    fn search(&mut self, wal: &Wal, writer: Xid) -> Result<()> {
        let mut scan = wal.scan(self.since..wal.end);
        while scan.next_chunk(|summary: &Summary| summary.ended.contains(writer))? {
            if !self.read.insert(scan.chunk_end()) {
                continue;
            }
            while let Some(record) = scan.read()? {
                let Record::End(ending) = record.record else { continue };
                let entry = Entry {
                    lsn: record.lsn.0,
                    time: ending.time.0,
                    xid: ending.xid,
                    is_commit: (ending.outcome == Outcome::Commit).into(),
                    is_settled: 0,
                };
                for xid in ending.xids().filter(|_| ending.outcome != Outcome::Abort) {
                    if self.entries.get(xid.into())?.is_commit == 0 {
                        self.entries.set(xid.into(), &entry)?;
                    }
                }
            }
        }
        Ok(())
    }
}
