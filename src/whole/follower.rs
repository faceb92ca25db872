//! A reader that keeps the tuples which the WAL has put on heap pages, up to the change that is asked about.
//!
//! Changes are asked about in the order of their commits, so it may have passed one already. Its old row is
//! still in place then: nothing prunes a row before the transaction that deleted it has ended, and the
//! decoder has not gone past that end.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, RelFileNode, Tid};
use walgate_core::scratch::Scratch;
use walgate_core::wal::heap::{Block, HeapRecord, Operation};
use walgate_core::wal::record::Record;

use crate::pg::backend::worker;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::pg::xlog::pages::Pages;
use crate::wal::{Reader, WalRecord};

/// The memory for the pages of one generation. The rest waits in a temporary file.
const PAGE_BYTES: usize = 16 << 20;
/// How many passed changes are remembered. An earlier one's record is read again.
const RECENT: usize = 1 << 17;

/// Where an old row is.
pub type Place = (RelFileNode, Tid);

pub struct Follower {
    reader: Reader,
    pub start: Lsn,
    /// The end of the last record that it has read.
    pub position: Lsn,
    recent: VecDeque<(Lsn, Place)>,
    /// For a record that it has passed.
    rereader: Option<Reader>,
    cache: Cache,
}

/// The pages are in two generations, so that the older can be dropped whole.
struct Cache {
    database: Oid,
    /// `None` stands for every file.
    files: Option<FxHashSet<RelFileNode>>,
    current: Generation,
    previous: Option<Generation>,
    model: TemporaryFile,
    old: OwnedTuple,
    new: OwnedTuple,
}

struct Generation {
    start: Lsn,
    pages: Pages,
    /// Each file's lives, with where each begins and its number. A `TRUNCATE` can empty a file in place,
    /// while the rows that its transaction has deleted from it are yet to be asked about.
    lives: FxHashMap<RelFileNode, Vec<(Lsn, u32)>>,
    life_count: u32,
}

impl Follower {
    /// It keeps the pages of `files`, or else of all.
    pub fn new(
        start: Lsn,
        files: Option<FxHashSet<RelFileNode>>,
        model: TemporaryFile,
    ) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(start)?,
            start,
            position: start,
            recent: VecDeque::new(),
            rereader: None,
            cache: Cache {
                database: worker::this_database(),
                files,
                current: Generation::new(start, &model),
                previous: None,
                model,
                old: OwnedTuple::default(),
                new: OwnedTuple::default(),
            },
        })
    }

    /// Every page that is changed after `redo` gets an image, so nothing from before that is needed.
    pub fn forget_before(&mut self, redo: Lsn) {
        let cache = &mut self.cache;
        if cache.current.start <= redo {
            let next = Generation::new(self.position, &cache.model);
            cache.previous = Some(std::mem::replace(&mut cache.current, next));
        }
    }

    /// Reads on through the record at `lsn`, which has been flushed.
    #[inline]
    pub fn advance(&mut self, lsn: Lsn) -> Result<()> {
        let mut renewed_at = None;
        while self.position <= lsn {
            let Some(wal) = self.reader.read()? else {
                if renewed_at.replace(self.position) == Some(self.position) {
                    return Err(Error::UnreadableWal(format!("it ends before {lsn}")));
                }
                self.reader.renew(self.position);
                continue;
            };
            if let Some(place) = place_of(&wal) {
                if self.recent.len() == RECENT {
                    self.recent.pop_front();
                }
                self.recent.push_back((wal.lsn, place));
            }
            self.cache.take(&wal)?;
            self.position = wal.end;
        }
        Ok(())
    }

    /// Of the update or delete at `lsn`, which it need not have reached.
    #[inline]
    pub fn place(&mut self, lsn: Lsn) -> Result<Option<Place>> {
        let known = match self.recent.back() {
            Some(&(last, place)) if last == lsn => Some(place),
            _ => self.recent.binary_search_by_key(&lsn, |it| it.0).ok().map(|at| self.recent[at].1),
        };
        if known.is_some() {
            return Ok(known);
        }
        let reader = match &mut self.rereader {
            Some(reader) => reader,
            none => none.insert(Reader::new(lsn)?),
        };
        reader.seek(lsn);
        if let Some(wal) = reader.read()? {
            return Ok(place_of(&wal));
        }
        reader.renew(lsn);
        Ok(reader.read()?.as_ref().and_then(place_of))
    }

    /// Copies the row that the change at `lsn` found at `place`, and returns whether that is known.
    #[inline]
    pub fn get(&mut self, place: Place, lsn: Lsn, out: &mut OwnedTuple) -> Result<bool> {
        let Cache { current, previous, .. } = &mut self.cache;
        look_up((current, previous), place, lsn, out)
    }
}

