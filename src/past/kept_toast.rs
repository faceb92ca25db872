//! The TOASTed values in the files that tables have dropped. Such a file has no index, so it is read once
//! to make one, which waits in a temporary file.

use rustc_hash::FxHashSet;
use walgate_core::error::Result;
use walgate_core::model::{Oid, RelFileNode, Tid, Xid};
use walgate_core::schema::Difference::{Copied, Dropped, Rewritten, Truncated};
use walgate_core::scratch::{Position, Scratch, SparseArray};
use walgate_core::wal::tuple::Pointer;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::context::Past;
use super::period::scratch;
use super::table::TableHistory;
use crate::pg::datum::kept_file::KeptFile;
use crate::pg::datum::tuple::{Detoaster, PlainValue};
use crate::retention::dropped::{Kept, KeptFiles};

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Chunk {
    earlier: Position,
    /// Its file's place among those that have been read.
    file: u32,
    number: u32,
    block: u32,
    offset: u16,
}

pub struct KeptToast<'p> {
    past: &'p Past<'p>,
    kept: Option<KeptFiles<'p>>,
    /// The tables whose files have been read.
    tables: FxHashSet<Oid>,
    files: Vec<RelFileNode>,
    open: Option<(u32, KeptFile<'p>)>,
    /// The last of each value's chunks.
    values: SparseArray<Position>,
    chunks: Scratch,
}

pub fn key(relation: Oid, value: Oid) -> u64 {
    u64::from(relation) << 32 | u64::from(value)
}

impl<'p> KeptToast<'p> {
    pub fn new(past: &'p Past<'p>) -> Self {
        Self {
            past,
            kept: None,
            tables: FxHashSet::default(),
            files: vec![],
            open: None,
            values: SparseArray::new(scratch(past.period.catalog)),
            chunks: scratch(past.period.catalog),
        }
    }

    /// Reads the table's kept files. Returns whether that has added any.
    pub fn read(&mut self, table: &TableHistory) -> Result<bool> {
        if table.toasts.is_empty() || !self.tables.insert(table.schema.oid) {
            return Ok(false);
        }
        let (catalog, known) = (self.past.period.catalog, self.files.len());
        let kept = match &mut self.kept {
            Some(kept) => kept,
            none => none.insert(KeptFiles::of(catalog, droppers(self.past))?),
        };
        for &(toast, file) in &table.toasts {
            let is_there =
                kept.get(file) == Some(Kept::File) || table.dropped_by_caller.contains(&file);
            if !is_there || self.files[known..].contains(&file) {
                continue;
            }
            let place = self.files.len() as u32;
            self.files.push(file);
            KeptFile::open(catalog, file).for_each_version(|row| {
                let Some((value, number)) = row.tuple.chunk_id() else { return Ok(()) };
                let (Tid { block, offset }, key) = (row.tid, key(toast, value));
                let earlier = self.values.get(key)?;
                let chunk = Chunk { earlier, file: place, number, block, offset };
                self.values.set(key, &self.chunks.add(&chunk)?)
            })?;
        }
        Ok(self.files.len() > known)
    }

    /// The value in each file that has been read and has all of it, with the transaction that wrote it.
    pub fn find(&mut self, pointer: Pointer) -> Result<Vec<(PlainValue<'static>, Xid)>> {
        let (mut last, mut chunks) =
            (self.values.get(key(pointer.relation, pointer.value))?, vec![]);
        while last != 0 {
            let chunk: Chunk = self.chunks.get(last)?;
            last = chunk.earlier;
            chunks.push(chunk);
        }
        chunks.sort_unstable_by_key(|it| (it.file, it.number));
        let mut found = vec![];
        for chunks in chunks.chunk_by(|a, b| a.file == b.file) {
            let place = chunks[0].file;
            self.open.take_if(|(open, _)| *open != place);
            let open = || KeptFile::open(self.past.period.catalog, self.files[place as usize]);
            let (_, file) = self.open.get_or_insert_with(|| (place, open()));
            let (mut value, mut writer) = (Detoaster::new(pointer), 0);
            for chunk in chunks {
                if let Some(row) = file.version(Tid::new(chunk.block, chunk.offset)) {
                    writer = row.xmin;
                    value.offer(row.tuple)?;
                }
            }
            found.extend(value.finish()?.map(|value| (value, writer)));
        }
        Ok(found)
    }
}

/// The transactions that may have dropped a file of one of the tables.
fn droppers(past: &Past) -> FxHashSet<Xid> {
    let incidents = past.tables.iter().flat_map(|table| &table.incidents);
    let dropping = incidents.filter(|it| {
        matches!(it.difference, Copied | Dropped | Rewritten | Truncated) && !it.commit.is_own()
    });
    dropping.map(|incident| incident.commit.xid).collect()
}
