//! What other transactions have written over the undone changes to one row.

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::plan::ColumnSet;
use crate::past::{Lineage, Row, Story, TableHistory, Values, Version, unless_lost};

/// Visits the transactions that deleted the row, or changed one of `columns` after a subject had, from the last
/// to the first. The columns are those of `table`.
pub fn for_each_writer(
    lineage: &mut Lineage,
    journey: &[Story],
    table: &TableHistory,
    columns: &ColumnSet,
    mut visit: impl FnMut(Xid),
) -> Result<()> {
    for story in journey.iter().rev() {
        let own = &lineage.values.past.tables[story.table];
        let names = columns.iter().map(|at| &table.schema.columns[at].name);
        let mut firsts = vec![];
        for position in names.filter_map(|name| own.schema.position_of(name)) {
            for versions in story.steps.iter().rev() {
                if let Some(new) = &versions[1]
                    && differ(lineage.values, own, versions, position)?
                {
                    firsts.push((position, new.id));
                    break;
                }
            }
        }
        lineage.for_each_other(story, |values, xid, versions| {
            let mut is_in_the_way = versions[1].is_none();
            for &(position, first) in &firsts {
                let is_later = versions[1].as_ref().is_some_and(|new| new.id > first);
                is_in_the_way =
                    is_in_the_way || (is_later && differ(values, own, &versions, position)?);
            }
            if is_in_the_way {
                visit(xid);
            }
            Ok(())
        })?;
    }
    Ok(())
}

/// A value that is lost may have been changed.
fn differ(
    values: &mut Values,
    table: &TableHistory,
    versions: &[Option<Version>; 2],
    position: usize,
) -> Result<bool> {
    let [Some(old), Some(new)] = versions else { return Ok(true) };
    let is_same = values.is_same(&Row::of(table, old)?, &Row::of(table, new)?, position);
    Ok(unless_lost(is_same)? != Some(true))
}
