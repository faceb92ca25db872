//! `snapshot` and `backfill`: a table's existing rows, for a consumer.

use walgate_core::error::Result;

use super::arguments::slot_argument;
use crate::load;
use crate::pg::call::{Call, Field, Procedure};

pub fn snapshot(call: &Call) -> Result<()> {
    let (slot, table, mut rows) = (slot_argument(call)?, call.table(1, "table")?, call.rows()?);
    load::snapshot(call.catalog(), &slot, table, &mut |record| rows.push(&[Field::Bytes(record)]))
}

pub fn backfill(call: Call) -> Result<()> {
    let (slot, table) = (slot_argument(&call)?, call.table(1, "table")?);
    Procedure::run(call, |procedure| load::backfill(procedure, &slot, table))
}
