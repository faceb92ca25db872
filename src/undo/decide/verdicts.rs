//! What has been decided about each line. The lines are numbered from 1, table by table and list by list.

use std::ops::RangeFrom;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::{Action, Oid, Tid, Xid};
use walgate_core::schema::TableSchema;
use walgate_core::scratch::{List, Scratch, SparseArray, SpillMap};
use walgate_core::user_text;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::run::Run;
use crate::past::scratch;
use crate::pg::backend::strings::quote_identifier;
use crate::pg::catalog::Catalog;
use crate::pg::datum::printer::Printer;
use crate::pg::executor::Finder;
use crate::undo::plan::{Conflict, Image, OnConflict};

/// How much is looked for. What is not, the server raises an error for as the rows are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    Rows,
    Keys,
    Constraints,
    /// Also lists the obstacles.
    Causes,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Deed {
    #[default]
    Insert,
    Update,
    Delete,
    /// Deletes its row if there is one, and inserts an [`Arrival`].
    Move,
    Skip,
}

const DEEDS: [Deed; 5] = [Deed::Insert, Deed::Update, Deed::Delete, Deed::Move, Deed::Skip];

/// The default is that of an insert with nothing in its way.
#[derive(Clone, Copy, Default)]
pub struct Verdict {
    pub deed: Deed,
    /// The row that it updates or deletes, or would have.
    pub row: Option<Tid>,
    /// Another row that has its key.
    pub rival: Option<Tid>,
    pub reason: Option<Reason>,
    /// Whether the conflict ends the undo. The deed is then what it would otherwise have been.
    pub fails: bool,
    /// Whether the row to be inserted is written over the one that has its key.
    pub overwrites: bool,
    /// Whether the row is there already, so that it is its children's parent although it is skipped.
    pub is_back: bool,
    /// Whether the row that it replaces is another than any that the undo gives its keys to.
    pub is_usurped: bool,
    /// Whether its values are not just those of its line.
    pub has_image: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Reason {
    pub conflict: Conflict,
    /// For [`Verdicts::columns`].
    pub columns: u32,
    /// The `xmin` of the row that is in the way, or 0.
    pub writer: Xid,
}

impl Reason {
    pub fn of(conflict: Conflict) -> Self {
        Self { conflict, columns: 0, writer: 0 }
    }
}

/// A verdict as it is kept in scratch.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Packed {
    blocks: [u32; 2],
    offsets: [u16; 2],
    columns: u32,
    writer: Xid,
    deed: u8,
    conflict: u8,
    flags: u8,
}

/// A row that is inserted in place of an update.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub number: u64,
    pub order: u64,
    pub row: Image,
}

/// A line that is set aside if another is skipped.
#[derive(Serialize, Deserialize)]
pub(super) struct Need {
    pub line: u64,
    pub needed: u64,
    pub reason: Reason,
}

/// Values that are in the undo's way by being in a table, or by not being there.
#[derive(Serialize, Deserialize)]
pub struct Obstacle {
    pub table: Oid,
    pub columns: Vec<Vec<u8>>,
    /// As text. A null is empty.
    pub values: Vec<Vec<u8>>,
    pub sign: Sign,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sign {
    /// One row has them.
    Taken,
    /// Any number of rows have them.
    Referred,
    Missing,
}

pub struct Verdicts {
    pub(super) on_conflict: OnConflict,
    pub(super) depth: Depth,
    packed: SparseArray<Packed>,
    images: SpillMap<Image>,
    first: Vec<[u64; 3]>,
    /// Holds the lists.
    pub lists: Scratch,
    /// By the table that is to insert them.
    pub arrivals: Vec<List<Arrival>>,
    pub(super) needs: List<Need>,
    pub obstacles: List<Obstacle>,
    /// The line by which each row gives up its values for a constraint, in a run for each constraint and table.
    leavers: SparseArray<u64>,
    runs: FxHashMap<(Oid, Oid), u64>,
    column_lists: Vec<String>,
    column_numbers: FxHashMap<String, u32>,
    /// By table.
    pub has_conflicts: Vec<bool>,
    pub has_failures: bool,
    /// Whether a line is skipped that another may need.
    pub(super) has_losses: bool,
}

impl Verdicts {
    /// Stands for a part of a line that is not applied.
    pub(super) const LOST: u64 = 0;
    /// Stands for every constraint.
    pub(super) const ALL: Oid = 0;

