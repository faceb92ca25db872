//! Tells which row an undo has put back. To the WAL that is an insert like any other.
//!
//! An undo writes a row as it was before the undone transactions first changed it. So that version is
//! *buried* under its content, and the undo's row is looked up by its own.

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, Xid};
use walgate_core::scratch::{Digest, DigestMap, Position, Scratch};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::commits::Commit;
use super::period::{Period, scratch};
use super::table::TableHistory;
use super::undos::Undo;
use super::values::{Row, Values, unless_lost};
use crate::pg::datum::tuple_store::TupleId;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Grave {
    pub version: TupleId,
    /// The caller's names for the row, and for what it knew of the row then.
    pub row: u64,
    pub state: u64,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Link {
    next: Position,
    grave: Grave,
}

/// An undo goes by its place in `undos`.
pub struct Graves {
    pub undos: Vec<Undo>,
    by_undone: FxHashMap<Xid, Vec<usize>>,
    by_writer: FxHashMap<Xid, Vec<usize>>,
    /// The first link for each content.
    first: DigestMap<i64>,
    links: Scratch,
    /// Each undo with the top-level tables whose rows it may have put back.
    reached: FxHashSet<(usize, Oid)>,
}

impl Graves {
    pub fn new(period: &Period, undos: Vec<Undo>) -> Self {
        let mut by_undone = FxHashMap::<_, Vec<_>>::default();
        let mut by_writer = by_undone.clone();
        for (place, undo) in undos.iter().enumerate() {
            undo.xids.iter().for_each(|&xid| by_undone.entry(xid).or_default().push(place));
            by_writer.entry(undo.commit.xid).or_default().push(place);
        }
        Self {
            undos,
            by_undone,
            by_writer,
            first: DigestMap::new(|| scratch(period.catalog)),
            links: scratch(period.catalog),
            reached: FxHashSet::default(),
        }
    }

    /// The undos of a transaction, of those whose mark is at a position that `matters`.
    pub fn undos_of(&self, commit: Commit, matters: impl Fn(Lsn) -> bool) -> Vec<usize> {
        let all = self.by_undone.get(&commit.xid).into_iter().flatten().copied();
        all.filter(|&undo| matters(self.undos[undo].lsn)).collect()
    }

    /// The undo that a write may be a part of, likewise.
    pub fn author(&self, commit: Commit, lsn: Lsn, matters: impl Fn(Lsn) -> bool) -> Option<usize> {
        let mut own = self.by_writer.get(&commit.xid)?.iter().copied();
        own.find(|&undo| self.undos[undo].lsn > lsn).filter(|&undo| matters(self.undos[undo].lsn))
    }

    /// For each table in which the undone transactions changed or removed a row.
    pub fn note_reach(&mut self, undos: &[usize], table: &TableHistory) {
        self.reached.extend(undos.iter().map(|&undo| (undo, table.schema.root)));
    }

    /// If not, what its transaction has inserted there is new.
    pub fn may_reach(&self, period: &Period, undo: usize, table: &TableHistory) -> Result<bool> {
        Ok(self.reached.contains(&(undo, table.schema.root))
            || !self.undos[undo].earlier_xids(period)?.is_empty())
    }

    pub fn bury(
        &mut self,
        values: &mut Values,
        undos: &[usize],
        row: &Row,
        grave: Grave,
    ) -> Result<()> {
        for &undo in undos {
            let Some(content) = self.content(values, undo, row)? else { continue };
            let next = self.first.with(content, |first| *first as Position)?;
            let link = self.links.add(&Link { next, grave })?;
            self.first.with(content, |first| *first = link as i64)?;
        }
        Ok(())
    }

    /// Takes a grave with the content of an undo's row, and discards those before it that do not `fit`.
    /// Rows that are alike can stand for each other.
    pub fn take(
        &mut self,
        values: &mut Values,
        undo: usize,
        row: &Row,
        mut fits: impl FnMut(Grave) -> Result<bool>,
    ) -> Result<Option<Grave>> {
        if self.first.is_empty() {
            return Ok(None);
        }
        let Some(content) = self.content(values, undo, row)? else { return Ok(None) };
        while let Some(link @ 1..) = self.first.if_present(content, |first| *first as Position)? {
            let Link { next, grave } = self.links.get(link)?;
            self.first.with(content, |first| *first = next as i64)?;
            if fits(grave)? {
                return Ok(Some(grave));
            }
        }
        Ok(None)
    }

    /// Of the columns that the undo could write.
    fn content(&self, values: &mut Values, undo: usize, row: &Row) -> Result<Option<Digest>> {
        let (table, lsn) = (row.table, self.undos[undo].lsn);
        let is_written = |&at: &usize| {
            let origin = &table.origins[at];
            !(table.schema.columns[at].is_generated || origin.is_computed)
                && origin.added_at < lsn
                && table.dropped_at(at, lsn).is_none()
        };
        let digest = values.digest(row, table.schema.stored_columns().filter(is_written));
        Ok(unless_lost(digest)?.map(|digest| digest.wrapping_add(undo as Digest)))
    }
}
