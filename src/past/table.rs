//! One table through the migrations of a period.
//!
//! The server never changes a stored row in place, and a dropped column keeps its layout. So today's
//! columns can read a row from any earlier time, unless a rewrite has converted one of them.

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode};
use walgate_core::schema::{Column, Difference, NewFile, TableSchema, diff};
use walgate_core::wal::tuple::Layout;

use super::catalog::{CatalogHistory, Viewpoint, Write};
use super::commits::Commit;
use super::period::Period;
use crate::pg::catalog::oids;
use crate::pg::catalog::schema::Class;
use crate::pg::xlog::catalog_rows::Attribute;

/// What a migration did to the table.
#[derive(Clone, Copy)]
pub struct Incident {
    pub difference: Difference,
    pub lsn: Lsn,
    pub commit: Commit,
}

/// A time during which the table's rows stayed where they were written.
#[derive(Clone, Copy)]
pub struct Generation {
    pub file: RelFileNode,
    /// What was written to the file before this is the copy that a rewrite made.
    pub from: Lsn,
    /// Whether it began with no rows.
    pub is_emptied: bool,
    pub is_logged: bool,
}

/// Where a column comes from.
pub struct ColumnOrigin {
    /// With the missing value that it has had at any time, which a rewrite clears from the catalog.
    pub column: Column,
    pub added_at: Lsn,
    /// Whether a rewrite gave each older row a value of its own.
    pub is_computed: bool,
}

pub struct TableHistory {
    /// As it is now or, if it has been dropped, as it was last.
    pub schema: TableSchema,
    pub layouts: Vec<Layout>,
    pub origins: Vec<ColumnOrigin>,
    pub generations: Vec<Generation>,
    /// Each TOAST table that it has had, with each of that one's files.
    pub toasts: Vec<(Oid, RelFileNode)>,
    pub incidents: Vec<Incident>,
    pub creation: Option<Commit>,
    pub is_dropped: bool,
    /// The first change by a subject, and that one's commit.
    pub first_change: Option<(Lsn, Commit)>,
    /// How many columns it had then.
    pub first_columns: usize,
    /// Whether it has had its primary key throughout.
    pub has_same_key: bool,
}

