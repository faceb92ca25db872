//! The transactions of a period that have undone others, and so may have written to the catalog as no
//! DDL does. Such a transaction may have run DDL of its own as well.

use roaring::RoaringBitmap;
use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, RelFileNode, Xid};
use walgate_core::wal::record::Record;

use super::commits::Commit;
use super::period::Period;
use super::undos::Undo;
use crate::pg::backend::transaction;

#[derive(Default)]
pub struct Rescues {
    /// By top-level transaction: each of its marks.
    marks: FxHashMap<Xid, Vec<Undo>>,
    /// The files that they have created.
    created: FxHashSet<(Xid, RelFileNode)>,
    undone: RoaringBitmap,
}

impl Rescues {
    /// `new_files` are the writes that give a relation another file.
    pub fn read(period: &Period, new_files: impl Iterator<Item = (Lsn, Commit)>) -> Result<Self> {
        let mut found = Self { undone: period.undone()?, ..Self::default() };
        for undo in Undo::marks(period)? {
            found.marks.entry(undo.commit.xid).or_default().push(undo);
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
        self.marks.get(&commit.xid).map_or(0, |marks| marks.partition_point(|it| it.lsn < lsn))
    }

    /// Whether one of a table's `moves` is a rescue of another, or has been undone by one that stands.
    pub fn is_taken_back(&self, commit: Commit, moves: &[Commit]) -> bool {
        let undos = |rescue: Commit, undone: Commit| {
            let marks = self.marks.get(&rescue.xid).into_iter().flatten();
            marks.filter(move |it| it.xids.contains(&undone.xid))
        };
        let is_linked = |&other: &Commit| {
            undos(commit, other).next().is_some()
                || (undos(other, commit).any(|it| it.part.is_some())
                    && !self.undone.contains(other.xid))
        };
        self.undone.contains(commit.xid) || moves.iter().any(is_linked)
    }
}
