//! The values of a column that an undo cannot find, since rows were written while it was dropped.

use std::collections::BTreeMap;

use walgate_core::error::Result;
use walgate_core::user_text::quoted_bytes;

use super::plan::OnConflict;
use crate::past::{Loss, Past, who};

/// `losses` are by table and column. With `skip` or `overwrite`, returns a warning for each.
pub fn check(
    past: &Past,
    losses: &BTreeMap<(usize, usize), Loss>,
    on_conflict: OnConflict,
) -> Result<Vec<String>> {
    let mut warnings = vec![];
    for (&(table, position), loss) in losses {
        let schema = &past.tables[table].schema;
        let column = quoted_bytes(&schema.columns[position].name);
        let values = format!("some values of column {column} of table {}", schema.name);
        let (undo, what, fate) = match loss {
            Loss::Untraced(undo) => (
                Some(undo),
                "put rows back while the column was dropped, and it is not known which they were",
                "get the default",
            ),
            Loss::Stale(undo) => (
                Some(undo),
                "undid an update while the column was dropped, and so left the column out",
                "stay as an undone update left them",
            ),
            Loss::Unreached => (None, "", "may be null though they were not"),
        };
        if on_conflict != OnConflict::Fail {
            warnings.push(format!("{values} {fate}"));
            continue;
        }
        let otherwise = format!("With skip or overwrite, those values {fate}.");
        let detours = &past.tables[table].detours;
        let (detail, hint) = match undo {
            // The undo of a rewrite cannot be undone together with that.
            Some(undo) if detours.iter().any(|it| it.rescue == undo.commit) => {
                (format!("{} {what}.", who(undo.commit)), otherwise)
            }
            Some(undo) => (
                format!("{} {what}.", who(undo.commit)),
                format!(
                    "{} {otherwise}",
                    past.hint_to_undo(undo.xids.iter().copied().chain([undo.commit.xid]))?
                ),
            ),
            None => (
                "The rows were deleted while the column was dropped, and the WAL does not reach \
                 back to the drop."
                    .into(),
                otherwise,
            ),
        };
        let reason = format!("{values} are not known");
        return Err(past.period.scope.refuse_with_hint(&reason, Some(detail), hint));
    }
    Ok(warnings)
}
