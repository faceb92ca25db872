//! Which versions of a table's rows a backfill has yet to send.
//!
//! It reads the table in the order of its blocks. A version that exists at the start is sent, or dies
//! first. One that is written later is in the stream anyway, and whole, unless an update has left a
//! TOASTed value alone or the filter drops it. So the WAL is followed for such updates of versions that were not sent.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Tid, Xid};
use walgate_core::options::Setting;
use walgate_core::schema::{Difference, NewFile, TableSchema, diff};
use walgate_core::wal::heap::Operation;
use walgate_core::wal::record::Record;
use walgate_core::wal::tuple;

use crate::pg::backend::worker;
use crate::wal::{self, Reader};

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
    /// Whether the filter may drop a change, so that every row has to be in a part.
    #[serde(default)]
    pub follows_all: bool,
    /// Whether it is known that no row has been left to the stream so far.
    #[serde(default)]
    pub stands_alone: bool,
    /// The transactions that have taken an unsent row out of one partition, and have yet to put it in another.
    #[serde(default)]
    pub movers: BTreeSet<Xid>,
}

/// A table that stores rows.
#[derive(Serialize, Deserialize)]
pub struct Leaf {
    pub oid: Oid,
    file: Option<RelFileNode>,
    /// As it was last seen. Only a digest of that is stored, since a table can have many partitions.
    #[serde(skip)]
    schema: Option<TableSchema>,
    digest: u64,
    /// Whether the stream can show an update without all of its values.
    is_followed: bool,
    /// Its size and the next xid, just after its start committed.
    pub blocks: u32,
    pub first_later_xid: Xid,
    /// The blocks before this have been listed in `unsent`.
    pub next_block: u32,
    /// With whether the version lacks a value in the stream, and so must be sent however new it is.
    #[serde(with = "as_list")]
    pub unsent: BTreeMap<Tid, bool>,
}

/// JSON has no maps whose keys are TIDs.
mod as_list {
    use super::{BTreeMap, Deserialize, Tid};

    pub fn serialize<S: serde::Serializer>(
        map: &BTreeMap<Tid, bool>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'a, D: serde::Deserializer<'a>>(
        from: D,
    ) -> Result<BTreeMap<Tid, bool>, D::Error> {
        Vec::<(Tid, bool)>::deserialize(from).map(BTreeMap::from_iter)
    }
}

fn has_partial_updates(schema: &TableSchema) -> bool {
    schema.toast.is_some() || schema.replica_identity == b'f'
}

/// Of all that the rows which have been sent depend on.
fn digest(schema: &TableSchema) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    (schema.file, &schema.identity_key).hash(&mut hasher);
    schema.columns.iter().for_each(|it| (it.parts.base, &it.parts.spelling).hash(&mut hasher));
    hasher.finish()
}

impl Leaf {
    /// The caller sets its size once the start has committed.
    pub fn new(schema: &TableSchema) -> Self {
        Self {
            oid: schema.oid,
            file: schema.file,
            schema: Some(schema.clone()),
            digest: digest(schema),
            is_followed: has_partial_updates(schema),
            blocks: 0,
            first_later_xid: 0,
            next_block: 0,
            unsent: BTreeMap::new(),
        }
    }

    /// Whether its TIDs, and the rows that have been sent, are still good.
    pub fn still_fits(&mut self, now: TableSchema) -> bool {
        self.is_followed |= has_partial_updates(&now);
        let fits = match &self.schema {
            None => self.digest == digest(&now),
            // However it came by a new file, its rows have other TIDs.
            Some(then) => diff(then, Some(&now), || NewFile::Copy).into_iter().all(|it| match it {
                // A new column's labels or fields may have been renamed since its `fill` was sent.
                Difference::ColumnAdded(at) => now.columns[at].parts.spelling.is_empty(),
                Difference::Relabelled(at) => {
                    then.columns[at].parts.base == now.columns[at].parts.base
                }
                Difference::KeyChanged => then.identity_key == now.identity_key,
                Difference::ColumnDropped(_) | Difference::Reparented => true,
                _ => false,
            }),
        };
        self.digest = if fits { digest(&now) } else { self.digest };
        self.schema = if fits { Some(now) } else { self.schema.take() };
        fits
    }

    pub fn has_file(&self, file: Option<RelFileNode>) -> bool {
        self.file == file
    }

    pub fn is_done(&self) -> bool {
        self.next_block >= self.blocks && self.unsent.is_empty()
    }
}

impl Progress {
    /// Whether the WAL that it has yet to follow is still there, or is not needed.
    pub fn can_follow(&self) -> Result<bool> {
        Ok(!self.must_follow() || self.followed >= wal::oldest()?)
    }

    fn must_follow(&self) -> bool {
        self.follows_all || self.leaves.iter().any(|leaf| leaf.is_followed)
    }

    /// Follows the flushed WAL up to `end`. For each leaf, `listed` has the blocks that had been listed
    /// at the last call: a version in a later one may have died, and been pruned, unseen.
    ///
    /// Returns the versions that it has found to lack a value, each with its leaf's oid.
    pub fn follow(&mut self, end: Lsn, listed: &[u32]) -> Result<BTreeSet<(Oid, Tid)>> {
        let mut found = BTreeSet::new();
        let start = std::mem::replace(&mut self.followed, end);
        if !self.must_follow() {
            // Only a reader with a filter of its own could still want to know.
            self.stands_alone &= start >= wal::oldest()?;
            if !self.stands_alone {
                return Ok(found);
            }
        }
        let mut files: FxHashMap<_, _> =
            self.leaves.iter_mut().zip(listed).filter_map(|it| Some((it.0.file?, it))).collect();
        if files.is_empty() || start >= end {
            return Ok(found);
        }
        let database = worker::this_database();
        let mut reader = Reader::new(start)?;
        while let Some(wal) = reader.read()?.filter(|wal| wal.lsn < end) {
            let Record::Heap(heap) = wal.record else { continue };
            let is_here = heap.block.database == database;
            let Some((leaf, listed)) = files.get_mut(&heap.block.file).filter(|_| is_here) else {
                continue;
            };
            for change in heap.changes().flatten() {
                let was_unsent = change.old.is_some_and(|(old, _)| {
                    (**listed..leaf.blocks).contains(&old.block) || leaf.unsent.contains_key(&old)
                });
                let (new, lacks_value) = match (heap.operation, change.new) {
                    (Operation::Update, Some((new, written))) if was_unsent => {
                        // Under REPLICA IDENTITY FULL a reader may have `changed-columns`.
                        (
                            new,
                            heap.has_old_tuple()
                                || written.whole().is_none_or(tuple::has_toasted_value),
                        )
                    }
                    (Operation::Insert, Some((new, _))) if self.movers.remove(&wal.xid) => {
                        (new, false)
                    }
                    _ => {
                        self.movers
                            .extend((was_unsent && heap.is_partition_move()).then_some(wal.xid));
                        continue;
                    }
                };
                if self.follows_all || (lacks_value && leaf.is_followed) {
                    leaf.unsent.insert(new, true);
                    found.insert((leaf.oid, new));
                } else {
                    self.stands_alone = false;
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
