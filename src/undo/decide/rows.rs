//! Finds the row of each line, and compares it with how the transactions left it.

use walgate_core::error::Result;
use walgate_core::model::Action;
use walgate_core::scratch::{DigestMap, List};

use super::conflicts::lost_row;
use super::locate::{Claims, Copies, is_alike};
use super::run::Run;
use super::verdicts::{Arrival, Deed, Reason, Verdict, Verdicts};
use crate::past::scratch;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::counter::Counter;
use crate::pg::datum::tuple::{OwnedTuple, PlainValue};
use crate::pg::executor::{Finder, NewValue, TableWriter};
use crate::undo::plan::{ColumnSet, Conflict, Image, Line, Loaded, OnConflict, TablePlan};

/// `is_parent` says whether a foreign key refers to the table.
pub fn judge<'r>(
    run: &mut Run<'r>,
    snapshot: &Snapshot<'r>,
    verdicts: &mut Verdicts,
    place: usize,
    is_parent: bool,
) -> Result<()> {
    let (catalog, table) = (run.catalog, &run.tables[place]);
    let counter = |at: usize| Some((at, Counter::of(catalog, table.schema.columns[at].ty)?));
    let mut judge = Judge {
        claims: Claims::new(catalog),
        copies: Copies::new(catalog),
        restored: restored_rows(run, table, is_parent)?,
        counters: table.counted.iter().filter_map(counter).collect(),
        run,
        verdicts,
        place,
        table,
    };
    match table.deletes.is_empty() && table.updates.is_empty() && !judge.counts_copies() {
        true => judge.inserts(),
        false => TableWriter::rehearse(snapshot, &table.schema, |writer| judge.all(writer)),
    }
}

