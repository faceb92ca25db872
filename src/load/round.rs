//! The rows of one part of a backfill.
//!
//! A part stands in the stream where its note commits. It may have a version only if that was live
//! both before and after the commit. So rows are read first and checked again afterwards, and no
//! writer waits for them.

use std::time::{Duration, Instant};

use walgate_core::error::Result;
use walgate_core::model::{Oid, Tid, Xid, precedes};

use super::progress::Leaf;
use crate::pg::backend::{setting, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::datum::heap::{Fate, Heap};

/// DDL waits for the reading of one part, and writers wait behind DDL.
const LONGEST_READ: Duration = Duration::from_millis(20);
const MOST_BYTES: usize = 8 << 20;

const BLOCKS_AT_A_TIME: u32 = 8;

/// No more blocks are listed while this many versions wait for other transactions.
const MOST_UNSENT: usize = 100_000;

const LOCK_NOT_AVAILABLE: &str = "55P03";

pub struct Read {
    pub leaf: usize,
    pub tid: Tid,
    writer: Xid,
    pub tuple: Vec<u8>,
}

pub struct Round {
    pub rows: Vec<Read>,
    /// The TIDs that need no more attention, once the WAL has been followed past this round.
    pub settled: Vec<(usize, Tid)>,
    /// Whether its row is locked until the commit, and so needs no check.
    is_locked: bool,
    bytes: usize,
    started: Instant,
}

impl Round {
    pub fn new() -> Self {
        Self { rows: vec![], settled: vec![], is_locked: false, bytes: 0, started: Instant::now() }
    }

    pub fn is_full(&self) -> bool {
        let has_progressed = !(self.rows.is_empty() && self.settled.is_empty());
        self.is_locked
            || self.bytes >= MOST_BYTES
            || (has_progressed && self.started.elapsed() >= LONGEST_READ)
    }

    /// Takes the leaf's waiting versions, and then lists more of its blocks.
    pub fn read(&mut self, heap: &mut Heap, position: usize, leaf: &mut Leaf) -> Result<()> {
        let (size, mut tids) = (heap.blocks(), Vec::from_iter(leaf.unsent.keys().copied()));
        loop {
            for (nth, tid) in tids.into_iter().enumerate() {
                if (nth % 64 == 0 || self.bytes >= MOST_BYTES) && self.is_full() {
                    return Ok(());
                }
                // VACUUM can shorten the table.
                match if tid.block < size { self.take(heap, position, tid)? } else { Fate::Gone } {
                    Fate::Inserting(xid)
                        if !precedes(xid, leaf.first_later_xid) && !leaf.unsent[&tid] =>
                    {
                        self.settled.push((position, tid))
                    }
                    Fate::Gone => self.settled.push((position, tid)),
                    _ => {}
                }
            }
            if leaf.next_block >= leaf.blocks
                || leaf.unsent.len() >= MOST_UNSENT
                || self.started.elapsed() >= LONGEST_READ
            {
                return Ok(());
            }
            tids = heap.tids(leaf.next_block, BLOCKS_AT_A_TIME)?;
            tids.retain(|tid| !leaf.unsent.contains_key(tid));
            leaf.unsent.extend(tids.iter().map(|&tid| (tid, false)));
            leaf.next_block = leaf.next_block.saturating_add(BLOCKS_AT_A_TIME);
        }
    }

    fn take(&mut self, heap: &mut Heap, leaf: usize, tid: Tid) -> Result<Fate> {
        let mut tuple = vec![];
        let fate = heap.examine(tid, Some(&mut tuple))?;
        if let Fate::Live(writer) = fate {
            self.bytes += tuple.len();
            self.rows.push(Read { leaf, tid, writer, tuple });
        }
        Ok(fate)
    }

    /// A row that is updated all the time is never live for long enough. This queues with its writers
    /// for one such row, and keeps them waiting only until the commit.
    pub fn lock_one(&mut self, heap: &mut Heap, position: usize, leaf: &Leaf) -> Result<()> {
        let size = heap.blocks();
        let mut chased =
            leaf.unsent.iter().filter(|&(tid, &lacks_value)| lacks_value && tid.block < size);
        let lock = || {
            Ok(setting::with(&[(c"lock_timeout", c"40ms")], || {
                chased.find_map(|(&tid, _)| heap.lock_latest(tid))
            }))
        };
        match transaction::attempt(lock)? {
            Ok(Some(tid)) => self.take(heap, position, tid).map(|_| self.is_locked = true),
            Err(error) if error.sqlstate() != LOCK_NOT_AVAILABLE => Err(error),
            _ => Ok(()),
        }
    }

    /// After the commit: keeps the rows that are still live. It waits for no lock, as a reader may be
    /// waiting for the part.
    pub fn check(&mut self, catalog: Catalog, leaves: &[Leaf]) -> Result<()> {
        if self.is_locked {
            return Ok(());
        }
        let mut kept = Vec::with_capacity(self.rows.len());
        let mut open: Option<(usize, Option<(Heap, u32)>)> = None;
        for row in self.rows.drain(..) {
            if open.as_ref().is_none_or(|(leaf, _)| *leaf != row.leaf) {
                open = Some((row.leaf, open_unchanged(catalog, &leaves[row.leaf])?));
            }
            if let Some((_, Some((heap, size)))) = &mut open
                && row.tid.block < *size
                && heap.examine(row.tid, None)? == Fate::Live(row.writer)
            {
                kept.push(row);
            }
        }
        self.rows = kept;
        Ok(())
    }

    pub fn tuples<'a>(
        &'a self,
        leaves: &'a [Leaf],
    ) -> impl Iterator<Item = (Oid, &'a [u8])> + Clone {
        self.rows.iter().map(|row| (leaves[row.leaf].oid, &row.tuple[..]))
    }
}

fn open_unchanged<'a>(catalog: Catalog<'a>, leaf: &Leaf) -> Result<Option<(Heap<'a>, u32)>> {
    if !catalog.try_lock_for_reading(leaf.oid)
        || !catalog.table_schema(leaf.oid).is_some_and(|it| leaf.has_file(it.file))
    {
        return Ok(None);
    }
    let heap = Heap::open(catalog, leaf.oid)?;
    let size = heap.blocks();
    Ok(Some((heap, size)))
}
