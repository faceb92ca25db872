//! Follows each row that a subject changed, from its first old version to the one that it has now.
//!
//! An update's record says where the old row was, so a row is followed by a tag on its TID.
//! A subject's `TRUNCATE` deletes every row. After the drop of a column that is live again, everyone's
//! rows are followed.

mod carried;
mod choosing;
mod donors;
mod revived;
mod story;
mod surplus;
mod trail;
mod truncate;
mod visit;

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Oid, Xid};
use walgate_core::scratch::{DigestMap, List, Position, Scratch};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use self::choosing::Chooser;
use self::donors::Donors;
pub use self::story::{Gift, Story};
use super::commits::Commit;
use super::demand::FileNumbers;
use super::graves::Graves;
use super::period::scratch;
use super::replay::{Tags, replay};
use super::revivals::Revival;
use super::scope::Scope;
use super::table::TableHistory;
use super::truncations::Truncation;
use super::undos::Undo;
use super::values::Values;
use crate::pg::datum::tuple_store::TupleId;
use crate::pg::datum::versions::LiveTuple;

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
