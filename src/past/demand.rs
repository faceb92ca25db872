//! A first reading of the WAL, which finds the pages that a replay must follow.

use std::ops::Range;

use roaring::RoaringBitmap;
use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Xid};
use walgate_core::scratch::SparseArray;
use walgate_core::wal::heap::Operation;
use walgate_core::wal::index::Summary;
use walgate_core::wal::record::Record;

use super::period::{Period, scratch};

/// The changes to one file that are to be visited.
pub struct FileDemand {
    /// Tells its pages from those of other files.
    number: u64,
    pub blocks: RoaringBitmap,
    /// The first and the last of them, and who made the first.
    pub first: Lsn,
    pub last: Lsn,
    pub first_writer: Xid,
    /// The first that needs an old row from before its own record.
    pub looks_back_from: Option<Lsn>,
    /// Whether any of them removes a row, or replaces one.
    pub has_old_rows: bool,
}

impl FileDemand {
    pub fn page(&self, block: u32) -> u64 {
        self.number << 32 | u64::from(block)
    }
}

pub struct Demand {
    pub files: FxHashMap<RelFileNode, FileDemand>,
    /// For each page, the last record that needs an old row from it.
    pub needed_until: SparseArray<u64>,
}

/// Some files, for asking the index about.
pub struct FileNumbers(RoaringBitmap);

impl FileNumbers {
    pub fn new(files: impl IntoIterator<Item = RelFileNode>) -> Self {
        Self(files.into_iter().map(|file| file.number).collect())
    }

    /// A shared catalog's file counts for every database.
    pub fn are_in(&self, summary: &Summary, database: Oid) -> bool {
        let mut files = summary.files_of(database).chain(summary.files_of(0));
        files.any(|(number, _)| self.0.contains(number))
    }
}

impl Demand {
    pub fn new(period: &Period) -> Self {
        Self {
            files: FxHashMap::default(),
            needed_until: SparseArray::new(scratch(period.catalog)),
        }
    }

    /// The changes that the period has made to some files, by the writers that are wanted.
    pub fn of_files(
        period: &Period,
        files: impl Iterator<Item = RelFileNode>,
        is_wanted: impl Fn(Xid) -> Result<bool>,
    ) -> Result<Self> {
        let files = FxHashSet::from_iter(files);
        let numbers = FileNumbers::new(files.iter().copied());
        let mut demand = Self::new(period);
        demand.add(
            period,
            period.start..period.wal.end,
            |summary| numbers.are_in(summary, period.database),
            |file, writer| Ok(files.contains(&file) && is_wanted(writer)?),
        )?;
        Ok(demand)
    }

    /// Adds the changes in `range` for which `is_needed`, given their file and their writer.
    pub fn add(
        &mut self,
        period: &Period,
        range: Range<Lsn>,
        wants: impl Fn(&Summary) -> bool,
        mut is_needed: impl FnMut(RelFileNode, Xid) -> Result<bool>,
    ) -> Result<()> {
        let mut scan = period.wal.scan(range.clone());
        while scan.next_chunk(&wants)? {
            let done = scan.chunk_end().0.saturating_sub(range.start.0);
            period.progress.note("finding the changed rows", done, range.end.0 - range.start.0);
            while let Some(wal) = scan.read()? {
                let Record::Heap(heap) = wal.record else { continue };
                let Some(file) = period.file_of(&heap.block, wal.lsn) else { continue };
                if heap.operation == Operation::Inplace || !is_needed(file, wal.xid)? {
                    continue;
                }
                let number = self.files.len() as u64;
                let demand = self.files.entry(file).or_insert_with(|| FileDemand {
                    number,
                    blocks: RoaringBitmap::new(),
                    first: wal.lsn,
                    last: wal.lsn,
                    first_writer: wal.xid,
                    looks_back_from: None,
                    has_old_rows: false,
                });
                demand.first = demand.first.min(wal.lsn);
                demand.last = demand.last.max(wal.lsn);
                demand.blocks.insert(heap.block.number);
                if !matches!(heap.operation, Operation::Update | Operation::Delete) {
                    continue;
                }
                demand.has_old_rows = true;
                if heap.has_old_tuple() {
                    continue;
                }
                let page = demand.page(heap.old_block);
                let until = self.needed_until.get(page)?;
                self.needed_until.set(page, &until.max(wal.lsn.0))?;
                if until == 0 || until > wal.lsn.0 {
                    demand.blocks.insert(heap.old_block);
                    if wal.images().all(|(_, block)| block.number != heap.old_block) {
                        let earlier = demand.looks_back_from.unwrap_or(wal.lsn);
                        demand.looks_back_from = Some(earlier.min(wal.lsn));
                    }
                }
            }
        }
        Ok(())
    }
}
