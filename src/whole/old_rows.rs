//! The row that an update or a delete has removed.
//!
//! It is in the WAL from the redo point before the change. Where that WAL is gone, or has no page images,
//! the row may still be on its page, if nothing has pruned it.

use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, RelFileNode, Xid, precedes};
use walgate_core::wal::tuple::FROZEN;

use super::follower::{Follower, Place};
use crate::pg::catalog::Catalog;
use crate::pg::datum::tuple::{OwnedTuple, StoredTuple};
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::pg::xlog::table_pages::TablePages;
use crate::wal::Wal;

/// The WAL is read again for each file that is added. Past this many, all files are followed.
const MOST_FILES: usize = 4;

/// The record of a change.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub catalog: Catalog<'a>,
    /// The subtransaction that wrote it.
    pub xid: Xid,
    pub lsn: Lsn,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// A stream that asks about every update and delete.
    WholeRows,
    /// A stream that asks about those of some tables.
    Rules,
    /// A short reading of recent changes, whose old rows are mostly still on their pages.
    LookAhead,
}

pub struct OldRows {
    pub used_for: Use,
    /// The WAL from here on is retained.
    floor: Lsn,
    /// The redo point before the floor, or as far back as the WAL goes, once that has been wanted.
    earlier: Option<Lsn>,
    pub time_looking_back: Duration,
    /// `None` stands for every file.
    files: Option<FxHashSet<RelFileNode>>,
    follower: Option<Follower>,
    model: TemporaryFile,
    found: OwnedTuple,
}

impl OldRows {
    pub fn new(floor: Lsn, used_for: Use, model: TemporaryFile) -> Self {
        Self {
            used_for,
            floor,
            earlier: None,
            time_looking_back: Duration::ZERO,
            files: (used_for != Use::WholeRows).then(FxHashSet::default),
            follower: None,
            model,
            found: OwnedTuple::default(),
        }
    }

    /// Returns whether the floor has moved.
    #[inline]
    pub fn forget_before(&mut self, floor: Lsn) -> bool {
        if floor <= self.floor {
            return false;
        }
        (self.floor, self.earlier) = (floor, None);
        self.follower.take_if(|follower| follower.position < floor);
        self.follower.iter_mut().for_each(|follower| follower.forget_before(floor));
        true
    }

    #[inline]
    pub fn find(
        &mut self,
        source: Source,
        tables: &mut TablePages,
    ) -> Result<Option<StoredTuple<'_>>> {
        // The follower then has the record's place at hand, unless it would have to start again for its file.
        if self.used_for != Use::LookAhead && self.files.as_ref().is_none_or(|it| !it.is_empty()) {
            self.follower()?.advance(source.lsn)?;
        }
        let Some(place) = self.follower()?.place(source.lsn)? else { return Ok(None) };
        let is_found = match self.used_for {
            Use::LookAhead => {
                self.on_page(source, place, tables)? || {
                    self.add_file(place.0);
                    self.look_back()?;
                    self.in_wal(source.lsn, place)?
                }
            }
            Use::WholeRows | Use::Rules => {
                self.add_file(place.0);
                self.in_wal(source.lsn, place)?
                    || self.on_page(source, place, tables)?
                    || (self.look_back()? && self.in_wal(source.lsn, place)?)
            }
        };
        Ok(is_found.then(|| self.found.as_stored()))
    }

    pub fn floor(&self) -> Lsn {
        self.floor
    }

    /// Where the WAL starts that has an image of each page which is changed after the floor.
    pub fn earlier(&mut self) -> Result<Lsn> {
        if let Some(known) = self.earlier {
            return Ok(known);
        }
        let find = || {
            let wal = Wal::open()?;
            if let Some(redo) = wal.redo_before(self.floor)?.filter(|&redo| redo >= wal.oldest) {
                return Ok(Some(redo));
            }
            let mut scan = wal.scan(wal.oldest..self.floor);
            scan.next_chunk(|_| true)?;
            Ok(scan.read()?.map(|first| first.lsn))
        };
        let found = unless_removed(find())?.flatten();
        Ok(*self.earlier.insert(found.unwrap_or(self.floor).min(self.floor)))
    }

    #[inline]
    fn follower(&mut self) -> Result<&mut Follower> {
        Ok(match &mut self.follower {
            Some(follower) => follower,
            none => {
                none.insert(Follower::new(self.floor, self.files.clone(), self.model.another())?)
            }
        })
    }

    #[inline]
    fn add_file(&mut self, file: RelFileNode) {
        if self.files.as_mut().is_some_and(|files| files.insert(file)) {
            self.files.take_if(|files| files.len() > MOST_FILES);
            self.follower = None;
        }
    }

    #[inline]
    fn in_wal(&mut self, lsn: Lsn, place: Place) -> Result<bool> {
        self.follower()?.advance(lsn)?;
        let Some(follower) = &mut self.follower else { return Ok(false) };
        follower.get(place, lsn, &mut self.found)
    }

    /// The row on the page names its deleter. That tells it from any other that has been at its place,
    /// unless the deleter has emptied the file and filled it again.
    fn on_page(
        &mut self,
        source: Source,
        (file, tid): Place,
        tables: &mut TablePages,
    ) -> Result<bool> {
        let Some(page) = tables.page(source.catalog, file, tid.block)? else { return Ok(false) };
        let is_it = page.writers(tid.offset).is_some_and(|[xmin, xmax]| {
            xmax == source.xid && (xmin == FROZEN || precedes(xmin, xmax))
        });
        Ok(page.tuple(tid.offset).filter(|_| is_it).map(|tuple| self.found.set(tuple)).is_some())
    }

    /// Has the follower start before the floor, in WAL that the server may remove at any moment. Returns
    /// whether it has done so now.
    #[cold]
    fn look_back(&mut self) -> Result<bool> {
        let began = Instant::now();
        let start = self.earlier()?;
        if start == self.floor || self.follower.as_ref().is_some_and(|it| it.start <= start) {
            return Ok(false);
        }
        // Only one has its pages in memory at a time.
        self.follower = None;
        let mut follower = Follower::new(start, self.files.clone(), self.model.another())?;
        match unless_removed(follower.advance(Lsn(self.floor.0 - 1)))? {
            Some(()) => self.follower = Some(follower),
            None => self.earlier = Some(self.floor),
        }
        self.time_looking_back += began.elapsed();
        Ok(true)
    }
}

/// `None` if the WAL was removed or recycled while it was being read.
pub fn unless_removed<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::UnreadableWal(_)) => Ok(None),
        Err(error) if error.sqlstate() == "58P01" => Ok(None),
        result => result.map(Some),
    }
}
