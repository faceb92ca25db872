//! Starts the period of an undo earlier, where earlier rescues bear on it.

use std::collections::BTreeSet;

use walgate_core::error::Result;
use walgate_core::model::Xid;

use super::context::Past;
use super::revivals::Revival;
use super::subjects::{Accident, of_transactions_with};
use super::truncations::Truncation;
use super::undos::Undo;
use super::values::unless_lost;

/// It stays as it is where the WAL does not reach so far.
pub fn widen<'a>(mut accident: Accident<'a>, xids: &BTreeSet<Xid>) -> Result<Accident<'a>> {
    let mut earlier = BTreeSet::new();
    while !accident.past.period.landmarks.undos.is_empty() {
        Truncation::note_all(&mut accident.past)?;
        let known = earlier.len();
        earlier.extend(lacking(&accident.past)?);
        if earlier.len() == known {
            break;
        }
        let snapshot = accident.past.period.snapshot.clone();
        match unless_lost(of_transactions_with(snapshot, None, xids, &earlier))? {
            Some(wider) => accident = wider,
            None => break,
        }
    }
    Ok(accident)
}

/// The transactions from before the period that dropped a column which has come back, whose rows were
/// put back while it was dropped, or whose rewrite has been undone since the subjects' changes.
fn lacking(past: &Past) -> Result<Vec<Xid>> {
    let undos = Undo::all(&past.period)?;
    let mut found = vec![];
    for table in &past.tables {
        let revivals = Revival::of(past, table)?;
        let first = table.first_change.map(|(lsn, _)| lsn);
        let returns = table.generations.iter().filter(|it| {
            it.is_return
                && first.is_some_and(|first| first < it.from)
                && it.maker.is_some_and(|maker| !past.period.scope.is_subject(maker))
        });
        let returners = Vec::from_iter(returns.filter_map(|it| it.maker));
        for undo in &undos {
            let bears_on = |it: &Revival| {
                it.covers(undo.lsn) || (it.dropper.is_none() && it.rescue == undo.commit)
            };
            if revivals.iter().any(bears_on) || returners.contains(&undo.commit) {
                found.extend(undo.earlier_xids(&past.period)?);
            }
        }
    }
    Ok(found)
}
