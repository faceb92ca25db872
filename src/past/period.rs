//! The stretch of WAL that a call is about: that of every transaction from one commit to now.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Xid, oldest, precedes};
use walgate_core::scratch::Scratch;
use walgate_core::wal::heap::Block;
use walgate_core::wal::mark::{Mark, Part};
use walgate_core::wal::record::{Outcome, Record};

use super::commits::{Commit, Commits};
use super::gaps::Gaps;
use super::scope::Scope;
use crate::pg::backend::{transaction, worker};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::schema::default_tablespace;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::tuple_store::TupleStore;
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::pg::slot::wal;
use crate::wal::{Progress, Wal};

pub fn scratch(catalog: Catalog) -> Scratch {
    Scratch::new(Box::new(TemporaryFile::new(catalog)))
}

/// A snapshot, with WAL that has the commit of every transaction that it shows.
pub struct Now<'a> {
    pub snapshot: Snapshot<'a>,
    pub wal: Wal,
}

impl<'a> Now<'a> {
    pub fn take(catalog: Catalog<'a>) -> Result<Self> {
        Self::at(Snapshot::take(catalog))
    }

    pub fn at(snapshot: Snapshot<'a>) -> Result<Self> {
        wal::flush();
        Ok(Self { snapshot, wal: Wal::open()? })
    }
}

pub struct Period<'a> {
    pub catalog: Catalog<'a>,
    pub scope: Scope,
    pub snapshot: Snapshot<'a>,
    pub wal: Wal,
    pub database: Oid,
    /// No transaction of the period has a record before this.
    pub start: Lsn,
    pub landmarks: Landmarks,
    /// The versions of rows that have been set aside.
    pub tuples: RefCell<TupleStore>,
    pub progress: Progress,
    pub gaps: Gaps,
    commits: RefCell<Commits>,
    /// Records come in runs by one writer.
    last_asked: Cell<(Xid, Option<Commit>)>,
}

/// This database's records that change how others are to be read.
#[derive(Default)]
pub struct Landmarks {
    /// Each move of the database, with the tablespace that it left.
    moves: Vec<(Lsn, Oid)>,
    /// The transactions that rewrote a mapped catalog.
    pub remappers: RoaringBitmap,
    pub emptied: Vec<(Lsn, Xid, RelFileNode)>,
    /// The transaction that created the database.
    pub creator: Option<Xid>,
    pub undos: Vec<UndoMark>,
}

/// A subtransaction's word that it has undone others. It counts only if that commits.
pub struct UndoMark {
    pub lsn: Lsn,
    pub writer: Xid,
    pub xids: Vec<Xid>,
    pub part: Option<Part>,
}

impl Landmarks {
    fn read(wal: &Wal, start: Lsn, own_database: Oid) -> Result<Self> {
        let mut found = Self::default();
        let mut scan = wal.scan(start..wal.end);
        while scan.next_chunk(|chunk| chunk.has_landmark)? {
            while let Some(it) = scan.read()? {
                match it.record {
                    Record::DatabaseMoved { database, from } if database == own_database => {
                        found.moves.push((it.lsn, from));
                    }
                    Record::RelationMap { database } if database == own_database => {
                        found.remappers.insert(it.xid);
                    }
                    Record::FileEmptied { database, file } if database == own_database => {
                        found.emptied.push((it.lsn, it.xid, file));
                    }
                    Record::DatabaseCreated { database } if database == own_database => {
                        found.creator = Some(it.xid);
                    }
                    Record::Mark(content) => {
                        if let Some((xids, part)) = Mark::parse(content).and_then(Mark::into_undone)
                        {
                            found.undos.push(UndoMark { lsn: it.lsn, writer: it.xid, xids, part });
                        }
                    }
                    _ => {}
                }
            }
        }
        Ok(found)
    }
}

/// The undos that a plan has taken into account.
#[derive(Clone, Serialize, Deserialize)]
pub struct KnownUndos {
    /// No other has its mark before this.
    start: Lsn,
    /// Where their marks are.
    marks: Vec<Lsn>,
}

impl KnownUndos {
    /// Whether another has committed that undoes one of `xids`, in whole or in part. `None` if the WAL does
    /// not reach back far enough to tell.
    pub fn are_outdated(&self, xids: &BTreeSet<Xid>) -> Result<Option<bool>> {
        wal::flush();
        let mut wal = Wal::open()?;
        let reach = wal.reach_for(|wal| Ok((wal.oldest <= self.start).then_some(())))?;
        if reach.is_none() || wal.end < self.start {
            return Ok(None);
        }
        let undos = Landmarks::read(&wal, self.start, worker::this_database())?.undos;
        Ok(Some(undos.iter().any(|it| {
            it.xids.iter().any(|xid| xids.contains(xid))
                && !self.marks.contains(&it.lsn)
                && (transaction::is_current(it.writer) || transaction::has_committed(it.writer))
        })))
    }
}

