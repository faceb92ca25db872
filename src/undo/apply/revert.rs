//! Deletes the rows that the transactions inserted, and restores the columns that they updated.

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::Action;
use walgate_core::scratch::{DigestMap, List};

use super::conflicts::lost_row;
use super::locate::{Claims, is_alike};
use super::marks::Mark;
use super::state::{Arrival, Run, TableState};
use crate::past::scratch;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::transaction;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::key_set::{KeySet, Side};
use crate::pg::executor::{Finder, NewValue, TableWriter};
use crate::undo::plan::{Conflict, Image, Line, Loaded, OnConflict, TablePlan};

const UNIQUE_VIOLATION: &str = "23505";
const EXCLUSION_VIOLATION: &str = "23P01";

/// What one table's deletes and updates have come to.
#[derive(Default)]
pub struct Reverted {
    pub state: TableState,
    /// By the table that is to insert them.
    pub arrivals: FxHashMap<usize, List<Arrival>>,
}

pub fn revert(run: &mut Run, place: usize, keys: &mut [KeySet]) -> Result<Reverted> {
    let table = &run.tables[place];
    let lines = table.deletes.len() + table.updates.len();
    let counts_copies = table.is_keyless && run.is_script && !table.inserts.is_empty();
    if lines == 0 && !counts_copies {
        return Ok(Reverted::default());
    }
    let updated = Vec::from_iter(table.updated.iter());
    let may_collide = lines > 1
        && !table.updates.is_empty()
        && TableWriter::has_unique_index_on(run.catalog, &table.schema, &updated)?;
    if !may_collide {
        return attempt(run, place, keys, false);
    }
    // Rows that exchanged unique values must all make way first. A true conflict comes up again.
    match transaction::attempt(|| attempt(run, place, keys, false))? {
        Err(error) if [UNIQUE_VIOLATION, EXCLUSION_VIOLATION].contains(&error.sqlstate()) => {
            attempt(run, place, keys, true)
        }
        outcome => outcome,
    }
}

/// With `replaces`, each update is made by a delete and an insert.
fn attempt(run: &mut Run, place: usize, keys: &mut [KeySet], replaces: bool) -> Result<Reverted> {
    let table = &run.tables[place];
    let catalog = run.catalog;
    let mut reverter = Reverter {
        claims: Claims::new(catalog),
        restored: restored_rows(run, table, keys)?,
        run,
        place,
        table,
        keys,
        replaces,
        done: Reverted::default(),
    };
    // With `overwrite`, an update may set every column of a row that has taken another's key.
    let updated = match reverter.run.on_conflict {
        OnConflict::Overwrite => Vec::from_iter(table.schema.stored_columns()),
        _ => Vec::from_iter(table.updated.iter()),
    };
    let unchecked =
        TableWriter::with(catalog, &table.schema, Some(&updated), |it| reverter.all(it))?;
    reverter.done.state.unchecked = unchecked;
    Ok(reverter.done)
}

/// The contents of the rows that are to be inserted, if a deleted row's children could pass to one of
/// those. An identical row is the same parent.
fn restored_rows(
    run: &mut Run,
    table: &TablePlan,
    keys: &[KeySet],
) -> Result<Option<DigestMap<i64>>> {
    let is_parent = keys.iter().any(|set| set.side() == Side::Usurped);
    if !is_parent || table.deletes.is_empty() || table.deletes.len() == table.len() {
        return Ok(None);
    }
    let mut rows = DigestMap::new(|| scratch(run.catalog));
    let mut cursor = table.inserts.cursor();
    while let Some(line) = cursor.next(&mut run.store.lines)? {
        check_for_interrupts();
        let mut buffer = OwnedTuple::default();
        rows.with(table.load(&mut run.store.tuples, &line.before, &mut buffer)?.digest(), |_| ())?;
    }
    Ok(Some(rows))
}

/// A line with what it does and its number.
type Numbered = (Action, u64, Line);

struct Reverter<'v, 'r> {
    run: &'v mut Run<'r>,
    place: usize,
    table: &'r TablePlan,
    keys: &'v mut [KeySet],
    replaces: bool,
    claims: Claims,
    restored: Option<DigestMap<i64>>,
    done: Reverted,
}

/// What a search for a line's row has found.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Found {
    TheRow,
    /// One that has its key.
    Another,
    Nothing,
}

/// The buffers for one line's images.
type Buffers = [OwnedTuple; 3];

