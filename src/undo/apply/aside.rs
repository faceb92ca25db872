//! Sets aside the rows that cannot come back, with all the restored rows that descend from them. Left to
//! themselves, those would pass to whichever row has their parent's key now.

use walgate_core::error::{Error, Result};
use walgate_core::model::Action;
use walgate_core::scratch::{List, Position, Scratch, SparseArray};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::foreign_keys::ForeignKeys;
use super::locate::is_alike;
use super::marks::Mark;
use super::revert::revert;
use super::state::Run;
use crate::past::scratch;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::transaction;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::executor::key_set::{KeySet, Side};
use crate::pg::executor::{NewValue, TableWriter};
use crate::undo::plan::{Conflict, OnConflict};

/// Marks the lines, and changes no row. Returns which tables' inserts it has looked at.
pub fn set_aside(run: &mut Run, keys: &ForeignKeys) -> Result<Vec<bool>> {
    let mut links = keys.links(run.catalog, run.tables)?;
    let is_parent = Vec::from_iter((0..run.tables.len()).map(|it| links.has(it, Side::Parent)));
    for place in (0..run.tables.len()).filter(|&place| is_parent[place]) {
        let table = &run.tables[place];
        let updates_key = links.with_sets(place, |sets| {
            let mut parents = sets.iter_mut().filter(|set| set.side() == Side::Parent);
            parents.any(|set| set.is_on(&table.schema, |at| table.updated.contains(at)))
        });
        if run.on_conflict == OnConflict::Skip && (updates_key || !table.inserts.is_empty()) {
            // Which keys are free shows only once the table's other lines have been applied.
            rehearse(|| revert(run, place, &mut []).and_then(|_| mark_taken(run, place)))?;
        } else if table.has_superseded {
            mark_taken(run, place)?;
        }
    }
    if run.marks.has_loss.contains(&true) {
        for place in 0..run.tables.len() {
            links.with_sets(place, |sets| collect(run, place, sets))?;
        }
        mark_descendants(run, &links)?;
    }
    links.close();
    Ok(is_parent)
}

/// Runs `f`, and takes back what it has written.
fn rehearse(f: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut outcome = Ok(());
    let roll_back = || {
        outcome = f();
        Err::<(), _>(Error::server("40000", "the rehearsal is over".into()))
    };
    match transaction::attempt(roll_back)? {
        Err(error) if error.sqlstate() != "40000" => Err(error),
        _ => outcome,
    }
}

/// Marks the table's inserts that are going to be skipped.
pub fn mark_taken(run: &mut Run, place: usize) -> Result<()> {
    let (table, skips) = (&run.tables[place], run.on_conflict == OnConflict::Skip);
    if table.inserts.is_empty() {
        return Ok(());
    }
    let mut buffer = OwnedTuple::default();
    let mark_all = |writer: &mut TableWriter| {
        let mut cursor = table.inserts.cursor();
        for number in run.marks.numbers(place, Action::Insert) {
            let Some(line) = cursor.next(&mut run.store.lines)? else { break };
            let mut mark = match line.conflict {
                Some(Conflict::Superseded) => Some(Mark::Skipped),
                Some(Conflict::Contested) if skips => Some(Mark::Skipped),
                _ => None,
            };
            if skips && line.conflict != Some(Conflict::Superseded) && writer.finder.has_blocks() {
                let row = table.load(&mut run.store.tuples, &line.before, &mut buffer)?;
                let taken = match !table.is_keyless && writer.finder.by_key(&row.values)?.is_some()
                {
                    true => Some(Mark::KeyTaken),
                    false => writer.find_rival(|at| row.get(at))?.then_some(Mark::ValueTaken),
                };
                let is_back = writer.finder.found().is_some()
                    && is_alike(writer.finder, table, &row, |_| true);
                mark = taken.map(|taken| if is_back { Mark::Back } else { taken }).or(mark);
            }
            if let Some(mark) = mark
                && run.marks.get(number)?.is_none()
            {
                run.marks.set(number, mark)?;
            }
        }
        Ok(())
    };
    TableWriter::with(run.catalog, &table.schema, None, mark_all).map(drop)
}

/// Puts the keys that a table's lines would write into its sets.
fn collect(run: &mut Run, place: usize, sets: &mut [KeySet]) -> Result<()> {
    let table = &run.tables[place];
    if sets.is_empty() {
        return Ok(());
    }
    let [before, after] = &mut <[OwnedTuple; 2]>::default();
    let collect_all = |writer: &mut TableWriter| {
        for (action, list) in &table.lists()[1..] {
            let mut cursor = list.cursor();
            for number in run.marks.numbers(place, *action) {
                let Some(line) = cursor.next(&mut run.store.lines)? else { break };
                let is_insert = *action == Action::Insert;
                let is_written = |at| line.before.columns.contains(at);
                if !sets.iter_mut().any(|set| set.is_on(&table.schema, is_written)) {
                    continue;
                }
                let before = table.load(&mut run.store.tuples, &line.before, before)?;
                let after = table.load(&mut run.store.tuples, &line.after, after)?;
                let finder = &mut *writer.finder;
                let is_found = !is_insert
                    && (line.location.and_then(|it| finder.by_version(it.0, it.1)).is_some()
                        || finder.by_key(&after.values)?.is_some());
                let row = |at| match before.over(&after, at) {
                    NewValue::Unspecified if !is_found => NewValue::Given(None),
                    value => value,
                };
                writer.note_link(row, is_written, [number, line.order], sets)?;
            }
        }
        Ok(())
    };
    TableWriter::with(run.catalog, &table.schema, None, collect_all).map(drop)
}

/// An entry in a line's list of children.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Child {
    earlier: Position,
    line: u64,
}

/// Each line is reached once, however deep the descent is and whatever cycles it has.
fn mark_descendants(run: &mut Run, links: &ForeignKeys) -> Result<()> {
    let mut families = SparseArray::<Position>::new(scratch(run.catalog));
    let mut lists: Scratch = scratch(run.catalog);
    let mut lost = List::<u64>::default();
    links.for_each_link(run.catalog, |parent, line| {
        let earlier = families.get(parent)?;
        if earlier == 0 && run.marks.get(parent)?.is_some_and(Mark::is_loss) {
            lost.push(&mut lists, &parent)?;
        }
        families.set(parent, &lists.add(&Child { earlier, line })?)
    })?;
    while !lost.is_empty() {
        let mut parents = std::mem::take(&mut lost).cursor();
        while let Some(parent) = parents.next(&mut lists)? {
            let mut next = families.get(parent)?;
            while next != 0 {
                check_for_interrupts();
                let Child { earlier, line } = lists.get(next)?;
                next = earlier;
                let known = run.marks.get(line)?;
                if !known.is_some_and(Mark::is_loss) {
                    lost.push(&mut lists, &line)?;
                }
                // A line that was skipped in the rehearsal must not be applied after all.
                if !matches!(known, Some(Mark::KeyTaken | Mark::ValueTaken)) {
                    run.marks.set(line, Mark::Orphaned)?;
                }
            }
        }
    }
    Ok(())
}
