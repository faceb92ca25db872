//! Follows each row that a subject changed, from its first old version to the one that it has now.
//!
//! An update's record says where the old row was, so a row is followed by a tag on its TID.
//! A subject's `TRUNCATE` deletes every row. After the drop of a column that is live again, everyone's
//! rows are followed.

mod carried;
mod choosing;
mod donors;
mod revived;
mod trail;
mod truncate;

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Oid, RelFileNode, Tid, Xid};
use walgate_core::scratch::{DigestMap, List, Position, Scratch};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use self::choosing::Chooser;
use self::donors::Donors;
use super::commits::Commit;
use super::demand::FileNumbers;
use super::graves::Graves;
use super::period::scratch;
use super::replay::{Change, Tag, Tags, Visitor, replay};
use super::revivals::Revival;
use super::scope::Scope;
use super::table::TableHistory;
use super::truncations::Truncation;
use super::undos::Undo;
use super::values::{Row, Values, Version, unless_lost};
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::tuple::StoredTuple;
use crate::pg::datum::tuple_store::TupleId;
use crate::pg::datum::versions::LiveTuple;
use crate::wal::WalRecord;

/// One run of changes by subjects.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Step {
    old: TupleId,
    new: TupleId,
    /// The run before it.
    earlier: Position,
}

/// One row, as it is kept in scratch. Rows are numbered from 1, and a flag is 0 or 1.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Entry {
    table: u32,
    step: Step,
    /// The top-level transaction of the last subject that changed it, or 0.
    subject: Xid,
    /// Its latest version, with where that is and who wrote it.
    latest: TupleId,
    generation: u32,
    block: u32,
    offset: u16,
    writer: Xid,
    /// The next carried row with the same digest.
    next: u32,
    /// Its number in the partition that a subject moved it to.
    successor: u32,
    /// The number, from 1, of the first undo that matters of its last change.
    undo: u32,
    /// The last of the others' writes to it.
    trail: Position,
    /// Something other than a subject has written the row since a subject last did.
    is_interrupted: u8,
    is_gone: u8,
    is_carried: u8,
    is_doubtful: u8,
    has_arrived: u8,
    has_left: u8,
}

/// What has happened to one row.
pub struct Story {
    pub table: usize,
    /// The old and the new version of each run of changes by subjects, newest first. Other
    /// transactions wrote the row between two of them.
    pub steps: Vec<[Option<Version>; 2]>,
    pub subject: Xid,
    /// Its last version, if that is not the one that the subjects left.
    pub later: Option<Version>,
    pub is_gone: bool,
    /// Whether it is gone because another transaction has moved it to another partition.
    pub has_left: bool,
    /// Whether it may have been changed unseen, while its table was unlogged.
    pub is_doubtful: bool,
    /// Whether a subject moved it here, and so it is the `successor` of another story.
    pub has_arrived: bool,
    /// The number of its story in the partition that a subject moved it to.
    pub successor: Option<u32>,
    /// Where it is now and who wrote that, unless the table has been rewritten since.
    pub location: Option<(Tid, Xid)>,
    pub gifts: Vec<Gift>,
    trail: Position,
}

/// The value of a revived column, for a run of a row's versions that were written while that was dropped.
pub struct Gift {
    pub position: usize,
    /// The version that has it. There is none if the row was inserted after the drop.
    pub donor: Option<Version>,
    from: TupleId,
    until: Option<TupleId>,
    /// Whether the caller's rescue must write it to the row.
    pub is_due: bool,
    /// An undo that put the row back from a version which is not known.
    pub lost_by: Option<Undo>,
}

impl Gift {
    pub fn is_for(&self, version: &Version) -> bool {
        self.from <= version.id && self.until.is_none_or(|until| version.id < until)
    }

    /// Whether the row's last version is among them.
    pub fn is_lasting(&self) -> bool {
        self.until.is_none()
    }
}

