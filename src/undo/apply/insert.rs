//! Puts rows back: those that the transactions deleted, and those that an update could not restore.

use walgate_core::error::Result;
use walgate_core::model::Action;
use walgate_core::scratch::List;

use super::conflicts::Conflicts;
use super::locate::is_alike;
use super::marks::Mark;
use super::state::{Arrival, Run, TableState};
use crate::pg::backend::transaction;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::TableWriter;
use crate::pg::executor::key_set::KeySet;
use crate::undo::plan::{Conflict, Image, Line, Loaded, OnConflict, TablePlan};

/// For fewer rows, a subtransaction costs more than it can spare.
const LEAST_FOR_TRIAL: u64 = 1000;
const CONSTRAINT_VIOLATIONS: &str = "23";

/// Inserts the table's arrivals and, if asked, the plan's own rows. Returns those that another partition
/// had given up and must take again, each with that partition.
pub fn insert(
    run: &mut Run,
    place: usize,
    state: &mut TableState,
    has_own_rows: bool,
    keys: &mut [KeySet],
) -> Result<List<(usize, Image)>> {
    let table = &run.tables[place];
    let arrivals = std::mem::take(&mut state.arrivals);
    if arrivals.is_empty() && (!has_own_rows || table.inserts.is_empty()) {
        return Ok(List::default());
    }
    // The primary key's index finds a row that exists again by itself, and that ends the undo.
    // So the look-ups, which name the row, wait until it has.
    let has_immediate_key = table.schema.primary_key.as_ref().is_some_and(|it| !it.is_deferrable);
    if has_own_rows
        && has_immediate_key
        && run.on_conflict == OnConflict::Fail
        && table.inserts.len() >= LEAST_FOR_TRIAL
    {
        let counts = state.counts;
        let rows = Rows { arrivals: &arrivals, has_own_rows, looks_up_keys: false };
        match transaction::attempt(|| attempt(run, place, state, rows, keys))? {
            Err(error) if error.sqlstate().starts_with(CONSTRAINT_VIOLATIONS) => {
                state.counts = counts
            }
            outcome => return outcome,
        }
    }
    // With `skip`, the lines have been marked.
    let looks_up_keys = run.on_conflict != OnConflict::Skip;
    attempt(run, place, state, Rows { arrivals: &arrivals, has_own_rows, looks_up_keys }, keys)
}

#[derive(Clone, Copy)]
struct Rows<'a> {
    arrivals: &'a [List<Arrival>],
    has_own_rows: bool,
    looks_up_keys: bool,
}

fn attempt(
    run: &mut Run,
    place: usize,
    state: &mut TableState,
    Rows { arrivals, has_own_rows, looks_up_keys }: Rows,
    keys: &mut [KeySet],
) -> Result<List<(usize, Image)>> {
    let table = &run.tables[place];
    let mut returned = List::default();
    let catalog = run.catalog;
    let mut inserter = Inserter { run, table, state, keys, conflicts: Conflicts::default() };
    let mut buffer = OwnedTuple::default();
    let unchecked = TableWriter::with(catalog, &table.schema, None, |writer| {
        let mut lines = table.inserts.cursor();
        for number in inserter.run.marks.numbers(place, Action::Insert).take_while(|_| has_own_rows)
        {
            let Some(line) = lines.next(&mut inserter.run.store.lines)? else { break };
            let marked = inserter.run.marks.get(number)?.and_then(Mark::conflict);
            inserter.restore(writer, &line, marked, looks_up_keys, &mut buffer)?;
        }
        for list in arrivals {
            let mut cursor = list.cursor();
            while let Some(Arrival { row, source }) = cursor.next(&mut inserter.run.store.lines)? {
                let row = table.load(&mut inserter.run.store.tuples, &row, &mut buffer)?;
                let is_taken = source.is_some() && inserter.has_key(writer, &row)?;
                let conflict = is_taken.then_some(Conflict::ExistsAgain);
                if !inserter.write(writer, &row, conflict, false)?
                    && let Some(source) = source
                {
                    returned.push(&mut inserter.run.store.lines, &source)?;
                }
            }
        }
        Ok(())
    })?;
    let conflicts = inserter.conflicts;
    state.conflicts.append(conflicts);
    state.unchecked.extend(unchecked);
    Ok(returned)
}

struct Inserter<'i, 'r> {
    run: &'i mut Run<'r>,
    table: &'r TablePlan,
    state: &'i mut TableState,
    keys: &'i mut [KeySet],
    conflicts: Conflicts,
}

impl Inserter<'_, '_> {
    /// Whether a row has its key. If so, that is the found row.
    #[inline]
    fn has_key(&self, writer: &mut TableWriter, row: &Loaded) -> Result<bool> {
        Ok(!self.table.is_keyless && writer.finder.by_key(&row.values)?.is_some())
    }

    #[inline]
    fn restore(
        &mut self,
        writer: &mut TableWriter,
        line: &Line,
        marked: Option<Conflict>,
        looks_up_key: bool,
        buffer: &mut OwnedTuple,
    ) -> Result<()> {
        self.run.note_line();
        let Run { store, copies, is_script, .. } = self.run;
        let is_counted_back = self.table.is_keyless && *is_script && {
            let content = self.table.digest(&mut store.tuples, &line.before)?;
            copies.take(content, line.bystanders[0])?.is_some()
        };
        let row = self.table.load(&mut store.tuples, &line.before, buffer)?;
        let conflict = match line.conflict {
            Some(Conflict::Superseded | Conflict::Undone) => line.conflict,
            _ if marked.is_some() => marked,
            _ if is_counted_back
                || ((looks_up_key || line.conflict.is_some()) && self.has_key(writer, &row)?) =>
            {
                Some(Conflict::ExistsAgain)
            }
            known => known,
        };
        self.write(writer, &row, conflict, true).map(drop)
    }

    /// Returns whether the row has been written.
    #[inline]
    fn write(
        &mut self,
        writer: &mut TableWriter,
        row: &Loaded,
        conflict: Option<Conflict>,
        keeps_generated: bool,
    ) -> Result<bool> {
        let on_conflict = self.run.on_conflict;
        if let Some(conflict) = conflict {
            self.conflicts.add(self.run.catalog, self.table, row, conflict)?;
            if conflict == Conflict::ExistsAgain {
                self.conflicts.note_writer(writer.finder);
            }
        }
        let overwrites = on_conflict == OnConflict::Overwrite;
        match conflict {
            _ if self.conflicts.are_fatal(on_conflict) => return Ok(false),
            Some(Conflict::ExistsAgain) if overwrites && !self.table.is_keyless => {
                if !self.keys.is_empty() && !is_alike(writer.finder, self.table, row, |_| true) {
                    writer.note_usurped(|_| true, self.keys);
                }
                writer.update(|position| row.get(position), self.keys)?;
                self.state.counts.updates += 1;
            }
            Some(Conflict::Contested) | None if overwrites || conflict.is_none() => {
                writer.insert(|position| row.get(position), keeps_generated, self.keys)?;
                self.state.counts.inserts += 1;
            }
            // With no key, the row that is there has the very values that would be written.
            _ => return Ok(false),
        }
        Ok(true)
    }
}
