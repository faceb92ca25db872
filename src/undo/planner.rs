//! Makes the plan of an undo from the past of its transactions.

use roaring::RoaringBitmap;
use walgate_core::error::{Error, Result};
use walgate_core::model::{Action, Oid, Timestamp};
use walgate_core::schema::Difference;
use walgate_core::user_text::quoted_bytes;

use super::choice::{Chosen, Names};
use super::earlier::EarlierUndos;
use super::lines::Lines;
use super::plan::{ColumnSet, OnConflict, Plan, Store};
use super::request::{Purpose, Request};
use super::{apply, copies, ddl, lost_values, refusals};
use crate::past::{
    Accident, Chooser, KnownUndos, Lineage, Past, Removed, Restart, Revival, SequenceState,
    TableHistory, Truncation, Values, widen,
};
use crate::pg::backend::strings::sql_name;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::slot::Slot;

pub struct Planned<'a> {
    pub plan: Plan,
    /// The plan knows of every transaction that this shows. While it lasts, the rows' later versions
    /// can be found from where the plan saw them.
    pub snapshot: Snapshot<'a>,
    pub known_undos: KnownUndos,
    /// When the first of the transactions committed.
    pub first_time: Timestamp,
    /// For a preview that cascades: the transactions that have written over the undone changes.
    pub rivals: RoaringBitmap,
}

/// What has become of the transactions' DDL.
pub enum Ddl {
    /// It has destroyed nothing.
    Harmless,
    /// The caller cannot undo it.
    LeftOut,
    /// The caller has chosen only rows.
    Stays,
    /// A rescue would undo it first.
    Foreseen,
    /// The caller has just undone it, and there had been these undos before that.
    TakenBack(EarlierUndos),
}

impl Ddl {
    /// `None` if it is for the caller to undo, should it have destroyed anything.
    pub fn without_reversal(catalog: Catalog, request: &Request) -> Option<Self> {
        match request.choice.is_of_rows() {
            true => Some(Self::Stays),
            false => (!catalog.is_superuser()).then_some(Self::LeftOut),
        }
    }
}

/// Changes nothing. Fails unless all that is chosen can be undone exactly.
pub fn plan<'a>(
    accident: Accident<'a>,
    request: &Request,
    purpose: Purpose,
    ddl: &Ddl,
    names: &Names,
) -> Result<Planned<'a>> {
    let Request { xids, on_conflict, choice, .. } = request;
    let (catalog, is_script) = (accident.past.period.catalog, purpose == Purpose::Script);
    let mut accident = widen(accident, xids)?;
    let truncations = Truncation::note_all(&mut accident.past)?;
    Revival::note_all(&mut accident.past)?;
    let mut chosen = Chosen::new(catalog, &accident.past, choice, names)?;
    let mut unlisted = vec![];
    for (place, table) in accident.past.tables.iter().enumerate() {
        if matches!(ddl, Ddl::Foreseen) && is_replaced(&accident.past, table) {
            let is_new = table.creation.is_some_and(|it| accident.past.period.scope.is_subject(it));
            if *on_conflict == OnConflict::Overwrite
                && chosen.has(place)
                && !is_new
                && !table.is_dropped
            {
                unlisted.push(format!(
                    "the rows of table {} are not previewed, and its conflicting later writes would be lost",
                    table.schema.name
                ));
            }
            chosen.leave_alone(place);
        } else if purpose == Purpose::Preview
            && chosen.has(place)
            && table.first_change.is_some()
            && !table.is_dropped
        {
            catalog.require_select(table.schema.oid)?;
        }
    }
    let left_out = match ddl {
        Ddl::LeftOut => ddl::leave_out(&accident.past, request, is_script)?,
        _ => None,
    };
    let ddl_stays = matches!(ddl, Ddl::Stays | Ddl::Foreseen);
    let mut warnings = refusals::check(&accident, request, &chosen, ddl_stays)?;
    warnings.extend(left_out.into_iter().chain(unlisted));
    let mut past = accident.past;
    refusals::check_truncations(&past, &truncations, &chosen, is_script)?;
    let is_of_all_tables = choice.tables.is_none() && !choice.is_of_rows();
    let sequences = match !is_script && catalog.is_superuser() && is_of_all_tables {
        true => old_states(catalog, &accident.restarts, !truncations.is_empty(), &mut warnings)?,
        false => vec![],
    };
    forget_unneeded(&mut past, &chosen);
    let earlier = match ddl {
        Ddl::TakenBack(earlier) => earlier.clone(),
        _ => EarlierUndos::read(&past, request)?,
    };
    let mut lines = Lines::new(&past, request, purpose, &chosen, earlier)?;
    let unlogged = truncations
        .iter()
        .filter(|it| it.rows == Removed::Unlogged && chosen.may_choose(it.table, Action::Truncate));
    let unlogged =
        Vec::from_iter(unlogged.map(|it| &past.tables[it.table]).filter(|it| !it.is_dropped));
    let is_unbounded = choice.columns.is_some() && !choice.names_its_tables();
    let unnamed = Vec::from_iter(
        lines.sources.iter().copied().filter(|&it| is_unbounded && !chosen.is_narrowed(it)),
    );
    let mut values = Values::new(&past)?;
    let chooser = (choice.is_partial() || matches!(ddl, Ddl::Foreseen))
        .then_some(&mut chosen as &mut dyn Chooser);
    let keeps_trails = purpose == Purpose::Preview || choice.counters.is_some();
    let mut lineage = Lineage::trace_chosen(&mut values, chooser, keeps_trails)?;
    let has_ddl = matches!(ddl, Ddl::TakenBack(_) | Ddl::Foreseen);
    if lineage.count() == 0 && warnings.is_empty() && sequences.is_empty() && !has_ddl {
        return Err(nothing_to_undo(&past, request));
    }
    for name in unlogged.into_iter().map(|it| &it.schema.name) {
        warnings.push(format!("table {name} is unlogged, so its TRUNCATE is not undone"));
    }
    for name in unnamed.into_iter().map(|it| &past.tables[it].schema.name) {
        warnings.push(format!("\"columns\" does not name table {name}, so all of its changes are undone unless you give \"tables\""));
    }
    lines.add_all(&mut lineage)?;
    let Lines { mut tables, mut lines, sources, defaulted, mut losses, rivals, .. } = lines;
    losses.append(&mut lineage.losses);
    warnings.extend(lost_values::check(&past, &losses, *on_conflict)?);
    for ((table, &source), defaulted) in tables.iter_mut().zip(&sources).zip(defaulted) {
        match table.is_keyless {
            true if is_script => copies::count_bystanders(&mut lineage, source, table, &mut lines)?,
            true if lineage.has_later_changes(source) => {
                copies::settle(&mut lineage, table, &mut lines)?
            }
            false if xids.len() > 1 || choice.is_of_rows() => {
                copies::drop_repeated_keys(&past, table, &mut lines, *on_conflict)?
            }
            _ => {}
        }
        warnings.extend(defaults_warnings(&past.tables[source], &defaulted));
    }
    drop(lineage);
    drop(values);
    let new_parents = if is_script { vec![] } else { apply::find_new_parents(&past, &tables)? };
    let period = past.period;
    let mut commits = vec![];
    for &xid in xids {
        commits.extend(period.commit_of(xid)?);
    }
    Ok(Planned {
        known_undos: period.known_undos()?,
        first_time: commits.iter().map(|it| it.time).min().unwrap_or(Timestamp::INFINITY),
        rivals,
        plan: Plan {
            xids: xids.clone(),
            part: request.part(),
            on_conflict: *on_conflict,
            is_script,
            first_commit: commits.iter().map(|it| it.lsn).min(),
            tables,
            sequences,
            new_parents,
            store: Store { tuples: period.tuples.into_inner(), lines },
            warnings,
        },
        snapshot: period.snapshot,
    })
}