/// Why some values of a revived column are not known.
pub enum Loss {
    /// This undo put rows back without it.
    Untraced(Undo),
    /// This undo left it as an undone update had set it.
    Stale(Undo),
    /// Its drop is before the period.
    Unreached,
}

#[derive(Default)]
struct TableState {
    /// The one that its rows are in.
    generation: usize,
    /// The rows that have been followed in that generation, unless it is the last.
    located: List<u32>,
    carried: u64,
    /// Whether other transactions' changes are counted in `surplus`, and whether there was one.
    is_counted: bool,
    has_later_changes: bool,
    truncations: Vec<Truncation>,
    revivals: Vec<Revival>,
}

pub struct Lineage<'v, 'p> {
    pub values: &'v mut Values<'p>,
    /// With none, all of the subjects' changes are chosen.
    chooser: Option<&'v mut dyn Chooser>,
    /// For each subject that is in the middle of a move: the top-level table, and whether that is chosen.
    departures: FxHashMap<Xid, (Oid, bool)>,
    keeps_trails: bool,
    /// Nothing else is in here, so the entries follow each other.
    entries: Scratch,
    count: u32,
    others: Scratch,
    tables: Vec<TableState>,
    /// The first carried row with each digest.
    carried: DigestMap<i64>,
    /// For the tables with no key: how many more rows have each content than the subjects left.
    pub surplus: DigestMap<i64>,
    /// For each subject that is in the middle of a move: the row, and its top-level table.
    moving: FxHashMap<Xid, (u32, Oid)>,
    tags: Option<Tags>,
    donors: Donors,
    graves: Graves,
    /// The undo that has deleted each key while it carried later writes over.
    vacated: DigestMap<i64>,
    undone: RoaringBitmap,
    /// By table and column.
    pub losses: BTreeMap<(usize, usize), Loss>,
}

impl<'v, 'p> Lineage<'v, 'p> {
    pub fn trace(values: &'v mut Values<'p>) -> Result<Self> {
        Self::trace_chosen(values, None, false)
    }

    pub fn trace_chosen(
        values: &'v mut Values<'p>,
        chooser: Option<&'v mut dyn Chooser>,
        keeps_trails: bool,
    ) -> Result<Self> {
        let past = values.past;
        let scratch = || scratch(past.period.catalog);
        let is_undo = matches!(past.period.scope, Scope::Transactions(_));
        let state = |table: &TableHistory| {
            Ok(TableState {
                is_counted: is_undo && table.first_change.is_some() && table.key().is_none(),
                revivals: Revival::of(past, table)?,
                ..TableState::default()
            })
        };
        let mut lineage = Self {
            values,
            chooser,
            departures: FxHashMap::default(),
            keeps_trails,
            entries: scratch(),
            count: 0,
            others: scratch(),
            tables: past.tables.iter().map(state).collect::<Result<_>>()?,
            carried: DigestMap::new(scratch),
            surplus: DigestMap::new(scratch),
            moving: FxHashMap::default(),
            tags: None,
            donors: Donors::new(scratch),
            graves: Graves::new(&past.period, Undo::all(&past.period)?),
            vacated: DigestMap::new(scratch),
            undone: past.period.undone()?,
            losses: BTreeMap::new(),
        };
        let is_undone = |lineage: &Self, table, commit| !lineage.undos_of(table, commit).is_empty();
        let is_chosen = |table, commit| {
            (past.period.scope.is_subject(commit) && lineage.may_choose(table, Action::Truncate))
                || is_undone(&lineage, table, commit)
        };
        for truncation in Truncation::by(past, is_chosen)? {
            let Truncation { table, lsn, commit, .. } = truncation;
            let first = past.tables[table].first_change;
            if first.is_some_and(|(first, _)| first <= lsn || is_undone(&lineage, table, commit)) {
                lineage.tables[table].truncations.push(truncation);
            }
        }
        lineage.demand_later_changes()?;
        let demand = &mut past.demand.borrow_mut();
        lineage.tags = Some(replay(&past.period, demand, |it| past.has_file(it), &mut lineage)?);
        for (position, table) in past.tables.iter().enumerate() {
            lineage.advance(position, table.generations.len().saturating_sub(1))?;
        }
        Ok(lineage)
    }

