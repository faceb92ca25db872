//! A table's changes, and its rows at an earlier moment, as rows of its own type.

use walgate_core::error::Result;
use walgate_core::model::{Action, Lsn, Oid, Timestamp};
use walgate_core::schema::{Column, Difference, TableKind};
use walgate_core::user_text::quoted_bytes;

use super::commits::Commit;
use super::context::Past;
use super::family::Family;
use super::lineage::Lineage;
use super::table::{Incident, TableHistory};
use super::values::{Row, Values};
use super::{changes, subjects};
use crate::pg::catalog::Catalog;
use crate::pg::datum::row_type::TableRow;
use crate::pg::slot::Slot;

/// The commit times that a call asks for.
#[derive(Clone, Copy)]
pub struct Times {
    pub after: Option<Timestamp>,
    pub until: Timestamp,
}

/// Visits each change to the table and its descendants, with the old row and the new.
pub fn changes(
    catalog: Catalog,
    slot: Option<&Slot>,
    table: Oid,
    times: Times,
    mut visit: impl FnMut(Commit, Action, [Option<TableRow>; 2]) -> Result<()>,
) -> Result<()> {
    let (past, family) = subjects::of_table(catalog, slot, table, times.after, false)?;
    let mut projections = Vec::from_iter(past.tables.iter().map(|_| None));
    let is_member = |table, commit: Commit| family.has(table, commit.lsn);
    changes::for_each(&past, &is_member, &mut |values, change| {
        if change.commit.time > times.until {
            return Ok(());
        } else if change.action == Action::Truncate {
            return visit(change.commit, change.action, [None, None]);
        }
        let projection = match &mut projections[change.table] {
            Some(projection) => projection,
            none => {
                require_same_columns(&past, &past.tables[change.table], &family)?;
                none.insert(Projection::new(&past, &past.tables[change.table])?)
            }
        };
        let [old, new] =
            change.rows.map(|row| row.map(|it| projection.of(values, &it)).transpose());
        visit(change.commit, change.action, [old?, new?])
    })
}

/// Fails if one of the root's columns has been altered since the table left the family. The two columns
/// may then differ in their units, or in what their type consists of.
fn require_same_columns(past: &Past, table: &TableHistory, family: &Family) -> Result<()> {
    let Some((first, _)) = table.first_change else { return Ok(()) };
    for column in past.tables[0].schema.columns.iter().filter(|it| it.is_stored()) {
        if let Some(commit) = past.period.commit_of(column.xmin)?
            && commit.lsn > first
            && !family.has(table.schema.oid, Lsn(commit.lsn.0.saturating_add(1)))
        {
            let (column, name) = (quoted_bytes(&column.name), &table.schema.name);
            let reason = format!("column {column} was altered after table {name} had left it");
            return Err(past.refuse(reason, None));
        }
    }
    Ok(())
}

