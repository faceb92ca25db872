//! Puts rows back: those that the transactions deleted, and those that an update could not restore.

use walgate_core::error::Result;
use walgate_core::model::Action;

use super::revert::vanished;
use super::state::{TableState, Writing};
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::TableWriter;
use crate::pg::executor::key_set::KeySet;
use crate::undo::decide::{Deed, Run, Verdict};
use crate::undo::plan::Image;

pub fn insert(
    Writing { run, verdicts, feeds }: &mut Writing,
    place: usize,
    state: &mut TableState,
    keys: &mut [KeySet],
) -> Result<()> {
    let table = &run.tables[place];
    if table.inserts.is_empty() && verdicts.arrivals[place].is_empty() && state.displaced.is_empty()
    {
        return Ok(());
    }
    let mut buffer = OwnedTuple::default();
    let unchecked = TableWriter::with(run.catalog, &table.schema, None, |writer| {
        let mut write = |run: &mut Run, image: &Image, verdict: Verdict, keeps_generated: bool| {
            if verdict.deed == Deed::Skip {
                return Ok(());
            }
            let row = table.load(&mut run.store.tuples, image, &mut buffer)?;
            feeds.note(place, &row);
            if !verdict.overwrites {
                state.counts.inserts += 1;
                return writer.insert(|position| row.get(position), keeps_generated, keys);
            }
            // Another line may have updated the row since it was found.
            writer.finder.by_key(&row.values)?.ok_or_else(|| vanished(&table.schema.name))?;
            writer.note_usurped(|_| verdict.is_usurped, keys);
            state.counts.updates += 1;
            writer.update(|position| row.get(position), keys)
        };
        let mut lines = table.inserts.cursor();
        for number in verdicts.numbers(place, Action::Insert) {
            let Some(line) = lines.next(&mut run.store.lines)? else { break };
            run.note_line();
            write(run, &line.before, verdicts.get(number)?, true)?;
        }
        let mut arrivals = verdicts.arrivals[place].cursor();
        while let Some(arrival) = arrivals.next(&mut verdicts.lists)? {
            write(run, &arrival.row, verdicts.get(arrival.number)?, false)?;
        }
        let mut displaced = state.displaced.cursor();
        while let Some(row) = displaced.next(&mut run.store.lines)? {
            write(run, &row, Verdict::default(), false)?;
        }
        Ok(())
    })?;
    state.unchecked.extend(unchecked);
    Ok(())
}
