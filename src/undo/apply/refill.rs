//! Gives rows their values in the columns that were dropped and are live again.

use walgate_core::error::{Error, Result};
use walgate_core::scratch::List;
use walgate_core::user_text::{self, quoted_bytes};

use super::state::TableState;
use crate::pg::backend::strings::{quote_identifier, sql_name};
use crate::pg::backend::{report, setting};
use crate::pg::catalog::Catalog;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::key_set::KeySet;
use crate::pg::executor::{NewValue, TableWriter};
use crate::undo::decide::{Run, refusal};
use crate::undo::plan::{ColumnSet, OnConflict, Refill, TablePlan};

/// Passes over the rows that are no longer there.
pub fn refill(
    run: &mut Run,
    table: &TablePlan,
    refills: &List<Refill>,
    state: &mut TableState,
    keys: &mut [KeySet],
) -> Result<()> {
    if refills.is_empty() {
        return Ok(());
    }
    state.conflicts.kept += allow_nulls(run, table, refills)?;
    let mut buffer = OwnedTuple::default();
    let unchecked = TableWriter::with(run.catalog, &table.schema, None, |writer| {
        let mut cursor = refills.cursor();
        while let Some(refill) = cursor.next(&mut run.store.lines)? {
            run.note_line();
            let row = table.load(&mut run.store.tuples, &refill.values, &mut buffer)?;
            let is_computed = |at: usize| table.schema.columns[at].is_generated;
            let has_value = row.values.iter().any(Option::is_some)
                || row.columns.iter().any(is_computed)
                || refill.defaulted.iter().any(|at| is_computed(at) || writer.has_default(at));
            let (tid, xmin) = refill.location;
            if has_value && writer.finder.by_version(tid, xmin).is_some() {
                let value = |at| match refill.defaulted.contains(at) {
                    true => NewValue::Default,
                    false => row.get(at),
                };
                writer.update(value, keys)?;
                state.counts.updates += 1;
            }
        }
        Ok(())
    })?;
    state.unchecked.extend(unchecked);
    Ok(())
}

/// A `NOT NULL` column with no default has no value for the rows that were inserted without it.
/// Returns their number.
fn allow_nulls(run: &mut Run, table: &TablePlan, refills: &List<Refill>) -> Result<u64> {
    let (catalog, oid) = (run.catalog, table.schema.oid);
    let present = catalog.table_schema(oid).ok_or(Error::NoSuchTable(oid))?;
    let (mut lacking, mut count) = (ColumnSet::default(), 0_u64);
    TableWriter::with(catalog, &table.schema, None, |writer| {
        let needs_value = |&at: &usize| {
            let column = &present.columns[at];
            column.is_not_null && !column.is_generated && !writer.has_default(at)
        };
        let needy = Vec::from_iter(present.stored_columns().filter(needs_value));
        let mut cursor = refills.cursor();
        while let Some(Refill { location, defaulted, .. }) = cursor.next(&mut run.store.lines)? {
            let mut own = needy.iter().filter(|&&at| defaulted.contains(at)).peekable();
            if own.peek().is_some() && writer.finder.by_version(location.0, location.1).is_some() {
                own.for_each(|&at| lacking.insert(at));
                count += 1;
            }
        }
        Ok(())
    })?;
    for position in lacking.iter() {
        let column = &table.schema.columns[position].name;
        let detail = format!(
            "Rows that were inserted after column {} was dropped have no value for it, and it has \
             no default.",
            quoted_bytes(column)
        );
        if run.on_conflict == OnConflict::Fail {
            return Err(refusal(
                table,
                format!("{detail} Rows in conflict: {count}."),
                "Nothing was changed. With 'skip' or 'overwrite' as on_conflict, the rows stay and \
                 the column comes back without NOT NULL.",
            ));
        }
        drop_not_null(catalog, table, column, &detail)?;
    }
    Ok(count)
}

/// A table cannot allow nulls unless those that it inherits the column from do.
fn drop_not_null(catalog: Catalog, table: &TablePlan, column: &[u8], detail: &str) -> Result<()> {
    let family = catalog.ancestors(table.schema.oid).into_iter().rev().chain([table.schema.oid]);
    for oid in family {
        let Some(schema) = catalog.table_schema(oid) else { continue };
        if schema.position_of(column).is_some_and(|at| schema.columns[at].is_not_null) {
            let (name, quoted) = (sql_name(&schema.name), quote_identifier(column));
            let quoted = user_text::from_bytes(&quoted);
            let statement = format!("ALTER TABLE {name} ALTER COLUMN {quoted} DROP NOT NULL");
            // Under `replica`, no event trigger fires.
            setting::with(&[(c"session_replication_role", c"replica")], || {
                catalog.execute(&user_text::to_bytes(&statement))
            })?;
            let message = format!("column {quoted} of table {name} is back without NOT NULL");
            report::detailed_warning(&message, detail);
        }
    }
    Ok(())
}
