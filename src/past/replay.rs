//! A second reading of the WAL, which gives each change the old and the new row that it names.
//!
//! It keeps the tuples of the pages that a [`Demand`] has, from the redo point before they are needed.
//! A visitor can also *tag* a new row, and is then shown that row's later changes.

use roaring::RoaringBitmap;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, RelFileNode, Tid, Xid};
use walgate_core::scratch::{SparseArray, SpillMap, Spilled};
use walgate_core::wal::heap::{HeapRecord, Operation};
use walgate_core::wal::index::Summary;
use walgate_core::wal::record::Record;

use super::commits::Commit;
use super::demand::{Demand, FileDemand};
use super::period::{Period, scratch};
use crate::pg::datum::tuple::{OwnedTuple, StoredTuple};
use crate::pg::datum::tuple_store::TupleId;
use crate::pg::xlog::pages::Pages;
use crate::pg::xlog::reader::{LoggedChange, PageImage};
use crate::wal::WalRecord;

pub trait Visitor {
    /// The commit of a change, if that is to be visited.
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>>;

    /// A last try for an old row that the WAL lacks. Returns whether it has put that in `out`.
    fn recover(&mut self, _: RelFileNode, _: Tid, _deleter: Xid, _out: &mut OwnedTuple) -> bool {
        false
    }

    /// Returns the new row's tag.
    fn visit(&mut self, change: &Change) -> Result<Option<Tag>>;
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Tag {
    /// Never 0.
    pub number: u32,
    /// The row, of which a later update may log only a part.
    pub tuple: TupleId,
}

/// A version of a row. Its tuple is `None` if the WAL lacks it.
#[derive(Clone, Copy)]
pub struct Located<'a> {
    pub tid: Tid,
    pub tuple: Option<StoredTuple<'a>>,
}

/// A change to one row.
pub struct Change<'a> {
    pub file: RelFileNode,
    pub lsn: Lsn,
    pub heap: HeapRecord<'a>,
    pub commit: Commit,
    /// The subtransaction that made it.
    pub writer: Xid,
    pub old: Option<Located<'a>>,
    pub new: Option<Located<'a>>,
    /// The old row's.
    pub tag: Option<Tag>,
    /// Where the WAL begins, if the replay should have begun before that.
    cut_at: Option<Lsn>,
}

impl<'a> Change<'a> {
    /// The tuple of the old or the new row. `table` names its table in the refusal.
    #[inline]
    pub fn require(
        &self,
        period: &Period,
        row: Located<'a>,
        table: impl FnOnce() -> String,
    ) -> Result<StoredTuple<'a>> {
        row.tuple.ok_or_else(|| self.refusal(period, table()))
    }

    #[cold]
    fn refusal(&self, period: &Period, table: String) -> Error {
        let why = match self.cut_at {
            Some(start) => format!(
                "Its page's image was logged before {start}, and the server no longer has that WAL. \
                 A slot with the option \"keep\" retains it."
            ),
            None => "No image of its page was logged, as happens with full_page_writes off.".into(),
        };
        let tid = self.old.or(self.new).map_or(Tid::default(), |row| row.tid);
        let detail = format!("Transaction {} changed the row at ctid {tid}. {why}", self.writer);
        period.scope.refuse(format!("an old row of {table} is not in the WAL"), Some(detail))
    }
}

/// By offset.
#[derive(Default, Serialize, Deserialize)]
struct PageTags(Vec<Tag>);

impl Spilled for PageTags {
    fn size(&self) -> usize {
        self.0.capacity() * size_of::<Tag>()
    }
}

/// The tags of the rows that have not been replaced or deleted.
pub struct Tags {
    pages: SpillMap<PageTags>,
    /// For each file, its first page's number and the blocks that have had a tag.
    files: FxHashMap<RelFileNode, (u64, RoaringBitmap)>,
    count: u64,
}

impl Tags {
    #[inline]
    pub fn get(&mut self, file: RelFileNode, tid: Tid) -> Result<Option<Tag>> {
        let Some(page) = self.page(file, tid.block) else { return Ok(None) };
        let tag = self.pages.with(page, |tags| tags.0.get(usize::from(tid.offset)).copied())?;
        Ok(tag.filter(|tag| tag.number != 0))
    }

    #[inline]
    fn page(&self, file: RelFileNode, block: u32) -> Option<u64> {
        let (first, blocks) = self.files.get(&file).filter(|_| self.count > 0)?;
        blocks.contains(block).then_some(first + u64::from(block))
    }