impl Reverter<'_, '_> {
    /// The rows that are surely the lines' own are claimed before those that may be.
    fn all(&mut self, writer: &mut TableWriter) -> Result<()> {
        let mut buffers = Buffers::default();
        let mut sought: [List<Numbered>; 2] = Default::default();
        for (action, list) in &self.table.lists()[..2] {
            let mut cursor = list.cursor();
            for number in self.run.marks.numbers(self.place, *action) {
                let Some(mut line) = cursor.next(&mut self.run.store.lines)? else { break };
                let found =
                    line.location.and_then(|(tid, xmin)| writer.finder.by_version(tid, xmin));
                if self.claims.take(found)? {
                    self.act(writer, (*action, number), &line, Found::TheRow, &mut buffers)?;
                    continue;
                }
                // A rescue has followed the row to this moment, so it has just been deleted.
                line.is_gone |= line.location.is_some() && !self.run.is_script;
                line.is_doubtful |= line.is_gone;
                sought[usize::from(line.is_doubtful)]
                    .push(&mut self.run.store.lines, &(*action, number, line))?;
            }
        }
        if self.table.is_keyless {
            self.gather_copies(writer.finder, &sought)?;
        }
        for list in &sought {
            let mut cursor = list.cursor();
            while let Some((action, number, line)) = cursor.next(&mut self.run.store.lines)? {
                let found = match self.table.is_keyless {
                    true => self.by_content(writer.finder, &line)?,
                    false => self.by_key(writer.finder, action, &line, &mut buffers)?,
                };
                self.act(writer, (action, number), &line, found, &mut buffers)?;
            }
        }
        Ok(())
    }

