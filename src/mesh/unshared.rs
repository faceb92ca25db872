//! The changes that an apply worker makes itself, because their sender does not share the table.
//!
//! No version orders them. So the link stops where one would be dropped.

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, Hop};
use walgate_core::model::Oid;
use walgate_core::user_text::quoted;

use super::continuity;
use crate::pg::catalog::Catalog;

/// For each table, how many of a transaction's updates have found their rows, and how many must.
#[derive(Default)]
pub struct Updates {
    made: FxHashMap<Oid, u64>,
    expected: FxHashMap<Oid, u64>,
}

impl Updates {
    pub fn count(&mut self, table: Oid) {
        *self.made.entry(table).or_default() += 1;
    }

    pub fn expect(&mut self, table: Oid, count: u64) {
        self.expected.insert(table, count);
    }

    /// An apply worker drops an update whose row it does not find, and no trigger sees that.
    #[inline]
    pub fn check(&self, catalog: Catalog, path: &[Hop]) -> Result<()> {
        let (Some(first), Some(last)) = (path.first(), path.last()) else { return Ok(()) };
        for (&table, &count) in &self.expected {
            if self.made.get(&table).is_some_and(|&made| made >= count) {
                continue;
            }
            let is_shared = catalog.trigger_writer(table, mesh::SHARED_TRIGGER).is_some();
            if is_shared && continuity::is_mended_through(catalog, last.lsn)? {
                continue;
            }
            let name = catalog.table_name(table).map(|it| it.to_string()).unwrap_or_default();
            return Err(Error::mesh(
                format!(
                    "node {} has updated a row of table {name} that this one has changed or lacks, and did not share the table",
                    quoted(&first.node)
                ),
                Some("The update would be dropped, and the nodes would differ.".into()),
                &format!(
                    "Share the table on every node, which needs a primary key, and run {}.",
                    continuity::mend_call(catalog, "")
                ),
            ));
        }
        Ok(())
    }
}