    pub(super) fn new(run: &Run, depth: Depth) -> Self {
        let scratch = || scratch(run.catalog);
        let mut next = 1;
        let mut number = |count: u64| {
            next += count;
            next - count
        };
        let tables = run.tables.iter();
        Self {
            on_conflict: run.on_conflict,
            depth,
            packed: SparseArray::new(scratch()),
            images: SpillMap::new(scratch),
            first: tables
                .clone()
                .map(|it| it.lists().map(|(_, list)| number(list.len())))
                .collect(),
            lists: scratch(),
            arrivals: tables.map(|_| List::default()).collect(),
            needs: List::default(),
            obstacles: List::default(),
            leavers: SparseArray::new(scratch()),
            runs: FxHashMap::default(),
            column_lists: vec![String::new()],
            column_numbers: FxHashMap::default(),
            has_conflicts: vec![false; run.tables.len()],
            has_failures: false,
            has_losses: false,
        }
    }

    /// The numbers of a table's lines, in their order.
    pub fn numbers(&self, place: usize, action: Action) -> RangeFrom<u64> {
        match action {
            Action::Delete => self.first[place][0]..,
            Action::Update => self.first[place][1]..,
            _ => self.first[place][2]..,
        }
    }

    #[inline]
    pub fn get(&mut self, line: u64) -> Result<Verdict> {
        let Packed { blocks, offsets, columns, writer, deed, conflict, flags } =
            self.packed.get(line)?;
        let [row, rival] =
            [0, 1].map(|nth| (offsets[nth] != 0).then(|| Tid::new(blocks[nth], offsets[nth])));
        let [fails, overwrites, is_back, is_usurped, has_image] =
            std::array::from_fn(|bit| flags >> bit & 1 == 1);
        let conflict = conflict.checked_sub(1).and_then(|it| Conflict::ALL.get(usize::from(it)));
        let reason = conflict.map(|&conflict| Reason { conflict, columns, writer });
        let deed = DEEDS.get(usize::from(deed)).copied().unwrap_or(Deed::Skip);
        Ok(Verdict { deed, row, rival, reason, fails, overwrites, is_back, is_usurped, has_image })
    }

    #[inline]
    pub(super) fn set(&mut self, line: u64, verdict: Verdict) -> Result<()> {
        let Verdict { deed, reason, fails, overwrites, is_back, is_usurped, has_image, .. } =
            verdict;
        if reason.is_some() {
            let place = self.first.partition_point(|first| first[0] <= line) - 1;
            self.has_conflicts[place] = true;
            self.has_failures |= fails;
            self.has_losses |= verdict.is_lost() || self.on_conflict == OnConflict::Merge;
        }
        let tids = [verdict.row, verdict.rival].map(Option::unwrap_or_default);
        let flags = [fails, overwrites, is_back, is_usurped, has_image];
        let packed = Packed {
            blocks: tids.map(|it| it.block),
            offsets: tids.map(|it| it.offset),
            columns: reason.map_or(0, |it| it.columns),
            writer: reason.map_or(0, |it| it.writer),
            deed: deed as u8,
            conflict: reason.map_or(0, |it| it.conflict as u8 + 1),
            flags: flags.iter().rev().fold(0, |bits, &flag| bits << 1 | u8::from(flag)),
        };
        self.packed.set(line, &packed)
    }

    /// The values that an update writes, given those of its line.
    pub fn image(&mut self, line: u64, verdict: Verdict, planned: &Image) -> Result<Image> {
        match verdict.has_image {
            true => self.images.with(line, |image| image.clone()),
            false => Ok(planned.clone()),
        }
    }