/// Whether the undo of the DDL would give the table other rows than it has, or none.
fn is_replaced(past: &Past, table: &TableHistory) -> bool {
    let keeps_file = |difference: Difference| {
        difference.keeps_rows()
            || matches!(difference, Difference::Truncated | Difference::ColumnDropped(_))
    };
    table.creation.is_some_and(|it| past.period.scope.is_subject(it))
        || table.incidents.iter().any(|it| past.is_subject(it) && !keeps_file(it.difference))
}

/// The rows of a table that is dropped or is not chosen are not followed. A partition's are, if one of them may
/// have moved between it and another.
fn forget_unneeded(past: &mut Past, chosen: &Chosen) {
    let tables = past.tables.iter().enumerate();
    let roots =
        RoaringBitmap::from_iter(tables.filter(|it| chosen.has(it.0)).map(|it| it.1.schema.root));
    for (place, table) in past.tables.iter_mut().enumerate() {
        let is_sibling = table.schema.is_partition && roots.contains(table.schema.root);
        if (table.is_dropped || !chosen.has(place)) && !is_sibling {
            table.first_change = None;
        }
    }
}

fn nothing_to_undo(past: &Past, request: &Request) -> Error {
    if request.choice.is_partial() {
        let hint = "Check the arguments against walgate.changes(). Nothing was changed.".into();
        return past.period.scope.refuse_with_hint("none of its changes is chosen", None, hint);
    }
    let is_of_any_database = request.slot.is_none_or(Slot::is_physical);
    let detail = is_of_any_database.then(|| "It may have run in another database.".into());
    past.refuse("it changed no rows of a logged table", detail)
}

/// `positions` are the columns for which some restored row has no value.
fn defaults_warnings(table: &TableHistory, positions: &ColumnSet) -> impl Iterator<Item = String> {
    positions.iter().map(|position| {
        let column = quoted_bytes(&table.schema.columns[position].name);
        let name = &table.schema.name;
        if table.origins[position].names.iter().any(|it| it.name.is_none()) {
            return format!(
                "restored rows that never had column {column} of table {name} get its default"
            );
        }
        format!(
            "column {column} was added to table {name} since, and restored rows get its default"
        )
    })
}

/// Only a `TRUNCATE` is sure to have had a restarted sequence's file kept.
fn old_states(
    catalog: Catalog,
    restarts: &[Restart],
    has_truncated: bool,
    warnings: &mut Vec<String>,
) -> Result<Vec<(Oid, SequenceState)>> {
    let states = Restart::old_states(catalog, restarts)?;
    for states in states.chunk_by(|a, b| a.0 == b.0) {
        if has_truncated
            && states.iter().all(|(_, state)| state.is_none())
            && let Some(name) = catalog.table_name(states[0].0)
        {
            let name = sql_name(&name);
            warnings.push(format!(
                "the old value of sequence {name} is not known, so it is not restored"
            ));
        }
    }
    Ok(states.into_iter().filter_map(|(sequence, state)| Some((sequence, state?))).collect())
}
