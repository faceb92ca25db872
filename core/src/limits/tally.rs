//! What one transaction has done that a limit can count.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::HoldRules;
use crate::filter::tables::Member;
use crate::model::{Action, Oid};

/// A table and all that it inherits from.
pub type Lineage = Rc<[Member]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Limit {
    Drops,
    Truncates,
    Deletes,
    Updates,
    Where,
}

impl Limit {
    /// A transaction that breaks several is held for the first.
    pub const ALL: [Self; 5] =
        [Self::Drops, Self::Truncates, Self::Deletes, Self::Updates, Self::Where];

    #[inline]
    pub fn of(action: Action) -> Option<Self> {
        match action {
            Action::Insert => None,
            Action::Update => Some(Self::Updates),
            Action::Delete => Some(Self::Deletes),
            Action::Truncate => Some(Self::Truncates),
        }
    }

    pub fn option(self) -> &'static str {
        match self {
            Self::Drops => "hold-drops",
            Self::Truncates => "hold-truncates",
            Self::Deletes => "hold-deletes",
            Self::Updates => "hold-updates",
            Self::Where => "hold-where",
        }
    }
}

#[derive(Default)]
pub struct Tally {
    tables: Vec<(Lineage, [u64; Limit::ALL.len()])>,
    /// By the lineage's address, since a table that is renamed gets another.
    positions: FxHashMap<*const Member, usize>,
    /// Whether it called `walgate.expect`.
    pub is_expected: bool,
    /// The rules by which its changes were judged for [`Limit::Where`].
    pub judged_by: Option<Rc<HoldRules>>,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, lineage: &Lineage, limit: Limit, rows: u64) {
        let position = *self.positions.entry(lineage.as_ptr()).or_insert_with(|| {
            self.tables.push((Rc::clone(lineage), Default::default()));
            self.tables.len() - 1
        });
        self.tables[position].1[limit as usize] += rows;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tables.is_empty()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.is_expected = false;
        if !self.tables.is_empty() {
            // A new map, because clearing a large one costs its capacity each time.
            (self.tables, self.positions) = Default::default();
        }
    }

    /// If `hold-where` has changed since the rows went by, it cannot be decided for the tables that it names.
    pub(super) fn of<'a>(
        &'a self,
        limit: Limit,
        rules: Option<&'a HoldRules>,
    ) -> impl Iterator<Item = (&'a Lineage, u64)> {
        let newer = rules.filter(|_| limit == Limit::Where && self.judged_by.as_deref() != rules);
        let all = self.tables.iter().map(move |(lineage, rows)| match newer {
            Some(rules) => (lineage, rules.of(lineage).take(1).count() as u64),
            None => (lineage, rows[limit as usize]),
        });
        all.filter(|&(_, rows)| rows > 0)
    }
}

/// What is counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Counter {
    pub limit: Limit,
    /// The table that a rule names, or 0 for all the others.
    pub table: Oid,
}

/// One transaction's rows on one counter.
pub struct Charge {
    pub counter: Counter,
    /// The limit's count.
    pub most: u64,
    pub rows: u64,
    /// The table with the most of them, and how many it has.
    pub(super) largest: (Lineage, u64),
}

impl Charge {
    pub(super) fn add(&mut self, lineage: &Lineage, rows: u64) {
        self.rows += rows;
        if rows > self.largest.1 {
            self.largest = (Rc::clone(lineage), rows);
        }
    }

    /// The table to name in an alert: the rule's, or else the top-level one with the most rows.
    pub fn table(&self) -> Option<&Member> {
        let lineage = &self.largest.0;
        lineage.iter().find(|member| member.oid == self.counter.table).or(lineage.last())
    }
}