    /// The images that a line's row may have now, each with its number of bystanders.
    fn candidates<'l>(&self, line: &'l Line) -> impl Iterator<Item = (&'l Image, i64)> + use<'l> {
        let latest =
            line.latest.as_ref().filter(|_| !line.is_gone).map(|it| (it, line.bystanders[1]));
        latest.into_iter().chain(self.run.is_script.then_some((&line.after, line.bystanders[0])))
    }

    fn gather_copies(&mut self, finder: &mut Finder, sought: &[List<Numbered>]) -> Result<()> {
        let mut is_needed = false;
        let mut look_for = |run: &mut Run, image: &Image| {
            is_needed = true;
            let content = self.table.digest(&mut run.store.tuples, image)?;
            content.map_or(Ok(()), |content| run.copies.look_for(content))
        };
        for list in sought {
            let mut cursor = list.cursor();
            while let Some((.., line)) = cursor.next(&mut self.run.store.lines)? {
                let latest = line.latest.iter().filter(|_| !line.is_gone);
                let left = self.run.is_script.then_some(&line.after);
                latest.chain(left).try_for_each(|image| look_for(self.run, image))?;
            }
        }
        let mut inserts = self.table.inserts.cursor();
        while self.run.is_script
            && let Some(line) = inserts.next(&mut self.run.store.lines)?
        {
            look_for(self.run, &line.before)?;
        }
        if is_needed {
            self.run.copies.gather(finder, self.table, &mut self.claims)
        } else {
            Ok(())
        }
    }

    fn by_content(&mut self, finder: &mut Finder, line: &Line) -> Result<Found> {
        for (image, bystanders) in self.candidates(line) {
            let content = self.table.digest(&mut self.run.store.tuples, image)?;
            if self
                .run
                .copies
                .take(content, bystanders)?
                .and_then(|tid| finder.by_tid(tid))
                .is_some()
            {
                return Ok(Found::TheRow);
            }
        }
        Ok(Found::Nothing)
    }

    /// A doubtful line's key may have passed to another row. So the row with that key counts as the line's
    /// own only if its other columns agree too.
    fn by_key(
        &mut self,
        finder: &mut Finder,
        action: Action,
        line: &Line,
        [_, after, latest]: &mut Buffers,
    ) -> Result<Found> {
        let tuples = &mut self.run.store.tuples;
        let after = self.table.load(tuples, &line.after, after)?;
        let latest =
            line.latest.as_ref().map(|it| self.table.load(tuples, it, latest)).transpose()?;
        let is_compared = |position| action == Action::Delete || !line.checked.contains(position);
        let agrees = |finder: &Finder, image| is_alike(finder, self.table, image, is_compared);
        if let Some(latest) = latest.as_ref().filter(|_| line.is_doubtful)
            && let Some(tid) = finder.by_key(&latest.values)?
            && agrees(finder, latest)
            && self.claims.take(Some(tid))?
        {
            return Ok(Found::TheRow);
        }
        Ok(match self.claims.take(finder.by_key(&after.values)?)? {
            false => Found::Nothing,
            true if !line.is_doubtful || (latest.is_some() && agrees(finder, &after)) => {
                Found::TheRow
            }
            true => Found::Another,
        })
    }

    #[inline]
    fn act(
        &mut self,
        writer: &mut TableWriter,
        (action, number): (Action, u64),
        line: &Line,
        found: Found,
        [before, after, latest]: &mut Buffers,
    ) -> Result<()> {
        self.run.note_line();
        let Run { catalog, on_conflict, .. } = *self.run;
        let tuples = &mut self.run.store.tuples;
        let after = self.table.load(tuples, &line.after, after)?;
        let mark = self.run.marks.get(number)?;
        let conflict = match found {
            _ if mark == Some(Mark::Orphaned) => Some(Conflict::Orphaned),
            Found::Nothing => line.conflict.or(Some(Conflict::Gone)),
            Found::Another => Some(Conflict::Replaced),
            Found::TheRow if line.conflict == Some(Conflict::Contested) => line.conflict,
            Found::TheRow => {
                let is_as_left =
                    is_alike(writer.finder, self.table, &after, |at| line.checked.contains(at));
                (!is_as_left).then_some(Conflict::Changed)
            }
        };
        let conflicts = &mut self.done.state.conflicts;
        if let Some(conflict) = conflict {
            conflicts.add(catalog, self.table, &after, conflict)?;
            if found != Found::Nothing {
                conflicts.note_writer(writer.finder);
            }
        }
        let is_skipped = |it: Conflict| on_conflict != OnConflict::Overwrite || it.is_final();
        if conflicts.are_fatal(on_conflict) || conflict.is_some_and(is_skipped) {
            // A row that someone has restored by hand is still its children's parent.
            if action == Action::Update && on_conflict == OnConflict::Skip && mark.is_none() {
                let before = self.table.load(tuples, &line.before, before)?;
                let is_back = found == Found::TheRow
                    && is_alike(writer.finder, self.table, &before, |_| true);
                self.run.marks.set(number, if is_back { Mark::Back } else { Mark::Skipped })?;
            }
            return Ok(());
        } else if action == Action::Delete {
            if found == Found::TheRow {
                if let Some(restored) = &mut self.restored
                    && restored.if_present(after.digest(), |_| ())?.is_none()
                {
                    writer.note_usurped(|_| true, self.keys);
                }
                writer.delete(self.keys);
                self.done.state.counts.deletes += 1;
            }
            return Ok(());
        }
        let before = self.table.load(tuples, &line.before, before)?;
        if found == Found::TheRow {
            writer.note_usurped(|position| before.columns.contains(position), self.keys);
            return self.update(writer, line, |position| before.get(position));
        }
        let Some(whole) = &line.latest else {
            return Err(lost_row(catalog, self.table, &after, conflict.unwrap_or(Conflict::Gone)));
        };
        let whole = self.table.load(tuples, whole, latest)?;
        let row = |position| before.over(&whole, position);
        match found {
            Found::Another if line.home.is_none() => {
                writer.note_usurped(|_| true, self.keys);
                self.update(writer, line, row)
            }
            _ => self.send(line.home.unwrap_or(self.place), row, None),
        }
    }

    /// Restores the row that has been found.
    #[inline]
    fn update<'v>(
        &mut self,
        writer: &mut TableWriter,
        line: &Line,
        row: impl Fn(usize) -> NewValue<'v>,
    ) -> Result<()> {
        let schema = &self.table.schema;
        // No UPDATE can set such an identity, so a subscriber should not be sent one that does.
        let sets_identity = |position: usize| schema.columns[position].identity == b'a';
        if !(self.replaces || line.home.is_some() || line.before.columns.iter().any(sets_identity))
        {
            self.done.state.counts.updates += 1;
            return writer.update(row, self.keys);
        }
        let columns = schema.stored_columns().collect();
        let mut present = Loaded { columns: &columns, values: vec![None; schema.columns.len()] };
        for position in schema.stored_columns() {
            present.values[position] = writer.finder.value(position)?;
        }
        writer.delete(self.keys);
        self.done.state.counts.deletes += 1;
        let as_it_was = |_| self.table.image(&mut self.run.store.tuples, |at| present.get(at));
        let source = line.home.map(as_it_was).transpose()?.map(|image| (self.place, image));
        let restored = |position| match row(position) {
            NewValue::Unspecified => present.get(position),
            given => given,
        };
        self.send(line.home.unwrap_or(self.place), restored, source)
    }

    /// Leaves a row for a table's inserts. Another partition has the columns by name.
    fn send<'v>(
        &mut self,
        home: usize,
        row: impl Fn(usize) -> NewValue<'v>,
        source: Option<(usize, Image)>,
    ) -> Result<()> {
        let target = &self.run.tables[home];
        let by_name = |position: usize| {
            let own = self.table.schema.position_of(&target.schema.columns[position].name);
            own.map_or(NewValue::Unspecified, &row)
        };
        let arrival = Arrival { row: target.image(&mut self.run.store.tuples, by_name)?, source };
        self.done.arrivals.entry(home).or_default().push(&mut self.run.store.lines, &arrival)
    }
}