/// The contents of the rows that are to be inserted, if a deleted row's children could pass to one of
/// those. An identical row is the same parent.
fn restored_rows(
    run: &mut Run,
    table: &TablePlan,
    is_parent: bool,
) -> Result<Option<DigestMap<i64>>> {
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

struct Judge<'v, 'r> {
    run: &'v mut Run<'r>,
    verdicts: &'v mut Verdicts,
    place: usize,
    table: &'r TablePlan,
    claims: Claims,
    copies: Copies<'r>,
    restored: Option<DigestMap<i64>>,
    counters: Vec<(usize, Counter)>,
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

impl Judge<'_, '_> {
    /// The rows that are surely the lines' own are claimed before those that may be.
    fn all(&mut self, writer: &mut TableWriter) -> Result<()> {
        let mut buffers = Buffers::default();
        let mut sought: [List<Numbered>; 2] = Default::default();
        for (action, list) in &self.table.lists()[..2] {
            let mut cursor = list.cursor();
            for number in self.verdicts.numbers(self.place, *action) {
                let Some(mut line) = cursor.next(&mut self.run.store.lines)? else { break };
                let found =
                    line.location.and_then(|(tid, xmin)| writer.finder.by_version(tid, xmin));
                if self.claims.take(found)? {
                    self.judge(writer, (*action, number), &line, Found::TheRow, &mut buffers)?;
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
                self.judge(writer, (action, number), &line, found, &mut buffers)?;
            }
        }
        self.inserts()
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
            content.map_or(Ok(()), |content| self.copies.look_for(content))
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
        if is_needed { self.copies.gather(finder, self.table, &mut self.claims) } else { Ok(()) }
    }

    fn by_content(&mut self, finder: &mut Finder, line: &Line) -> Result<Found> {
        for (image, bystanders) in self.candidates(line) {
            let content = self.table.digest(&mut self.run.store.tuples, image)?;
            if self.copies.take(content, bystanders)?.and_then(|tid| finder.by_tid(tid)).is_some() {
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

    /// A script tells by their number whether the deleted rows of a table with no key are back.
    fn counts_copies(&self) -> bool {
        self.table.is_keyless && self.run.is_script && !self.table.inserts.is_empty()
    }

    /// As far as that needs no look-up.
    fn inserts(&mut self) -> Result<()> {
        if !self.table.has_conflicts && !self.counts_copies() {
            return Ok(());
        }
        let on_conflict = self.run.on_conflict;
        let mut cursor = self.table.inserts.cursor();
        for number in self.verdicts.numbers(self.place, Action::Insert) {
            let Some(line) = cursor.next(&mut self.run.store.lines)? else { break };
            let is_counted_back = self.counts_copies() && {
                let content = self.table.digest(&mut self.run.store.tuples, &line.before)?;
                self.copies.take(content, line.bystanders[0])?.is_some()
            };
            let conflict = match line.conflict {
                Some(known) if known.is_final() => known,
                _ if is_counted_back => Conflict::ExistsAgain,
                Some(known) => known,
                None => continue,
            };
            let goes_on = conflict == Conflict::Contested && on_conflict != OnConflict::Skip;
            let columns = self.verdicts.name_columns(&self.table.schema, line.contested);
            let verdict = Verdict {
                deed: if goes_on { Deed::Insert } else { Deed::Skip },
                reason: Some(Reason { columns, ..Reason::of(conflict) }),
                fails: on_conflict == OnConflict::Fail,
                is_back: matches!(conflict, Conflict::ExistsAgain | Conflict::Undone),
                ..Verdict::default()
            };
            self.verdicts.set(number, verdict)?;
        }
        Ok(())
    }

    /// The found row's columns that are not as they were left. Any number will do in a counter.
    #[inline]
    fn changed_columns(&self, finder: &Finder, line: &Line, after: &Loaded) -> Result<ColumnSet> {
        let mut changed = ColumnSet::default();
        for position in line.checked.iter().filter(|&at| after.columns.contains(at)) {
            if self.table.schema.columns[position].is_generated
                || finder.has(position, after.values[position].as_ref())
            {
                continue;
            }
            let is_number = match self.counter(line, position) {
                Some(counter) => finder.value(position)?.is_some_and(|it| counter.is_finite(&it)),
                None => false,
            };
            if !is_number {
                changed.insert(position);
            }
        }
        Ok(changed)
    }

    fn counter(&self, line: &Line, position: usize) -> Option<Counter> {
        let found = self.counters.iter().find(|it| it.0 == position);
        found.filter(|_| line.counted.contains(position)).map(|it| it.1)
    }

    #[inline]
    fn judge(
        &mut self,
        writer: &mut TableWriter,
        (action, number): (Action, u64),
        line: &Line,
        found: Found,
        [before, after, latest]: &mut Buffers,
    ) -> Result<()> {
        self.run.note_line();
        let (on_conflict, schema) = (self.run.on_conflict, &self.table.schema);
        let after = self.table.load(&mut self.run.store.tuples, &line.after, after)?;
        let (mut verdict, mut changed) = (Verdict::default(), ColumnSet::default());
        match found {
            Found::TheRow => {
                verdict.row = writer.finder.found();
                changed = self.changed_columns(writer.finder, line, &after)?;
            }
            Found::Another => verdict.rival = writer.finder.found(),
            Found::Nothing => writer.finder.forget(),
        }
        let conflict = match (found, line.conflict) {
            (_, Some(Conflict::Subtracted)) => line.conflict,
            (Found::Nothing, known) => known.or(Some(Conflict::Gone)),
            (Found::Another, _) => Some(Conflict::Replaced),
            (Found::TheRow, Some(Conflict::Contested)) => line.conflict,
            (Found::TheRow, _) => (!changed.is_empty()).then_some(Conflict::Changed),
        };
        if let Some(conflict) = conflict {
            let columns = match conflict {
                Conflict::Subtracted => line.counted.clone(),
                _ => changed.iter().chain(line.contested).collect(),
            };
            let columns = self.verdicts.name_columns(schema, columns.iter());
            verdict.reason =
                Some(Reason { conflict, columns, writer: writer.finder.writer().unwrap_or(0) });
            verdict.fails = on_conflict == OnConflict::Fail;
        }
        let goes_on = conflict.is_none_or(|conflict| match on_conflict {
            _ if conflict.is_final() => false,
            OnConflict::Skip => false,
            OnConflict::Fail => found == Found::TheRow,
            OnConflict::Merge => found == Found::TheRow && action == Action::Update,
            OnConflict::Overwrite => found == Found::TheRow || action == Action::Update,
        });
        verdict.deed = match action {
            _ if !goes_on => Deed::Skip,
            Action::Delete => Deed::Delete,
            _ => Deed::Update,
        };
        if verdict.deed == Deed::Delete
            && let Some(restored) = &mut self.restored
        {
            verdict.is_usurped = restored.if_present(after.digest(), |_| ())?.is_none();
        }
        let is_plain = conflict.is_none() && line.counted.is_empty() && line.home.is_none();
        let is_delicate =
            |at: usize| schema.columns[at].identity == b'a' || self.table.is_in_key(at);
        if verdict.deed == Deed::Update
            && (!is_plain || line.before.columns.iter().any(is_delicate))
        {
            let tuples = &mut self.run.store.tuples;
            let before = self.table.load(tuples, &line.before, before)?;
            let whole = match (found, &line.latest) {
                (Found::TheRow, _) => None,
                (_, Some(whole)) => Some(self.table.load(tuples, whole, latest)?),
                (_, None) => {
                    let conflict = conflict.unwrap_or(Conflict::Gone);
                    return Err(lost_row(self.run.catalog, self.table, &after, conflict));
                }
            };
            let kept =
                if on_conflict == OnConflict::Merge { changed } else { ColumnSet::default() };
            let row =
                self.restored_row(writer.finder, line, [&before, &after], whole.as_ref(), &kept)?;
            self.place_row(writer, number, line, &row, &mut verdict)?;
        }
        if let (Deed::Delete | Deed::Move, Some(tid)) = (verdict.deed, verdict.row) {
            self.verdicts.leave(Verdicts::ALL, schema.oid, tid, number)?;
        }
        self.verdicts.set(number, verdict)
    }

    /// For each column, the value that an update gives it, if any. `whole` stands for a row that is gone.
    fn restored_row(
        &self,
        finder: &Finder,
        line: &Line,
        [before, after]: [&Loaded; 2],
        whole: Option<&Loaded>,
        kept: &ColumnSet,
    ) -> Result<Vec<Given>> {
        let schema = &self.table.schema;
        let mut row = vec![None; schema.columns.len()];
        let is_written = |&at: &usize| !kept.contains(at) && !schema.columns[at].is_generated;
        for position in schema.stored_columns().filter(is_written) {
            let planned = whole.map_or(before.get(position), |whole| before.over(whole, position));
            if let NewValue::Given(value) = planned {
                row[position] = Some(value.cloned().map(PlainValue::into_owned));
            }
            if let Some(counter) = self.counter(line, position) {
                let present = match whole {
                    Some(whole) => whole.values[position].clone(),
                    None => finder.value(position)?,
                };
                let values = [&present, &after.values[position], &before.values[position]];
                if let Some(shifted) = counter.shift(values.map(Option::as_ref))? {
                    row[position] = Some(Some(shifted));
                }
            }
        }
        Ok(row)
    }

    /// Decides whether an update can be made as one, and in which table its row ends up.
    fn place_row(
        &mut self,
        writer: &mut TableWriter,
        number: u64,
        line: &Line,
        row: &[Given],
        verdict: &mut Verdict,
    ) -> Result<()> {
        let schema = &self.table.schema;
        if row.iter().all(Option::is_none) && verdict.reason.is_some() && !verdict.fails {
            verdict.deed = Deed::Skip;
            return Ok(());
        }
        let value = |at: usize| given(&row[at]);
        verdict.has_image = true;
        self.verdicts.set_image(number, self.table.image(&mut self.run.store.tuples, value)?)?;
        if line.home.is_none() && verdict.rival.is_some() {
            verdict.row = verdict.rival.take();
            verdict.is_usurped = true;
        }
        let home = match line.home {
            Some(home) if verdict.row.is_none() || !writer.fits(value)? => home,
            _ => self.place,
        };
        // No UPDATE can set such an identity, so a subscriber should not be sent one that does.
        let sets_identity = |at: usize| schema.columns[at].identity == b'a' && row[at].is_some();
        if let Some(tid) = verdict.row
            && home == self.place
            && !line.before.columns.iter().any(sets_identity)
        {
            let is_new = |&at: &usize| {
                row[at].as_ref().is_some_and(|it| !writer.finder.has(at, it.as_ref()))
            };
            let key = schema.primary_key.as_ref().filter(|key| key.positions.iter().any(is_new));
            return key
                .map_or(Ok(()), |key| self.verdicts.leave(key.index, schema.oid, tid, number));
        }
        let mut whole = row.to_vec();
        for position in
            schema.stored_columns().filter(|&at| verdict.row.is_some() && row[at].is_none())
        {
            whole[position] = Some(writer.finder.value(position)?);
        }
        // Another partition has the columns by name.
        let target = &self.run.tables[home];
        let by_name = |position: usize| {
            let own = schema.position_of(&target.schema.columns[position].name);
            own.map_or(NewValue::Unspecified, |at| given(&whole[at]))
        };
        let row = target.image(&mut self.run.store.tuples, by_name)?;
        verdict.deed = Deed::Move;
        let Verdicts { arrivals, lists, .. } = &mut *self.verdicts;
        arrivals[home].push(lists, &Arrival { number, order: line.order, row })
    }
}

/// A column's value, if it gets one.
type Given = Option<Option<PlainValue<'static>>>;

fn given(value: &Given) -> NewValue<'_> {
    value.as_ref().map_or(NewValue::Unspecified, |it| NewValue::Given(it.as_ref()))
}
