//! The rows of `walgate.pending`.

use walgate_core::error::Result;

use super::arguments::slot_argument;
use crate::past;
use crate::pg::call::{Call, Field};

pub fn pending(call: &Call) -> Result<()> {
    let slot = slot_argument(call)?;
    let mut rows = call.rows()?;
    past::pending::for_each(call.catalog(), &slot, |transaction| {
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
        Ok(())
    })
}
