//! What applying a plan has done so far.

use serde::{Deserialize, Serialize};
use walgate_core::model::{Counts, Oid, Tid};
use walgate_core::scratch::List;

use super::conflicts::Conflicts;
use super::locate::Copies;
use super::marks::Marks;
use crate::pg::catalog::Catalog;
use crate::undo::plan::{Image, OnConflict, Store, TablePlan};
use crate::wal::Progress;

pub struct Run<'r> {
    pub catalog: Catalog<'r>,
    pub on_conflict: OnConflict,
    pub is_script: bool,
    pub tables: &'r [TablePlan],
    pub store: &'r mut Store,
    pub copies: Copies<'r>,
    pub marks: Marks,
    progress: Progress,
    lines_done: u64,
    lines: u64,
}

#[derive(Default)]
pub struct TableState {
    pub counts: Counts,
    pub conflicts: Conflicts,
    /// The rows that are to be inserted besides the plan's own.
    pub arrivals: Vec<List<Arrival>>,
    /// Each row that may have a duplicate in a deferrable index, with that index.
    pub unchecked: Vec<(Oid, Tid)>,
}

/// A row that is inserted in place of an update.
#[derive(Serialize, Deserialize)]
pub struct Arrival {
    pub row: Image,
    /// If it comes from another partition: that table, and the row as it was there.
    pub source: Option<(usize, Image)>,
}

impl<'r> Run<'r> {
    pub fn new(
        catalog: Catalog<'r>,
        tables: &'r [TablePlan],
        store: &'r mut Store,
        on_conflict: OnConflict,
        is_script: bool,
    ) -> Self {
        Self {
            catalog,
            on_conflict,
            is_script,
            tables,
            store,
            copies: Copies::new(catalog),
            marks: Marks::new(catalog, tables),
            progress: Progress::start(),
            lines_done: 0,
            lines: tables.iter().map(TablePlan::len).sum(),
        }
    }

    #[inline]
    pub fn note_line(&mut self) {
        self.lines_done += 1;
        self.progress.note("restoring the rows", self.lines_done, self.lines);
    }
}
