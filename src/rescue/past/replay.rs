//! Reads the raw WAL, and gives each committed change the old row that it names.
//!
//! A first reading marks the places whose old rows are needed. A second, from the redo point before the
//! first of them, keeps whatever is put at those places. A place is reused only by a logged insert, so
//! what is kept is never out of date, and pruning need not be followed.

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::heap::record::{FileId, HeapRecord, Kind, RowChange, Version};
use walgate_core::heap::tuple;
use walgate_core::model::{Lsn, Oid, Xid};
use walgate_core::retention::Landmark;
use walgate_core::scratch::{Scratch, SparseArray};

use super::context::{Commit, Past, scratch};
use crate::pg::slot::wal;
use crate::pg::slot::wal_reader::{WalReader, WalRecord};

/// The content of a place that is needed, while nothing is known to be there.
const WANTED: u64 = 1;

/// One file of a table.
#[derive(Clone, Copy)]
pub struct Source {
    pub table: usize,
    /// How many of the table's files came before it.
    pub generation: usize,
    /// The TOAST table, if the file is that one's.
    pub toast: Option<Oid>,
    first_change: Lsn,
    number: u64,
}

impl Source {
    /// Offset 0 is no row's, and stands for the whole page.
    fn place(self, block: u32, offset: u16) -> u64 {
        self.number << 43 | u64::from(block) << 11 | u64::from(offset & 0x7ff)
    }
}

pub struct Pass<'a> {
    /// Whether it reads the tables' TOAST tables, and not the tables themselves.
    pub of_toast: bool,
    /// Whether a change needs its old row. With none that does, no change is visited.
    pub needs: &'a dyn Fn(Source, Commit) -> bool,
    /// No later change does.
    pub needs_through: Lsn,
    pub visits_through: Lsn,
}

/// A committed change to one row.
pub struct Event<'a> {
    pub source: Source,
    pub commit: Commit,
    /// The subtransaction that made it.
    pub writer: Xid,
    pub old: Option<Version<'a>>,
    pub new: Option<Version<'a>>,
    /// What the visitor returned for the change that wrote the old row, or 0.
    pub tag: u64,
    /// Whether the old row is from `REPLICA IDENTITY FULL`, and so has its TOASTed values inside.
    pub is_old_flat: bool,
    /// Whether it is a delete whose row is about to be inserted into another partition.
    pub is_move: bool,
    gap: Gap,
}

/// Why an old row may be unknown.
#[derive(Clone, Copy)]
enum Gap {
    /// The WAL before this has been removed.
    Removed(Lsn),
    NoImages,
}

impl Event<'_> {
    /// The refusal for an old row that was not found.
    pub fn unknown_row(&self, past: &Past) -> Error {
        let name = &past.tables[self.source.table].definition.name;
        let (block, offset) = self.old.map_or((0, 0), |old| (old.block, old.offset));
        let why = match self.gap {
            Gap::Removed(start) => format!(
                "Its page's image was logged before {start}, and the server no longer has that WAL. \
                 A slot with the option \"keep\" retains it."
            ),
            Gap::NoImages => {
                "No image of its page was logged, as happens with full_page_writes off.".into()
            }
        };
        let detail = format!(
            "Transaction {} changed the row at ctid ({block},{offset}). {why}",
            self.commit.xid
        );
        past.scope.refuse(format!("an old row of table {name} is not in the WAL"), Some(detail))
    }
}

/// What a pass knows of each place: its content, and its tag.
pub struct Places {
    sources: FxHashMap<FileId, Source>,
    entries: SparseArray<2>,
    tuples: Scratch,
}

impl Places {
    /// The tag of the row that is at this place now.
    pub fn tag(&mut self, file: FileId, block: u32, offset: u16) -> Result<u64> {
        let Some(source) = self.sources.get(&file) else { return Ok(0) };
        Ok(self.entries.get(source.place(block, offset))?[1])
    }

    fn want(&mut self, source: Source, old: Version) -> Result<()> {
        self.entries.set(source.place(old.block, 0), [WANTED, 0])?;
        self.entries.set(source.place(old.block, old.offset), [WANTED, 0])
    }

