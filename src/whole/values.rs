//! A TOASTed value, which a row only points to.
//!
//! Its chunks are in its table until they are pruned, which follows their deletion. That deletion is in the
//! WAL, however long after the change, and so are the chunks: in an image of their page, or in their inserts.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Xid};
use walgate_core::scratch::{Position, Scratch, SparseArray};
use walgate_core::wal::record::Record;
use walgate_core::wal::tuple::{FROZEN, Pointer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::old_rows::{OldRows, Source, unless_removed};
use crate::pg::backend::{transaction, worker};
use crate::pg::datum::tuple::{Detoaster, OwnedTuple, PlainValue, StoredTuple};
use crate::pg::datum::tuple_store::{TupleId, TupleStore};
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::pg::slot::wal;
use crate::pg::xlog::reader::PageImage;
use crate::pg::xlog::table_pages::{TablePages, ToastFiles};
use crate::wal::{Reader, WalRecord};

/// How much WAL is read before a value is looked for again. It doubles each time.
const FIRST_STEP: u64 = 256 << 10;

type Found = Option<PlainValue<'static>>;

pub struct Values {
    toasts: FxHashMap<Oid, Toast>,
    /// `None` until a value is missing from its table.
    logged: Option<Logged>,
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
    number: u32,
    writer: Xid,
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
        Self { toasts: FxHashMap::default(), logged: None, model }
    }

    pub fn forget(&mut self) {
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
            if let Some(value) = search.in_table(tables)? {
                return Ok(Some(value));
            }
            let scratch = || Scratch::new(Box::new(self.model.another()));
            let logged = self.logged.get_or_insert_with(|| Logged {
                values: SparseArray::new(scratch()),
                chunks: scratch(),
                tuples: TupleStore::new(scratch()),
            });
            if let Some(value) = search.among(logged)? {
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
    /// Once a value has been pruned, its oid can be given to another.
    fn is_later(&mut self, writer: Xid) -> Result<bool> {
        Ok(writer != FROZEN
            && !self.toast.files.copiers.contains(&writer)
            && self.old_rows.is_later(writer, self.source)?
            && transaction::is_assigned(writer))
    }

    fn in_table(&mut self, tables: &mut TablePages) -> Result<Found> {
        let catalog = self.source.catalog;
        for nth in 0..self.toast.files.indexes.len() {
            let tids =
                tables.chunks_of(catalog, self.toast.files.indexes[nth], self.pointer.value)?;
            for nth in (0..self.toast.files.heaps.len()).filter(|_| !tids.is_empty()) {
                let (file, mut value) = (self.toast.files.heaps[nth], Detoaster::new(self.pointer));
                for on_page in tids.chunk_by(|a, b| a.block == b.block) {
                    let Some(page) = tables.page(catalog, file, on_page[0].block)? else { break };
                    for (writer, row) in on_page.iter().filter_map(|tid| written(&page, tid.offset))
                    {
                        if !self.is_later(writer)? {
                            value.offer(row)?;
                        }
                    }
                }
                if let Some(value) = value.finish()? {
                    return Ok(Some(value));
                }
            }
        }
        Ok(None)
    }

    fn among(&mut self, logged: &mut Logged) -> Result<Found> {
        let mut last = logged.values.get(key(self.pointer.relation, self.pointer.value))?;
        let mut found = BTreeMap::new();
        while last != 0 {
            let chunk: Chunk = logged.chunks.get(last)?;
            if !self.is_later(chunk.writer)? {
                found.entry(chunk.number).or_insert(chunk.tuple);
            }
            last = chunk.earlier;
        }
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
            let reached = self.collect(&mut reader, position, Lsn(position.0 + step), logged)?;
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
            for (writer, row) in page.offsets().filter_map(|offset| written(&page, offset)) {
                self.add(toast, writer, row)?;
            }
        }
        if matches!(wal.record, Record::Heap(heap) if is_wanted(heap.block.database, heap.block.file))
        {
            for change in wal.changes() {
                let row = change?.new.and_then(|(_, written)| written.whole());
                row.map_or(Ok(()), |row| self.add(toast, wal.xid, row))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, toast: Oid, writer: Xid, row: StoredTuple) -> Result<()> {
        let Some((value, number)) = row.chunk_id() else { return Ok(()) };
        let (earlier, tuple) = (self.values.get(key(toast, value))?, self.tuples.add(row, 0)?);
        self.values
            .set(key(toast, value), &self.chunks.add(&Chunk { earlier, tuple, number, writer })?)
    }
}

fn key(toast: Oid, value: Oid) -> u64 {
    u64::from(toast) << 32 | u64::from(value)
}

/// A row with the transaction that wrote it.
fn written(page: &PageImage, offset: u16) -> Option<(Xid, StoredTuple<'_>)> {
    Some((page.writers(offset)?[0], page.tuple(offset)?))
}
