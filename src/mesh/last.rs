//! The last write to a key on this node.
//!
//! As a rule it is the transaction of the key's row or tombstone. A row that a restore, a first copy,
//! `pg_repack` or a mend has put there is no write, so the key then has its saved version, or none.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::mesh::{self, COPIED, WriteVersion};
use walgate_core::model::{Oid, Timestamp, Xid};

use super::tombstones::Tombstones;
use super::versions::{self, Versions};
use super::{restatements, saved, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;
use crate::pg::mesh::key::Key;

const MOST_REMEMBERED: usize = 4096;

pub enum Last {
    None,
    /// By the current transaction.
    Own,
    Other(WriteVersion),
    /// The write itself may be yet to arrive. It is then applied once more, so that it is relayed.
    Saved(WriteVersion),
}

impl Last {
    pub fn version(&self) -> Option<&WriteVersion> {
        match self {
            Self::None | Self::Own => None,
            Self::Other(version) | Self::Saved(version) => Some(version),
        }
    }

    pub fn loses_to(&self, rival: &WriteVersion) -> bool {
        match self {
            Self::None | Self::Own => true,
            Self::Other(version) => rival.compare(version).is_gt(),
            Self::Saved(version) => rival.compare(version).is_ge(),
        }
    }

    /// Whether the key may have a later version than this.
    pub fn is_lost(&self) -> bool {
        self.version().is_some_and(|it| it.time == COPIED || it.node.is_empty())
    }

    fn or_later(self, other: Self) -> Self {
        match (self.version(), other.version()) {
            _ if matches!(self, Self::Own) || matches!(other, Self::None) => self,
            (Some(own), Some(later)) if own.compare(later).is_ge() => self,
            _ => other,
        }
    }
}

/// Remembers what it has learnt of each transaction.
#[derive(Default)]
pub struct LastWrites {
    versions: Versions,
    local: FxHashMap<(Xid, Oid), WriteVersion>,
    /// Whether any row had been restated once this table was locked.
    restated: Option<(Oid, bool)>,
}

impl LastWrites {
    /// For a key whose row `writer` wrote. The result is exact only as far as a write at the time `rival` needs it.
    #[inline]
    pub fn of_row<'k>(
        &mut self,
        relation: Relation,
        writer: Xid,
        rival: Timestamp,
        key: impl FnOnce() -> Result<Key<'k>>,
    ) -> Result<Last> {
        let catalog = relation.catalog();
        let has_restated = match self.restated.filter(|it| it.0 == relation.oid()) {
            Some(known) => known.1,
            None => self.restated.insert((relation.oid(), restatements::may_have_any(catalog))).1,
        };
        if !has_restated && !transaction::with(|current| current.has_restated) {
            return self.of_written_row(relation, writer, rival, key);
        }
        let key = key()?;
        match restatements::of_row(catalog, &key, writer)? {
            Some(restatement) => Ok(Last::Other(restatement.version)),
            None => self.of_written_row(relation, writer, rival, || Ok(key)),
        }
    }

    #[inline]
    fn of_written_row<'k>(
        &mut self,
        relation: Relation,
        writer: Xid,
        rival: Timestamp,
        key: impl FnOnce() -> Result<Key<'k>>,
    ) -> Result<Last> {
        let catalog = relation.catalog();
        let last = match self.versions.written_by(catalog, writer)? {
            None => return Ok(Last::Own),
            Some(written) if !written.is_local => Last::Other(written.version.clone()),
            // A node that only reads the table has no say.
            Some(written) if !relation.has_trigger(mesh::SHARED_TRIGGER) => {
                Last::Other(WriteVersion { time: COPIED, ..written.version.clone() })
            }
            Some(written) if written.version.time.0 < rival.0 => {
                return Ok(Last::Other(written.version.clone()));
            }
            Some(written) => {
                let commit = written.version.clone();
                Last::Other(self.of_local(relation, writer, commit)?)
            }
        };
        if !last.is_lost() {
            return Ok(last);
        }
        // While `pg_repack` runs, each write leaves a tombstone, which outlasts the row's own transaction.
        let key = key()?;
        let marked = self.of_tombstones(catalog, &Tombstones::open_for_reading(catalog)?, &key)?.0;
        with_saved(catalog, &key, last.or_later(marked))
    }

    /// For a key that has no row.
    #[inline]
    pub fn of_missing_row(
        &mut self,
        catalog: Catalog,
        tombstones: &Tombstones,
        key: &Key,
    ) -> Result<Last> {
        match self.of_tombstones(catalog, tombstones, key)? {
            (last, true) => with_saved(catalog, key, last),
            (last, false) => Ok(last),
        }
    }

    /// The latest of them, and whether any has lost its version.
    #[inline]
    fn of_tombstones(
        &mut self,
        catalog: Catalog,
        tombstones: &Tombstones,
        key: &Key,
    ) -> Result<(Last, bool)> {
        let mut last = Last::None;
        let mut is_any_lost = false;
        for writer in tombstones.writers(key)? {
            let write = match self.versions.written_by(catalog, writer)? {
                None => Last::Own,
                Some(it) if it.is_local && versions::is_unlinked(catalog, writer)? => {
                    Last::Other(WriteVersion { time: COPIED, ..it.version.clone() })
                }
                Some(it) => Last::Other(it.version.clone()),
            };
            is_any_lost |= write.is_lost();
            last = last.or_later(write);
        }
        Ok((last, is_any_lost))
    }

    fn of_local(
        &mut self,
        relation: Relation,
        writer: Xid,
        commit: WriteVersion,
    ) -> Result<WriteVersion> {
        if let Some(known) = self.local.get(&(writer, relation.oid())) {
            return Ok(known.clone());
        } else if self.local.len() >= MOST_REMEMBERED {
            self.local.clear();
        }
        let version = versions::of_local_row(relation, writer, commit)?;
        self.local.insert((writer, relation.oid()), version.clone());
        Ok(version)
    }
}

fn with_saved(catalog: Catalog, key: &Key, last: Last) -> Result<Last> {
    Ok(last.or_later(saved::version_of(catalog, key)?.map_or(Last::None, Last::Saved)))
}