    fn put(&mut self, place: u64, tuple: Option<&[u8]>) -> Result<()> {
        let [content @ (WANTED..), tag] = self.entries.get(place)? else { return Ok(()) };
        let position = tuple.map_or(Ok(WANTED), |tuple| self.tuples.add_bytes(tuple))?;
        if position == content { Ok(()) } else { self.entries.set(place, [position, tag]) }
    }

    fn set_tag(&mut self, place: u64, tag: u64) -> Result<()> {
        let [content, _] = self.entries.get(place)?;
        self.entries.set(place, [content, tag])
    }

    /// An image shows its page after the record's change. A row that the record deleted is still there.
    fn take_images(&mut self, wal: &WalRecord) -> Result<()> {
        for id in 0..wal.record.block_count() {
            if let Some(block) = wal.record.block(id).filter(|block| block.has_image)
                && let Some(&source) = self.sources.get(&block.file)
                && self.entries.get(source.place(block.number, 0))?[0] == WANTED
            {
                let page = wal.image(id)?;
                for offset in 1..=tuple::last_offset(&page) {
                    self.put(source.place(block.number, offset), tuple::in_page(&page, offset))?;
                }
            }
        }
        Ok(())
    }

    fn source_of<'a>(&self, wal: &WalRecord<'a>) -> Option<(HeapRecord<'a>, Source)> {
        let heap = wal.record.heap()?;
        Some((heap, *self.sources.get(&heap.block.file)?))
    }
}

/// Visits the changes from the subjects' first on, in the WAL's order. `visit` returns the new row's tag.
pub fn replay(
    past: &Past,
    pass: Pass,
    mut visit: impl FnMut(Event) -> Result<u64>,
) -> Result<Places> {
    let (entries, tuples) = (SparseArray::new(scratch(past.catalog)), scratch(past.catalog));
    let mut places = Places { sources: sources(past, pass.of_toast), entries, tuples };
    let Some((first, _)) = past.subjects.filter(|_| !places.sources.is_empty()) else {
        return Ok(places);
    };
    let Some((start, gap)) = mark_places(past, &pass, first, &mut places)? else {
        return Ok(places);
    };

    let mut speculative: FxHashMap<Xid, (u32, u16, Option<Vec<u8>>)> = FxHashMap::default();
    let mut reader = WalReader::new(start)?;
    while let Some(wal) = reader.read()?.filter(|wal| wal.lsn < pass.visits_through) {
        past.progress.note(
            "reading the old rows",
            wal.lsn.0 - start.0,
            pass.visits_through.0 - start.0,
        );
        places.take_images(&wal)?;
        let Some((heap, source)) = places.source_of(&wal) else { continue };
        let (writer, commit) =
            (wal.record.xid(), commit_of(past, &wal, source)?.filter(|_| wal.lsn >= first));
        for RowChange { kind, old, mut new } in changes(heap, wal.lsn)? {
            if let Some(new) = new.filter(|new| new.tuple.is_some() || !heap.block.has_image) {
                places.put(source.place(new.block, new.offset), new.tuple)?;
            }
            let Some(commit) = commit else { continue };
            let earlier = speculative.remove(&writer);
            match (kind, new, &earlier) {
                (Kind::Ordinary | Kind::ToastInsert, ..) => {}
                (Kind::Confirm, _, Some((block, offset, tuple))) => {
                    new = Some(Version { block: *block, offset: *offset, tuple: tuple.as_deref() });
                }
                (Kind::Speculative, Some(new), _) => {
                    speculative.insert(writer, (new.block, new.offset, new.tuple.map(Vec::from)));
                    continue;
                }
                _ => continue,
            }
            let old_place = old.map(|old| source.place(old.block, old.offset));
            let [content, tag] = old_place.map_or(Ok([0; 2]), |place| places.entries.get(place))?;
            let is_old_flat = old.is_some_and(|old| old.tuple.is_some());
            let kept = (content > WANTED && !is_old_flat)
                .then(|| places.tuples.bytes(content))
                .transpose()?;
            let old = old.map(|old| Version { tuple: old.tuple.or(kept.as_deref()), ..old });
            let is_move = heap.is_partition_move();
            let new_tag =
                visit(Event { source, commit, writer, old, new, tag, is_old_flat, is_move, gap })?;
            if let Some(place) = old_place.filter(|_| tag != 0) {
                places.set_tag(place, 0)?;
            }
            if let Some(new) = new.filter(|_| new_tag != 0) {
                places.set_tag(source.place(new.block, new.offset), new_tag)?;
            }
        }
    }
    Ok(places)
}

