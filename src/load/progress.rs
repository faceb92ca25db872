//! Which versions of a table's rows a backfill has yet to send.
//!
//! It reads the table in the order of its blocks. A version that exists at the start is sent, or dies
//! first. One that is written later is in the stream anyway, and whole, unless an update has left a
//! TOASTed value alone. So the WAL is followed for such updates of versions that were not sent.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::heap::record::FileId;
use walgate_core::heap::tuple;
use walgate_core::model::{Action, Lsn, Oid, Xid};
use walgate_core::options::Setting;

use crate::pg::catalog::outline::Outline;
use crate::pg::datum::heap::Place;
use crate::pg::slot::wal;
use crate::pg::slot::wal_reader::WalReader;

#[derive(Serialize, Deserialize)]
pub struct Progress {
    /// As in a part's header, for the next part.
    pub run: Lsn,
    pub number: u64,
    pub leaves: Vec<Leaf>,
    /// How far the WAL has been followed.
    pub followed: Lsn,
    pub rows_sent: u64,
    /// The stored options that decide what the parts are sent as.
    pub options: Vec<Setting>,
}

/// A table that stores rows.
#[derive(Serialize, Deserialize)]
pub struct Leaf {
    pub oid: Oid,
    file: Option<FileId>,
    key: Vec<i16>,
    /// For each column, a digest of how its values are written.
    columns: Vec<u32>,
    /// Whether the stream can show an update without all of its values.
    is_followed: bool,
    /// Its size and the next xid, just after its start committed.
    pub blocks: u32,
    pub first_later_xid: Xid,
    /// The blocks before this have been listed in `unsent`.
    pub next_block: u32,
    /// With whether the version lacks a value in the stream, and so must be sent however new it is.
    #[serde(with = "as_list")]
    pub unsent: BTreeMap<Place, bool>,
}

/// JSON has no maps whose keys are pairs.
mod as_list {
    use super::{BTreeMap, Deserialize, Place};

    pub fn serialize<S: serde::Serializer>(
        map: &BTreeMap<Place, bool>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'a, D: serde::Deserializer<'a>>(
        from: D,
    ) -> Result<BTreeMap<Place, bool>, D::Error> {
        Vec::<(Place, bool)>::deserialize(from).map(BTreeMap::from_iter)
    }
}

fn has_partial_updates(outline: &Outline) -> bool {
    outline.definition.toast.is_some() || outline.replica_identity == b'f'
}

fn column_digests(outline: &Outline) -> impl Iterator<Item = u32> {
    outline.types.iter().map(|ty| {
        let mut hasher = rustc_hash::FxHasher::default();
        (ty.base, &ty.spelling).hash(&mut hasher);
        hasher.finish() as u32
    })
}

impl Leaf {
    /// The caller sets its size once the start has committed.
    pub fn new(oid: Oid, outline: &Outline) -> Self {
        Self {
            oid,
            file: outline.definition.file,
            key: outline.key.clone(),
            columns: column_digests(outline).collect(),
            is_followed: has_partial_updates(outline),
            blocks: 0,
            first_later_xid: 0,
            next_block: 0,
            unsent: BTreeMap::new(),
        }
    }

    /// Whether its places, and the rows that have been sent, are still good. Adding, renaming or
    /// dropping a column leaves them so.
    pub fn still_fits(&mut self, outline: &Outline) -> bool {
        self.is_followed |= has_partial_updates(outline);
        // A new column's labels or fields may have been renamed since its `fill` was sent.
        let is_plain =
            outline.types.iter().skip(self.columns.len()).all(|it| it.spelling.is_empty());
        self.columns.extend(column_digests(outline).skip(self.columns.len()));
        let mut columns =
            self.columns.iter().zip(column_digests(outline)).zip(&outline.definition.attributes);
        is_plain
            && self.has_file(outline.definition.file)
            && self.key == outline.key
            && columns.all(|((old, new), attribute)| *old == new || attribute.is_dropped)
    }

    pub fn has_file(&self, file: Option<FileId>) -> bool {
        self.file == file
    }

    pub fn is_done(&self) -> bool {
        self.next_block >= self.blocks && self.unsent.is_empty()
    }
}

impl Progress {
    /// Whether the WAL that it has yet to follow is still there, or is not needed.
    pub fn can_follow(&self) -> Result<bool> {
        Ok(!self.leaves.iter().any(|leaf| leaf.is_followed) || self.followed >= wal::oldest()?)
    }

    /// Follows the flushed WAL up to `end`. For each leaf, `listed` has the blocks that had been listed
    /// at the last call: a version in a later one may have died, and been pruned, unseen.
    ///
    /// Returns the versions that it has found to lack a value, each with its leaf's oid.
    pub fn follow(&mut self, end: Lsn, listed: &[u32]) -> Result<BTreeSet<(Oid, Place)>> {
        let mut found = BTreeSet::new();
        let start = std::mem::replace(&mut self.followed, end);
        let mut files: FxHashMap<_, _> = (self.leaves.iter_mut().zip(listed))
            .filter(|(leaf, _)| leaf.is_followed)
            .filter_map(|it| Some((it.0.file?, it)))
            .collect();
        if files.is_empty() || start >= end {
            return Ok(found);
        }
        let mut reader = WalReader::new(start)?;
        while let Some(wal) = reader.read()?.filter(|wal| wal.lsn < end) {
            let Some(heap) = wal.record.heap().filter(|it| it.action() == Some(Action::Update))
            else {
                continue;
            };
            let Some((leaf, listed)) = files.get_mut(&heap.block.file) else { continue };
            for (old, new) in
                heap.changes().into_iter().flatten().filter_map(|change| change.old.zip(change.new))
            {
                // Under REPLICA IDENTITY FULL a reader may have `changed-columns`.
                let lacks_value =
                    old.tuple.is_some() || new.tuple.is_none_or(tuple::has_toasted_value);
                let was_unsent = (**listed..leaf.blocks).contains(&old.block)
                    || leaf.unsent.contains_key(&(old.block, old.offset));
                if lacks_value && was_unsent {
                    leaf.unsent.insert((new.block, new.offset), true);
                    found.insert((leaf.oid, (new.block, new.offset)));
                }
            }
        }
        Ok(found)
    }

    pub fn listed(&self) -> Vec<u32> {
        self.leaves.iter().map(|leaf| leaf.next_block).collect()
    }

    pub fn percent(&self) -> u64 {
        let sum =
            |of: fn(&Leaf) -> u32| self.leaves.iter().map(|leaf| u64::from(of(leaf))).sum::<u64>();
        sum(|leaf| leaf.next_block.min(leaf.blocks)) * 100 / sum(|leaf| leaf.blocks).max(1)
    }
}
