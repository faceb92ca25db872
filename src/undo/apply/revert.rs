//! Deletes the rows that the transactions inserted, and restores the columns that they updated.

use walgate_core::error::{Error, Result};

use super::state::{TableState, Writing};
use crate::pg::backend::transaction;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::TableWriter;
use crate::pg::executor::key_set::KeySet;
use crate::undo::decide::Deed;
use crate::undo::plan::{Loaded, OnConflict};

const UNIQUE_VIOLATION: &str = "23505";
const EXCLUSION_VIOLATION: &str = "23P01";

pub fn revert(writing: &mut Writing, place: usize, keys: &mut [KeySet]) -> Result<TableState> {
    let table = &writing.run.tables[place];
    let lines = table.deletes.len() + table.updates.len();
    if lines == 0 {
        return Ok(TableState::default());
    }
    let updated = Vec::from_iter(table.updated.iter());
    let may_collide = lines > 1
        && !table.updates.is_empty()
        && TableWriter::has_unique_index_on(writing.run.catalog, &table.schema, &updated)?;
    if !may_collide {
        return attempt(writing, place, keys, false);
    }
    // Rows that exchanged unique values must all make way first. A true conflict comes up again.
    match transaction::attempt(|| attempt(writing, place, keys, false))? {
        Err(error) if [UNIQUE_VIOLATION, EXCLUSION_VIOLATION].contains(&error.sqlstate()) => {
            attempt(writing, place, keys, true)
        }
        outcome => outcome,
    }
}

/// With `replaces`, each update is made by a delete and an insert.
fn attempt(
    Writing { run, verdicts, feeds }: &mut Writing,
    place: usize,
    keys: &mut [KeySet],
    replaces: bool,
) -> Result<TableState> {
    let table = &run.tables[place];
    let schema = &table.schema;
    // With `overwrite`, an update may set every column of a row that has taken another's key.
    let updated = match run.on_conflict {
        OnConflict::Overwrite => Vec::from_iter(schema.stored_columns()),
        _ => Vec::from_iter(table.updated.iter()),
    };
    let (mut state, mut buffer) = (TableState::default(), OwnedTuple::default());
    state.unchecked = TableWriter::with(run.catalog, schema, Some(&updated), |writer| {
        for (action, list) in &table.lists()[..2] {
            let mut cursor = list.cursor();
            for number in verdicts.numbers(place, *action) {
                let Some(line) = cursor.next(&mut run.store.lines)? else { break };
                run.note_line();
                let verdict = verdicts.get(number)?;
                let Some(tid) = verdict.row.filter(|_| verdict.deed != Deed::Skip) else {
                    continue;
                };
                writer.finder.by_tid(tid).ok_or_else(|| vanished(&schema.name))?;
                let image = verdicts.image(number, verdict, &line.before)?;
                let is_lost =
                    |at| image.columns.contains(at) || verdict.is_usurped && !verdict.overwrites;
                writer.note_usurped(is_lost, keys);
                if verdict.deed == Deed::Update {
                    let row = table.load(&mut run.store.tuples, &image, &mut buffer)?;
                    feeds.note(place, &row);
                    if !replaces {
                        writer.update(|position| row.get(position), keys)?;
                        state.counts.updates += 1;
                        continue;
                    }
                    let columns = schema.stored_columns().collect();
                    let mut present =
                        Loaded { columns: &columns, values: vec![None; schema.columns.len()] };
                    for position in schema.stored_columns() {
                        present.values[position] = writer.finder.value(position)?;
                    }
                    let whole = table.image(&mut run.store.tuples, |at| row.over(&present, at))?;
                    state.displaced.push(&mut run.store.lines, &whole)?;
                }
                writer.delete(keys);
                state.counts.deletes += 1;
            }
        }
        Ok(())
    })?;
    Ok(state)
}

/// Only the table's own code, such as a check's function, can have written to it under the undo's lock.
pub fn vanished(table: &impl std::fmt::Display) -> Error {
    let message = format!("a row of table {table} was changed while the undo was writing to it");
    Error::refusal("27000", message, "Nothing was changed.")
}
