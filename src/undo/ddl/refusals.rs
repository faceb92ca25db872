//! The errors for later transactions that stand in the way of an undo of DDL.

use std::collections::{BTreeMap, BTreeSet};

use walgate_core::error::{Error, Result};
use walgate_core::model::Xid;

use super::footprint::{Footprint, Lookup};
use super::obstacles::{self, Obstacle};
use super::occupants::Occupants;
use super::reversal::Reversal;
use crate::past::{CatalogWrites, Past};
use crate::pg::backend::report;
use crate::pg::system_catalog::Address;
use crate::undo::plan::OnConflict;

/// The calling transaction, among the writers.
const OWN: Xid = 0;
/// More than these would not help anyone to choose.
pub const MOST_WRITERS: usize = 20;

pub fn list(xids: &BTreeSet<Xid>, separator: &str) -> String {
    Vec::from_iter(xids.iter().map(Xid::to_string)).join(separator)
}

/// An earlier rescue is the likeliest obstacle, and is not one to undo as well.
pub fn require_not_undone(past: &Past, reversal: &Reversal, found: &[Obstacle]) -> Result<()> {
    let undone = past.period.undone()?;
    match found.first().zip(reversal.subjects.iter().find(|&&xid| undone.contains(xid))) {
        None => Ok(()),
        Some((obstacle, xid)) => Err(past.period.scope.refuse_with_hint(
            &obstacle.reason,
            Some(format!("Transaction {xid} has been undone before.")),
            "walgate.log() shows by which one.".into(),
        )),
    }
}

/// Its hint has every transaction that must be undone too, with those that stand in the way of these.
pub fn for_obstacles(
    past: &Past,
    writes: &CatalogWrites,
    reversal: &Reversal,
    first: &[Obstacle],
) -> Result<Error> {
    let (catalog, scope, reason) = (past.period.catalog, &past.period.scope, &first[0].reason);
    let mut all = reversal.subjects.clone();
    let mut more = BTreeSet::from_iter(first.iter().flat_map(|it| it.xids.iter().copied()));
    let mut is_possible = first.iter().all(|it| !it.xids.is_empty());
    while is_possible && !more.is_subset(&all) {
        all.append(&mut more);
        let wider = Reversal::new(
            catalog,
            writes,
            reversal.objects,
            &all,
            reversal.returns,
            reversal.left_alone,
        );
        let footprint = Footprint::of(catalog, &writes.catalogs, &wider)?;
        let found = obstacles::find(
            &Lookup { catalog, catalogs: &writes.catalogs, reversal: &wider },
            &footprint,
        )?;
        is_possible = !all.contains(&OWN);
        more.extend(found.into_iter().flat_map(|it| it.xids));
    }
    let added = &all - reversal.subjects;
    let (detail, hint) = match (is_possible, added.len()) {
        _ if all.contains(&OWN) => (
            Some("The calling transaction has done that.".into()),
            "Roll it back, and try again.".into(),
        ),
        (false, _) => {
            let unnamed = first.iter().find(|it| it.xids.is_empty()).unwrap_or(&first[0]);
            return Ok(past.refuse(&unnamed.reason, None));
        }
        (true, count) => (
            Some(format!(
                "Transaction{} {} would have to be undone too.",
                if count > 1 { "s" } else { "" },
                list(&added, ", ")
            )),
            format!(
                "Nothing was changed. To undo them all as one: SELECT * FROM walgate.rescue('{{{}}}');",
                list(&all, ",")
            ),
        ),
    };
    Ok(scope.refuse_with_hint(reason, detail, hint))
}

/// What is removed cannot be skipped, so only `overwrite` goes on.
pub fn require_no_occupants(
    past: &Past,
    reversal: &Reversal,
    found: &BTreeMap<Address, Occupants>,
    on_conflict: OnConflict,
) -> Result<()> {
    let Some((&first, _)) = found.first_key_value() else { return Ok(()) };
    let describe = |object| reversal.objects.describe(object);
    if on_conflict == OnConflict::Overwrite {
        for (&object, Occupants { rows, .. }) in found {
            let message = format!(
                "{} is removed, with what other transactions wrote in {rows} rows",
                describe(object)
            );
            report::warning(&message, Some("Undoing this rescue brings that back."));
        }
        return Ok(());
    }
    let rows: u64 = found.values().map(|it| it.rows).sum();
    let mut writers = BTreeSet::from_iter(found.values().flat_map(|it| &it.writers));
    writers.remove(&OWN);
    let writers = writers.into_iter().take(MOST_WRITERS).collect();
    Err(past.period.scope.refuse_with_hint(
        &format!("{} would be removed, and other transactions have written to it", describe(first)),
        Some(format!("Rows in conflict: {rows}. Their writers include: {}.", list(&writers, ", "))),
        "Nothing was changed. Copy those rows if you need them. Then give 'overwrite' as on_conflict, or add \
         their transactions to the array."
            .into(),
    ))
}