    fn set(&mut self, file: RelFileNode, tid: Tid, tag: Tag) -> Result<()> {
        let first = (self.files.len() as u64) << 32;
        let (first, blocks) = self.files.entry(file).or_insert((first, RoaringBitmap::new()));
        blocks.insert(tid.block);
        let offset = usize::from(tid.offset);
        let replaced = self.pages.with(*first + u64::from(tid.block), |tags| {
            tags.0.resize(tags.0.len().max(offset + 1), Tag::default());
            std::mem::replace(&mut tags.0[offset], tag)
        })?;
        self.count = self.count + u64::from(tag.number != 0) - u64::from(replaced.number != 0);
        Ok(())
    }
}

struct Replay<'r, 'p> {
    period: &'r Period<'p>,
    /// Of the files that are replayed.
    files: FxHashMap<RelFileNode, &'r FileDemand>,
    by_number: FxHashMap<Oid, Vec<RelFileNode>>,
    needed_until: &'r mut SparseArray<u64>,
    pages: Pages,
    tags: Tags,
    /// Each writer's speculative insert, until it is confirmed.
    speculative: FxHashMap<Xid, Option<OwnedTuple>>,
    cut_at: Option<Lsn>,
    old: OwnedTuple,
    new: OwnedTuple,
}

/// Visits the changes to those of the demand's files that are `chosen`, in the WAL's order.
pub fn replay(
    period: &Period,
    demand: &mut Demand,
    chosen: impl Fn(RelFileNode) -> bool,
    visitor: &mut impl Visitor,
) -> Result<Tags> {
    let scratch = || scratch(period.catalog);
    let files = demand.files.iter().filter(|(file, _)| chosen(**file));
    let mut replay = Replay {
        period,
        files: files.map(|(file, demand)| (*file, demand)).collect(),
        by_number: FxHashMap::default(),
        needed_until: &mut demand.needed_until,
        pages: Pages::new(scratch),
        tags: Tags { pages: SpillMap::new(scratch), files: FxHashMap::default(), count: 0 },
        speculative: FxHashMap::default(),
        cut_at: None,
        old: OwnedTuple::default(),
        new: OwnedTuple::default(),
    };
    for &file in replay.files.keys() {
        replay.by_number.entry(file.number).or_default().push(file);
    }
    replay.run(visitor)?;
    Ok(replay.tags)
}

impl Replay<'_, '_> {
    fn run(&mut self, visitor: &mut impl Visitor) -> Result<()> {
        let wal = &self.period.wal;
        let Some(mut start) = self.files.values().map(|it| it.first).min() else { return Ok(()) };
        let last = self.files.values().map(|it| it.last).max().unwrap_or(start);
        if let Some(lsn) = self.files.values().filter_map(|it| it.looks_back_from).min() {
            let redo = wal.redo_before(lsn)?.filter(|&redo| redo >= wal.oldest);
            self.cut_at = redo.is_none().then_some(wal.oldest);
            start = start.min(redo.unwrap_or(wal.oldest));
        }
        let mut scan = wal.scan(start..wal.end);
        while (scan.chunk_end() <= last || self.tags.count > 0)
            && scan.next_chunk(|summary| self.wants(summary))?
        {
            let done = scan.chunk_end().0.saturating_sub(start.0);
            self.period.progress.note("reading the old rows", done, wal.end.0 - start.0);
            while let Some(record) = scan.read()? {
                self.take(&record, visitor)?;
            }
        }
        Ok(())
    }

    fn wants(&self, summary: &Summary) -> bool {
        let mut changed = summary.files_of(self.period.database).chain(summary.files_of(0));
        changed.any(|(number, blocks)| {
            self.by_number.get(&number).into_iter().flatten().any(|file| {
                let demand = self.files[file];
                (summary.start <= demand.last && blocks.intersects(&demand.blocks))
                    || self.tags.files.get(file).is_some_and(|(_, it)| blocks.intersects(it))
            })
        })
    }

