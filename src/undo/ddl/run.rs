//! The order of the steps.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Counts, Lsn, Oid, TableName, Xid};
use walgate_core::schema::Difference;
use walgate_core::wal::mark::Mark;

use super::adoptions::{self, NewParents};
use super::footprint::{Footprint, Lookup};
use super::locks::Locks;
use super::losses::{self, Loss};
use super::objects::{Objects, relation};
use super::obstacles::Obstacle;
use super::occupants::{self, Occupants};
use super::reversal::{Entry, Reversal};
use super::storage::Storage;
use super::validation::Validation;
use super::{allowed, chosen, freezing, obstacles, refusals, write};
use crate::past::{CatalogWrites, Past};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::system_catalog::{Address, SystemCatalog, relations};
use crate::pg::xlog::cluster::write_mark;
use crate::pg::xlog::object_rows::CLASSES;
use crate::undo::apply::{Outcome, advance_sequences};
use crate::undo::decide::Feeds;
use crate::undo::plan::OnConflict;
use crate::undo::request::Request;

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
    /// The columns that get a default or an identity back, in tables that lived on.
    defaulted: BTreeSet<(Oid, i16)>,
    outcomes: Vec<Outcome>,
}

#[derive(Default)]
pub struct Undoer {
    locks: Locks,
}

/// Runs `f` on the reversal of the transactions' DDL, if they have destroyed anything.
fn with_reversal<T>(
    past: &Past,
    Request { xids, choice, .. }: &Request,
    f: impl FnOnce(&CatalogWrites, Reversal, Loss) -> Result<T>,
) -> Result<Option<T>> {
    let catalog = past.period.catalog;
    let Some(writes) = CatalogWrites::read(past, xids.iter().copied())? else { return Ok(None) };
    let objects = Objects::new(catalog, &writes);
    let mut left_alone = FxHashSet::default();
    if let Some(list) = &choice.tables {
        let (returns, converted) = rewrites(past, &left_alone);
        let reversal = &Reversal::new(catalog, &writes, &objects, xids, &returns, &left_alone);
        // DDL that has destroyed nothing stays, whatever it is linked to.
        if losses::find(reversal, converted).is_none() && past.period.rescuers()?.is_empty() {
            return Ok(None);
        }
        left_alone = chosen::left_alone(
            past,
            &Lookup { catalog, catalogs: &writes.catalogs, reversal },
            list,
        )?;
    }
    let (returns, converted) = rewrites(past, &left_alone);
    let reversal = Reversal::new(catalog, &writes, &objects, xids, &returns, &left_alone);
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
fn rewrites(
    past: &Past,
    left_alone: &FxHashSet<Address>,
) -> (FxHashMap<Oid, Lsn>, Option<Address>) {
    let is_subject = |commit| past.period.scope.is_subject(commit);
    let (mut returns, mut converted) = (FxHashMap::default(), None);
    let older = past.tables.iter().filter(|it| !it.creation.is_some_and(is_subject));
    for table in older.filter(|it| !left_alone.contains(&relation(it.schema.oid))) {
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
pub fn leave_out(past: &Past, request: &Request, is_script: bool) -> Result<Option<String>> {
    with_reversal(past, request, |_, _, loss| {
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
    pub fn step(&mut self, past: &Past, request: &Request) -> Result<Step> {
        let on_conflict = request.on_conflict;
        let step = with_reversal(past, request, |writes, reversal, loss| {
            let (storage, footprint) = match examine(past, writes, &reversal, &loss, on_conflict)? {
                Finding::Clear(found) => *found,
                Finding::Blocked(_, refusal) => return Err(refusal),
                Finding::RowsOnly => return Ok(Step::NotNeeded),
            };
            if !self.locks.take(&past.period, &reversal, &footprint)? {
                return Ok(Step::Again);
            }
            let occupants = occupants::find(past, &reversal)?;
            adoptions::require_no_new_children(past, &reversal, &occupants)?;
            refusals::require_no_occupants(past, &reversal, &occupants, on_conflict)?;
            take_back(past, request, writes, reversal, &storage, &occupants)
                .map(|it| Step::Done(it.into()))
        })?;
        Ok(step.unwrap_or(Step::NotNeeded))
    }
}

/// What a rescue would do to one object.
pub struct ObjectVerdict {
    pub name: TableName,
    /// Its oid, if it is one.
    pub relation: Option<Oid>,
    pub action: &'static str,
    pub conflict: Option<String>,
    /// The transactions that are in the way.
    pub rivals: BTreeSet<Xid>,
}

/// As [`Undoer::step`] would decide, with no lock and no write. `None` if the DDL would stay.
pub fn foresee(past: &Past, request: &Request) -> Result<Option<Vec<ObjectVerdict>>> {
    let verdicts = with_reversal(past, request, |writes, reversal, loss| {
        let lookup = Lookup {
            catalog: past.period.catalog,
            catalogs: &writes.catalogs,
            reversal: &reversal,
        };
        let obstacles = match examine(past, writes, &reversal, &loss, request.on_conflict)? {
            Finding::Clear(..) => vec![],
            Finding::Blocked(obstacles, _) => obstacles,
            Finding::RowsOnly => return Ok(None),
        };
        let occupants = occupants::find(past, &reversal)?;
        if obstacles.is_empty() && !request.cascades {
            adoptions::require_no_new_children(past, &reversal, &occupants)?;
        }
        let whole = |object| reversal.objects.whole(object);
        let mut conflicts = FxHashMap::<Address, (String, BTreeSet<Xid>, bool)>::default();
        for Obstacle { object, reason, xids } in obstacles {
            conflicts
                .entry(whole(object))
                .or_insert((reason, BTreeSet::new(), true))
                .1
                .extend(xids);
        }
        let fails = request.on_conflict != OnConflict::Overwrite;
        for (&object, found) in &occupants {
            let reason = format!(
                "{} has been written since, in {} rows",
                reversal.objects.describe(object),
                found.rows
            );
            conflicts
                .entry(whole(object))
                .or_insert((reason, BTreeSet::new(), fails))
                .1
                .extend(&found.writers);
        }
        let verdict = |(object, name): (Address, TableName)| {
            let (conflict, entry) = (conflicts.get(&object), reversal.entry(object));
            let action = match entry.map_or(0, |it| it.copies) {
                _ if conflict.is_some_and(|it| it.2) => "fail",
                1.. => "restore",
                0 => "alter",
                _ => "remove",
            };
            let rivals = conflict.map(|it| it.1.clone()).unwrap_or_default();
            let relation = (object.class == CLASSES).then_some(object.oid);
            ObjectVerdict {
                name,
                relation,
                action,
                conflict: conflict.map(|it| it.0.clone()),
                rivals,
            }
        };
        let named = named_objects(&lookup, conflicts.keys().copied())?;
        Ok(Some(named.into_iter().map(verdict).collect()))
    })?;
    Ok(verdicts.flatten())
}

enum Finding<'a> {
    Clear(Box<(Storage<'a>, Footprint)>),
    /// With the error that says so.
    Blocked(Vec<Obstacle>, Error),
    /// It cannot be taken back, and the caller has accepted that.
    RowsOnly,
}

fn examine<'a>(
    past: &Past<'a>,
    writes: &CatalogWrites,
    reversal: &Reversal,
    loss: &Loss,
    on_conflict: OnConflict,
) -> Result<Finding<'a>> {
    let mut finding = check(past, writes, reversal);
    if let Ok(Finding::Blocked(_, refusal)) | Err(refusal) = &mut finding
        && let Error::Inexact { message, hint, .. } = refusal
        && leaves_rows(past, loss)
    {
        if on_conflict != OnConflict::Fail {
            let detail = format!("For the DDL, walgate {message}.");
            report::detailed_warning("only the rows are undone, and the DDL stays", &detail);
            return Ok(Finding::RowsOnly);
        }
        hint.push_str(" With skip or overwrite, only the rows are undone.");
    }
    finding
}

/// Whether the DDL can be taken back, as far as the catalog and the kept files tell.
fn check<'a>(past: &Past<'a>, writes: &CatalogWrites, reversal: &Reversal) -> Result<Finding<'a>> {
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
    if found.is_empty() {
        return Ok(Finding::Clear((storage, footprint).into()));
    }
    let refusal = refusals::for_obstacles(past, writes, reversal, &found)?;
    Ok(Finding::Blocked(found, refusal))
}

/// Whether the transactions have changed rows, and those can be undone without their DDL.
fn leaves_rows(past: &Past, loss: &Loss) -> bool {
    !loss.has_data && past.tables.iter().any(|it| it.first_change.is_some())
}

fn take_back(
    past: &Past,
    request: &Request,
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
    write_mark(&Mark::undoes(reversal.subjects.iter().copied(), request.part()));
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
        defaulted: defaulted_columns(&reversal),
        outcomes,
    })
}

