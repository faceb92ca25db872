//! The script that reverses a pending transaction, a statement to a row.

use walgate_core::error::Result;

use super::arguments::{slot_argument, xid_argument};
use crate::pg::call::{Call, Field};
use crate::rescue::undo::script;

pub fn undo(call: &Call) -> Result<()> {
    let (slot, xid) = (slot_argument(call)?, xid_argument(call)?);
    slot.require_this_database()?;
    let mut rows = call.rows()?;
    script(call.catalog(), &slot, xid, &mut |statement| rows.push(&[Field::Bytes(statement)]))
}