    #[inline]
    fn take(&mut self, wal: &WalRecord, visitor: &mut impl Visitor) -> Result<()> {
        // An image shows its page after the record's change. A row that the record deleted is still there.
        for (id, block) in wal.images() {
            let demand = self.period.file_of(&block, wal.lsn).and_then(|it| self.files.get(&it));
            if let Some(page) = demand.map(|demand| demand.page(block.number))
                && self.needed_until.get(page)? >= wal.lsn.0
            {
                self.pages.set_image(page, wal.image(id)?)?;
            }
        }
        let Record::Heap(heap) = wal.record else { return Ok(()) };
        let Some(file) = self.period.file_of(&heap.block, wal.lsn) else { return Ok(()) };
        let Some(&demand) = self.files.get(&file) else { return Ok(()) };
        let old_page = demand.page(heap.old_block);
        let new_page = demand.page(heap.block.number);
        let old_until = self.needed_until.get(old_page)?;
        let new_until = match new_page == old_page {
            true => old_until,
            false => self.needed_until.get(new_page)?,
        };
        let mut source = Source {
            wal,
            heap,
            file,
            old_page: (old_until >= wal.lsn.0).then_some(old_page),
            new_page: (new_until > wal.lsn.0).then_some(new_page),
            image: None,
        };
        for change in wal.changes() {
            self.take_change(&mut source, change?, visitor)?;
        }
        if old_until == wal.lsn.0 { self.pages.forget(old_page) } else { Ok(()) }
    }

    #[inline]
    fn take_change(
        &mut self,
        source: &mut Source,
        logged: LoggedChange,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let Source { wal, heap, file, .. } = *source;
        let tag = logged.old.map_or(Ok(None), |(tid, _)| self.tags.get(file, tid))?;
        let commit = match heap.operation {
            Operation::Inplace | Operation::Abandon => None,
            _ => visitor.commit_of(file, wal)?,
        };
        if commit.is_none() && source.new_page.is_none() {
            return Ok(());
        }
        let replaced = match heap.operation {
            Operation::Inplace => logged.new.map(|(tid, _)| (tid, None)),
            _ => logged.old,
        };
        let old = match replaced {
            Some((tid, None)) => {
                let is_known = source
                    .old_page
                    .map_or(Ok(false), |page| self.pages.get(page, tid.offset, &mut self.old))?
                    || load(self.period, tag, &mut self.old)?
                    || (commit.is_some() && visitor.recover(file, tid, wal.xid, &mut self.old));
                Some(Located { tid, tuple: is_known.then(|| self.old.as_stored()) })
            }
            other => other.map(|(tid, tuple)| Located { tid, tuple }),
        };
        let confirmed;
        let mut new = None;
        if let Some((tid, written)) = logged.new {
            let tuple = if heap.operation == Operation::Confirm {
                confirmed = self.speculative.remove(&wal.xid).flatten();
                confirmed.as_ref().map(OwnedTuple::as_stored)
            } else if let Some(whole) = written.whole() {
                Some(whole)
            } else if heap.block.has_image {
                source
                    .image()?
                    .tuple(tid.offset)
                    .map(|it| self.new.set(it))
                    .map(|()| self.new.as_stored())
            } else {
                let old = old.and_then(|old| old.tuple);
                old.is_some_and(|old| written.rebuild(old, &mut self.new))
                    .then(|| self.new.as_stored())
            };
            let is_in_page = heap.block.has_image || heap.operation == Operation::Confirm;
            if let Some(page) = source.new_page.filter(|_| !is_in_page) {
                self.pages.set(page, tid.offset, tuple)?;
            }
            new = Some(Located { tid, tuple });
        }
        let Some(commit) = commit else { return Ok(()) };
        if heap.operation == Operation::SpeculativeInsert {
            let copy = new.and_then(|new| new.tuple).map(OwnedTuple::from);
            self.speculative.insert(wal.xid, copy);
            return Ok(());
        }
        let (lsn, writer, cut_at) = (wal.lsn, wal.xid, self.cut_at);
        let new_tag =
            visitor.visit(&Change { file, lsn, heap, commit, writer, old, new, tag, cut_at })?;
        if let Some(old) = logged.old.filter(|_| tag.is_some()) {
            self.tags.set(file, old.0, Tag::default())?;
        }
        new_tag.zip(logged.new).map_or(Ok(()), |(tag, (tid, _))| self.tags.set(file, tid, tag))
    }
}

fn load(period: &Period, tag: Option<Tag>, out: &mut OwnedTuple) -> Result<bool> {
    let Some(tuple) = tag.and_then(|tag| tag.tuple.get()) else { return Ok(false) };
    period.tuples.borrow_mut().load(tuple, out).map(|_| true)
}

/// A heap record, with those of its pages that are being kept.
struct Source<'s, 'a> {
    wal: &'s WalRecord<'a>,
    heap: HeapRecord<'a>,
    file: RelFileNode,
    old_page: Option<u64>,
    new_page: Option<u64>,
    image: Option<PageImage>,
}

impl Source<'_, '_> {
    /// Of the page with the new rows.
    fn image(&mut self) -> Result<&PageImage> {
        Ok(match &mut self.image {
            Some(image) => image,
            none => none.insert(self.wal.image(0)?),
        })
    }
}
