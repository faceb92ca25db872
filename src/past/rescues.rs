//! The transactions of a period that have undone others, and so may have written to the catalog as no
//! DDL does. Such a transaction may have run DDL of its own as well.

use roaring::RoaringBitmap;
use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, RelFileNode, Xid};
use walgate_core::wal::record::Record;

use super::commits::Commit;
use super::period::Period;
use crate::pg::backend::transaction;

#[derive(Default)]
pub struct Rescues {
    /// By top-level transaction: each of its marks, with the transactions that this names.
    marks: FxHashMap<Xid, Vec<(Lsn, Vec<Xid>)>>,
    /// The files that they have created.
    created: FxHashSet<(Xid, RelFileNode)>,
    undone: RoaringBitmap,
}

impl Rescues {
    /// `new_files` are the writes that give a relation another file.
    pub fn read(period: &Period, new_files: impl Iterator<Item = (Lsn, Commit)>) -> Result<Self> {
        let mut found = Self { undone: period.undone()?, ..Self::default() };
        let landmarks = &period.landmarks;
        for ((writer, xids), &lsn) in landmarks.undos.iter().zip(&landmarks.undo_lsns) {
            if let Some(commit) = period.commit_of(*writer)? {
                found.marks.entry(commit.xid).or_default().push((lsn, xids.clone()));
            }
        }
        let mut last = FxHashMap::default();
        for (lsn, commit) in new_files.filter(|(_, commit)| found.has(*commit)) {
            last.entry(commit.xid).and_modify(|it| *it = lsn.max(*it)).or_insert(lsn);
        }
        for (xid, until) in last {
            let top = if xid == 0 { transaction::own_xid().unwrap_or(xid) } else { xid };
            let start = period.wal.start_of(top, period.start..until)?.unwrap_or(period.start);
            let mut scan = period.wal.scan(start.max(period.start)..until);
            while scan.next_chunk(|_| true)? {
                while let Some(it) = scan.read()? {
                    if let Record::FileCreated { database, file } = it.record
                        && database == period.database
                        && period.commit_of(it.xid)?.is_some_and(|commit| commit.xid == xid)
                    {
                        found.created.insert((xid, period.moved(file, it.lsn)));
                    }
                }
            }
        }
        Ok(found)
    }

    pub fn has(&self, commit: Commit) -> bool {
        self.marks.contains_key(&commit.xid)
    }

    /// Whether a relation that gets `file` from this transaction gets one that it has had before.
    pub fn is_return(&self, commit: Commit, file: RelFileNode) -> bool {
        self.has(commit) && !self.created.contains(&(commit.xid, file))
    }

    /// How many marks the transaction has written before `lsn`. One follows each rescue's writes.
    pub fn marks_before(&self, commit: Commit, lsn: Lsn) -> usize {
        self.marks.get(&commit.xid).map_or(0, |marks| marks.partition_point(|(at, _)| *at < lsn))
    }

    pub fn undoes(&self, rescue: Commit, other: Commit) -> bool {
        self.marks.get(&rescue.xid).into_iter().flatten().any(|(_, xids)| xids.contains(&other.xid))
    }

    /// Whether it has been undone, by a rescue that stands.
    pub fn is_undone(&self, commit: Commit) -> bool {
        self.undone.contains(commit.xid)
    }
}
