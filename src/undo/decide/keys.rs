//! Looks for the primary key of each row that is to be inserted.

use walgate_core::error::Result;
use walgate_core::model::Action;

use super::locate::is_alike;
use super::run::Run;
use super::verdicts::{Deed, Obstacle, Reason, Verdicts};
use super::writes::{self, Write};
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::executor::Finder;
use crate::undo::plan::{Conflict, OnConflict};

pub fn judge<'r>(
    run: &mut Run<'r>,
    snapshot: &Snapshot<'r>,
    verdicts: &mut Verdicts,
    place: usize,
) -> Result<()> {
    let (catalog, on_conflict, table) = (run.catalog, run.on_conflict, &run.tables[place]);
    let schema = &table.schema;
    let has_inserts = !(table.inserts.is_empty() && verdicts.arrivals[place].is_empty());
    let Some(key) = schema.primary_key.as_ref().filter(|_| !table.is_keyless && has_inserts) else {
        return Ok(());
    };
    let columns = verdicts.name_columns(schema, key.positions.iter().copied());
    Finder::as_of(snapshot, schema, |finder| {
        if !finder.has_blocks() {
            return Ok(());
        }
        writes::for_each(run, verdicts, place, &[Action::Insert], |verdicts, write| {
            let Write { number, mut verdict, new, .. } = write;
            let is_settled = verdict.reason.is_some_and(|it| it.conflict.is_final());
            let Some(row) = new.filter(|_| !is_settled) else { return Ok(()) };
            let Some(holder) = finder.by_key(&row.values)? else { return Ok(()) };
            let writer = finder.writer().unwrap_or(0);
            let reason = Reason { conflict: Conflict::ExistsAgain, columns, writer };
            if let Some(leaver) = verdicts.leaver(key.index, schema.oid, holder)? {
                return verdicts.need(number, leaver, reason);
            }
            let is_identical = is_alike(finder, table, row, |_| true);
            verdict.rival = Some(holder);
            verdict.reason = Some(reason);
            match on_conflict {
                OnConflict::Fail => verdict.fails = true,
                OnConflict::Overwrite => {
                    verdict.overwrites = true;
                    verdict.is_usurped = !is_identical;
                }
                OnConflict::Skip | OnConflict::Merge => {
                    verdict.is_back = is_identical && verdict.deed != Deed::Move;
                    verdict.deed = Deed::Skip;
                }
            }
            verdicts.note_obstacle(|| Obstacle::taken(catalog, finder, schema, &key.positions))?;
            verdicts.set(number, verdict)
        })
    })
}