fn sources(past: &Past, of_toast: bool) -> FxHashMap<FileId, Source> {
    let mut sources = FxHashMap::default();
    for (table, history) in past.tables.iter().enumerate().filter(|(_, it)| it.since.is_some()) {
        let files: Vec<_> = match of_toast {
            true => history
                .toasts
                .iter()
                .map(|&(toast, file)| (file, Some(toast), Some(Lsn(0))))
                .collect(),
            false => history.files.iter().map(|file| (file.id, None, file.first_change)).collect(),
        };
        for (generation, (file, toast, first_change)) in files.into_iter().enumerate() {
            let first_change = first_change.unwrap_or(Lsn(u64::MAX));
            sources.insert(
                file,
                Source { table, generation, toast, first_change, number: sources.len() as u64 },
            );
        }
    }
    sources
}

/// `None` unless the record is a change to the table's rows that is to be seen.
fn commit_of(past: &Past, wal: &WalRecord, source: Source) -> Result<Option<Commit>> {
    // The survey does not see the caller's own changes, so it may know of none in this file.
    let is_change =
        |commit: &Commit| wal.lsn >= source.first_change || commit.lsn == Commit::TO_COME.lsn;
    Ok(past.commit_of(wal.record.xid())?.filter(is_change))
}

fn changes(heap: HeapRecord<'_>, lsn: Lsn) -> Result<Vec<RowChange<'_>>> {
    heap.changes()
        .ok_or_else(|| Error::UnreadableWal(format!("the heap record at {lsn} is too short")))
}

/// Marks the places whose old rows are needed. Returns where to read from, unless no change `needs` one.
fn mark_places(
    past: &Past,
    pass: &Pass,
    first: Lsn,
    places: &mut Places,
) -> Result<Option<(Lsn, Gap)>> {
    let (mut is_needed, mut first_wanted) = (false, None);
    let mut reader = WalReader::new(first)?;
    while let Some(wal) = reader.read()?.filter(|wal| wal.lsn < pass.needs_through) {
        past.progress.note(
            "finding the changed rows",
            wal.lsn.0 - first.0,
            pass.needs_through.0 - first.0,
        );
        if let Some((heap, source)) = places.source_of(&wal)
            && commit_of(past, &wal, source)?.is_some_and(|commit| (pass.needs)(source, commit))
        {
            is_needed = true;
            let changes =
                changes(heap, wal.lsn)?.into_iter().filter(|it| it.kind == Kind::Ordinary);
            for old in changes.filter_map(|change| change.old).filter(|old| old.tuple.is_none()) {
                first_wanted.get_or_insert(wal.lsn);
                places.want(source, old)?;
            }
        }
    }
    let start = first_wanted
        .map_or(Ok((first, Gap::NoImages)), |lsn| redo_point_before(&mut reader, lsn))?;
    Ok(is_needed.then_some((start.0.min(first), start.1)))
}

/// The redo point of the last checkpoint before the record at `lsn`, or else the oldest record.
fn redo_point_before(reader: &mut WalReader, mut lsn: Lsn) -> Result<(Lsn, Gap)> {
    let (oldest, mut has_images) = (wal::oldest()?, true);
    loop {
        reader.seek(lsn);
        let Some(WalRecord { record, .. }) = reader.read()? else {
            return Ok((lsn, Gap::Removed(lsn)));
        };
        if let Some(Landmark::Checkpoint(checkpoint)) = record.landmark() {
            has_images &= checkpoint.has_full_page_writes;
            if checkpoint.redo >= oldest {
                return Ok((checkpoint.redo, Gap::NoImages));
            }
        }
        if record.previous() < oldest {
            return Ok((lsn, if has_images { Gap::Removed(lsn) } else { Gap::NoImages }));
        }
        lsn = record.previous();
    }
}
