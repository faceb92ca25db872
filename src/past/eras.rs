//! A table's history in parts, each of which has the columns that can read its rows.
//!
//! To the rest of the past, an era that has ended is a dropped table of its own.

use std::ops::Range;

use walgate_core::error::Result;
use walgate_core::model::Lsn;
use walgate_core::schema::Difference;

use super::context::Past;
use super::table::{ColumnOrigin, Generation, Incident, TableHistory};
use crate::pg::datum::kept_file::KeptFile;
use crate::pg::datum::versions::LiveTuple;
use crate::retention::dropped::{Kept, KeptFiles};

impl TableHistory {
    /// The time of some generations that follow each other, up to the write by which it left the last.
    pub fn era(&self, generations: &[Generation], until: Lsn) -> Self {
        let mut era = Self {
            generations: generations.into(),
            detours: vec![],
            changed_detour: None,
            first_change: None,
            first_columns: 0,
            until,
            ..self.clone()
        };
        let Some(last) = generations.last().filter(|_| until != Lsn(u64::MAX)) else { return era };
        if let Some((_, columns)) = self.departures.range(until..).next() {
            let origin = |(column, origin): (&_, &ColumnOrigin)| ColumnOrigin {
                column: Clone::clone(column),
                ..origin.clone()
            };
            era.origins = columns.iter().zip(&self.origins).map(origin).collect();
            era.schema.columns.clone_from(columns);
            era.layouts = era.schema.layouts();
        }
        (era.schema.file, era.schema.is_logged) = (Some(last.file), last.is_logged);
        (era.schema.primary_key, era.has_same_key, era.is_dropped) = (None, false, true);
        era
    }

    /// Cuts some generations before each that `is_break`.
    pub fn eras(
        &self,
        generations: &[Generation],
        until: Lsn,
        is_break: impl Fn(&Generation) -> bool,
    ) -> Vec<Self> {
        let (mut eras, mut done) = (vec![], 0);
        for part in generations.chunk_by(|_, next| !is_break(next)) {
            done += part.len();
            eras.push(self.era(part, generations.get(done).map_or(until, |next| next.from)));
        }
        eras
    }

    pub fn incidents_in(&self, range: Range<Lsn>) -> &[Incident] {
        let place = |lsn| self.incidents.partition_point(|it| it.lsn < lsn);
        &self.incidents[place(range.start)..place(range.end.max(range.start))]
    }

    /// Those of the write that began a generation.
    pub fn beginning(&self, generation: &Generation) -> &[Incident] {
        self.incidents_in(generation.from..Lsn(generation.from.0 + 1))
    }

    /// Whether a column may have been converted in a stretch of the WAL, even if that was taken back.
    pub fn is_converted(&self, position: usize, range: Range<Lsn>) -> bool {
        self.incidents_in(range).iter().any(|it| it.difference == Difference::Converted(position))
    }

    /// Where a column was dropped, if it was not live at `lsn`.
    pub fn dropped_at(&self, position: usize, lsn: Lsn) -> Option<Lsn> {
        let names = &self.origins.get(position)?.names;
        let known = &names[..names.partition_point(|it| it.lsn <= lsn)];
        known.last().filter(|it| it.name.is_none()).map(|it| it.lsn)
    }
}

/// Where the rows are that a table had at the end of an era.
pub enum LastRows {
    /// In the table, unless the caller has changed them.
    Live,
    Kept,
    None,
}

impl LastRows {
    /// `None` unless they can be read. `kept` is of the transaction that left the era's last file.
    pub fn of(past: &Past, era: &TableHistory, kept: &KeptFiles) -> Option<Self> {
        let Some(last) = era.generations.last().filter(|_| era.is_dropped) else {
            return Some(Self::Live);
        };
        match kept.get(last.file) {
            // A TRUNCATE that keeps the file leaves other rows in it.
            _ if past.period.landmarks.emptied.iter().any(|(lsn, ..)| *lsn == era.until) => None,
            _ if era.dropped_by_caller.contains(&last.file) => Some(Self::Kept),
            Some(Kept::File) => Some(Self::Kept),
            Some(Kept::Empty) => Some(Self::None),
            None => None,
        }
    }

    pub fn for_each(
        &self,
        past: &Past,
        era: &TableHistory,
        visit: impl FnMut(LiveTuple) -> Result<()>,
    ) -> Result<()> {
        match (self, era.generations.last()) {
            (Self::Live, _) => past.period.snapshot.scan(era.schema.oid, false, visit),
            (Self::Kept, Some(last)) => {
                KeptFile::open(past.period.catalog, last.file).for_each_live(visit)
            }
            _ => Ok(()),
        }
    }
}