fn defaulted_columns(reversal: &Reversal) -> BTreeSet<(Oid, i16)> {
    let column = |entry: &Entry| {
        let row = entry.target.as_deref()?;
        let [table, number] = match row.of.name.as_str() {
            "pg_attrdef" => ["adrelid", "adnum"],
            "pg_attribute" if row.flag("attidentity") => ["attrelid", "attnum"],
            _ => return None,
        };
        let has_lived_on = reversal.entry(relation(row.number(table))).is_none_or(|it| it.exists);
        has_lived_on.then(|| (row.number(table), row.number(number) as i16))
    };
    reversal.changed().filter_map(column).collect()
}

/// The changed objects that are not a part of another, with some more. The relations come first.
fn named_objects(
    lookup: &Lookup,
    more: impl Iterator<Item = Address>,
) -> Result<Vec<(Address, TableName)>> {
    let all = lookup.reversal.changed().map(|it| it.address).chain(more);
    let wholes = all.map(|it| lookup.reversal.objects.whole(it));
    let mut found = vec![];
    for (_, object) in BTreeSet::from_iter(wholes.map(|it| (it.class != CLASSES, it))) {
        let name = lookup.last_row(object)?.map_or(Ok(None), |own| lookup.name(&own))?;
        found.extend(name.map(|name| (object, name)));
    }
    Ok(found)
}

fn outcomes(lookup: &Lookup, occupants: &BTreeMap<Address, Occupants>) -> Result<Vec<Outcome>> {
    let mut conflicts = FxHashMap::<Address, u64>::default();
    for (&object, found) in occupants {
        *conflicts.entry(lookup.reversal.objects.whole(object)).or_default() += found.rows;
    }
    let outcome = |(object, table)| {
        let conflicts = conflicts.get(&object).copied().unwrap_or(0);
        Outcome { table, counts: Counts::default(), conflicts }
    };
    Ok(named_objects(lookup, occupants.keys().copied())?.into_iter().map(outcome).collect())
}

impl Unfinished {
    /// `rows` is what has been done to the rows since. It is merged into one line for each name.
    pub fn finish(self, catalog: Catalog, rows: Vec<Outcome>) -> Result<Vec<Outcome>> {
        self.validation.finish(catalog, &self.constraints)?;
        self.parents.into_iter().try_for_each(|it| it.require_childless(catalog))?;
        self.unfrozen.into_iter().try_for_each(|table| freezing::freeze(catalog, table))?;
        advance_sequences(catalog, &Feeds::of_present_rows(catalog, &self.defaulted)?)?;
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
