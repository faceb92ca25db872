//! Turns what the server has decoded into the events that are to be sent.

use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::filter::tables::{Member, TableFilter};
use walgate_core::limits::HoldRules;
use walgate_core::model::{Action, Oid, Xid};
use walgate_core::note::Author;
use walgate_core::options::Masks;
use walgate_core::store::directory::SlotDirectory;

use super::renames::{Renames, Verdict};
use super::rules::{Buffers, Fate, Holds, Images, require_whole_identity};
use super::table_lookup::Position;
use super::tables::{Described, Needs, Tables};
use crate::format::{Authorship, Change, Truncate};
use crate::pg::backend::report;
use crate::pg::catalog::Catalog;
use crate::pg::datum::relation::Relation;
use crate::pg::datum::row::{Memory, Row, RowBuffer, Tuple};
use crate::pg::datum::table::{ReplicaIdentity, Table};
use crate::pg::datum::value::Cell;
use crate::pg::decode::change::{Message, RawChange, RawTruncate};

pub enum Staged<'a> {
    Dropped,
    /// It belongs to another share or changes nothing that is sent, and counts for the limits all the same.
    OnlyCounted,
    Sent(Change<'a>),
}

pub struct RowStage {
    filter: Filter,
    tables: Tables,
    reads_rows: bool,
    old: RowBuffer,
    new: RowBuffer,
    buffers: Buffers,
}

impl RowStage {
    /// `renames` is needed if the filter has a list of tables or columns, or `partition-root`.
    pub fn new(filter: Filter, renames: Option<Renames>, needs: Needs) -> Self {
        let tables = Tables::new(renames, needs);
        let reads_rows = needs.rows;
        Self {
            filter,
            tables,
            reads_rows,
            old: RowBuffer::default(),
            new: RowBuffer::default(),
            buffers: Buffers::default(),
        }
    }

