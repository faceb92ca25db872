//! Takes a table through the writes to its rows in the catalog.

use std::collections::BTreeMap;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode};
use walgate_core::schema::{Column, Difference, NewFile, TableSchema, diff};

use super::catalog::{CatalogHistory, Viewpoint, Write};
use super::commits::Commit;
use super::period::Period;
use super::scope::Scope;
use crate::pg::catalog::oids;
use crate::pg::catalog::schema::Class;
use crate::pg::xlog::catalog_rows::Attribute;

/// What a migration did to the table.
#[derive(Clone, Copy)]
pub struct Incident {
    pub difference: Difference,
    pub lsn: Lsn,
    pub commit: Commit,
    /// Whether a rescue has taken it back, or it is how a rescue took another back.
    pub is_taken_back: bool,
}

/// A time during which the table's rows stayed where they were written.
#[derive(Clone, Copy)]
pub struct Generation {
    pub file: RelFileNode,
    /// What was written to the file before this is the copy that a rewrite made.
    pub from: Lsn,
    /// Whether it began with no rows.
    pub is_emptied: bool,
    /// Whether it began with a rewrite by `ALTER TABLE`, or with a rescue's return to another file.
    pub is_rewritten: bool,
    /// Whether it was the return, so that its file had rows already.
    pub is_return: bool,
    pub is_logged: bool,
    /// The transaction that began it, if that is in the period.
    pub maker: Option<Commit>,
}

/// A time that the table spent in other files, until a rescue returned it to the one that it had left.
/// The generation of that file goes on afterwards.
#[derive(Clone)]
pub struct Detour {
    /// Never empty.
    pub generations: Vec<Generation>,
    pub until: Lsn,
    pub rescue: Commit,
}

/// What a column was called from some write on.
#[derive(Clone)]
pub struct ColumnName {
    pub lsn: Lsn,
    /// `None` if that is before the period.
    pub commit: Option<Commit>,
    /// `None` while it is dropped.
    pub name: Option<Vec<u8>>,
}

impl ColumnName {
    fn of(column: &Column, lsn: Lsn, commit: Option<Commit>) -> Self {
        Self { lsn, commit, name: (!column.is_dropped).then(|| column.name.clone()) }
    }
}

