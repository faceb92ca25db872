//! Counts the rows of a table with no key by their content, as later transactions add and remove them.

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::Lineage;
use crate::past::replay::Change;
use crate::past::values::{Row, unless_lost};
use crate::pg::datum::tuple::StoredTuple;

impl Lineage<'_, '_> {
    /// Counts another transaction's change. What came before a subject's is part of how that left it.
    pub(super) fn count_copies(
        &mut self,
        table: usize,
        change: &Change,
        is_subject: bool,
    ) -> Result<()> {
        let history = &self.values.past.tables[table];
        let state = &mut self.tables[table];
        state.has_later_changes |=
            !is_subject && history.first_change.is_some_and(|(lsn, _)| lsn < change.lsn);
        if !state.has_later_changes {
            return Ok(());
        }
        for (version, sign) in [(change.old, -1), (change.new, 1)] {
            let Some(tuple) = version.and_then(|it| it.tuple) else { continue };
            self.count_copy(table, tuple, change.writer, (!is_subject).then_some(sign))?;
        }
        Ok(())
    }

    /// A subject's change has no `sign`.
    pub(super) fn count_copy(
        &mut self,
        table: usize,
        tuple: StoredTuple,
        seen_by: Xid,
        sign: Option<i64>,
    ) -> Result<()> {
        let history = &self.values.past.tables[table];
        let row = Row::new(history, tuple, seen_by)?;
        match (unless_lost(self.values.digest(&row, history.content()))?, sign) {
            (Some(digest), Some(sign)) => self.surplus.with(digest, |it| *it += sign),
            (Some(digest), None) => self.surplus.if_present(digest, |it| *it = 0).map(drop),
            (None, _) => Ok(()),
        }
    }
}
