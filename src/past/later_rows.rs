//! What other transactions have done to a table's rows since some DDL that is being undone.

use rustc_hash::FxHashSet;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode, Xid, precedes};

use super::catalog::CatalogHistory;
use super::commits::Commit;
use super::context::Past;
use super::demand::Demand;
use super::replay::{Change, Tag, Visitor, replay};
use super::table::{Generation, TableHistory};
use super::values::Row;
use crate::wal::WalRecord;

pub struct LaterChange<'a> {
    pub commit: Commit,
    pub lsn: Lsn,
    pub is_insert: bool,
    pub is_delete: bool,
    /// The old and the new row. `None` if the WAL lacks one, or the table has been converted since.
    pub rows: Option<[Option<Row<'a>>; 2]>,
}

impl Past<'_> {
    /// Where the subjects' last change to a file is.
    pub fn last_change(&self, file: RelFileNode) -> Option<Lsn> {
        self.demand.borrow().files.get(&file).map(|it| it.last)
    }

    /// The histories of tables that the subjects may not have touched.
    pub fn other_tables(&self, tables: impl Iterator<Item = Oid>) -> Result<Vec<TableHistory>> {
        let history = CatalogHistory::read(&self.period, false)?;
        tables.filter_map(|it| TableHistory::read(&self.period, &history, it).transpose()).collect()
    }

    /// Visits the top-level writer of each present row that another transaction has written in the period.
    pub fn later_writers(&self, table: Oid, mut visit: impl FnMut(Xid)) -> Result<()> {
        let period = &self.period;
        let Some(oldest) = period.wal.oldest_ended(period.start)? else { return Ok(()) };
        period.snapshot.scan(table, true, |row| {
            if !precedes(row.xmin, oldest)
                && let Some(commit) = period.commit_of(row.xmin)?
                && !period.scope.is_subject(commit)
            {
                visit(commit.xid);
            }
            Ok(())
        })
    }

    /// Visits the changes that other transactions have made after a position, each with its table's place.
    pub fn later_changes(
        &self,
        tables: &[(&TableHistory, Lsn)],
        visit: impl FnMut(usize, LaterChange) -> Result<()>,
    ) -> Result<()> {
        self.changes_to(tables, false, visit)
    }

    pub(super) fn changes_to(
        &self,
        tables: &[(&TableHistory, Lsn)],
        with_subjects: bool,
        visit: impl FnMut(usize, LaterChange) -> Result<()>,
    ) -> Result<()> {
        let files = tables.iter().flat_map(|(table, _)| &table.generations).map(|it| it.file);
        let files = FxHashSet::from_iter(files);
        let mut visitor = Later { past: self, tables, with_subjects, visit };
        let mut demand = Demand::of_files(&self.period, files.into_iter(), |writer| {
            Ok(visitor.commit(writer)?.is_some())
        })?;
        replay(&self.period, &mut demand, |_| true, &mut visitor).map(drop)
    }
}

struct Later<'l, F> {
    past: &'l Past<'l>,
    tables: &'l [(&'l TableHistory, Lsn)],
    with_subjects: bool,
    visit: F,
}

impl<F> Later<'_, F> {
    fn commit(&self, writer: Xid) -> Result<Option<Commit>> {
        let period = &self.past.period;
        Ok(period
            .commit_of(writer)?
            .filter(|&it| self.with_subjects || !period.scope.is_subject(it)))
    }
}

impl<F: FnMut(usize, LaterChange) -> Result<()>> Visitor for Later<'_, F> {
    fn commit_of(&mut self, _: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        self.commit(wal.xid)
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        for (place, &(table, since)) in self.tables.iter().enumerate() {
            let found = table.generation_at(change.file, change.lsn).filter(|_| change.lsn > since);
            let Some(generation) = found else { continue };
            let converts = |later: &Generation| {
                let is_converted = |at| table.is_converted(at, change.lsn..Lsn(u64::MAX));
                later.is_return
                    || (later.is_rewritten && (0..table.layouts.len()).any(is_converted))
            };
            let mut is_known = !table.generations[generation + 1..].iter().any(converts);
            let mut rows = [None, None];
            for (row, version) in rows.iter_mut().zip([change.old, change.new]) {
                is_known &= version.is_none_or(|it| it.tuple.is_some());
                if let Some(tuple) = version.and_then(|it| it.tuple).filter(|_| is_known) {
                    *row = Some(Row::new(table, tuple, change.writer)?);
                }
            }
            let (is_insert, is_delete) = (change.old.is_none(), change.new.is_none());
            let rows = is_known.then_some(rows);
            let (commit, lsn) = (change.commit, change.lsn);
            (self.visit)(place, LaterChange { commit, lsn, is_insert, is_delete, rows })?;
        }
        Ok(None)
    }
}
