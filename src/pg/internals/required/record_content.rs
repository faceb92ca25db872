//! The content of commit, abort, truncate and message records, for reading the WAL with no decoding.

use pgrx::pg_sys;
use walgate_core::model::{Oid, Xid};
use walgate_core::note;

use super::record::{Record, RecordKind};
use crate::pg::decode::txn::invalidated_relations;

/// A commit or an abort, of a prepared transaction too.
pub struct Ending<'a> {
    pub xid: Xid,
    subtransactions: &'a [Xid],
    invalidations: &'a [pg_sys::SharedInvalidationMessage],
    /// For a commit, its database.
    pub committed_in: Option<Oid>,
}

impl Ending<'_> {
    /// The relations whose catalog entries a commit changes.
    pub fn invalidated_relations(&self) -> impl Iterator<Item = Oid> {
        invalidated_relations(self.invalidations)
    }

    pub fn xids(&self) -> impl Iterator<Item = Xid> {
        [self.xid].into_iter().chain(self.subtransactions.iter().copied())
    }
}

impl<'a> Record<'a> {
    #[inline]
    pub fn ending(self) -> Option<Ending<'a>> {
        if !matches!(self.kind(), RecordKind::End | RecordKind::Outcome) {
            return None;
        }
        let (info, data) = (self.header.xl_info, self.data.as_ptr().cast_mut());
        // SAFETY: the record is of the kind that each function parses. They only read it, and point
        // into it for the subtransactions.
        unsafe {
            let mut invalidations = &[][..];
            let (prepared, first, count, committed_in) =
                match u32::from(info) & pg_sys::XLOG_XACT_OPMASK {
                    pg_sys::XLOG_XACT_COMMIT | pg_sys::XLOG_XACT_COMMIT_PREPARED => {
                        let mut it = pg_sys::xl_xact_parsed_commit::default();
                        pg_sys::ParseCommitRecord(info, data.cast(), &mut it);
                        if it.nmsgs > 0 {
                            invalidations = std::slice::from_raw_parts(it.msgs, it.nmsgs as usize);
                        }
                        (it.twophase_xid, it.subxacts, it.nsubxacts, Some(it.dbId.to_u32()))
                    }
                    _ => {
                        let mut it = pg_sys::xl_xact_parsed_abort::default();
                        pg_sys::ParseAbortRecord(info, data.cast(), &mut it);
                        (it.twophase_xid, it.subxacts, it.nsubxacts, None)
                    }
                };
            Some(Ending {
                xid: if self.kind() == RecordKind::Outcome {
                    prepared.into_inner()
                } else {
                    self.xid()
                },
                subtransactions: match count {
                    0 => &[],
                    _ => std::slice::from_raw_parts(first.cast(), count as usize),
                },
                invalidations,
                committed_in,
            })
        }
    }

    /// The tables of this database that it truncates, from `xl_heap_truncate`.
    #[inline]
    pub fn truncated_tables(self) -> Option<impl Iterator<Item = Oid> + use<'a>> {
        const TRUNCATE: u8 = 0x30;
        const FIRST_TABLE: usize = 12;
        let is_truncate = u32::from(self.header.xl_rmid) == pg_sys::RmgrIds::RM_HEAP_ID
            && self.header.xl_info & 0x70 == TRUNCATE;
        let oids = self
            .data
            .get(FIRST_TABLE..)
            .filter(|_| is_truncate && self.starts_with_this_database())?;
        Some(oids.as_chunks().0.iter().map(|&oid| Oid::from_ne_bytes(oid)))
    }

    /// The content of a transactional note in this database, from `xl_logical_message`.
    #[inline]
    pub fn note(self) -> Option<&'a [u8]> {
        const IS_TRANSACTIONAL: usize = 4;
        const PREFIX: usize = 24;
        let is_message = u32::from(self.header.xl_rmid) == pg_sys::RmgrIds::RM_LOGICALMSG_ID;
        if !is_message
            || !self.starts_with_this_database()
            || *self.data.get(IS_TRANSACTIONAL)? == 0
        {
            return None;
        }
        self.data.get(PREFIX..)?.strip_prefix(note::PREFIX.to_bytes_with_nul())
    }

    fn starts_with_this_database(self) -> bool {
        // SAFETY: a backend has one thread.
        self.data.starts_with(&unsafe { pg_sys::MyDatabaseId }.to_u32().to_ne_bytes())
    }
}
