//! Turns what the server has decoded into the events that are to be sent.

use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::model::{Action, Oid, Xid};
use walgate_core::note::Author;

use super::renames::{Renames, Verdict};
use super::survey::Position;
use super::tables::{Needs, Tables};
use crate::format::{Authorship, Change, Truncate};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::{Row, RowBuffer, Tuple};
use crate::pg::datum::table::{ReplicaIdentity, Table};
use crate::pg::decode::change::{Message, RawChange, RawTruncate};

pub struct RowStage {
    filter: Filter,
    tables: Tables,
    reads_rows: bool,
    old: RowBuffer,
    new: RowBuffer,
}

impl RowStage {
    /// `renames` is needed if the filter has a list of tables or columns, or `partition-root`.
    pub fn new(filter: Filter, renames: Option<Renames>, needs: Needs) -> Self {
        let (tables, reads_rows) = (Tables::new(renames, needs), needs.rows);
        Self { filter, tables, reads_rows, old: RowBuffer::default(), new: RowBuffer::default() }
    }

    #[inline]
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Whether [`Self::catch_up`] has anything to do for a transaction.
    #[inline]
    pub fn follows_catalog(&self, has_ddl: bool) -> bool {
        // A list of tables only warns of renames, which is not worth a scan before there is any DDL.
        self.filter.tables.names_columns() || (has_ddl && self.filter.tables.has_lists())
    }

    /// Lets the lists see the catalog as a transaction finds it or, given the relations that it has
    /// changed, as its commit leaves it.
    pub fn catch_up(
        &mut self,
        catalog: Catalog,
        at: Position,
        committed: Option<&[Oid]>,
    ) -> Result<()> {
        self.tables.catch_up(catalog, &self.filter, at, committed)
    }

    /// `None` if the change is dropped.
    #[inline(always)]
    pub fn change<'a>(
        &'a mut self,
        raw: RawChange<'a>,
        at: Position,
        streamed_in: Option<Xid>,
    ) -> Result<Option<Change<'a>>> {
        let (filter, action) = (&self.filter, raw.action());
        if !filter.keeps_action(action) {
            return Ok(None);
        }
        let Some(table) = self.tables.get(raw.relation(), filter, at)? else { return Ok(None) };
        if filter.needs_replica_identity && action != Action::Insert && lacks_identity(table) {
            warn_of_missing_identity(table, action);
            return Ok(None);
        }
        let [old, new] = if self.reads_rows { raw.tuples() } else { [None; 2] };
        let (xid, lsn) = raw.source();
        Ok(Some(Change {
            action,
            table,
            old: old.map(|tuple| self.old.read(tuple, table, filter.max_value_size)),
            new: new.map(|tuple| self.new.read(tuple, table, filter.max_value_size)),
            xid,
            lsn,
            streamed_in,
            catalog: raw.relation().catalog(),
        }))
    }

    /// `None` if the table is dropped.
    pub fn table(&mut self, relation: Relation, at: Position) -> Result<Option<Rc<Table>>> {
        Ok(self.tables.get(relation, &self.filter, at)?.cloned())
    }

    /// A row of a snapshot or a backfill. `table` is from [`Self::table`]. `None` if the row is dropped.
    #[inline]
    pub fn read<'a>(&'a mut self, tuple: Tuple<'a>, table: &'a Table) -> Result<Option<Row<'a>>> {
        Ok(Some(self.new.read(tuple, table, self.filter.max_value_size)))
    }

    /// As [`Tables::judge`].
    pub fn judge(&mut self, catalog: Catalog, table: Oid, at: Position) -> Result<Option<Verdict>> {
        self.tables.judge(catalog, &self.filter, table, at)
    }

    pub(super) fn take_invalidated(&mut self) -> Vec<Oid> {
        self.tables.take_invalidated()
    }

    /// From here on, changes come with their rows. For naming the value that a record failed on.
    pub fn start_reading_rows(&mut self) {
        if !std::mem::replace(&mut self.reads_rows, true) {
            self.tables.start_describing_columns();
        }
    }

    /// `None` if every one of its tables is dropped.
    pub fn truncate<'a>(
        &mut self,
        raw: RawTruncate<'a>,
        at: Position,
        streamed_in: Option<Xid>,
    ) -> Result<Option<Truncate<'a>>> {
        let mut tables: Vec<Rc<Table>> = vec![];
        for &relation in
            raw.relations().iter().filter(|_| self.filter.keeps_action(Action::Truncate))
        {
            tables.extend(self.tables.get(relation, &self.filter, at)?.cloned());
        }
        // A root stands for its partitions only when it was truncated itself.
        let roots: Vec<_> =
            tables.iter().filter(|table| table.root.is_none()).map(|table| table.oid).collect();
        tables.retain(|table| table.root.is_none_or(|root| !roots.contains(&root)));
        let (xid, lsn) = raw.source();
        Ok(raw.relations().first().filter(|_| !tables.is_empty()).map(|relation| Truncate {
            tables,
            restart_identity: raw.restarts_identity(),
            cascade: raw.cascades(),
            xid,
            lsn,
            streamed_in,
            catalog: relation.catalog(),
        }))
    }

    /// `None` if the note is dropped. Under a filter the statement's text could show what that leaves out,
    /// so it is withheld, and an author alone does not make a transaction begin.
    pub fn author(
        &self,
        author: &Author,
        message: &Message,
        has_begun: bool,
    ) -> Option<Authorship> {
        let hides_values = self.filter.hides_values();
        (self.filter.keeps_authors && (has_begun || !hides_values)).then(|| {
            let whole = Authorship::from(author);
            Authorship {
                statement: whole.statement.filter(|_| !hides_values),
                xid: message.xid,
                ..whole
            }
        })
    }

    pub fn keeps_message(&self, message: &Message) -> bool {
        self.filter.keeps_message(message.prefix.to_bytes())
    }
}

fn lacks_identity(table: &Table) -> bool {
    !table.has_identity_index && table.replica_identity != ReplicaIdentity::Full
}

#[cold]
fn warn_of_missing_identity(table: &Table, action: Action) {
    let verb = if action == Action::Update { "UPDATE" } else { "DELETE" };
    let name = &table.own_name;
    report::warning(
        &format!("{verb} on table {name} is left out because the table has no replica identity"),
        Some("Add a primary key, set REPLICA IDENTITY, or use format json, which sends it."),
    );
}