    /// Other transactions' old rows are needed to find carried rows, to count the rows with no key, and
    /// as donors.
    fn demand_later_changes(&mut self) -> Result<()> {
        let past = self.values.past;
        let period = &past.period;
        let mut files = rustc_hash::FxHashSet::default();
        for (table, state) in past.tables.iter().zip(&self.tables) {
            let Some((first, _)) = table.first_change else { continue };
            let needs_all = state.is_counted || !state.revivals.is_empty();
            let later = table.generations.iter().filter(|it| needs_all || it.from > first);
            files.extend(later.map(|generation| generation.file));
        }
        // With a table as the scope, every later transaction is a subject.
        let Scope::Transactions(xids) = &period.scope else { return Ok(()) };
        let subjects = xids.iter().collect();
        let numbers = FileNumbers::new(files.iter().copied());
        past.demand.borrow_mut().add(
            period,
            period.start..period.wal.end,
            |it| numbers.are_in(it, period.database) && !it.writers.is_within(&subjects),
            |file, writer| Ok(files.contains(&file) && period.commit_of(writer)?.is_some()),
        )
    }

    /// The undos of a transaction that could not write all of a table's columns.
    #[inline]
    fn undos_of(&self, table: usize, commit: Commit) -> Vec<usize> {
        let state = &self.tables[table];
        match state.revivals.is_empty() {
            true => vec![],
            false => self.graves.undos_of(commit, |lsn| state.lacks_at(lsn)),
        }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether a table with no key has had changes that `surplus` counts.
    pub fn has_later_changes(&self, table: usize) -> bool {
        self.tables[table].has_later_changes
    }

    /// The rows are numbered from 1, in the order in which the subjects first changed them.
    pub fn story(&mut self, number: u32) -> Result<Story> {
        check_for_interrupts();
        let entry = self.entry(number)?;
        let mut step = entry.step;
        let is_changed_since = entry.is_interrupted != 0 && { entry.latest } != step.new;
        let mut steps = vec![[self.values.load(step.old)?, self.values.load(step.new)?]];
        while step.earlier != 0 {
            step = self.others.get(step.earlier)?;
            steps.push([self.values.load(step.old)?, self.values.load(step.new)?]);
        }
        let is_located = entry.is_gone == 0 && entry.is_carried == 0;
        Ok(Story {
            gifts: self.gifts(entry.table as usize, number)?,
            table: entry.table as usize,
            steps,
            subject: entry.subject,
            trail: entry.trail,
            later: if is_changed_since { self.values.load(entry.latest)? } else { None },
            is_gone: entry.is_gone != 0,
            has_left: entry.has_left != 0 && entry.subject != 0,
            is_doubtful: entry.is_doubtful != 0,
            has_arrived: entry.has_arrived != 0,
            successor: Some(entry.successor).filter(|&number| number != 0),
            location: is_located.then_some((Tid::new(entry.block, entry.offset), entry.writer)),
        })
    }

    /// Whether a row of the table is one of those that are followed. Ask once for each.
    pub fn claims(&mut self, table: usize, live: &LiveTuple) -> Result<bool> {
        if let (Some(tags), Some(file)) =
            (&mut self.tags, self.values.past.tables[table].schema.file)
            && tags.get(file, live.tid)?.is_some()
        {
            return Ok(true);
        }
        Ok(self.take_carried(table, live.tuple, 0)?.is_some())
    }

    /// Links the delete and the insert that make up a move.
    fn follow_move(&mut self, change: &Change, number: u32, entry: &mut Entry) -> Result<()> {
        let past = self.values.past;
        let root = past.tables[entry.table as usize].schema.root;
        if change.heap.is_partition_move() && entry.is_interrupted != 0 {
            entry.has_left = 1;
        } else if change.heap.is_partition_move() {
            self.moving.insert(change.writer, (number, root));
        } else if change.old.is_none()
            && let Some(&(origin, _)) = self.moving.get(&change.writer).filter(|it| it.1 == root)
        {
            self.moving.remove(&change.writer);
            let moved = Entry { successor: number, ..self.entry(origin)? };
            self.save(origin, &moved)?;
            entry.has_arrived = 1;
        }
        Ok(())
    }

    /// Counts another transaction's change. What came before a subject's is part of how that left it.
    fn count_copies(&mut self, table: usize, change: &Change, is_subject: bool) -> Result<()> {
        let history = &self.values.past.tables[table];
        let state = &mut self.tables[table];
        state.has_later_changes |=
            !is_subject && history.first_change.is_some_and(|(lsn, _)| lsn < change.lsn);
        if !state.has_later_changes {
            return Ok(());
        }
        for (version, sign) in [(change.old, -1), (change.new, 1)] {
            let Some(tuple) = version.and_then(|it| it.tuple) else { continue };
            self.count_copy(table, tuple, change.writer, (!is_subject).then_some(sign))?;
        }
        Ok(())
    }

    /// A subject's change has no `sign`.
    fn count_copy(
        &mut self,
        table: usize,
        tuple: StoredTuple,
        seen_by: Xid,
        sign: Option<i64>,
    ) -> Result<()> {
        let history = &self.values.past.tables[table];
        let row = Row::new(history, tuple, seen_by)?;
        match (unless_lost(self.values.digest(&row, history.content()))?, sign) {
            (Some(digest), Some(sign)) => self.surplus.with(digest, |it| *it += sign),
            (Some(digest), None) => self.surplus.if_present(digest, |it| *it = 0).map(drop),
            (None, _) => Ok(()),
        }
    }

    #[inline]
    fn new_entry(&mut self, table: usize) -> Result<(u32, Entry)> {
        self.count = self.count.checked_add(1).ok_or(Error::OutOfMemory)?;
        Ok((self.count, Entry { table: table as u32, is_interrupted: 1, ..Entry::new_zeroed() }))
    }

    /// A column that is not chosen comes back as it was deleted, so under a choice a delete is a run by itself.
    #[inline]
    fn starts_run(&self, entry: &Entry, is_delete: bool) -> bool {
        entry.is_interrupted != 0 || (is_delete && self.chooser.is_some())
    }

    /// Notes a subject's change. `old` is needed only at the start of a run.
    #[inline]
    fn add_step(
        &mut self,
        entry: &mut Entry,
        subject: Commit,
        old: TupleId,
        new: TupleId,
    ) -> Result<()> {
        if self.starts_run(entry, new.get().is_none()) {
            let earlier = if entry.subject != 0 { self.others.add(&{ entry.step })? } else { 0 };
            entry.step = Step { old, new, earlier };
        }
        entry.step.new = new;
        entry.subject = subject.xid;
        Ok(())
    }

    #[inline]
    fn entry(&mut self, number: u32) -> Result<Entry> {
        self.entries.get(position(number))
    }

    #[inline]
    fn save(&mut self, number: u32, entry: &Entry) -> Result<()> {
        self.entries.set(position(number), entry)
    }
}

fn position(number: u32) -> Position {
    u64::from(number) * size_of::<Entry>() as u64
}

impl Visitor for Lineage<'_, '_> {
    #[inline]
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        let past = self.values.past;
        if past.owner(file, wal.lsn).is_none() {
            return Ok(None);
        }
        // Only an undo sees the caller's own changes.
        let is_undo = matches!(past.period.scope, Scope::Transactions(_));
        Ok(past.period.commit_of(wal.xid)?.filter(|commit| is_undo || !commit.is_own()))
    }