enum Step<'a> {
    Class(&'a Write<Class>),
    Attribute(&'a Write<Attribute>),
}

/// The table before the first of the writes. The types' parts and the defaults are in other catalogs, and
/// are left out.
fn first_schema(
    last: &TableSchema,
    classes: &[Write<Class>],
    attributes: &[Write<Attribute>],
) -> TableSchema {
    let mut first = last.clone();
    if let Some(class) = classes.first().and_then(|it| it.old.as_ref().or(it.new.as_ref())) {
        apply(&mut first, class);
    }
    let bare = |column: Column| Column { parts: Default::default(), default: None, ..column };
    let mut columns = Vec::from_iter(first.columns.drain(..).map(bare).map(Some));
    for write in attributes.iter().rev() {
        let Some(position) = write.either().map(|it| it.number as usize - 1) else { continue };
        columns.resize(columns.len().max(position + 1), None);
        columns[position] = write.old.as_ref().map(|it| it.column.clone());
    }
    first.columns = columns.into_iter().map_while(|column| column).collect();
    first
}

fn apply(schema: &mut TableSchema, class: &Class) {
    schema.file = class.file;
    schema.toast = class.toast;
    schema.is_logged = class.is_logged();
    schema.is_partition = class.is_partition;
}

pub struct Walk<'w, 'p> {
    period: &'w Period<'p>,
    catalog: &'w CatalogHistory,
    at: (Lsn, Commit),
    /// The table when it was last compared, and now.
    base: TableSchema,
    pub now: TableSchema,
    /// The columns that have had a write since `base` which `ALTER COLUMN … TYPE` could have made.
    retyped: Vec<usize>,
    /// For each column, `added_at` and `is_computed`.
    pub origins: Vec<(Lsn, bool)>,
    pub generations: Vec<Generation>,
    pub names: Vec<Vec<ColumnName>>,
    /// The columns that have been added since `base`, as they were at first.
    added: BTreeMap<usize, Column>,
    /// By each rewrite or return, the columns of the rows in the one that it left.
    pub departures: BTreeMap<Lsn, Vec<Column>>,
    pub detours: Vec<Detour>,
    /// The write by which a rescue has given it another file, until the rescue's other writes are known.
    returning: Option<Lsn>,
    pub toasts: Vec<Oid>,
    pub incidents: Vec<Incident>,
}

impl<'w, 'p> Walk<'w, 'p> {
    /// `last` is the table as it is now or, if it has been dropped, as it was last.
    pub fn through(
        period: &'w Period<'p>,
        catalog: &'w CatalogHistory,
        last: &TableSchema,
    ) -> Result<Self> {
        let classes = catalog.classes.get(&last.oid).map_or(&[][..], |it| it);
        let attributes = catalog.attributes.get(&last.oid).map_or(&[][..], |it| it);
        let mut steps =
            Vec::from_iter(classes.iter().map(|it| (it.lsn, it.commit, Step::Class(it))));
        steps.extend(attributes.iter().map(|it| (it.lsn, it.commit, Step::Attribute(it))));
        steps.sort_by_key(|(lsn, ..)| *lsn);

        let mut walk = Self::new(period, catalog, first_schema(last, classes, attributes));
        let run_of = |(lsn, commit, _): &(Lsn, Commit, Step)| {
            (*commit, catalog.rescues.marks_before(*commit, *lsn))
        };
        for run in steps.chunk_by(|a, b| run_of(a) == run_of(b)) {
            for (lsn, commit, step) in run {
                walk.at = (*lsn, *commit);
                match step {
                    Step::Class(write) => walk.class(write),
                    Step::Attribute(write) => walk.attribute(write),
                }
            }
            walk.finish_return();
            walk.settle(|| NewFile::Truncate);
        }
        walk.take_back_moves();
        walk.add_truncations_in_place()?;
        Ok(walk)
    }

    fn new(period: &'w Period<'p>, catalog: &'w CatalogHistory, first: TableSchema) -> Self {
        let created = catalog.classes.get(&first.oid).and_then(|it| it.first());
        let created = created.filter(|write| write.old.is_none());
        let from = created.map_or(Lsn(0), |write| write.lsn);
        let is_logged = first.is_logged;
        let generation = |file| Generation {
            file,
            from,
            is_emptied: false,
            is_rewritten: false,
            is_return: false,
            is_logged,
            maker: created.map(|write| write.commit),
        };
        Self {
            period,
            catalog,
            at: (Lsn(0), Commit::OWN),
            retyped: vec![],
            origins: vec![(Lsn(0), false); first.columns.len()],
            generations: Vec::from_iter(first.file.map(generation)),
            names: first.columns.iter().map(|it| vec![ColumnName::of(it, Lsn(0), None)]).collect(),
            added: BTreeMap::new(),
            departures: BTreeMap::new(),
            detours: vec![],
            returning: None,
            toasts: Vec::from_iter(first.toast),
            incidents: vec![],
            base: first.clone(),
            now: first,
        }
    }

    fn attribute(&mut self, write: &Write<Attribute>) {
        // A column's row is deleted only with its table.
        let Some(new) = &write.new else { return };
        let position = new.number as usize - 1;
        let mut column = new.column.clone();
        let earlier = self.now.columns.get(position);
        column.missing = column.missing.or_else(|| earlier?.missing.clone());
        // The rows that are older than a drop still have a value of that type.
        if let Some(earlier) = earlier.filter(|_| column.is_dropped) {
            column.ty = earlier.ty;
        }
        // The expression is in another catalog. Only whether it changes matters, so its LSN takes its place.
        column.default = match column.has_default && !earlier.is_some_and(|it| it.has_default) {
            true => Some(write.lsn.to_string().into()),
            false => earlier.and_then(|it| it.default.clone()),
        };
        if write.old.as_ref().is_some_and(|old| old.untyped_part == new.untyped_part) {
            self.retyped.push(position);
        }
        // A rescue may bring a table's columns back in any order.
        while self.now.columns.len() <= position {
            let blank =
                Column { missing: None, default: None, has_default: false, ..column.clone() };
            self.now.columns.push(blank);
            self.origins.push((write.lsn, false));
            self.names.push(vec![]);
        }
        let name = ColumnName::of(&column, write.lsn, Some(write.commit));
        if self.names[position].last().is_none_or(|last| last.name != name.name) {
            self.names[position].push(name);
        }
        if position >= self.base.columns.len() {
            self.added.entry(position).or_insert_with(|| column.clone());
        }
        self.now.columns[position] = column;
    }

    fn class(&mut self, write: &Write<Class>) {
        let Some(class) = &write.new else {
            return self.note(Difference::Dropped, false);
        };
        if class.file != self.now.file {
            self.finish_return();
            self.at.0 = write.lsn;
        }
        let rescues = &self.catalog.rescues;
        if write.old.is_none() && rescues.has(write.commit) {
            self.take_back(Lsn(0), |it| it == Difference::Dropped);
        }
        apply(&mut self.now, class);
        self.toasts.extend(class.toast.filter(|toast| !self.toasts.contains(toast)));
        if let Some(file) = class.file.filter(|_| self.now.file != self.base.file) {
            if rescues.is_return(write.commit, file) {
                self.returning.get_or_insert(write.lsn);
            } else {
                self.begin_generation(file, write.lsn, self.explain(class, file));
            }
        }
    }

    /// `ALTER TABLE` writes the new columns before it rewrites the rows.
    fn depart(&mut self, lsn: Lsn) {
        let columns = self.base.columns.iter().chain(self.added.values());
        self.departures.insert(lsn, columns.cloned().collect());
    }

    fn begin_generation(&mut self, file: RelFileNode, from: Lsn, how: NewFile) {
        if matches!(how, NewFile::Rewrite { .. }) {
            self.depart(from);
        }
        self.generations.push(Generation {
            file,
            from,
            is_emptied: how == NewFile::Truncate,
            is_rewritten: matches!(how, NewFile::Rewrite { .. }),
            is_return: self.catalog.rescues.is_return(self.at.1, file),
            is_logged: self.now.is_logged,
            maker: Some(self.at.1),
        });
        self.settle(|| how);
    }

    /// Nothing is known of a file that the table had only before the period or in a detour, so any value
    /// in it may differ. A rescue that is to be undone is a rewrite like any other.
    fn finish_return(&mut self) {
        let Some((lsn, file)) = self.returning.take().zip(self.now.file) else { return };
        self.at.0 = lsn;
        let (scope, rescue) = (&self.period.scope, self.at.1);
        let is_to_be_undone = matches!(scope, Scope::Transactions(_)) && scope.is_subject(rescue);
        let known = self.generations.iter().rposition(|it| it.file == file);
        let Some(home) = known.filter(|_| !is_to_be_undone) else {
            let retyped = (0..self.base.columns.len()).collect();
            return self.begin_generation(
                file,
                lsn,
                NewFile::Rewrite { retyped, computed: vec![] },
            );
        };
        let generations = self.generations.split_off(home + 1);
        let Some(first) = generations.first() else { return };
        self.depart(lsn);
        let left_with = self.departures.range(first.from..).next().map(|(_, it)| it.clone());
        self.note(Difference::Copied, true);
        self.take_back(first.from, |it| {
            use Difference::*;
            matches!(
                it,
                Copied | Rewritten | Truncated | Converted(_) | ColumnFilled(_) | Persistence
            )
        });
        self.detours.push(Detour { generations, until: lsn, rescue });
        (self.base.file, self.base.is_logged) = (self.now.file, self.now.is_logged);
        // The rows in the file have the types that it was left with.
        for (position, old) in left_with.into_iter().flatten().enumerate() {
            let is_relabelled = |it: &Incident| it.difference == Difference::Relabelled(position);
            let new = &self.now.columns[position];
            let is_same_type = old.ty == new.ty || old.is_dropped || new.is_dropped;
            if !is_same_type && !self.incidents.iter().any(is_relabelled) {
                self.note(Difference::Converted(position), false);
            }
            if let Some(base) = self.base.columns.get_mut(position) {
                (base.ty, base.layout) = (old.ty, old.layout);
            }
        }
        self.settle(|| NewFile::Copy);
    }

    fn note(&mut self, difference: Difference, is_taken_back: bool) {
        let (lsn, commit) = self.at;
        self.incidents.push(Incident { difference, lsn, commit, is_taken_back });
    }

    fn take_back(&mut self, since: Lsn, is_chosen: impl Fn(Difference) -> bool) {
        for incident in self.incidents.iter_mut().filter(|it| it.lsn >= since) {
            incident.is_taken_back |= is_chosen(incident.difference);
        }
    }

    /// A copy of the table leaves out the values of a dropped column.
    fn restore_column(&mut self, position: usize) {
        let is_drop = |it: Difference| it == Difference::ColumnDropped(position);
        let Some(drop) = self.incidents.iter().rfind(|it| is_drop(it.difference)) else { return };
        let since = drop.lsn;
        self.take_back(since, is_drop);
        if self.generations.iter().any(|it| it.from >= since && !it.is_emptied) {
            self.note(Difference::Converted(position), false);
        }
    }

    /// For a partition that a rescue has attached again, or detached. Likewise for the types of a
    /// partitioned table, which has no file to return to.
    fn take_back_moves(&mut self) {
        let has_file = self.now.file.is_some();
        let is_move = |it: &Incident| {
            it.difference == Difference::Reparented
                || (!has_file && matches!(it.difference, Difference::Converted(_)))
        };
        let moves =
            Vec::from_iter(self.incidents.iter().filter(|it| is_move(it)).map(|it| it.commit));
        let rescues = &self.catalog.rescues;
        for incident in self.incidents.iter_mut().filter(|it| is_move(it)) {
            incident.is_taken_back = rescues.is_taken_back(incident.commit, &moves);
        }
    }

    /// How the table has come by `file`. A rewrite fills another relation, and then takes its file.
    fn explain(&self, class: &Class, file: RelFileNode) -> NewFile {
        let (lsn, commit) = self.at;
        let holders = self.catalog.holders_of(self.period, file);
        let donor = holders.iter().find(|it| it.relation != class.oid && it.from < lsn);
        let at = Viewpoint { lsn: Lsn(lsn.0 - 1), xid: commit.xid };
        let donor =
            donor.filter(|it| it.until >= self.generations.last().map_or(lsn, |it| it.from));
        let Some(donor) = donor.and_then(|it| self.catalog.class(self.period, it.relation, at))
        else {
            let is_moved = self.base.file.is_some_and(|old| old.tablespace != file.tablespace);
            return if is_moved { NewFile::Copy } else { NewFile::Truncate };
        };
        // `VACUUM FULL` and `CLUSTER` count the rows of their copy, and `ALTER TABLE` does not.
        if (donor.is_transient && class.has_row_count)
            || self.catalog.name(self.period, &donor, at).repacks() == Some(class.oid)
        {
            return NewFile::Copy;
        }
        let old_columns = self.base.columns.len();
        let has_new_expression = |&at: &usize| {
            let column = &self.now.columns[at];
            column.is_generated && column.default != self.base.columns[at].default
        };
        // A domain can have a default of its own.
        let is_computed = |&at: &usize| {
            let column = &self.now.columns[at];
            column.missing.is_none()
                && !column.is_dropped
                && (column.default.is_some()
                    || column.identity != 0
                    || column.ty.oid >= oids::FirstNormalObjectId)
        };
        let mut retyped = self.retyped.clone();
        retyped
            .extend((0..old_columns).filter(|&it| !donor.is_transient || has_new_expression(&it)));
        let computed = (old_columns..self.now.columns.len()).filter(is_computed).collect();
        NewFile::Rewrite { retyped, computed }
    }

    /// Notes what has happened since the table was last compared.
    fn settle(&mut self, new_file: impl FnOnce() -> NewFile) {
        let is_new = self.catalog.creation(self.now.oid) == Some(self.at.1);
        for difference in diff(&self.base, Some(&self.now), new_file) {
            match difference {
                Difference::ColumnFilled(position) => self.origins[position].1 = true,
                Difference::ColumnRestored(position) => self.restore_column(position),
                _ => {}
            }
            // A partition is created as a table, and then attached.
            if !(is_new && difference == Difference::Reparented) {
                self.note(difference, false);
            }
        }
        self.base.clone_from(&self.now);
        self.retyped.clear();
        self.added.clear();
    }

    /// A `TRUNCATE` keeps the file if the same transaction has made that.
    fn add_truncations_in_place(&mut self) -> Result<()> {
        for &(lsn, writer, file) in &self.period.landmarks.emptied {
            let file = self.period.moved(file, lsn);
            let detours = self.detours.iter_mut().map(|it| (&mut it.generations, true));
            for (generations, is_taken_back) in detours.chain([(&mut self.generations, false)]) {
                let after = generations.partition_point(|it| it.from < lsn);
                if let Some(&last) = generations[..after].last().filter(|it| it.file == file)
                    && let Some(commit) = self.period.commit_of(writer)?
                    && last.maker == Some(commit)
                {
                    let emptied =
                        Generation { from: lsn, is_emptied: true, is_rewritten: false, ..last };
                    generations.insert(after, emptied);
                    let difference = Difference::Truncated;
                    self.incidents.push(Incident { difference, lsn, commit, is_taken_back });
                }
            }
        }
        self.incidents.sort_by_key(|incident| incident.lsn);
        Ok(())
    }
}
