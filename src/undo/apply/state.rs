//! What applying a plan has done so far.

use walgate_core::model::{Counts, Oid, Tid};
use walgate_core::scratch::List;

use crate::undo::decide::{Conflicts, Feeds, Run, Verdicts};
use crate::undo::plan::Image;

/// What the steps that follow the verdicts share.
pub struct Writing<'w, 'r> {
    pub run: &'w mut Run<'r>,
    pub verdicts: &'w mut Verdicts,
    pub feeds: &'w mut Feeds,
}

#[derive(Default)]
pub struct TableState {
    pub counts: Counts,
    pub conflicts: Conflicts,
    /// The updated rows that have been deleted to make way, and are to be inserted.
    pub displaced: List<Image>,
    /// Each row that may have a duplicate in a deferrable index, with that index.
    pub unchecked: Vec<(Oid, Tid)>,
}
