//! The order of the steps.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Counts, Lsn, Oid, TableName, Xid};
use walgate_core::schema::Difference;
use walgate_core::wal::mark::Mark;

use super::adoptions::{self, NewParents};
use super::footprint::{Footprint, Lookup};
use super::locks::Locks;
use super::losses::{self, Loss};
use super::objects::{self, Objects, relation};
use super::occupants::{self, Occupants};
use super::reversal::Reversal;
use super::storage::Storage;
use super::validation::Validation;
use super::{allowed, freezing, obstacles, refusals, write};
use crate::past::{CatalogWrites, Past};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{Address, SystemCatalog, relations};
use crate::pg::xlog::cluster::write_mark;
use crate::pg::xlog::object_rows::{CLASSES, NAMESPACES};
use crate::undo::apply::Outcome;
use crate::undo::plan::OnConflict;

pub enum Step {
    /// The DDL has destroyed nothing, or the caller has let it stay.
    NotNeeded,
    /// It has taken locks, and needs the past as it is now.
    Again,
    Done(Box<Unfinished>),
}

/// The catalog has been written. This is what must wait until the rows have been restored.
pub struct Unfinished {
    validation: Validation,
    constraints: Rc<SystemCatalog>,
    parents: Vec<NewParents>,
    /// The tables whose files have xids that the database has left behind.
    unfrozen: BTreeSet<Oid>,
    outcomes: Vec<Outcome>,
}

#[derive(Default)]
pub struct Undoer {
    locks: Locks,
}

/// Runs `f` on the reversal of the transactions' DDL, if they have destroyed anything.
fn with_reversal<T>(
    past: &Past,
    xids: &BTreeSet<Xid>,
    f: impl FnOnce(&CatalogWrites, Reversal, Loss) -> Result<T>,
) -> Result<Option<T>> {
    let catalog = past.period.catalog;
    let Some(writes) = CatalogWrites::read(past, xids.iter().copied())? else { return Ok(None) };
    let objects = Objects::new(catalog, &writes);
    let (returns, converted) = rewrites(past);
    let reversal = Reversal::new(catalog, &writes, &objects, xids, &returns);
    let rescuers = past.period.rescuers()?;
    // A rescue may only have made things, and its undo removes them again.
    let by_rescue = || {
        let entry = reversal
            .changed()
            .find(|it| reversal.subject_writes(it).any(|it| rescuers.contains(it.commit.xid)))?;
        Some(Loss { what: format!("restored {}", objects.describe(entry.address)), has_data: true })
    };
    match losses::find(&reversal, converted).or_else(by_rescue) {
        Some(loss) => f(&writes, reversal, loss).map(Some),
        None => Ok(None),
    }
}

/// Where the subjects first rewrote each older table, and a table whose values that has changed.
fn rewrites(past: &Past) -> (FxHashMap<Oid, Lsn>, Option<Address>) {
    let is_subject = |commit| past.period.scope.is_subject(commit);
    let (mut returns, mut converted) = (FxHashMap::default(), None);
    for table in past.tables.iter().filter(|it| !it.creation.is_some_and(is_subject)) {
        let all =
            table.generations.iter().chain(table.detours.iter().flat_map(|it| &it.generations));
        let rewrites =
            all.filter(|it| it.is_rewritten && it.maker.is_some_and(is_subject)).map(|it| it.from);
        returns.extend(rewrites.min().map(|lsn| (table.schema.oid, lsn)));
        if table
            .incidents
            .iter()
            .any(|it| past.is_subject(it) && matches!(it.difference, Difference::Converted(_)))
        {
            converted = converted.or(Some(relation(table.schema.oid)));
        }
    }
    (returns, converted)
}

/// For a script, and for a role that is no superuser: those can undo only the rows.
pub fn leave_out(past: &Past, xids: &BTreeSet<Xid>, is_script: bool) -> Result<Option<String>> {
    with_reversal(past, xids, |_, _, loss| {
        let what = &loss.what;
        if leaves_rows(past, &loss) {
            Ok(format!("the transaction {what}, and only a superuser's walgate.rescue undoes DDL"))
        } else if is_script {
            let detail = "The undo of DDL has no script form.".into();
            Err(past.period.scope.refuse_with_hint(
                &format!("it {what}"),
                Some(detail),
                "Use walgate.rescue.".into(),
            ))
        } else {
            let message = format!("permission denied to undo DDL: the transaction {what}");
            Err(Error::refusal("42501", message, "Only a superuser can."))
        }
    })
}

impl Undoer {
    /// The caller is a superuser. After an error, the transaction's abort takes all of it back.
    pub fn step(
        &mut self,
        past: &Past,
        xids: &BTreeSet<Xid>,
        on_conflict: OnConflict,
    ) -> Result<Step> {
        let step = with_reversal(past, xids, |writes, reversal, loss| {
            let (storage, footprint) = match check(past, writes, &reversal) {
                Err(Error::Inexact { message, detail, hint }) if leaves_rows(past, &loss) => {
                    if on_conflict == OnConflict::Fail {
                        let hint =
                            format!("{hint} With skip or overwrite, only the rows are undone.");
                        return Err(Error::Inexact { message, detail, hint });
                    }
                    report::detailed_warning(
                        "only the rows are undone, and the DDL stays",
                        &format!("For the DDL, walgate {message}."),
                    );
                    return Ok(Step::NotNeeded);
                }
                outcome => outcome?,
            };
            if !self.locks.take(&past.period, &reversal, &footprint)? {
                return Ok(Step::Again);
            }
            let occupants = occupants::find(past, &reversal)?;
            adoptions::require_no_new_children(past, &reversal, &occupants)?;
            refusals::require_no_occupants(past, &reversal, &occupants, on_conflict)?;
            take_back(past, writes, reversal, &storage, &occupants).map(|it| Step::Done(it.into()))
        })?;
        Ok(step.unwrap_or(Step::NotNeeded))
    }
}

