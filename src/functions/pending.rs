//! The rows of `walgate.pending`.

use std::ops::ControlFlow;

use walgate_core::error::Result;

use super::arguments::slot_argument;
use crate::pg::call::{Call, Field};
use crate::rescue;

pub fn pending(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let mut rows = call.rows()?;
    rescue::pending::for_each(call.catalog(), &slot, |transaction| {
        for (table, counts) in &transaction.tables {
            rows.push(&[
                Field::Xid(transaction.xid),
                Field::Lsn(transaction.lsn),
                Field::Time(transaction.time),
                transaction.origin.as_deref().map_or(Field::Null, Field::Bytes),
                Field::Table(table),
                Field::Count(counts.inserts),
                Field::Count(counts.updates),
                Field::Count(counts.deletes),
                Field::Boolean(counts.truncates > 0),
            ])?;
        }
        Ok(ControlFlow::Continue(()))
    })
}
