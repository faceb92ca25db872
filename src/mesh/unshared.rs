//! The changes that an apply worker makes itself, because their sender does not share the table.
//!
//! No version orders them. So the link stops where one would be dropped, or applied twice.

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, COPIED, Hop};
use walgate_core::model::{Oid, TableName};
use walgate_core::user_text::quoted;

use super::{continuity, versions};
use crate::pg::backend::note;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::membership;
use crate::pg::mesh::own_table::{OwnTable, OwnValue};

/// The places of the columns of `arrivals`.
const TIME: usize = 0;
const LSN: usize = 1;
const RELATION: usize = 2;
const SENDER: usize = 3;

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

/// For a transaction that announces its changes to `table`. Every route announces the same ones.
pub fn require_one_route(
    catalog: Catalog,
    (table, name): (Oid, &TableName),
    header: &mesh::Header,
) -> Result<()> {
    let (Some(first), Some(last)) = (header.path.first(), header.path.last()) else {
        return Ok(());
    };
    if first.time == COPIED || !membership::has_several_subscriptions(catalog, table) {
        return Ok(());
    }
    // The table is missing until the extension has been updated.
    let Ok(arrivals) = OwnTable::open(catalog, mesh::ARRIVALS) else { return Ok(()) };
    versions::take_turn(catalog)?;
    let (lsn, sender) = (first.lsn.0.cast_signed(), note::shown(&last.node));
    let mut is_repeated = false;
    arrivals.scan(Some(("arrivals_commit_time", TIME, first.time.0)), |row| {
        is_repeated |= row.word(LSN) == Some(lsn)
            && row.word(RELATION) == Some(table.into())
            && row.bytes(SENDER).is_some_and(|it| it != sender);
        Ok(())
    })?;
    if is_repeated {
        let literal = |text: &str| format!("'{}'", text.replace('\'', "''"));
        return Err(Error::mesh(
            format!(
                "the changes of node {} to table {name}, which is not shared, arrive by two routes",
                quoted(&first.node)
            ),
            Some("They would be applied twice.".into()),
            &format!(
                "On node {}, cut this route with SELECT walgate.configure({}, 'exclude-nodes', {}).",
                quoted(&last.node),
                literal(&header.slot),
                literal(&first.node)
            ),
        ));
    }
    arrivals.insert(&[
        OwnValue::Word(first.time.0),
        OwnValue::Word(lsn),
        OwnValue::Word(table.into()),
        OwnValue::Bytes(&sender),
    ])
}