/// Fails unless the DDL can be taken back, as far as the catalog and the kept files tell.
fn check<'a>(
    past: &Past<'a>,
    writes: &CatalogWrites,
    reversal: &Reversal,
) -> Result<(Storage<'a>, Footprint)> {
    let (catalog, catalogs) = (past.period.catalog, &writes.catalogs);
    if let Some(xid) = writes.gap {
        let detail = format!("Transaction {xid} has changed it since.");
        return Err(past.refuse("an old row of the system catalog is not in the WAL", Some(detail)));
    } else if let Some(what) = allowed::first_refusal(reversal) {
        let detail = "That kind of DDL is not known to be safe to take back.".into();
        return Err(past.refuse(format!("it {what}"), Some(detail)));
    }
    let footprint = Footprint::of(catalog, catalogs, reversal)?;
    let found = obstacles::find(&Lookup { catalog, catalogs, reversal }, &footprint)?;
    refusals::require_not_undone(past, reversal, &found)?;
    // A lost file comes first, since undoing more transactions would not bring it back.
    let storage = Storage::plan(past, reversal)?;
    match found.is_empty() {
        true => Ok((storage, footprint)),
        false => Err(refusals::for_obstacles(past, writes, reversal, &found)?),
    }
}

/// Whether the transactions have changed rows, and those can be undone without their DDL.
fn leaves_rows(past: &Past, loss: &Loss) -> bool {
    !loss.has_data && past.tables.iter().any(|it| it.first_change.is_some())
}

fn take_back(
    past: &Past,
    writes: &CatalogWrites,
    mut reversal: Reversal,
    storage: &Storage,
    occupants: &BTreeMap<Address, Occupants>,
) -> Result<Unfinished> {
    let (catalog, catalogs) = (past.period.catalog, &writes.catalogs);
    let parents = adoptions::find(past, &Lookup { catalog, catalogs, reversal: &reversal })?;
    let mut validation = Validation::plan(past, &reversal);
    let outcomes = outcomes(&Lookup { catalog, catalogs, reversal: &reversal }, occupants)?;
    storage.apply(catalog, &mut reversal)?;
    let unfrozen = freezing::move_horizons(past, catalogs, &mut reversal)?;
    write::write(catalog, writes, &reversal)?;
    for &table in reversal.returns.keys().filter(|&&it| reversal.outlasts(relation(it))) {
        relations::require_no_stored_rows(catalog, table);
    }
    validation.build_indexes(catalog, catalogs, &reversal, &storage.stale_indexes)?;
    write_mark(&Mark::Undoes(reversal.subjects.iter().copied().collect()));
    for entry in
        reversal.entries.iter().filter(|it| it.last.is_in("pg_subscription_rel") && !it.exists)
    {
        if reversal.entry(entry.address).is_some_and(|it| it.restored().is_some()) {
            let message = format!(
                "{} has left its subscription, and has missed the changes since",
                reversal.objects.describe(entry.address)
            );
            report::warning(
                &message,
                Some("To copy it again, empty it and refresh the subscription."),
            );
        }
    }
    Ok(Unfinished {
        validation,
        constraints: catalogs.named("pg_constraint")?.clone(),
        parents,
        unfrozen,
        outcomes,
    })
}

/// A line for each object that is not a part of another.
fn outcomes(lookup: &Lookup, occupants: &BTreeMap<Address, Occupants>) -> Result<Vec<Outcome>> {
    let objects = lookup.reversal.objects;
    let mut conflicts =
        BTreeMap::from_iter(lookup.reversal.changed().map(|it| (objects.whole(it.address), 0)));
    occupants
        .iter()
        .for_each(|(&object, it)| *conflicts.entry(objects.whole(object)).or_default() += it.rows);
    let row = |object| Ok::<_, Error>(lookup.row(object)?.or_else(|| objects.row(object).cloned()));
    let mut found = vec![];
    for (object, conflicts) in conflicts
        .iter()
        .filter(|it| it.0.class == CLASSES)
        .chain(conflicts.iter().filter(|it| it.0.class != CLASSES))
    {
        let Some(own) = row(*object)? else { continue };
        let Some(name) = objects::name_of(&own) else { continue };
        let namespace =
            Address { class: NAMESPACES, oid: objects::namespace_of(&own).unwrap_or(0), column: 0 };
        let schema = row(namespace)?.map(|it| it.name("nspname").into()).unwrap_or_default();
        found.push(Outcome {
            table: TableName { schema, table: name.into() },
            counts: Counts::default(),
            conflicts: *conflicts,
        });
    }
    Ok(found)
}

impl Unfinished {
    /// `rows` is what has been done to the rows since. It is merged into one line for each name.
    pub fn finish(self, catalog: Catalog, rows: Vec<Outcome>) -> Result<Vec<Outcome>> {
        self.validation.finish(catalog, &self.constraints)?;
        self.parents.into_iter().try_for_each(|it| it.require_childless(catalog))?;
        self.unfrozen.into_iter().try_for_each(|table| freezing::freeze(catalog, table))?;
        let (mut merged, mut places) = (Vec::<Outcome>::new(), FxHashMap::default());
        for outcome in rows.into_iter().chain(self.outcomes) {
            let place = *places.entry(outcome.table.clone()).or_insert(merged.len());
            match merged.get_mut(place) {
                None => merged.push(outcome),
                Some(known) => {
                    known.counts.add_all(outcome.counts);
                    known.conflicts += outcome.conflicts;
                }
            }
        }
        Ok(merged)
    }
}
