//! A TOASTed value, which a row only points to.
//!
//! Its chunks are in its table until they are pruned, which follows their deletion. That deletion is in the
//! WAL, however long after the change, and so are the chunks: in an image of their page, or in their inserts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, precedes};
use walgate_core::scratch::{Position, Scratch, SparseArray};
use walgate_core::wal::record::Record;
use walgate_core::wal::tuple::{FROZEN, Pointer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::old_rows::{OldRows, Source, unless_removed};
use super::reuse::{self, Reuses};
use crate::pg::backend::worker;
use crate::pg::datum::tuple::{Detoaster, OwnedTuple, PlainValue, StoredTuple};
use crate::pg::datum::tuple_store::{TupleId, TupleStore};
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::pg::slot::wal;
use crate::pg::xlog::table_pages::{TablePages, ToastFiles};
use crate::wal::{Reader, WalRecord};

/// How much WAL is read before a value is looked for again. It doubles each time.
const FIRST_STEP: u64 = 256 << 10;

type Found = Option<PlainValue<'static>>;

pub struct Values {
    toasts: FxHashMap<Oid, Toast>,
    /// `None` until a value is missing from its table.
    logged: Option<Logged>,
    /// `None` until a value in its table may be a later one.
    reuses: Option<Reuses>,
    model: TemporaryFile,
}

struct Toast {
    files: ToastFiles,
    /// How far the WAL has been searched for its chunks.
    searched_to: Option<Lsn>,
    has_looked_back: bool,
}

/// The chunks that the WAL has shown so far.
struct Logged {
    /// The last of each value's list.
    values: SparseArray<Position>,
    chunks: Scratch,
    tuples: TupleStore,
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Chunk {
    earlier: Position,
    tuple: TupleId,
    /// Of the record that shows it.
    lsn: u64,
    number: u32,
    /// 1 if that record inserts it as a part of a new value.
    is_new: u32,
}

/// One value that is being looked for.
struct Search<'s> {
    source: Source<'s>,
    pointer: Pointer,
    toast: &'s mut Toast,
    old_rows: &'s mut OldRows,
}

impl Values {
    pub fn new(model: TemporaryFile) -> Self {
        Self { toasts: FxHashMap::default(), logged: None, reuses: None, model }
    }

    pub fn forget_before(&mut self, floor: Lsn) {
        self.reuses.take_if(|it| it.is_spent(floor));
        (self.toasts, self.logged) = Default::default();
    }

    pub fn find(
        &mut self,
        source: Source,
        pointer: Pointer,
        tables: &mut TablePages,
        old_rows: &mut OldRows,
    ) -> Result<Found> {
        let files = || ToastFiles::of(source.catalog, pointer.relation);
        let toast = self.toasts.entry(pointer.relation).or_insert_with(|| Toast::new(files()));
        let mut search = Search { source, pointer, toast, old_rows };
        loop {
            let scratch = || Scratch::new(Box::new(self.model.another()));
            if let Some((value, may_be_later)) = search.in_table(tables)? {
                let new = || Reuses::new(search.old_rows.floor(), scratch());
                let heaps = &search.toast.files.heaps;
                if !may_be_later
                    || !self.reuses.get_or_insert_with(new).is_reused(
                        pointer.value,
                        heaps,
                        source.lsn,
                    )?
                {
                    return Ok(Some(value));
                }
            }
            let logged = self.logged.get_or_insert_with(|| Logged {
                values: SparseArray::new(scratch()),
                chunks: scratch(),
                tuples: TupleStore::new(scratch()),
            });
            if search.toast.searched_to >= Some(source.lsn)
                && let Some(value) = search.among(logged)?
            {
                return Ok(Some(value));
            }
            // The table may have been rewritten since its files were listed.
            let present = files();
            if present == search.toast.files {
                return search.in_wal(logged);
            }
            *search.toast = Toast::new(present);
        }
    }
}

impl Toast {
    fn new(files: ToastFiles) -> Self {
        Self { files, searched_to: None, has_looked_back: false }
    }
}

impl Search<'_> {
    /// Also returns whether it may be a later value that has been given the same oid.
    fn in_table(&self, tables: &mut TablePages) -> Result<Option<(PlainValue<'static>, bool)>> {
        let Source { catalog, xid, lsn } = self.source;
        for &index in &self.toast.files.indexes {
            let tids = tables.chunks_of(catalog, index, self.pointer.value)?;
            for &file in self.toast.files.heaps.iter().filter(|_| !tids.is_empty()) {
                let (mut value, mut may_be_later) = (Detoaster::new(self.pointer), false);
                for on_page in tids.chunk_by(|a, b| a.block == b.block) {
                    let Some(page) = tables.page(catalog, file, on_page[0].block)? else { break };
                    for offset in on_page.iter().map(|tid| tid.offset) {
                        let found = page.writers(offset).zip(page.tuple(offset));
                        let Some(([writer, _], row)) = found else { continue };
                        may_be_later |= page.has_changed_since(lsn)
                            && (writer == FROZEN || precedes(xid, writer));
                        value.offer(row)?;
                    }
                }
                if let Some(value) = value.finish()? {
                    return Ok(Some((value, may_be_later)));
                }
            }
        }
        Ok(None)
    }

    fn among(&self, logged: &mut Logged) -> Result<Found> {
        let mut last = logged.values.get(key(self.pointer.relation, self.pointer.value))?;
        let mut chunks = vec![];
        while last != 0 {
            let chunk: Chunk = logged.chunks.get(last)?;
            last = chunk.earlier;
            chunks.push(chunk);
        }
        // From an insert after the change on, the oid is another value's. Until then the last version counts.
        chunks.sort_by_key(|it| (it.lsn, it.is_new == 0));
        let own = chunks.iter().take_while(|it| it.is_new == 0 || it.lsn < self.source.lsn.0);
        let found = BTreeMap::from_iter(own.map(|it| (it.number, it.tuple)));
        let (mut value, mut tuple) = (Detoaster::new(self.pointer), OwnedTuple::default());
        for chunk in found.into_values() {
            logged.tuples.load(chunk, &mut tuple)?;
            value.offer(tuple.as_stored())?;
        }
        value.finish()
    }

    #[cold]
    fn in_wal(&mut self, logged: &mut Logged) -> Result<Found> {
        // A commit need not have been flushed for the rows that it has deleted to be pruned.
        wal::flush();
        let floor = self.old_rows.floor();
        let mut position = self.toast.searched_to.unwrap_or(floor);
        let (mut reader, mut step) = (Reader::new(position)?, FIRST_STEP);
        loop {
            let end = Lsn(position.0 + step).max(self.source.lsn);
            let reached = self.collect(&mut reader, position, end, logged)?;
            if reached == position {
                break;
            }
            (position, step, self.toast.searched_to) = (reached, step * 2, Some(reached));
            if let Some(value) = self.among(logged)? {
                return Ok(Some(value));
            }
        }
        if std::mem::replace(&mut self.toast.has_looked_back, true) {
            return Ok(None);
        }
        let start = self.old_rows.earlier()?;
        unless_removed(self.collect(&mut Reader::new(start)?, start, floor, logged))?;
        self.among(logged)
    }

    /// Takes the table's chunks from the records between two positions. Returns where it has stopped.
    fn collect(
        &self,
        reader: &mut Reader,
        mut position: Lsn,
        end: Lsn,
        logged: &mut Logged,
    ) -> Result<Lsn> {
        let database = worker::this_database();
        let is_wanted =
            |of: Oid, file: RelFileNode| of == database && self.toast.files.heaps.contains(&file);
        while position < end
            && let Some(wal) = reader.read()?
        {
            logged.take(&wal, self.pointer.relation, is_wanted)?;
            position = wal.end;
        }
        Ok(position)
    }
}

