//! Which of the subjects' changes are followed as theirs. The others count as any other transaction's.

use walgate_core::error::Result;
use walgate_core::model::Action;

use super::Lineage;
use crate::past::replay::Change;
use crate::past::values::{Row, Values};
use crate::pg::datum::tuple::StoredTuple;

/// A table goes by its place in the past.
pub trait Chooser {
    /// Whether a change of this kind may be chosen, whatever its rows.
    fn may_choose(&self, table: usize, action: Action) -> bool;

    fn reads_rows(&self, table: usize) -> bool;

    /// `rows` are the old one and the new.
    fn chooses(
        &mut self,
        values: &mut Values,
        table: usize,
        action: Action,
        rows: [Option<Row>; 2],
    ) -> Result<bool>;
}

impl Lineage<'_, '_> {
    pub(super) fn may_choose(&self, table: usize, action: Action) -> bool {
        self.chooser.as_ref().is_none_or(|it| it.may_choose(table, action))
    }

    /// For a change by a subject. A move to another partition is an update, of which the condition is shown
    /// the delete and the insert.
    #[inline]
    pub(super) fn is_chosen(&mut self, table: usize, change: &Change) -> Result<bool> {
        let Some(chooser) = &mut self.chooser else { return Ok(true) };
        let past = self.values.past;
        let history = &past.tables[table];
        let root = history.schema.root;
        let action = match (change.old, change.new) {
            (None, _) => Action::Insert,
            (_, None) => Action::Delete,
            _ => Action::Update,
        };
        let departure = match self.departures.get(&change.writer) {
            Some(&(from, _)) if from == root && action == Action::Insert => {
                self.departures.remove(&change.writer)
            }
            _ => None,
        };
        let is_move = departure.is_some() || change.heap.is_partition_move();
        let mut is_chosen =
            chooser.may_choose(table, if is_move { Action::Update } else { action });
        if is_chosen && chooser.reads_rows(table) {
            let name = || format!("table {}", history.schema.name);
            let [old, new] = [change.old, change.new].map(|version| {
                let tuple = version.map(|it| change.require(&past.period, it, name)).transpose()?;
                tuple.map(|it| Row::new(history, it, change.writer)).transpose()
            });
            is_chosen = chooser.chooses(self.values, table, action, [old?, new?])?;
        }
        if change.heap.is_partition_move() {
            self.departures.insert(change.writer, (root, is_chosen));
        } else if departure.is_some_and(|(_, was_chosen)| was_chosen != is_chosen) {
            let (name, xid) = (&history.schema.name, change.commit.xid);
            return Err(past.period.scope.refuse_with_hint(
                &format!("only half of a row's move to partition {name} is chosen"),
                Some(format!("Transaction {xid} moved it, which counts as a delete and an insert.")),
                "Name the partitioned table, and give a condition that is true of both or of neither."
                    .into(),
            ));
        }
        Ok(is_chosen)
    }

    /// For a row that a subject's `TRUNCATE` has removed.
    pub(super) fn is_chosen_truncated(
        &mut self,
        table: usize,
        tuple: StoredTuple,
        seen_by: u32,
    ) -> Result<bool> {
        let Some(chooser) = self.chooser.as_mut().filter(|it| it.reads_rows(table)) else {
            return Ok(true);
        };
        let row = Row::new(&self.values.past.tables[table], tuple, seen_by)?;
        chooser.chooses(self.values, table, Action::Truncate, [Some(row), None])
    }
}