impl<'a> Period<'a> {
    /// It has the transactions that commit from `first_commit` on. None of those began before `floor`.
    pub fn new(now: Now<'a>, scope: Scope, first_commit: Lsn, floor: Lsn) -> Result<Self> {
        let Now { snapshot, wal } = now;
        let catalog = snapshot.catalog;
        let writers = wal.oldest_ended(first_commit)?.into_iter().chain(transaction::own_xid());
        let start = match oldest(writers) {
            Some(oldest) => wal.start_of(oldest, floor..first_commit)?.unwrap_or(floor).max(floor),
            None => first_commit,
        };
        let database = worker::this_database();
        Ok(Self {
            catalog,
            scope,
            snapshot,
            database,
            start,
            landmarks: Landmarks::read(&wal, start, database)?,
            tuples: RefCell::new(TupleStore::new(scratch(catalog))),
            progress: Progress::start(),
            gaps: Gaps::default(),
            commits: RefCell::new(Commits::new(first_commit, scratch(catalog))),
            last_asked: Cell::new((0, None)),
            wal,
        })
    }

    /// The commit or PREPARE of a subtransaction. `None` unless that is in the period, and the snapshot
    /// shows any commit. The caller's own changes have [`Commit::OWN`].
    #[inline]
    pub fn ending_of(&self, writer: Xid) -> Result<Option<Commit>> {
        if self.last_asked.get().0 != writer {
            self.last_asked.set((writer, self.look_up(writer)?));
        }
        Ok(self.last_asked.get().1)
    }

    fn look_up(&self, writer: Xid) -> Result<Option<Commit>> {
        if writer == 0 {
            return Ok(None);
        } else if transaction::is_current(writer) {
            return Ok(Some(Commit::OWN));
        }
        let found = self.commits.borrow_mut().of(&self.wal, writer)?;
        Ok(found.filter(|it| it.is_prepare || self.snapshot.has_ended(it.xid)))
    }

    /// As [`Self::ending_of`], without a PREPARE.
    #[inline]
    pub fn commit_of(&self, writer: Xid) -> Result<Option<Commit>> {
        Ok(self.ending_of(writer)?.filter(|it| !it.is_prepare))
    }

    /// As [`Self::commit_of`], for a subject.
    #[inline]
    pub fn subject_of(&self, writer: Xid) -> Result<Option<Commit>> {
        Ok(self.commit_of(writer)?.filter(|&it| self.scope.is_subject(it)))
    }

    /// The file of a block of this database or of a shared catalog, under the name that it has now.
    #[inline]
    pub fn file_of(&self, block: &Block, lsn: Lsn) -> Option<RelFileNode> {
        [self.database, 0].contains(&block.database).then(|| self.moved(block.file, lsn))
    }

    /// The name that a file of this database has after the moves that follow `lsn`.
    #[inline]
    pub fn moved(&self, file: RelFileNode, lsn: Lsn) -> RelFileNode {
        match self.landmarks.moves.iter().find(|(at, _)| *at > lsn) {
            Some((_, from)) if *from == file.tablespace => {
                RelFileNode { tablespace: default_tablespace(), ..file }
            }
            _ => file,
        }
    }

    /// No transaction that the snapshot does not show has a record before this.
    pub fn unseen_from(&self) -> Result<Lsn> {
        let found = self.wal.start_of(self.snapshot.xmin(), self.start..self.wal.end)?;
        Ok(found.unwrap_or(self.start))
    }

    pub fn known_undos(&self) -> Result<KnownUndos> {
        let mut known = KnownUndos { start: self.unseen_from()?, marks: vec![] };
        for mark in self.landmarks.undos.iter().filter(|it| it.lsn >= known.start) {
            known.marks.extend(self.commit_of(mark.writer)?.map(|_| mark.lsn));
        }
        Ok(known)
    }

    /// Whether a transaction has committed that the snapshot does not show. With `only_ddl`, only one that
    /// has changed the catalog counts.
    pub fn has_missed_commits(&self, only_ddl: bool) -> Result<bool> {
        wal::flush();
        let (wal, xmin) = (Wal::open()?, self.snapshot.xmin());
        let start = self.unseen_from()?;
        if start < wal.oldest {
            return Ok(true);
        }
        let mut scan = wal.scan(start..wal.end);
        while scan.next_chunk(|chunk| {
            (chunk.has_ddl || !only_ddl)
                && chunk.ended.iter().any(|(_, last)| !precedes(last, xmin))
        })? {
            while let Some(it) = scan.read()? {
                if let Record::End(ending) = it.record
                    && ending.outcome == Outcome::Commit
                    && !(only_ddl && ending.invalidations.is_empty())
                    && !self.snapshot.has_ended(ending.xid)
                {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The transactions that have undone others.
    pub fn rescuers(&self) -> Result<RoaringBitmap> {
        let commits = self.landmarks.undos.iter().map(|it| self.commit_of(it.writer));
        commits.filter_map(|commit| commit.map(|it| Some(it?.xid)).transpose()).collect()
    }

    /// The transactions that have been undone whole, by one that has not been undone itself.
    pub fn undone(&self) -> Result<RoaringBitmap> {
        let mut undone = RoaringBitmap::new();
        for mark in self.landmarks.undos.iter().rev().filter(|it| it.part.is_none()) {
            if self.commit_of(mark.writer)?.is_some_and(|undo| !undone.contains(undo.xid)) {
                undone.extend(&mark.xids);
            }
        }
        Ok(undone)
    }
}
