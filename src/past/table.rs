//! One table through the migrations of a period.
//!
//! The server never changes a stored row in place, and a dropped column keeps its layout. So today's
//! columns can read a row from any earlier time, unless a rewrite has converted one of them.

use std::collections::BTreeMap;
use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, RelFileNode};
use walgate_core::schema::{Column, TableSchema};
use walgate_core::wal::tuple::Layout;

use super::catalog::{CatalogHistory, Viewpoint};
use super::commits::Commit;
use super::period::Period;
use super::walk::Walk;
pub use super::walk::{ColumnName, Detour, Generation, Incident};

/// Where a column comes from.
#[derive(Clone)]
pub struct ColumnOrigin {
    /// With the missing value that it has had at any time, which a rewrite clears from the catalog.
    pub column: Column,
    pub added_at: Lsn,
    /// Whether a rewrite gave each older row a value of its own.
    pub is_computed: bool,
    pub names: Vec<ColumnName>,
}

#[derive(Clone)]
pub struct TableHistory {
    /// As it is now or, if it has been dropped, as it was last.
    pub schema: TableSchema,
    pub layouts: Vec<Layout>,
    pub origins: Vec<ColumnOrigin>,
    /// Without those of its detours.
    pub generations: Vec<Generation>,
    pub detours: Vec<Detour>,
    /// Where its last generation ends, if this is only an era of the table.
    pub until: Lsn,
    /// By each rewrite or return, the columns of the rows in the file that it left.
    pub departures: Rc<BTreeMap<Lsn, Vec<Column>>>,
    /// Its files and its TOAST tables' that stay only until the calling transaction commits.
    pub dropped_by_caller: Vec<RelFileNode>,
    /// The first detour in which a subject changed rows, unless the caller's rescue is ending it.
    pub changed_detour: Option<usize>,
    /// Each TOAST table that it has had, with each of that one's files.
    pub toasts: Vec<(Oid, RelFileNode)>,
    pub incidents: Vec<Incident>,
    /// If that is a rescue, it brought the table back from before the period, with its rows.
    pub creation: Option<Commit>,
    pub is_dropped: bool,
    /// The first change by a subject, and that one's commit.
    pub first_change: Option<(Lsn, Commit)>,
    /// How many columns it had then.
    pub first_columns: usize,
    /// Whether it has had its primary key throughout.
    pub has_same_key: bool,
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
        let Walk {
            now, origins, names, departures, generations, detours, incidents, toasts, ..
        } = Walk::through(period, catalog, &schema)?;
        if is_dropped {
            schema.columns.clone_from(&now.columns);
        }
        let origins = now.columns.into_iter().zip(origins).zip(names).map(
            |((column, (added_at, is_computed)), names)| ColumnOrigin {
                column,
                added_at,
                is_computed,
                names,
            },
        );
        let with_files =
            |toast| catalog.files_of(period, toast).into_iter().map(move |file| (toast, file));
        let key = schema.primary_key.as_ref();
        Ok(Some(Self {
            layouts: schema.layouts(),
            origins: origins.collect(),
            generations,
            detours,
            changed_detour: None,
            until: Lsn(u64::MAX),
            departures: Rc::new(departures),
            dropped_by_caller: toasts
                .iter()
                .chain([&table])
                .flat_map(|&it| catalog.files_left_by_caller(it))
                .collect(),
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
        (self.generations[last].file == file && lsn < self.until).then_some(last)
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
