//! What a call asks to have undone.

use std::collections::BTreeSet;

use walgate_core::model::Xid;
use walgate_core::options::Choice;
use walgate_core::wal::mark::Part;

use super::plan::OnConflict;
use crate::pg::slot::Slot;

/// What a plan is made for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Rescue,
    Script,
    Preview,
}

#[derive(Clone)]
pub struct Request<'r> {
    pub slot: Option<&'r Slot>,
    pub xids: BTreeSet<Xid>,
    pub on_conflict: OnConflict,
    /// Whether the transactions that conflict are to be added. A conflict that remains then fails.
    pub cascades: bool,
    pub choice: &'r Choice,
}

impl Request<'_> {
    /// For its mark. `None` if it undoes the transactions whole.
    pub fn part(&self) -> Option<Part> {
        let has_condition = self.choice.condition.is_some();
        self.choice.is_partial().then(|| Part { has_condition, ..Part::default() })
    }
}
