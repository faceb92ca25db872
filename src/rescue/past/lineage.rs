//! Follows each row that a subject changed, from its first old version to the one that it has now.
//!
//! An update's record names the old row's place, so a row is followed by a tag on its place. A rewrite
//! moves every row. Those that are being followed are then *carried*, and are found again by content.

use std::hash::{DefaultHasher, Hasher};

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, Xid};
use walgate_core::scratch::{Position, Scratch, SparseArray};

use super::context::{Commit, scratch};
use super::replay::{Event, Pass, Places, Source, replay};
use super::scope::Scope;
use super::table::TableHistory;
use super::values::{Row, Values, Version};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::snapshot::LiveTuple;

const BUCKETS: u64 = 1 << 22;
const ENTRY_WORDS: usize = 8;

const IS_GONE: u64 = 1;
const IS_CARRIED: u64 = 2;
/// Something other than a subject has written the row since a subject last did.
const IS_INTERRUPTED: u64 = 4;
/// A subject moved it here from another partition.
const HAS_ARRIVED: u64 = 8;
/// Another transaction has moved it to a partition where it is not followed.
const HAS_LEFT: u64 = 16;

/// One row, as it is kept in scratch.
#[derive(Clone, Copy)]
struct Entry {
    table: u64,
    flags: u64,
    /// The last of its steps. Each is the earlier step, an old version and a new one.
    step: Position,
    /// Its latest version, with the place and the writer of that.
    latest: Position,
    ctid: u64,
    writer: u64,
    /// The next carried row in its bucket.
    next: Position,
    /// Its entry in the partition that a subject moved it to.
    successor: Position,
}

/// What has happened to one row.
pub struct Story {
    pub table: usize,
    /// The old and the new version of each run of changes by subjects, newest first. Other
    /// transactions wrote the row between two of them.
    pub steps: Vec<[Option<Version>; 2]>,
    /// Its last version, if that may not be the one that the subjects left.
    pub later: Option<Version>,
    pub is_gone: bool,
    /// Whether it is gone because another transaction has moved it to another partition.
    pub has_left: bool,
    /// Whether a subject moved it here, and so it is the `successor` of another story.
    pub has_arrived: bool,
    /// The number of its story in the partition that a subject moved it to.
    pub successor: Option<u64>,
    /// Where it is now and who wrote that, unless the table has been rewritten since.
    pub place: Option<((u32, u16), Xid)>,
}

pub struct Lineage {
    /// Nothing else is in here, so the entries follow each other.
    entries: Scratch,
    first: Position,
    count: u64,
    versions: Scratch,
    buckets: SparseArray<1>,
    /// For each table, the file that its rows are in.
    generations: Vec<usize>,
    places: Option<Places>,
    /// For each subject that is in the middle of a move: the row's entry, and its top-level table.
    moving: FxHashMap<Xid, (Position, Oid)>,
}

