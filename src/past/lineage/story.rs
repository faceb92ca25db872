//! What has happened to one row, as the lineage tells it to its callers.

use walgate_core::error::Result;
use walgate_core::model::{Tid, Xid};
use walgate_core::scratch::Position;

use super::Lineage;
use crate::past::undos::Undo;
use crate::past::values::Version;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::datum::tuple_store::TupleId;

/// What has happened to one row.
pub struct Story {
    pub table: usize,
    /// The old and the new version of each run of changes by subjects, newest first. Other
    /// transactions wrote the row between two of them.
    pub steps: Vec<[Option<Version>; 2]>,
    pub subject: Xid,
    /// Its last version, if that is not the one that the subjects left.
    pub later: Option<Version>,
    pub is_gone: bool,
    /// Whether it is gone because another transaction has moved it to another partition.
    pub has_left: bool,
    /// Whether it may have been changed unseen, while its table was unlogged.
    pub is_doubtful: bool,
    /// Whether a subject moved it here, and so it is the `successor` of another story.
    pub has_arrived: bool,
    /// The number of its story in the partition that a subject moved it to.
    pub successor: Option<u32>,
    /// Where it is now and who wrote that, unless the table has been rewritten since.
    pub location: Option<(Tid, Xid)>,
    pub gifts: Vec<Gift>,
    pub(super) trail: Position,
}

/// The value of a revived column, for a run of a row's versions that were written while that was dropped.
pub struct Gift {
    pub position: usize,
    /// The version that has it. There is none if the row was inserted after the drop.
    pub donor: Option<Version>,
    pub(super) from: TupleId,
    pub(super) until: Option<TupleId>,
    /// Whether the caller's rescue must write it to the row.
    pub is_due: bool,
    /// An undo that put the row back from a version which is not known.
    pub lost_by: Option<Undo>,
}

impl Gift {
    pub fn is_for(&self, version: &Version) -> bool {
        self.from <= version.id && self.until.is_none_or(|until| version.id < until)
    }

    /// Whether the row's last version is among them.
    pub fn is_lasting(&self) -> bool {
        self.until.is_none()
    }
}

impl Lineage<'_, '_> {
    /// The rows are numbered from 1, in the order in which the subjects first changed them.
    pub fn story(&mut self, number: u32) -> Result<Story> {
        check_for_interrupts();
        let entry = self.entry(number)?;
        let mut step = entry.step;
        let is_changed_since = entry.is_interrupted != 0 && { entry.latest } != step.new;
        let mut steps = vec![[self.values.load(step.old)?, self.values.load(step.new)?]];
        while step.earlier != 0 {
            step = self.others.get(step.earlier)?;
            steps.push([self.values.load(step.old)?, self.values.load(step.new)?]);
        }
        let is_located = entry.is_gone == 0 && entry.is_carried == 0;
        Ok(Story {
            gifts: self.gifts(entry.table as usize, number)?,
            table: entry.table as usize,
            steps,
            subject: entry.subject,
            trail: entry.trail,
            later: if is_changed_since { self.values.load(entry.latest)? } else { None },
            is_gone: entry.is_gone != 0,
            has_left: entry.has_left != 0 && entry.subject != 0,
            is_doubtful: entry.is_doubtful != 0,
            has_arrived: entry.has_arrived != 0,
            successor: Some(entry.successor).filter(|&number| number != 0),
            location: is_located.then_some((Tid::new(entry.block, entry.offset), entry.writer)),
        })
    }
}
