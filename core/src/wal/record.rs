//! A WAL record, parsed once into what walgate needs of it.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use super::heap::HeapRecord;
use crate::model::{Lsn, Oid, RelFileNode, Timestamp, Xid};

#[derive(Clone, Copy)]
pub enum Record<'a> {
    Heap(HeapRecord<'a>),
    /// A `TRUNCATE`, which has a record of its own only at `wal_level = logical`.
    Truncate {
        database: Oid,
        tables: &'a [Oid],
    },
    /// A file is cut to nothing: by `VACUUM`, or by a `TRUNCATE` in the transaction that made the file.
    FileEmptied {
        database: Oid,
        file: RelFileNode,
    },
    FileCreated {
        database: Oid,
        file: RelFileNode,
    },
    End(Ending<'a>),
    Checkpoint(Checkpoint),
    RunningXacts(RunningXacts),
    /// The content of a transactional logical message that has walgate's prefix.
    Message {
        database: Oid,
        content: &'a [u8],
    },
    /// The content of a [`super::mark::Mark`].
    Mark(&'a [u8]),
    /// The content of an author's mark, which [`super::mark::author`] parses.
    Author(&'a [u8]),
    /// The mark of `walgate.expect`.
    Expect {
        database: Oid,
    },
    /// A mapped catalog, such as `pg_class`, gets another file when this transaction commits.
    RelationMap {
        database: Oid,
    },
    DatabaseCreated {
        database: Oid,
    },
    /// `ALTER DATABASE … SET TABLESPACE`, which moves every file of the default tablespace.
    DatabaseMoved {
        database: Oid,
        from: Oid,
    },
    /// The server starts with other settings, among which `wal_level` may be.
    ParameterChange {
        is_minimal: bool,
    },
    /// At `wal_level = logical`, this precedes each change to a row of the catalog.
    NewCommandId,
    /// The server may give out the oids before this one.
    NextOid(Oid),
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Commit,
    Abort,
    Prepare,
}

/// A commit, an abort or a PREPARE.
#[derive(Clone, Copy)]
pub struct Ending<'a> {
    pub outcome: Outcome,
    /// Whether it is a COMMIT PREPARED or a ROLLBACK PREPARED.
    pub was_prepared: bool,
    pub xid: Xid,
    /// Those that were not rolled back.
    pub subtransactions: &'a [Xid],
    /// Below `wal_level = logical`, it is 0 unless the transaction has changed the catalog.
    pub database: Oid,
    /// By this server's clock.
    pub time: Timestamp,
    pub invalidations: &'a [Invalidation],
    pub dropped_files: &'a [RelFileLocator],
}

impl Ending<'_> {
    pub fn xids(&self) -> impl Iterator<Item = Xid> + Clone {
        [self.xid].into_iter().chain(self.subtransactions.iter().copied())
    }

    /// The relations whose entries in the catalog it changes.
    pub fn invalidated_relations(&self) -> impl Iterator<Item = Oid> {
        const SHAREDINVALRELCACHE_ID: i8 = -2;
        let messages = self.invalidations.iter();
        messages.filter(|it| it.id == SHAREDINVALRELCACHE_ID).map(|it| it.relation)
    }
}

/// A `SharedInvalidationMessage`, read as one for the relcache.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Invalidation {
    id: i8,
    _database: Oid,
    relation: Oid,
    _rest: u32,
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RelFileLocator {
    pub tablespace: Oid,
    pub database: Oid,
    pub number: Oid,
}

impl RelFileLocator {
    pub fn file(self) -> RelFileNode {
        RelFileNode { tablespace: self.tablespace, number: self.number }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    /// Each page's first change after this point is logged with the page's image.
    pub redo: Lsn,
    /// No commit before the redo point has a later time.
    pub time: Timestamp,
    /// Every transaction that wrote before the redo point has an earlier xid.
    pub next_xid: Xid,
    /// As in [`Record::NextOid`].
    pub next_oid: Oid,
    pub has_full_page_writes: bool,
    /// If so, only prepared transactions are open.
    pub is_shutdown: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct RunningXacts {
    /// All transactions before this one have ended.
    pub oldest: Xid,
    /// No transaction from this one on has written anything yet.
    pub next_xid: Xid,
}