enum Step<'a> {
    Class(&'a Write<Class>),
    Attribute(&'a Write<Attribute>),
}

impl TableHistory {
    /// `None` unless it is, or was, one of the users' tables. The caller has locked it.
    pub fn read(period: &Period, catalog: &CatalogHistory, table: Oid) -> Result<Option<Self>> {
        let present = period.catalog.table_schema(table);
        let is_dropped = present.is_none();
        let last = || {
            let class = catalog.last_class(period, table)?;
            class.describe(catalog.name(period, &class, Viewpoint::NOW).schema)
        };
        let Some(mut schema) = present.or_else(last) else { return Ok(None) };
        let classes = catalog.classes.get(&table).map_or(&[][..], |it| it);
        let attributes = catalog.attributes.get(&table).map_or(&[][..], |it| it);
        let mut steps =
            Vec::from_iter(classes.iter().map(|it| (it.lsn, it.commit, Step::Class(it))));
        steps.extend(attributes.iter().map(|it| (it.lsn, it.commit, Step::Attribute(it))));
        steps.sort_by_key(|(lsn, ..)| *lsn);

        let mut walk = Walk::new(period, catalog, first_schema(&schema, classes, attributes));
        for run in steps.chunk_by(|a, b| a.1 == b.1) {
            for (lsn, commit, step) in run {
                walk.at = (*lsn, *commit);
                match step {
                    Step::Class(write) => walk.class(write),
                    Step::Attribute(write) => walk.attribute(write),
                }
            }
            walk.settle(|| NewFile::Truncate);
        }
        walk.add_truncations_in_place()?;
        let Walk { now, origins, generations, incidents, toasts, .. } = walk;
        if is_dropped {
            schema.columns.clone_from(&now.columns);
        }
        let origins =
            now.columns.into_iter().zip(origins).map(|(column, (added_at, is_computed))| {
                ColumnOrigin { column, added_at, is_computed }
            });
        let with_files =
            |toast| catalog.files_of(period, toast).into_iter().map(move |file| (toast, file));
        let key = schema.primary_key.as_ref();
        Ok(Some(Self {
            layouts: schema.layouts(),
            origins: origins.collect(),
            generations,
            toasts: toasts.into_iter().flat_map(with_files).collect(),
            incidents,
            creation: catalog.creation(table),
            is_dropped,
            first_change: None,
            first_columns: 0,
            has_same_key: key.is_some_and(|key| !catalog.new_indexes.contains(&key.index)),
            schema,
        }))
    }

    /// Notes a change by a subject.
    pub fn note_change(&mut self, lsn: Lsn, commit: Commit) {
        if self.first_change.is_none_or(|(first, _)| lsn < first) {
            self.first_change = Some((lsn, commit));
            self.first_columns = self.origins.partition_point(|origin| origin.added_at < lsn);
        }
    }

    /// The generation that a change to `file` at `lsn` belongs to, unless the file was not the table's then.
    #[inline]
    pub fn generation_at(&self, file: RelFileNode, lsn: Lsn) -> Option<usize> {
        let last = self.generations.partition_point(|it| it.from < lsn).checked_sub(1)?;
        (self.generations[last].file == file).then_some(last)
    }

    /// Whether every row has a known value for the column, and can be restored with that.
    pub fn always_has(&self, position: usize) -> bool {
        let origin = &self.origins[position];
        let is_known =
            origin.column.missing.is_some() || !self.schema.columns[position].is_not_null;
        position < self.first_columns || (is_known && !origin.is_computed)
    }

    /// The primary key's columns, if every row has had them.
    pub fn key(&self) -> Option<&[usize]> {
        let key = &self.schema.primary_key.as_ref()?.positions;
        key.iter().all(|&position| self.always_has(position)).then_some(key)
    }

    /// The columns that tell the rows apart where there is no key.
    pub fn content(&self) -> impl Iterator<Item = usize> {
        self.schema.stored_columns().filter(|&position| self.always_has(position))
    }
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

/// Takes a table through the writes to its rows in the catalog.
struct Walk<'w, 'p> {
    period: &'w Period<'p>,
    catalog: &'w CatalogHistory,
    at: (Lsn, Commit),
    /// The table when it was last compared, and now.
    base: TableSchema,
    now: TableSchema,
    /// The columns that have had a write since `base` which `ALTER COLUMN … TYPE` could have made.
    retyped: Vec<usize>,
    /// For each column, `added_at` and `is_computed`.
    origins: Vec<(Lsn, bool)>,
    generations: Vec<Generation>,
    /// For each generation, the transaction that began it.
    makers: Vec<Option<Commit>>,
    toasts: Vec<Oid>,
    incidents: Vec<Incident>,
}

impl<'w, 'p> Walk<'w, 'p> {
    fn new(period: &'w Period<'p>, catalog: &'w CatalogHistory, first: TableSchema) -> Self {
        let created = catalog.classes.get(&first.oid).and_then(|it| it.first());
        let created = created.filter(|write| write.old.is_none());
        let from = created.map_or(Lsn(0), |write| write.lsn);
        let is_logged = first.is_logged;
        let generation = |file| Generation { file, from, is_emptied: false, is_logged };
        Self {
            period,
            catalog,
            at: (Lsn(0), Commit::OWN),
            retyped: vec![],
            origins: vec![(Lsn(0), false); first.columns.len()],
            generations: Vec::from_iter(first.file.map(generation)),
            makers: vec![created.map(|write| write.commit)],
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
        // The expression is in another catalog. Only whether it changes matters, so its LSN takes its place.
        column.default = match column.has_default && !earlier.is_some_and(|it| it.has_default) {
            true => Some(write.lsn.to_string().into()),
            false => earlier.and_then(|it| it.default.clone()),
        };
        if write.old.as_ref().is_some_and(|old| old.untyped_part == new.untyped_part) {
            self.retyped.push(position);
        }
        match self.now.columns.get_mut(position) {
            Some(known) => *known = column,
            None => {
                self.now.columns.push(column);
                self.origins.push((write.lsn, false));
            }
        }
    }

    fn class(&mut self, write: &Write<Class>) {
        let Some(class) = &write.new else {
            let (lsn, commit) = self.at;
            let differences = diff(&self.now, None, || NewFile::Truncate).into_iter();
            return self.incidents.extend(differences.map(|it| Incident {
                difference: it,
                lsn,
                commit,
            }));
        };
        apply(&mut self.now, class);
        self.toasts.extend(class.toast.filter(|toast| !self.toasts.contains(toast)));
        if let Some(file) = class.file.filter(|_| self.now.file != self.base.file) {
            let how = self.explain(class, file);
            self.generations.push(Generation {
                file,
                from: write.lsn,
                is_emptied: how == NewFile::Truncate,
                is_logged: class.is_logged(),
            });
            self.makers.push(Some(write.commit));
            self.settle(|| how);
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
        let (lsn, commit) = self.at;
        let is_new = self.catalog.creation(self.now.oid) == Some(commit);
        for difference in diff(&self.base, Some(&self.now), new_file) {
            if let Difference::ColumnFilled(position) = difference {
                self.origins[position].1 = true;
            }
            // A partition is created as a table, and then attached.
            if !(is_new && difference == Difference::Reparented) {
                self.incidents.push(Incident { difference, lsn, commit });
            }
        }
        self.base.clone_from(&self.now);
        self.retyped.clear();
    }

    /// A `TRUNCATE` keeps the file if the same transaction has made that.
    fn add_truncations_in_place(&mut self) -> Result<()> {
        for &(lsn, writer, file) in &self.period.landmarks.emptied {
            let after = self.generations.partition_point(|it| it.from < lsn);
            if let Some(last) = after.checked_sub(1)
                && self.generations[last].file == self.period.moved(file, lsn)
                && let Some(commit) = self.period.commit_of(writer)?
                && self.makers[last] == Some(commit)
            {
                let emptied = Generation { from: lsn, is_emptied: true, ..self.generations[last] };
                self.generations.insert(after, emptied);
                self.makers.insert(after, Some(commit));
                self.incidents.push(Incident { difference: Difference::Truncated, lsn, commit });
            }
        }
        self.incidents.sort_by_key(|incident| incident.lsn);
        Ok(())
    }
}