    #[inline]
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// Whether [`Self::catch_up`] has anything to do for a transaction.
    #[inline]
    pub fn follows_catalog(&self, has_ddl: bool) -> bool {
        // Any other list only warns of renames, which is not worth a scan before there is any DDL.
        self.filter.tables.has_pins() || (has_ddl && self.filter.tables.has_lists())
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

    #[inline(always)]
    pub fn change<'a>(
        &'a mut self,
        raw: RawChange<'a>,
        at: Position,
        streamed_in: Option<Xid>,
    ) -> Result<Staged<'a>> {
        let filter = &self.filter;
        let action = raw.action();
        if !filter.keeps_action(action) {
            return Ok(Staged::Dropped);
        }
        let Some(described) = self.tables.get(raw.relation(), filter, at)? else {
            return Ok(Staged::Dropped);
        };
        let table = &*described.table;
        if filter.needs_replica_identity && action != Action::Insert && lacks_identity(table) {
            warn_of_missing_identity(table, action);
            return Ok(Staged::Dropped);
        }
        if table.has_ambiguous_key
            && action != Action::Insert
            && (filter.needs_replica_identity
                || filter.needs_unique_old_row && raw.tuples()[0].is_some())
        {
            require_whole_identity(table)?;
        }
        let tuples = if self.reads_rows { raw.tuples() } else { [None; 2] };
        let (xid, lsn) = raw.source();
        let catalog = raw.relation().catalog();
        let max_size = filter.max_value_size;
        let mut change = Change {
            action,
            table,
            old: None,
            new: None,
            changed: None,
            xid,
            lsn,
            streamed_in,
            catalog,
        };
        if let Some(rules) = &described.rules {
            let Buffers { inputs, originals, key } = &mut self.buffers;
            let images = Images::read(inputs, &rules.inputs, action, raw.known());
            let memory = raw.memory();
            change.action = match rules.fate(&images, memory, key)? {
                Fate::Dropped => return Ok(Staged::Dropped),
                Fate::Elsewhere => return Ok(Staged::OnlyCounted),
                Fate::SentAs(action) => action,
            };
            let compares = rules.sends_only_changes && change.action == Action::Update;
            if rules.replaces() || change.action != action || compares {
                let [old, new] =
                    rules.cells(table, change.action, (&images, originals), tuples, memory)?;
                change.changed = old
                    .as_ref()
                    .zip(new.as_ref())
                    .filter(|_| compares)
                    .map(|(old, new)| changed(old, new));
                if change.changed.as_ref().is_some_and(|changed| !changed.contains(&true)) {
                    return Ok(Staged::OnlyCounted);
                }
                change.old = old.map(|cells| self.old.fill(&cells, table, memory, max_size));
                change.new = new.map(|cells| self.new.fill(&cells, table, memory, max_size));
                return Ok(Staged::Sent(change));
            }
        }
        // A closure would not be inlined, and returning a row through memory stalls the processor.
        if let Some(tuple) = tuples[0] {
            change.old = Some(self.old.read(tuple, table, max_size));
        }
        if let Some(tuple) = tuples[1] {
            change.new = Some(self.new.read(tuple, table, max_size));
        }
        Ok(Staged::Sent(change))
    }

    /// `None` if the table is dropped.
    #[inline]
    pub fn table(&mut self, relation: Relation, at: Position) -> Result<Option<Rc<Described>>> {
        Ok(self.tables.get(relation, &self.filter, at)?.cloned())
    }

    /// A row of a snapshot or a backfill. `None` if it is dropped.
    #[inline]
    pub fn read<'a>(
        &'a mut self,
        tuple: Tuple<'a>,
        described: &'a Described,
    ) -> Result<Option<Row<'a>>> {
        let table = &*described.table;
        let max_size = self.filter.max_value_size;
        if let Some(rules) = &described.rules {
            let Buffers { inputs, originals, key } = &mut self.buffers;
            let tuples = [None, Some(tuple)];
            let images = Images::read(inputs, &rules.inputs, Action::Insert, tuples);
            let memory = tuple.memory();
            if rules.fate(&images, memory, key)? != Fate::SentAs(Action::Insert) {
                return Ok(None);
            } else if rules.replaces() {
                let [_, new] =
                    rules.cells(table, Action::Insert, (&images, originals), tuples, memory)?;
                return Ok(new.map(|cells| self.new.fill(&cells, table, memory, max_size)));
            }
        }
        Ok(Some(self.new.read(tuple, table, max_size)))
    }

    /// Whether `hold-where` catches a change. It goes by the true values, whatever is sent.
    /// Where `tuples` do not decide that, `complete` gives them the columns of its table.
    pub fn is_caught<'a>(
        &mut self,
        (relation, described): (Relation, &Described),
        rules: &Rc<HoldRules>,
        (action, tuples): (Action, [Option<Tuple<'a>>; 2]),
        memory: Memory<'a>,
        complete: impl FnOnce(&Table) -> Result<[Option<Tuple<'a>>; 2]>,
    ) -> Result<bool> {
        let mut compiled = described.holds.borrow_mut();
        if compiled.as_ref().is_none_or(|(known, _)| known != rules) {
            *compiled = Some((
                Rc::clone(rules),
                Holds::compile(relation, &described.table.lineage, rules)?,
            ));
        }
        let Some((known, holds)) = &mut *compiled else { return Ok(true) };
        // The same rules are parsed again whenever the stored state changes. This keeps the comparison short.
        known.clone_from(rules);
        let Some(holds) = holds else { return Ok(false) };
        let (buffers, inputs) = (&mut self.buffers.inputs, &holds.inputs);
        match holds.judge(&Images::read(buffers, inputs, action, tuples), memory)? {
            Some(is_caught) => Ok(is_caught),
            None => holds.catch(&Images::read(buffers, inputs, action, complete(inputs)?), memory),
        }
    }

    /// `lists` is what the options of `masks` give.
    pub fn adopt_masks(
        &mut self,
        lists: TableFilter,
        masks: Masks,
        directory: &SlotDirectory,
        at: Position,
    ) -> Result<()> {
        self.filter.tables.take_masks_from(lists);
        self.tables.adopt_masks(masks, directory, at)
    }

    /// Whether a table that is sent has a likely copy of a masked column.
    #[inline]
    pub fn has_suspects(&self) -> bool {
        self.tables.has_suspects()
    }

    /// As [`Tables::foresee_parents`].
    pub fn foresee_parents(&mut self, table: Oid, parents: Vec<Member>) {
        self.tables.foresee_parents(table, parents);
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
            tables.extend(
                self.tables.get(relation, &self.filter, at)?.map(|it| Rc::clone(&it.table)),
            );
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

    pub fn keeps_authors(&self) -> bool {
        self.filter.keeps_authors
    }

    pub fn keeps_message(&self, message: &Message) -> bool {
        self.filter.keeps_message(message.prefix.to_bytes())
    }
}

/// For each column, whether its value differs.
fn changed(old: &[Cell], new: &[Cell]) -> Vec<bool> {
    let differs = |cells| match cells {
        (_, &Cell::Unchanged) | (&Cell::Null, &Cell::Null) => false,
        (&Cell::Present(old), &Cell::Present(new)) => !old.is_identical(new),
        _ => true,
    };
    old.iter().zip(new).map(differs).collect()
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
