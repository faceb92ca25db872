//! The table that is to be loaded, and the slot's view of it.

use walgate_core::error::{Error, Result};
use walgate_core::filter::Filter;
use walgate_core::model::Oid;
use walgate_core::options::Setting;
use walgate_core::schema::TableSchema;
use walgate_core::store::state::State;
use walgate_core::user_text;

use crate::decoder::pins;
use crate::pg::catalog::Catalog;
use crate::pg::internals::fast;
use crate::pg::slot::{Slot, wal};
use crate::rows::{Needs, Position, Renames, RowStage};

/// Locks the table, checks that the caller may read all of it, and returns the logged tables that store
/// its rows: itself, or its partitions. Those are not locked yet.
pub fn leaves(catalog: Catalog, table: Oid) -> Result<Vec<(Oid, TableSchema)>> {
    catalog.lock_for_reading(table);
    let Some(schema) = catalog.streamed_schema(table) else {
        let name = catalog
            .table_name(table)
            .map_or(table.to_string(), |name| user_text::from_bytes(&name.table));
        return Err(Error::InvalidArgument {
            name: "table",
            value: name,
            hint: "Give one of your logged tables. A stream has no other.",
        });
    };
    catalog.require_select(table)?;
    if schema.file.is_some() {
        return Ok(vec![(table, schema)]);
    }
    let partitions = catalog
        .descendants(table)
        .into_iter()
        .filter_map(|oid| Some((oid, catalog.streamed_schema(oid)?)));
    Ok(partitions.filter(|(_, schema)| schema.file.is_some()).collect())
}

/// The row stage that a reader would have at the end of the WAL. `filter` is what `settings` give.
pub fn stage<'a>(
    catalog: Catalog,
    slot: &Slot,
    settings: impl Iterator<Item = &'a Setting>,
    filter: Filter,
) -> Result<(RowStage, Position)> {
    let tables = &filter.tables;
    let journal = tables.has_pins().then(|| pins::at_end(catalog, slot, settings)).transpose()?;
    let State { pins, rulings, .. } = State::read(slot.directory())?;
    let renames = (tables.has_lists() || tables.partition_root)
        .then(|| Renames::new(pins, rulings, journal, vec![]).without_warnings());
    let needs = Needs {
        rows: true,
        publications: false,
        defaults: false,
        invalidations: false,
        fast_paths: fast::is_enabled(),
    };
    let (mut stage, at) = (
        RowStage::new(filter, renames, needs),
        Position { lsn: wal::next_record(), restart_lsn: slot.restart_lsn() },
    );
    stage.catch_up(catalog, at, None)?;
    Ok((stage, at))
}
