//! A table's changes, and its rows at an earlier moment.

use std::iter::Peekable;
use std::vec;

use walgate_core::error::Result;
use walgate_core::model::{Action, Lsn, Oid, RelFileNode, Tid, Timestamp, Xid};
use walgate_core::schema::{Column, Difference, TableKind};
use walgate_core::user_text::quoted_bytes;

use super::commits::Commit;
use super::context::Past;
use super::family::Family;
use super::lineage::Lineage;
use super::replay::{Change, Tag, Visitor, replay};
use super::subjects;
use super::table::{Incident, TableHistory};
use super::values::{Row, Values};
use crate::pg::catalog::Catalog;
use crate::pg::datum::row_type::TableRow;
use crate::pg::datum::tuple::OwnedTuple;
use crate::pg::slot::Slot;
use crate::wal::WalRecord;

type Emit<'e> = &'e mut dyn FnMut(Commit, Action, [Option<TableRow>; 2]) -> Result<()>;

/// Visits each pending change to the table and its descendants, with the old row and the new.
pub fn changes(catalog: Catalog, slot: &Slot, table: Oid, visit: Emit) -> Result<()> {
    let (past, family) = subjects::of_table(catalog, slot, table, None)?;
    let mut truncations = vec![];
    for table in &past.tables {
        let has_changes_before = |lsn| table.first_change.is_some_and(|(first, _)| first < lsn);
        for incident in &table.incidents {
            match incident.difference {
                Difference::Converted(_) | Difference::Rewritten
                    if has_changes_before(incident.lsn) =>
                {
                    return Err(past.refuse_incident(table, incident));
                }
                Difference::Truncated
                    if past.is_subject(incident)
                        && family.has(table.schema.oid, incident.commit.lsn) =>
                {
                    truncations.push(*incident);
                }
                _ => {}
            }
        }
    }
    truncations.sort_by_key(|incident| incident.lsn);
    let mut history = History {
        values: Values::new(&past)?,
        family: &family,
        projections: past.tables.iter().map(|_| None).collect(),
        truncations: truncations.into_iter().peekable(),
        undecoded: None,
        emit: visit,
    };
    replay(&past.period, &mut past.demand.borrow_mut(), |it| past.has_file(it), &mut history)?;
    history.emit_undecoded()?;
    history.emit_truncations(Lsn(u64::MAX))
}

struct History<'h, 'p> {
    values: Values<'p>,
    family: &'h Family,
    projections: Vec<Option<Projection>>,
    truncations: Peekable<vec::IntoIter<Incident>>,
    /// The mesh writes a row that is not decoded, and deletes it at once, to pass on the delete of a row
    /// that it does not have. So such an insert waits for the next change.
    undecoded: Option<Undecoded>,
    emit: Emit<'h>,
}

struct Undecoded {
    table: usize,
    commit: Commit,
    writer: Xid,
    tid: Tid,
    tuple: OwnedTuple,
}

impl History<'_, '_> {
    fn emit_truncations(&mut self, before: Lsn) -> Result<()> {
        while let Some(truncation) = self.truncations.next_if(|it| it.lsn < before) {
            (self.emit)(truncation.commit, Action::Truncate, [None, None])?;
        }
        Ok(())
    }

    fn emit_undecoded(&mut self) -> Result<()> {
        let Some(insert) = self.undecoded.take() else { return Ok(()) };
        let history = &self.values.past.tables[insert.table];
        let row = Row::new(history, insert.tuple.as_stored(), insert.writer)?;
        self.emit_rows(insert.table, insert.commit, [None, Some(row)])
    }

    fn emit_rows(&mut self, table: usize, commit: Commit, rows: [Option<Row>; 2]) -> Result<()> {
        let past = self.values.past;
        let projection = match &mut self.projections[table] {
            Some(projection) => projection,
            none => none.insert(Projection::new(past, &past.tables[table])?),
        };
        let action = match rows {
            [None, _] => Action::Insert,
            [_, None] => Action::Delete,
            _ => Action::Update,
        };
        let [old, new] =
            rows.map(|row| row.map(|it| projection.of(&mut self.values, &it)).transpose());
        (self.emit)(commit, action, [old?, new?])
    }
}

impl Visitor for History<'_, '_> {
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        let past = self.values.past;
        let Some((table, _)) = past.owner(file, wal.lsn) else { return Ok(None) };
        let oid = past.tables[table].schema.oid;
        Ok(past.period.subject_of(wal.xid)?.filter(|it| self.family.has(oid, it.lsn)))
    }

    fn visit(&mut self, change: &Change) -> Result<Option<Tag>> {
        let past = self.values.past;
        let Some((table, _)) = past.owner(change.file, change.lsn) else { return Ok(None) };
        let history = &past.tables[table];
        let is_passing_row = |insert: &mut Undecoded| {
            (insert.table, insert.writer, Some(insert.tid))
                == (table, change.writer, change.old.map(|it| it.tid))
                && change.new.is_none()
                && change.heap.has_old_tuple()
        };
        if self.undecoded.take_if(is_passing_row).is_some() {
            return Ok(None);
        }
        self.emit_undecoded()?;
        self.emit_truncations(change.lsn)?;
        self.values.note(history, change)?;
        let name = || format!("table {}", history.schema.name);
        let tuple = |version| change.require(&past.period, version, name);
        if let Some(new) = change.new.filter(|_| change.heap.is_undecoded_insert()) {
            let Change { commit, writer, .. } = *change;
            let tuple = tuple(new)?.into();
            self.undecoded = Some(Undecoded { table, commit, writer, tid: new.tid, tuple });
            return Ok(None);
        }
        let [old, new] = [change.old, change.new].map(|version| {
            version.map(|it| Row::new(history, tuple(it)?, change.writer)).transpose()
        });
        self.emit_rows(table, change.commit, [old?, new?]).map(|()| None)
    }
}

/// Visits the rows that the table and its descendants had at `moment`.
pub fn rows_at(
    catalog: Catalog,
    slot: &Slot,
    table: Oid,
    moment: Timestamp,
    mut visit: impl FnMut(TableRow) -> Result<()>,
) -> Result<()> {
    let (mut past, family) = subjects::of_table(catalog, slot, table, Some(moment))?;
    let is_later =
        |past: &Past, commit: Commit| commit.is_own() || past.period.scope.is_subject(commit);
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
            // The caller's own rewrite leaves no trace of which rows it has changed before.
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
