//! The net effect of the undone transactions on one row, column by column.

use walgate_core::error::Result;
use walgate_core::model::Action;

use crate::past::{Row, Values};

/// For each attribute of the table, the version of the row that gives its value, if any does.
pub type Picks<'r, 'a> = Vec<Option<&'r Row<'a>>>;

pub struct Effect<'r, 'a> {
    /// What the undo does.
    pub action: Action,
    /// The changed columns, as the transactions left them.
    pub present: Picks<'r, 'a>,
    /// The same columns as they were before, or the whole of a deleted row.
    pub restored: Picks<'r, 'a>,
    /// Whether another transaction, between two of them, overwrote what the earlier one wrote.
    pub is_contested: bool,
}

/// `steps` are old and new rows, newest first. `None` if there is nothing to undo.
pub fn net<'r, 'a>(
    values: &mut Values,
    steps: &'r [[Option<Row<'a>>; 2]],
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
    let mut effect = Effect { action, present: none.clone(), restored: none, is_contested: false };
    for position in table.schema.stored_columns() {
        let mut present = None;
        let mut restored = last_old.as_ref().filter(|_| left.is_none());
        for (old, new) in steps.iter().filter_map(|[old, new]| Some((old.as_ref(), new.as_ref()?)))
        {
            if old.map_or(Ok(!new.has(position)), |old| values.is_same(old, new, position))? {
                continue;
            }
            match restored {
                Some(later) => effect.is_contested |= !values.is_same(later, new, position)?,
                None => present = Some(new),
            }
            restored = old;
        }
        if let (Some(a), Some(b), 2..) = (present, restored, steps.len())
            && values.is_same(a, b, position)?
        {
            continue;
        }
        // A column that was added since gets its default, unless the old rows have a value for it.
        let is_given = |row: &&Row| {
            row.has(position) || table.always_has(position) || action != Action::Insert
        };
        (effect.present[position], effect.restored[position]) =
            (present, restored.filter(is_given));
    }
    let is_empty = action == Action::Update && effect.present.iter().all(Option::is_none);
    Ok((!is_empty).then_some(effect))
}