impl Logged {
    fn take(
        &mut self,
        wal: &WalRecord,
        toast: Oid,
        is_wanted: impl Fn(Oid, RelFileNode) -> bool,
    ) -> Result<()> {
        for (id, _) in wal.images().filter(|(_, block)| is_wanted(block.database, block.file)) {
            let page = wal.image(id)?;
            for row in page.offsets().filter_map(|offset| page.tuple(offset)) {
                self.add(toast, row, wal.lsn, false)?;
            }
        }
        if matches!(wal.record, Record::Heap(heap) if is_wanted(heap.block.database, heap.block.file))
        {
            for change in wal.changes() {
                let row = change?.new.and_then(|(_, written)| written.whole());
                row.map_or(Ok(()), |row| self.add(toast, row, wal.lsn, reuse::is_new_chunk(wal)))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, toast: Oid, row: StoredTuple, lsn: Lsn, is_new: bool) -> Result<()> {
        let Some((value, number)) = row.chunk_id() else { return Ok(()) };
        let (earlier, tuple) = (self.values.get(key(toast, value))?, self.tuples.add(row, 0)?);
        let chunk = Chunk { earlier, tuple, lsn: lsn.0, number, is_new: is_new.into() };
        self.values.set(key(toast, value), &self.chunks.add(&chunk)?)
    }
}

fn key(toast: Oid, value: Oid) -> u64 {
    u64::from(toast) << 32 | u64::from(value)
}