/// Visits the rows that the table and its descendants had at `moment`.
pub fn rows_at(
    catalog: Catalog,
    slot: Option<&Slot>,
    table: Oid,
    moment: Timestamp,
    mut visit: impl FnMut(TableRow) -> Result<()>,
) -> Result<()> {
    let (mut past, family) = subjects::of_table(catalog, slot, table, Some(moment), true)?;
    let is_later =
        |past: &Past, commit: Commit| commit.is_own() || past.period.scope.is_subject(commit);
    // A database starts with a copy of its template's rows, and the WAL has their past under that one.
    if past.period.subject_of(past.period.landmarks.creator.unwrap_or(0))?.is_some() {
        return Err(past.refuse("its database did not exist then", None));
    }
    if let Some(creation) = past.tables[0].creation.filter(|&it| is_later(&past, it)) {
        let detail =
            (!creation.is_own()).then(|| format!("Transaction {} created it.", creation.xid));
        return Err(past.refuse("it did not exist then", detail));
    }
    let mut members = vec![];
    for position in 0..past.tables.len() {
        let table = &past.tables[position];
        let is_newer = table.creation.is_some_and(|it| is_later(&past, it));
        if !is_newer {
            require_same_rows(&past, table, &family, |commit| is_later(&past, commit))?;
        }
        if is_newer || table.is_dropped || !family.has(table.schema.oid, Lsn(u64::MAX)) {
            past.tables[position].first_change = None;
        } else if table.schema.kind != TableKind::Partitioned {
            members.push(position);
        }
    }
    let mut values = Values::new(&past)?;
    let mut lineage = Lineage::trace(&mut values)?;
    let mut projections = Vec::from_iter(past.tables.iter().map(|_| None));
    for &position in &members {
        let table = &past.tables[position];
        if !table.schema.is_streamed() {
            let reason = format!("the changes to table {} are not logged", table.schema.name);
            return Err(past.refuse(reason, None));
        }
        let projection = projections[position].insert(Projection::new(&past, table)?);
        past.period.snapshot.scan(table.schema.oid, false, |live| {
            match lineage.claims(position, &live)? {
                true => Ok(()),
                false => visit(projection.of(lineage.values, &Row::new(table, live.tuple, 0)?)?),
            }
        })?;
    }
    for number in 1..=lineage.count() {
        let story = lineage.story(number)?;
        if let (Some([Some(first), _]), Some(projection)) =
            (story.steps.last(), &projections[story.table])
        {
            visit(projection.of(lineage.values, &Row::of(&past.tables[story.table], first)?)?)?;
        }
    }
    Ok(())
}

/// Fails unless every later change to the table's rows, and to its place in the family, is in the WAL.
fn require_same_rows(
    past: &Past,
    table: &TableHistory,
    family: &Family,
    is_later: impl Fn(Commit) -> bool,
) -> Result<()> {
    let harmful = table.incidents.iter().filter(|it| is_later(it.commit)).find(|incident| {
        match incident.difference {
            // The copy has the caller's own uncommitted rows, and they can no longer be told from others.
            Difference::Copied => incident.commit.is_own(),
            Difference::ColumnDropped(_) | Difference::Reparented => false,
            other => !other.keeps_rows(),
        }
    });
    let moved = family.moves(table.schema.oid).find(|&commit| is_later(commit));
    let moved = moved.map(|commit| Incident {
        difference: Difference::Reparented,
        lsn: commit.lsn,
        commit,
        is_taken_back: false,
    });
    harmful.copied().or(moved).map_or(Ok(()), |it| Err(past.refuse_incident(table, &it)))
}

/// Where a table has each of the root's columns. A descendant has them by name.
struct Projection(Vec<Option<usize>>);

impl Projection {
    fn new(past: &Past, table: &TableHistory) -> Result<Self> {
        let own = &table.schema;
        let position = |wanted: &Column| {
            let is_alike =
                |&at: &usize| own.columns[at].ty == wanted.ty && own.columns[at].is_stored();
            match own.position_of(&wanted.name).filter(is_alike) {
                _ if !wanted.is_stored() => Ok(None),
                Some(position) => Ok(Some(position)),
                None => {
                    let column = quoted_bytes(&wanted.name);
                    Err(past.refuse(
                        format!("table {} no longer has its column {column}", own.name),
                        None,
                    ))
                }
            }
        };
        past.tables[0].schema.columns.iter().map(position).collect::<Result<_>>().map(Self)
    }

    /// A column that a later rewrite added is null.
    fn of<'a>(&self, values: &mut Values, row: &Row<'a>) -> Result<TableRow<'a>> {
        let value = |position: &Option<usize>| {
            position.filter(|&at| row.knows(at)).map_or(Ok(None), |at| values.get(row, at))
        };
        Ok(TableRow {
            table: row.table.schema.oid,
            values: self.0.iter().map(value).collect::<Result<_>>()?,
        })
    }
}
