//! What has been found out about lines before they are applied.

use walgate_core::error::Result;
use walgate_core::model::Action;
use walgate_core::scratch::SparseArray;

use crate::past::scratch;
use crate::pg::catalog::Catalog;
use crate::undo::plan::{Conflict, TablePlan};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// Someone has put the very same row back.
    Back = 1,
    /// Another row has its primary key.
    KeyTaken,
    /// Another row has one of its other unique values.
    ValueTaken,
    /// It has a conflict of its own.
    Skipped,
    /// It refers to a row that does not come back.
    Orphaned,
}

const ALL: [Mark; 5] =
    [Mark::Back, Mark::KeyTaken, Mark::ValueTaken, Mark::Skipped, Mark::Orphaned];

impl Mark {
    pub fn conflict(self) -> Option<Conflict> {
        match self {
            Self::Back | Self::KeyTaken => Some(Conflict::ExistsAgain),
            Self::ValueTaken => Some(Conflict::Taken),
            Self::Skipped => None,
            Self::Orphaned => Some(Conflict::Orphaned),
        }
    }

    /// Whether the rows that refer to this one have lost their parent.
    pub fn is_loss(self) -> bool {
        self != Self::Back
    }
}

/// The plan's lines are numbered from 1, table by table and list by list.
pub struct Marks {
    marks: SparseArray<u8>,
    first: Vec<[u64; 3]>,
    /// Whether each table has a mark that is a loss.
    pub has_loss: Vec<bool>,
    is_empty: bool,
}

impl Marks {
    pub fn new(catalog: Catalog, tables: &[TablePlan]) -> Self {
        let mut next = 1;
        let mut number = |count: u64| {
            next += count;
            next - count
        };
        Self {
            marks: SparseArray::new(scratch(catalog)),
            first: tables.iter().map(|it| it.lists().map(|(_, list)| number(list.len()))).collect(),
            has_loss: vec![false; tables.len()],
            is_empty: true,
        }
    }

    /// The numbers of a table's lines, in their order.
    pub fn numbers(&self, place: usize, action: Action) -> std::ops::RangeFrom<u64> {
        match action {
            Action::Delete => self.first[place][0]..,
            Action::Update => self.first[place][1]..,
            _ => self.first[place][2]..,
        }
    }

    #[inline]
    pub fn get(&mut self, line: u64) -> Result<Option<Mark>> {
        if self.is_empty {
            return Ok(None);
        }
        let stored = self.marks.get(line)?;
        Ok(ALL.into_iter().find(|&mark| mark as u8 == stored))
    }

    pub fn set(&mut self, line: u64, mark: Mark) -> Result<()> {
        self.is_empty = false;
        let place = self.first.partition_point(|first| first[0] <= line) - 1;
        self.has_loss[place] |= mark.is_loss();
        self.marks.set(line, &(mark as u8))
    }
}
