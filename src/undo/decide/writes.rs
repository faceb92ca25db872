//! The writes that the verdicts so far would make to one table.

use walgate_core::error::Result;
use walgate_core::model::{Action, Tid};

use super::run::Run;
use super::verdicts::{Arrival, Deed, Verdict, Verdicts};
use crate::pg::datum::tuple::OwnedTuple;
use crate::undo::plan::{ColumnSet, Image, Line, Loaded, OnConflict};

/// For a line that is skipped, it is what that would have written.
pub struct Write<'w> {
    pub number: u64,
    pub order: u64,
    pub verdict: Verdict,
    /// The row that it replaces or removes.
    pub old: Option<Tid>,
    /// The values that it writes, over those of that row.
    pub new: Option<&'w Loaded<'w>>,
    /// The columns that its line restores.
    pub restored: &'w ColumnSet,
}

/// Visits those of these kinds of line. An arrival counts as an insert.
pub fn for_each(
    run: &mut Run,
    verdicts: &mut Verdicts,
    place: usize,
    actions: &[Action],
    mut visit: impl FnMut(&mut Verdicts, Write) -> Result<()>,
) -> Result<()> {
    let (table, mut buffer) = (&run.tables[place], OwnedTuple::default());
    let mut visit = |run: &mut Run, verdicts: &mut Verdicts, write: Write, new: Option<&Image>| {
        let new = new.map(|it| table.load(&mut run.store.tuples, it, &mut buffer)).transpose()?;
        visit(verdicts, Write { new: new.as_ref(), ..write })
    };
    let overwritten = |verdict: Verdict| verdict.rival.filter(|_| verdict.overwrites);
    for (action, list) in table.lists().into_iter().filter(|it| actions.contains(&it.0)) {
        let mut cursor = list.cursor();
        for number in verdicts.numbers(place, action) {
            let Some(line) = cursor.next(&mut run.store.lines)? else { break };
            run.note_line();
            let verdict = verdicts.get(number)?;
            let restored = &line.before.columns;
            let write =
                Write { number, order: line.order, verdict, old: verdict.row, new: None, restored };
            match (verdict.deed, action) {
                (Deed::Skip, Action::Delete) => {}
                (Deed::Delete | Deed::Move, _) if verdict.row.is_none() => {}
                (Deed::Delete | Deed::Move, _) => visit(run, verdicts, write, None)?,
                (Deed::Insert, _) => visit(
                    run,
                    verdicts,
                    Write { old: overwritten(verdict), ..write },
                    Some(&line.before),
                )?,
                (Deed::Skip, _) => visit(run, verdicts, write, Some(&line.before))?,
                (Deed::Update, _) => {
                    let image = verdicts.image(number, verdict, &line.before)?;
                    if run.on_conflict == OnConflict::Merge && verdict.reason.is_some() {
                        let kept = kept_columns(&line, &image);
                        let verdict = Verdict { deed: Deed::Skip, ..verdict };
                        let lost = Write {
                            number: Verdicts::LOST,
                            verdict,
                            restored: &kept.columns,
                            ..write
                        };
                        visit(run, verdicts, lost, Some(&kept))?;
                    }
                    visit(run, verdicts, write, Some(&image))?;
                }
            }
        }
    }
    let mut cursor = verdicts.arrivals[place].cursor();
    while actions.contains(&Action::Insert)
        && let Some(Arrival { number, order, row }) = cursor.next(&mut verdicts.lists)?
    {
        let verdict = verdicts.get(number)?;
        let write = Write {
            number,
            order,
            verdict,
            old: overwritten(verdict),
            new: None,
            restored: &row.columns,
        };
        visit(run, verdicts, write, Some(&row))?;
    }
    Ok(())
}

/// The old values that a merge does not restore.
fn kept_columns(line: &Line, merged: &Image) -> Image {
    let columns = line.before.columns.iter().filter(|&at| !merged.columns.contains(at)).collect();
    Image { tuple: line.before.tuple, columns }
}
