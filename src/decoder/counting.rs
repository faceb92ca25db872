//! Adds each change to its transaction's tally, for the limits.

use walgate_core::error::Result;
use walgate_core::limits::Limit;
use walgate_core::model::Action;

use super::blame;
use super::stream::{Decoder, position};
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::Memory;
use crate::pg::decode::change::RawChange;
use crate::pg::decode::context::Context;

/// A change to a table that the filter keeps.
pub(super) struct Counted<'a> {
    pub relation: Relation<'a>,
    /// As `hold-deletes` and its kin see it.
    pub counts_as: Action,
    /// `None` for a truncation.
    pub change: Option<RawChange<'a>>,
    pub memory: Memory<'a>,
}

impl Decoder {
    pub(super) fn count(&mut self, context: Context, counted: Counted) -> Result<()> {
        let Counted { relation, counts_as, change, memory } = counted;
        let (flow, described) = (&mut self.flow, self.stage.table(relation, position(context))?);
        let Some(described) = described.filter(|it| !it.table.is_repack_copy) else {
            return Ok(());
        };
        flow.open_tally(context)?;
        let lineage = &described.table.lineage;
        // An insert adds no rows, but its table is recorded as changed.
        let (limit, rows) = Limit::of(counts_as).map_or((Limit::Where, 0), |limit| (limit, 1));
        flow.tally.add(lineage, limit, rows);
        if let Some(rules) = flow.tally.judged_by.as_ref().filter(|_| !flow.tally.is_expected) {
            let known =
                change.map_or((Action::Truncate, [None; 2]), |it| (it.action(), it.known()));
            let complete = |inputs: &_| match change.zip(self.whole_rows.as_mut()) {
                Some((raw, whole_rows)) => whole_rows.known_for(context, raw, inputs),
                None => Ok(known.1),
            };
            let is_caught =
                self.stage.is_caught((relation, &described), rules, known, memory, complete);
            if is_caught.map_err(|error| blame::transaction(error, flow.xid))? {
                flow.tally.add(lineage, Limit::Where, 1);
            }
        }
        Ok(())
    }
}