#[inline]
fn place_of(wal: &WalRecord) -> Option<Place> {
    let Record::Heap(heap) = wal.record else { return None };
    matches!(heap.operation, Operation::Update | Operation::Delete).then_some(())?;
    Some((heap.block.file, heap.changes().next()??.old?.0))
}

#[inline]
fn look_up(
    (current, previous): (&mut Generation, &mut Option<Generation>),
    (file, tid): Place,
    lsn: Lsn,
    out: &mut OwnedTuple,
) -> Result<bool> {
    for generation in [Some(current), previous.as_mut()].into_iter().flatten() {
        let page = generation.page(file, tid.block, lsn);
        if let Some(is_known) = generation.pages.look_up(page, tid.offset, out)? {
            return Ok(is_known);
        }
    }
    Ok(false)
}

impl Cache {
    #[inline]
    fn follows(&self, block: &Block) -> bool {
        block.database == self.database
            && self.files.as_ref().is_none_or(|it| it.contains(&block.file))
    }

    #[inline]
    fn take(&mut self, wal: &WalRecord) -> Result<()> {
        if matches!(wal.record, Record::Heap(heap) if heap.is_toast_insert()) {
            return Ok(());
        }
        // An image shows its page after the record's change. A row that the record deleted is still there.
        for (id, block) in wal.images() {
            if self.follows(&block) {
                let page = self.current.page(block.file, block.number, wal.lsn);
                self.current.pages.set_image(page, wal.image(id)?)?;
            }
        }
        match wal.record {
            Record::Heap(heap) if self.follows(&heap.block) && !heap.block.has_image => {
                self.take_rows(wal, heap)?;
            }
            Record::FileEmptied { database, file } if database == self.database => {
                self.current.renew(file, wal.lsn);
            }
            // A file that has been in another tablespace was written to under another name.
            Record::DatabaseMoved { database, .. } if database == self.database => {
                (self.current, self.previous) = (Generation::new(wal.end, &self.model), None);
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn take_rows(&mut self, wal: &WalRecord, heap: HeapRecord) -> Result<()> {
        use Operation::{Abandon, Confirm, Delete};
        if matches!(heap.operation, Abandon | Confirm | Delete) {
            return Ok(());
        }
        let page = self.current.page(heap.block.file, heap.block.number, wal.lsn);
        for change in wal.changes() {
            let change = change?;
            let Some((tid, written)) = change.new else { continue };
            let mut tuple = written.whole();
            // Below `wal_level = logical`, an update may log only what differs from the old row.
            if let (None, Some((old, _))) = (tuple, change.old) {
                let generations = (&mut self.current, &mut self.previous);
                let is_known =
                    look_up(generations, (heap.block.file, old), wal.lsn, &mut self.old)?
                        && written.rebuild(self.old.as_stored(), &mut self.new);
                tuple = is_known.then(|| self.new.as_stored());
            }
            self.current.pages.set(page, tid.offset, tuple)?;
        }
        Ok(())
    }
}

impl Generation {
    fn new(start: Lsn, model: &TemporaryFile) -> Self {
        let pages = Pages::new(|| Scratch::new(Box::new(model.another()))).with_budget(PAGE_BYTES);
        Self { start, pages, lives: FxHashMap::default(), life_count: 0 }
    }

    /// The number of a page in the life that its file had at `lsn`.
    #[inline]
    fn page(&mut self, file: RelFileNode, block: u32, lsn: Lsn) -> u64 {
        let lives = self.lives.entry(file).or_insert_with(|| {
            self.life_count += 1;
            vec![(Lsn(0), self.life_count)]
        });
        let life = lives.iter().rfind(|(start, _)| *start <= lsn).map_or(0, |it| it.1);
        u64::from(life) << 32 | u64::from(block)
    }

    fn renew(&mut self, file: RelFileNode, lsn: Lsn) {
        self.page(file, 0, lsn);
        self.life_count += 1;
        self.lives.entry(file).or_default().push((lsn, self.life_count));
    }
}
