//! The net effect of the undone changes on one row, column by column.

use walgate_core::error::Result;
use walgate_core::model::Action;

use super::choice::ChosenColumns;
use super::plan::ColumnSet;
use crate::past::{Row, Values};
use crate::pg::datum::counter::Counter;
use crate::pg::datum::tuple::PlainValue;

/// For each attribute of the table, the version of the row that gives its value, if any does.
pub type Picks<'r, 'a> = Vec<Option<&'r Row<'a>>>;

/// Old and new rows, newest first.
type Steps<'a> = [[Option<Row<'a>>; 2]];

pub struct Effect<'r, 'a> {
    /// What the undo does.
    pub action: Action,
    /// The changed columns, as the transactions left them.
    pub present: Picks<'r, 'a>,
    /// The same columns as they were before, or the whole of a deleted row.
    pub restored: Picks<'r, 'a>,
    /// In place of those, the counters that others have changed in between, less the transactions' difference.
    pub computed: Vec<(usize, PlainValue<'static>)>,
    /// The counters that they have changed by a number.
    pub counted: ColumnSet,
    /// A column in which another transaction, between two of them, overwrote what the earlier one wrote.
    pub contested: Option<usize>,
}

/// The net effect on one column.
struct Change<'r, 'a> {
    present: Option<&'r Row<'a>>,
    restored: Option<&'r Row<'a>>,
    computed: Option<PlainValue<'static>>,
    is_contested: bool,
}

/// `None` if there is nothing to undo. With `merges`, a contested column gets what the other transaction wrote.
pub fn net<'r, 'a>(
    values: &mut Values,
    steps: &'r Steps<'a>,
    chosen: &ChosenColumns,
    merges: bool,
) -> Result<Option<Effect<'r, 'a>>> {
    let (Some([last_old, left]), Some([first, _])) = (steps.first(), steps.last()) else {
        return Ok(None);
    };
    let (action, table) = match (first, left) {
        (None, None) => return Ok(None),
        (Some(row), None) => (Action::Insert, row.table),
        (None, Some(row)) => (Action::Delete, row.table),
        (Some(row), Some(_)) => (Action::Update, row.table),
    };
    let none = vec![None; table.layouts.len()];
    let mut effect = Effect {
        action,
        present: none.clone(),
        restored: none,
        computed: vec![],
        counted: ColumnSet::default(),
        contested: None,
    };
    for position in table.schema.stored_columns() {
        let deleted = last_old.as_ref().filter(|_| left.is_none());
        let mut change =
            Change { present: None, restored: deleted, computed: None, is_contested: false };
        let counter =
            chosen.counters.iter().find(|it| it.0 == position && action != Action::Delete);
        let counter = counter.map(|it| it.1);
        if action == Action::Delete || !chosen.left_alone.contains(position) {
            change.go_back(values, steps, position, counter, merges && action != Action::Delete)?;
        }
        let is_generated = table.schema.columns[position].is_generated;
        if change.is_contested && !(is_generated && action != Action::Delete) {
            effect.contested.get_or_insert(position);
        }
        if steps.len() > 1 && change.cancels_out(values, position)? {
            continue;
        }
        if let Some(counter) = counter
            && change.is_by_number(values, position, counter)?
        {
            effect.counted.insert(position);
        }
        // A column that was added since gets its default, unless the old rows have a value for it.
        let is_given = |row: &&Row| {
            row.has(position) || table.always_has(position) || action != Action::Insert
        };
        effect.present[position] = change.present;
        effect.restored[position] = change.restored.filter(is_given);
        effect.computed.extend(change.computed.map(|value| (position, value)));
    }
    // A row that is put together from several versions has no old value for a generated column.
    let is_mixed =
        !chosen.left_alone.is_empty() || !effect.computed.is_empty() || effect.contested.is_some();
    if is_mixed && steps.len() > 1 && action == Action::Insert {
        let generated =
            table.schema.stored_columns().filter(|&at| table.schema.columns[at].is_generated);
        generated.for_each(|position| effect.restored[position] = None);
    }
    let is_empty = action == Action::Update && effect.present.iter().all(Option::is_none);
    Ok((!is_empty).then_some(effect))
}

impl<'r, 'a> Change<'r, 'a> {
    #[inline]
    fn go_back(
        &mut self,
        values: &mut Values,
        steps: &'r Steps<'a>,
        position: usize,
        counter: Option<Counter>,
        merges: bool,
    ) -> Result<()> {
        for (old, new) in steps.iter().filter_map(|[old, new]| Some((old.as_ref(), new.as_ref()?)))
        {
            if old.map_or(Ok(!new.has(position)), |old| values.is_same(old, new, position))? {
                continue;
            }
            let Some(later) = self.restored else {
                (self.present, self.restored) = (Some(new), old);
                continue;
            };
            if self.computed.is_some() || !values.is_same(later, new, position)? {
                if let Some((counter, old)) = counter.zip(old) {
                    let value = self.value(values, position)?;
                    let [from, to] = [values.get(new, position)?, values.get(old, position)?];
                    if let Some(shifted) =
                        counter.shift([&value, &from, &to].map(Option::as_ref))?
                    {
                        self.computed = Some(shifted);
                        continue;
                    }
                }
                self.is_contested = true;
                if merges {
                    break;
                }
            }
            (self.restored, self.computed) = (old, None);
        }
        Ok(())
    }

    /// The one that is restored.
    fn value(&self, values: &mut Values, position: usize) -> Result<Option<PlainValue<'a>>> {
        match (&self.computed, self.restored) {
            (None, Some(row)) => values.get(row, position),
            (computed, _) => Ok(computed.clone()),
        }
    }

    fn cancels_out(&self, values: &mut Values, position: usize) -> Result<bool> {
        match (self.present, self.restored, &self.computed) {
            (Some(present), _, Some(computed)) => {
                Ok(values.get(present, position)?.as_ref() == Some(computed))
            }
            (Some(present), Some(restored), None) => values.is_same(present, restored, position),
            _ => Ok(false),
        }
    }

    fn is_by_number(&self, values: &mut Values, position: usize, counter: Counter) -> Result<bool> {
        let Some(present) = self.present else { return Ok(self.computed.is_some()) };
        let ends = [values.get(present, position)?, self.value(values, position)?];
        Ok(ends.iter().all(|it| it.as_ref().is_some_and(|it| counter.is_finite(it))))
    }
}
