//! The pins that a slot's readers have found in the decoded catalog.
//!
//! A pin counts for a reader that starts after the position where it was found. One that starts
//! earlier finds it again, so writing a pin changes nothing for the next reader, even after a peek.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::directory::SlotDirectory;
use super::journal::Journal;
use crate::error::Result;
use crate::filter::copies::{Copied, Older};
use crate::filter::pins::Pin;
use crate::model::{Lsn, Oid};

pub(super) const FILE: &str = "walgate.pins";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Line {
    Pinned {
        pin: Pin,
        at: Lsn,
    },
    Dropped {
        table: Oid,
        at: Lsn,
    },
    /// A copy that the catalog has shown. It stays one when the catalog no longer does.
    Copied {
        copy: Copied,
        at: Lsn,
    },
    /// The catalog as the first reader with a mask found it.
    Older(Vec<(Oid, i16)>),
}

pub struct PinJournal {
    /// `None` if it is read-only.
    journal: Option<Journal>,
    lines: FxHashSet<Line>,
    unsaved: Vec<Line>,
}

impl PinJournal {
    pub fn open(directory: &SlotDirectory) -> Result<Self> {
        let (journal, lines) = Journal::open(directory, FILE)?;
        Ok(Self { journal: Some(journal), lines: lines.into_iter().collect(), unsaved: vec![] })
    }

    /// For a process that does not have the slot. What it adds is not saved.
    pub fn read_only(&self) -> Self {
        Self { journal: None, lines: self.lines.clone(), unsaved: vec![] }
    }

    /// Each pin, with where it was found.
    pub fn pins(&self) -> impl Iterator<Item = (&Pin, Lsn)> {
        self.lines.iter().filter_map(|line| match line {
            Line::Pinned { pin, at } => Some((pin, *at)),
            _ => None,
        })
    }

    pub fn copies(&self) -> impl Iterator<Item = &Copied> {
        self.lines.iter().filter_map(|line| match line {
            Line::Copied { copy, .. } => Some(copy),
            _ => None,
        })
    }

    pub fn older(&self) -> Option<Older> {
        self.lines.iter().find_map(|line| match line {
            Line::Older(tables) => Some(tables.iter().copied().collect()),
            _ => None,
        })
    }

    pub fn add_copy(&mut self, copy: Copied, at: Lsn) {
        self.push(Line::Copied { copy, at });
    }

    pub fn add_older(&mut self, tables: &Older) {
        self.push(Line::Older(tables.clone().into_iter().collect()));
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
        let Some(journal) = &mut self.journal else { return Ok(()) };
        if unsaved.is_empty() || journal.append(&unsaved)? {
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
            Line::Copied { copy, at } => !gone.contains(&copy.table) || *at >= restart_lsn,
            Line::Older(_) => true,
        });
        journal.rewrite(&self.lines.iter().collect::<Vec<_>>())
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
        let pin = Pin::new(option, "t.a".into(), 16384, vec![]);
        assert_eq!(
            parse::<Line>(include_bytes!("pins_v2.txt")).unwrap(),
            [Line::Pinned { pin, at: Lsn(900) }, Line::Dropped { table: 16384, at: Lsn(1000) }]
        );
    }
}
