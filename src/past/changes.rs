//! The subjects' changes to rows, in the order in which they were made.

use std::iter::Peekable;
use std::vec;

use walgate_core::error::Result;
use walgate_core::model::{Action, Lsn, Oid, RelFileNode, Tid, Xid};
use walgate_core::schema::Difference;

use super::commits::Commit;
use super::context::Past;
use super::replay::{Change, Tag, Visitor, replay};
use super::table::{Incident, TableHistory};
use super::values::{Row, Values};
use crate::pg::datum::tuple::OwnedTuple;
use crate::wal::WalRecord;

pub struct RowChange<'a> {
    /// Its place among the past's tables.
    pub table: usize,
    pub lsn: Lsn,
    pub commit: Commit,
    pub action: Action,
    /// The old row and the new.
    pub rows: [Option<Row<'a>>; 2],
}

type Emit<'e> = &'e mut dyn FnMut(&mut Values, RowChange) -> Result<()>;

/// Visits what each transaction did to the tables that were members for it.
pub fn for_each(past: &Past, is_member: &dyn Fn(Oid, Commit) -> bool, emit: Emit) -> Result<()> {
    let mut truncations = vec![];
    for (position, table) in past.tables.iter().enumerate() {
        past.require_no_detour(table)?;
        let has_changes_before = |lsn| table.first_change.is_some_and(|(first, _)| first < lsn);
        for incident in &table.incidents {
            match incident.difference {
                Difference::Converted(_) | Difference::Rewritten
                    if has_changes_before(incident.lsn) && converts(table, incident) =>
                {
                    return Err(past.refuse_incident(table, incident));
                }
                Difference::Persistence if past.is_subject(incident) => {
                    return Err(past.refuse_incident(table, incident));
                }
                Difference::Truncated
                    if past.is_subject(incident)
                        && table
                            .generations
                            .binary_search_by_key(&incident.lsn, |it| it.from)
                            .is_ok()
                        && is_member(table.schema.oid, incident.commit) =>
                {
                    truncations.push((position, *incident));
                }
                _ => {}
            }
        }
    }
    truncations.sort_by_key(|(_, incident)| incident.lsn);
    let mut changes = Changes {
        values: Values::new(past)?,
        is_member,
        truncations: truncations.into_iter().peekable(),
        undecoded: None,
        emit,
    };
    replay(&past.period, &mut past.demand.borrow_mut(), |it| past.has_file(it), &mut changes)?;
    changes.emit_undecoded()?;
    changes.emit_truncations(Lsn(u64::MAX))
}

/// Whether the table's columns no longer fit its earlier rows. A virtual column is computed as it is now.
fn converts(table: &TableHistory, incident: &Incident) -> bool {
    let is_virtual = |at: usize| table.schema.columns.get(at).is_some_and(|it| it.is_virtual);
    (!incident.is_taken_back && incident.lsn < table.until)
        || matches!(incident.difference, Difference::Converted(at) if is_virtual(at))
}

struct Changes<'h, 'p> {
    values: Values<'p>,
    is_member: &'h dyn Fn(Oid, Commit) -> bool,
    truncations: Peekable<vec::IntoIter<(usize, Incident)>>,
    /// The mesh writes a row that is not decoded, and deletes it at once, to pass on the delete of a row
    /// that it does not have. So such an insert waits for the next change.
    undecoded: Option<Undecoded>,
    emit: Emit<'h>,
}

struct Undecoded {
    table: usize,
    lsn: Lsn,
    commit: Commit,
    writer: Xid,
    tid: Tid,
    tuple: OwnedTuple,
}

impl Changes<'_, '_> {
    fn emit_truncations(&mut self, before: Lsn) -> Result<()> {
        while let Some((table, truncation)) = self.truncations.next_if(|it| it.1.lsn < before) {
            self.emit_rows(table, truncation.lsn, truncation.commit, [None, None])?;
        }
        Ok(())
    }

    fn emit_undecoded(&mut self) -> Result<()> {
        let Some(insert) = self.undecoded.take() else { return Ok(()) };
        let history = &self.values.past.tables[insert.table];
        let row = Row::new(history, insert.tuple.as_stored(), insert.writer)?;
        self.emit_rows(insert.table, insert.lsn, insert.commit, [None, Some(row)])
    }

    fn emit_rows(
        &mut self,
        table: usize,
        lsn: Lsn,
        commit: Commit,
        rows: [Option<Row>; 2],
    ) -> Result<()> {
        let action = match rows {
            [None, None] => Action::Truncate,
            [None, _] => Action::Insert,
            [_, None] => Action::Delete,
            _ => Action::Update,
        };
        (self.emit)(&mut self.values, RowChange { table, lsn, commit, action, rows })
    }
}

impl Visitor for Changes<'_, '_> {
    fn commit_of(&mut self, file: RelFileNode, wal: &WalRecord) -> Result<Option<Commit>> {
        let past = self.values.past;
        let Some((table, _)) = past.owner(file, wal.lsn) else { return Ok(None) };
        let oid = past.tables[table].schema.oid;
        Ok(past.period.subject_of(wal.xid)?.filter(|&it| (self.is_member)(oid, it)))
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
            let Change { lsn, commit, writer, .. } = *change;
            let tuple = tuple(new)?.into();
            self.undecoded = Some(Undecoded { table, lsn, commit, writer, tid: new.tid, tuple });
            return Ok(None);
        }
        let [old, new] = [change.old, change.new].map(|version| {
            version.map(|it| Row::new(history, tuple(it)?, change.writer)).transpose()
        });
        self.emit_rows(table, change.lsn, change.commit, [old?, new?]).map(|()| None)
    }
}