    pub(super) fn set_image(&mut self, line: u64, image: Image) -> Result<()> {
        self.images.with(line, |it| *it = image)
    }

    /// For a line that a constraint would refuse. One that is skipped or fails already keeps its reason.
    pub(super) fn object(&mut self, line: u64, reason: Reason) -> Result<()> {
        let mut verdict = self.get(line)?;
        if verdict.fails || verdict.deed == Deed::Skip {
            return Ok(());
        }
        verdict.reason = Some(reason);
        match self.on_conflict.sets_aside() {
            true => verdict.deed = Deed::Skip,
            false => verdict.fails = true,
        }
        self.set(line, verdict)
    }

    /// Notes that a constraint would refuse `line` unless `needed` is applied.
    pub(super) fn need(&mut self, line: u64, needed: u64, reason: Reason) -> Result<()> {
        match self.on_conflict.sets_aside() && line != needed {
            true => self.needs.push(&mut self.lists, &Need { line, needed, reason }),
            false => Ok(()),
        }
    }

    /// A page has fewer than 2,048 line pointers.
    #[inline]
    fn leaver_index(run: u64, tid: Tid) -> u64 {
        run << 43 | u64::from(tid.block) << 11 | u64::from(tid.offset)
    }

    /// Notes that a line takes a row's values out of a constraint.
    #[inline]
    pub(super) fn leave(&mut self, constraint: Oid, table: Oid, tid: Tid, line: u64) -> Result<()> {
        let next = self.runs.len() as u64;
        let run = *self.runs.entry((constraint, table)).or_insert(next);
        self.leavers.set(Self::leaver_index(run, tid), &line)
    }

    pub(super) fn leaver(&mut self, constraint: Oid, table: Oid, tid: Tid) -> Result<Option<u64>> {
        for constraint in [Self::ALL, constraint] {
            if let Some(&run) = self.runs.get(&(constraint, table))
                && let line @ 1.. = self.leavers.get(Self::leaver_index(run, tid))?
            {
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    /// The names of a reason's columns, between commas.
    pub fn columns(&self, reason: Reason) -> &str {
        self.column_lists.get(reason.columns as usize).map_or("", String::as_str)
    }

    pub(super) fn name_list(&mut self, list: String) -> u32 {
        *self.column_numbers.entry(list).or_insert_with_key(|list| {
            self.column_lists.push(list.clone());
            self.column_lists.len() as u32 - 1
        })
    }

    pub(super) fn name_columns(
        &mut self,
        table: &TableSchema,
        positions: impl IntoIterator<Item = usize>,
    ) -> u32 {
        let name = |at: usize| user_text::from_bytes(&quote_identifier(&table.columns[at].name));
        self.name_list(Vec::from_iter(positions.into_iter().map(name)).join(", "))
    }

    pub(super) fn note_obstacle(
        &mut self,
        obstacle: impl FnOnce() -> Result<Obstacle>,
    ) -> Result<()> {
        match self.depth {
            Depth::Causes => self.obstacles.push(&mut self.lists, &obstacle()?),
            _ => Ok(()),
        }
    }
}

impl Verdict {
    /// Whether the lines that need it cannot be applied.
    pub(super) fn is_lost(self) -> bool {
        self.deed == Deed::Skip && !self.fails && !self.is_back
    }
}

impl Obstacle {
    /// For the row that has been found.
    pub(super) fn taken(
        catalog: Catalog,
        finder: &Finder,
        table: &TableSchema,
        positions: &[usize],
    ) -> Result<Self> {
        let text = |&at: &usize| match finder.value(at)? {
            Some(value) => Printer::new(catalog, table.columns[at].ty.oid).text(&value),
            None => Ok(vec![]),
        };
        Ok(Self {
            table: table.oid,
            columns: positions.iter().map(|&at| table.columns[at].name.clone()).collect(),
            values: positions.iter().map(text).collect::<Result<_>>()?,
            sign: Sign::Taken,
        })
    }
}
