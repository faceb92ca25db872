//! The tables that WAL records are about, by the names that they have now.

use rustc_hash::FxHashMap;
use walgate_core::alerts::Target;
use walgate_core::limits::Lineage;

use crate::pg::catalog::Catalog;
use crate::rows::survey::{self, repacked_table};

pub struct TableNames<'a> {
    catalog: Catalog<'a>,
    known: FxHashMap<Target, Option<Lineage>>,
}

impl<'a> TableNames<'a> {
    pub fn new(catalog: Catalog<'a>) -> Self {
        Self { catalog, known: FxHashMap::default() }
    }

    /// `None` if no limit counts its rows.
    pub fn of(&mut self, target: Target) -> Option<&Lineage> {
        let catalog = self.catalog;
        let look_up = || {
            let table = match target {
                Target::File(file) => catalog.table_with_file(file)?,
                Target::Table(table) => table,
            };
            let name = catalog
                .last_table_name(table)
                .filter(|it| repacked_table(catalog, it).is_none())?;
            Some(survey::names_in_lineage(catalog, table, name))
        };
        self.known.entry(target).or_insert_with(look_up).as_ref()
    }
}