    #[inline]
    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let past = self.values.past;
        let period = &past.period;
        let Some((table, generation)) = past.owner(change.file, change.lsn) else {
            return Ok(None);
        };
        let history = &past.tables[table];
        let is_subject = period.scope.is_subject(change.commit);
        let has_revivals = !self.tables[table].revivals.is_empty();
        // The table's present columns may not fit a row from before the subjects.
        if history.first_change.is_none_or(|(first, _)| change.lsn < first && !has_revivals) {
            return Ok(None);
        }
        self.advance(table, generation)?;
        if is_subject {
            self.values.note(history, change)?;
        }
        let is_subject = is_subject && self.is_chosen(table, change)?;
        if self.tables[table].is_counted {
            self.count_copies(table, change, is_subject)?;
        }
        let mut known = match change.tag {
            Some(tag) => Some((tag.number, self.entry(tag.number)?)),
            None => None,
        };
        // A tag outlives a TRUNCATE that keeps the file.
        known.take_if(|(_, entry)| entry.generation != generation as u32);
        if let (None, Some(old)) = (known, change.old.and_then(|old| old.tuple))
            && let Some(number) = self.take_carried(table, old, change.writer)?
        {
            known = Some((number, self.entry(number)?));
        }
        let is_dropped = self.tables[table].lacks_at(change.lsn);
        if is_dropped && change.heap.is_partition_move() {
            let (name, xid) = (&history.schema.name, change.commit.xid);
            let reason = format!("a row of table {name} was moved after a column was dropped");
            let detail = format!("Transaction {xid} moved it to another partition.");
            return Err(past.refuse(reason, Some(detail)));
        }
        if is_dropped && change.new.is_none() {
            self.carried_over(table, change)?;
        }
        let lacks_columns = is_dropped && change.new.is_some();
        let undos = self.undos_of(table, change.commit);
        let (number, mut entry) = match known {
            Some(known) => known,
            None if !is_subject && !lacks_columns && undos.is_empty() => return Ok(None),
            None => {
                let (number, entry) = self.new_entry(table)?;
                if generation + 1 < history.generations.len() {
                    self.tables[table].located.push(&mut self.others, &number)?;
                }
                (number, entry)
            }
        };
        let store = |version| {
            let tuple =
                change.require(period, version, || format!("table {}", history.schema.name))?;
            period.tuples.borrow_mut().add(tuple, change.writer)
        };
        let needs_old = (is_subject && self.starts_run(&entry, change.new.is_none()))
            || !undos.is_empty()
            || (lacks_columns
                && self.donors.epoch(number)? != self.tables[table].epoch(change.lsn));
        // The versions are stored in their order, which tells whether one is in a run that lacks a column.
        let old = change.old.filter(|_| needs_old).map_or(Ok(TupleId::default()), store)?;
        let new = change.new.map_or(Ok(TupleId::default()), store)?;
        if has_revivals {
            self.bury(&undos, number, &entry, old)?;
            entry.undo = undos.first().map_or(0, |&undo| undo as u32 + 1);
            if !undos.is_empty() && !is_subject {
                self.note_stale(table, &undos, change)?;
            }
            if change.new.is_some() {
                self.note_version(table, number, change, [old, new])?;
            }
        }
        if is_subject {
            self.add_step(&mut entry, change.commit, old, new)?;
        } else {
            self.note_other(&mut entry, change.commit.xid, new)?;
        }
        entry.is_interrupted = (!is_subject).into();
        entry.is_carried = 0;
        entry.generation = generation as u32;
        self.follow_move(change, number, &mut entry)?;
        match change.new {
            Some(version) => {
                entry.latest = new;
                entry.writer = change.writer;
                entry.block = version.tid.block;
                entry.offset = version.tid.offset;
            }
            None => entry.is_gone = 1,
        }
        self.save(number, &entry)?;
        Ok(change.new.map(|_| Tag { number, tuple: new }))
    }
}
