//! A plan's lines, while they are being decided or applied.

use crate::pg::catalog::Catalog;
use crate::undo::plan::{OnConflict, Store, TablePlan};
use crate::wal::Progress;

pub struct Run<'r> {
    pub catalog: Catalog<'r>,
    pub on_conflict: OnConflict,
    pub is_script: bool,
    pub tables: &'r [TablePlan],
    pub store: &'r mut Store,
    progress: Progress,
    task: &'static str,
    lines_done: u64,
    lines: u64,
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
            progress: Progress::start(),
            task: "restoring the rows",
            lines_done: 0,
            lines: tables.iter().map(TablePlan::len).sum(),
        }
    }

    /// Starts a pass over the lines, which the notices of its progress name.
    pub fn begin(&mut self, task: &'static str) {
        self.task = task;
        self.lines_done = 0;
    }

    #[inline]
    pub fn note_line(&mut self) {
        self.lines_done = self.lines.min(self.lines_done + 1);
        self.progress.note(self.task, self.lines_done, self.lines);
    }
}
