//! The pins that a slot's readers have found in the decoded catalog.
//!
//! A pin counts for a reader that starts after the position where it was found. One that starts
//! earlier finds it again, so writing a pin changes nothing for the next reader, even after a peek.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::directory::SlotDirectory;
use super::journal::Journal;
use crate::error::Result;
use crate::filter::pins::Pin;
use crate::model::{Lsn, Oid};

pub(super) const FILE: &str = "walgate.pins";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Line {
    Pinned { pin: Pin, at: Lsn },
    Dropped { table: Oid, at: Lsn },
}

pub struct PinJournal {
    journal: Journal,
    lines: FxHashSet<Line>,
    unsaved: Vec<Line>,
    is_read_only: bool,
}

impl PinJournal {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        let (journal, lines) = Journal::open(directory, FILE)?;
        Ok(Self {
            journal,
            lines: lines.into_iter().collect(),
            unsaved: vec![],
            is_read_only: false,
        })
    }

    /// For a process that does not have the slot. What it adds is not saved.
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    /// Each pin, with where it was found.
    pub fn pins(&self) -> impl Iterator<Item = (&Pin, Lsn)> {
        self.lines.iter().filter_map(|line| match line {
            Line::Pinned { pin, at } => Some((pin, *at)),
            Line::Dropped { .. } => None,
        })
    }

    pub fn add(&mut self, pin: Pin, at: Lsn) {
        self.push(Line::Pinned { pin, at });
    }

    /// The table's pins are forgotten once no reader can start before `at`.
    pub fn note_drop(&mut self, table: Oid, at: Lsn) {
        self.push(Line::Dropped { table, at });
    }

    fn push(&mut self, line: Line) {
        if self.lines.insert(line.clone()) {
            self.unsaved.push(line);
        }
    }

    /// Makes what was added durable.
    pub fn save(&mut self, restart_lsn: Lsn) -> Result<()> {
        let unsaved = std::mem::take(&mut self.unsaved);
        if unsaved.is_empty() || self.is_read_only || self.journal.append(&unsaved)? {
            return Ok(());
        }
        let passed = |line: &Line| match *line {
            Line::Dropped { table, at } if at < restart_lsn => Some(table),
            _ => None,
        };
        let gone: FxHashSet<Oid> = self.lines.iter().filter_map(passed).collect();
        self.lines.retain(|line| match line {
            Line::Pinned { pin, at } => !gone.contains(&pin.table) || *at >= restart_lsn,
            Line::Dropped { at, .. } => *at >= restart_lsn,
        });
        self.journal.rewrite(&self.lines.iter().collect::<Vec<_>>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::filter::pins::ColumnOption;
    use crate::store::journal::parse;

    #[test]
    fn format_version_2_opens() {
        let option = ColumnOption::Columns;
        let pin = Pin { option, entry: "t.a".into(), table: 16384, columns: vec![] };
        assert_eq!(
            parse::<Line>(include_bytes!("pins_v2.txt")).unwrap(),
            [Line::Pinned { pin, at: Lsn(900) }, Line::Dropped { table: 16384, at: Lsn(1000) }]
        );
    }
}