impl Lineage {
    pub fn trace(values: &mut Values) -> Result<Self> {
        let past = values.past;
        let mut lineage = Self {
            entries: scratch(past.catalog),
            first: 0,
            count: 0,
            versions: scratch(past.catalog),
            buckets: SparseArray::new(scratch(past.catalog)),
            generations: vec![0; past.tables.len()],
            places: None,
            moving: FxHashMap::default(),
        };
        let needs = |source: Source, commit: Commit| commit.is_subject || source.generation > 0;
        let needs_through = match past.tables.iter().any(|table| table.files.len() > 1) {
            true => past.extent.end,
            false => past.subjects.map_or(Lsn(0), |(_, last)| last),
        };
        let pass =
            Pass { of_toast: false, needs: &needs, needs_through, visits_through: past.extent.end };
        lineage.places = Some(replay(past, pass, |event| lineage.follow(values, &event))?);
        for (position, table) in past.tables.iter().enumerate() {
            lineage.carry(values, position, table.files.len().saturating_sub(1))?;
        }
        Ok(lineage)
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The `nth` row, in the order in which the subjects first changed them.
    pub fn story(&mut self, nth: u64) -> Result<Story> {
        check_for_interrupts();
        let entry = self.entry(self.position(nth))?;
        let (mut steps, mut step) = (vec![], entry.step);
        while step != 0 {
            let [earlier, old, new] = self.versions.get(step)?;
            steps.push([self.version(old)?, self.version(new)?]);
            step = earlier;
        }
        let ctid = ((entry.ctid >> 16) as u32, entry.ctid as u16);
        Ok(Story {
            table: entry.table as usize,
            steps,
            later: if entry.flags & IS_INTERRUPTED == 0 {
                None
            } else {
                self.version(entry.latest)?
            },
            is_gone: entry.flags & IS_GONE != 0,
            has_left: entry.flags & HAS_LEFT != 0,
            has_arrived: entry.flags & HAS_ARRIVED != 0,
            successor: (entry.successor != 0)
                .then(|| (entry.successor - self.first) / (8 * ENTRY_WORDS as u64)),
            place: (entry.flags & (IS_GONE | IS_CARRIED) == 0)
                .then_some((ctid, entry.writer as Xid)),
        })
    }

    /// Whether a row of the table is one of those that are followed. Ask once for each.
    pub fn claims(&mut self, values: &mut Values, table: usize, live: &LiveTuple) -> Result<bool> {
        if let (Some(places), Some(file)) =
            (&mut self.places, values.past.tables[table].definition.file)
            && places.tag(file, live.block, live.offset)? != 0
        {
            return Ok(true);
        }
        Ok(self.take_carried(values, table, live.bytes, Commit::TO_COME.lsn)? != 0)
    }

    /// Returns the row's entry, or 0 if it is not followed.
    fn follow(&mut self, values: &mut Values, event: &Event) -> Result<Position> {
        let (table, Commit { lsn, is_subject, .. }) = (event.source.table, event.commit);
        self.carry(values, table, event.source.generation)?;
        let old_tuple = event.old.and_then(|old| old.tuple);
        let mut position = match (event.tag, old_tuple) {
            (0, Some(tuple)) => self.take_carried(values, table, tuple, lsn)?,
            (tag, _) => tag,
        };
        if position == 0 && !is_subject {
            return Ok(0);
        } else if position == 0 {
            position = self.entries.add([table as u64, IS_INTERRUPTED, 0, 0, 0, 0, 0, 0])?;
            self.first = if self.count == 0 { position } else { self.first };
            self.count += 1;
        }
        let mut entry = self.entry(position)?;
        let new = match event.new {
            Some(new) => {
                self.add_version(new.tuple.ok_or_else(|| event.unknown_row(values.past))?, lsn)?
            }
            None => 0,
        };
        if is_subject {
            values.note(event)?;
        }
        if is_subject && entry.flags & IS_INTERRUPTED == 0 {
            self.versions.set(entry.step + 16, [new])?;
        } else if is_subject {
            let old = match (event.old, old_tuple) {
                (_, Some(tuple)) => self.add_version(tuple, lsn)?,
                (Some(_), None) if entry.latest == 0 => return Err(event.unknown_row(values.past)),
                _ => entry.latest,
            };
            entry.step = self.versions.add([entry.step, old, new])?;
        }
        entry.flags = entry.flags & HAS_ARRIVED | if is_subject { 0 } else { IS_INTERRUPTED };
        entry.flags |=
            self.follow_move(event, position, values.past.tables[table].definition.root)?;
        match event.new {
            Some(version) => {
                (entry.latest, entry.writer) = (new, event.writer.into());
                entry.ctid = u64::from(version.block) << 16 | u64::from(version.offset);
            }
            None => entry.flags |= IS_GONE,
        }
        self.save(position, entry).map(|()| position)
    }

    /// Links the delete and the insert that make up a move. Returns the flags for the row's entry.
    fn follow_move(&mut self, event: &Event, position: Position, root: Oid) -> Result<u64> {
        if event.is_move && !event.commit.is_subject {
            return Ok(HAS_LEFT);
        } else if event.is_move {
            self.moving.insert(event.writer, (position, root));
        } else if event.old.is_none()
            && let Some(&(origin, _)) = self.moving.get(&event.writer).filter(|it| it.1 == root)
        {
            self.moving.remove(&event.writer);
            let entry = self.entry(origin)?;
            self.save(origin, Entry { successor: position, ..entry })?;
            return Ok(HAS_ARRIVED);
        }
        Ok(0)
    }

    /// Notes that the table's rows are in the file of this generation.
    fn carry(&mut self, values: &mut Values, table: usize, generation: usize) -> Result<()> {
        if generation <= self.generations[table] {
            return Ok(());
        }
        self.generations[table] = generation;
        for nth in 0..self.count {
            check_for_interrupts();
            let position = self.position(nth);
            let mut entry = self.entry(position)?;
            if entry.table == table as u64
                && entry.flags & (IS_GONE | IS_CARRIED) == 0
                && let Some(version) = self.version(entry.latest)?
            {
                let row = Row::of(&values.past.tables[table], &version)?;
                if let Some(bucket) = bucket(values, table, &row)? {
                    [entry.next] = self.buckets.get(bucket)?;
                    self.buckets.set(bucket, [position])?;
                }
                entry.flags |= IS_CARRIED | IS_INTERRUPTED;
                self.save(position, entry)?;
            }
        }
        Ok(())
    }

    /// The entry of a carried row with this content, or 0. Rows that are alike can stand for each other.
    fn take_carried(
        &mut self,
        values: &mut Values,
        table: usize,
        tuple: &[u8],
        seen_at: Lsn,
    ) -> Result<Position> {
        if self.generations[table] == 0 {
            return Ok(0);
        }
        let history = &values.past.tables[table];
        let row = Row::new(history, tuple, seen_at)?;
        let Some(bucket) = bucket(values, table, &row)? else { return Ok(0) };
        let ([mut position], mut previous) = (self.buckets.get(bucket)?, None);
        while position != 0 {
            let entry = self.entry(position)?;
            if let Some(version) =
                self.version(entry.latest)?.filter(|_| entry.table == table as u64)
                && is_alike(values, &row, &Row::of(history, &version)?)?
            {
                match previous {
                    Some((at, previous)) => {
                        self.save(at, Entry { next: entry.next, ..previous })?
                    }
                    None => self.buckets.set(bucket, [entry.next])?,
                }
                break;
            }
            (previous, position) = (Some((position, entry)), entry.next);
        }
        Ok(position)
    }

    fn position(&self, nth: u64) -> Position {
        self.first + nth * 8 * ENTRY_WORDS as u64
    }

    fn entry(&mut self, position: Position) -> Result<Entry> {
        let [table, flags, step, latest, ctid, writer, next, successor] =
            self.entries.get::<ENTRY_WORDS>(position)?;
        Ok(Entry { table, flags, step, latest, ctid, writer, next, successor })
    }

    fn save(&mut self, position: Position, entry: Entry) -> Result<()> {
        let Entry { table, flags, step, latest, ctid, writer, next, successor } = entry;
        self.entries.set(position, [table, flags, step, latest, ctid, writer, next, successor])
    }

    fn add_version(&mut self, tuple: &[u8], seen_at: Lsn) -> Result<Position> {
        let tuple = self.versions.add_bytes(tuple)?;
        self.versions.add([tuple, seen_at.0])
    }

    fn version(&mut self, position: Position) -> Result<Option<Version>> {
        if position == 0 {
            return Ok(None);
        }
        let [tuple, seen_at] = self.versions.get(position)?;
        Ok(Some(Version { tuple: self.versions.bytes(tuple)?, seen_at: Lsn(seen_at) }))
    }
}

/// The columns that tell a table's rows apart on both sides of a rewrite.
fn identity(table: &TableHistory) -> Vec<usize> {
    match table.has_same_key && !table.definition.key.is_empty() {
        true => table.definition.key.clone(),
        false => {
            table.stored_columns().filter(|&position| position < table.first_columns).collect()
        }
    }
}

fn is_alike(values: &mut Values, a: &Row, b: &Row) -> Result<bool> {
    identity(a.table)
        .into_iter()
        .try_fold(true, |is_alike, at| Ok(is_alike && values.is_same(a, b, at)?))
}

/// `None` if a value is lost. An undo can do without the row, as it checks each one when it runs.
fn bucket(values: &mut Values, table: usize, row: &Row) -> Result<Option<u64>> {
    let mut hasher = DefaultHasher::new();
    hasher.write_usize(table);
    for position in identity(row.table) {
        match values.get(row, position) {
            Err(Error::Inexact { .. }) if matches!(values.past.scope, Scope::Transactions(_)) => {
                return Ok(None);
            }
            bytes => hasher.write(bytes?.as_deref().unwrap_or(b"\0")),
        }
    }
    Ok(Some(hasher.finish() % BUCKETS))
}
