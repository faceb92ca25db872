//! The script that reverses a pending transaction, a statement to a row.

use super::{slot_argument, xid_argument};
use crate::error::Result;
use crate::pg::call::{Call, Field};

pub fn undo(call: &Call) -> Result<()> {
    let (slot, xid) = (slot_argument(call)?, xid_argument(call)?);
    slot.require_this_database()?;
    let mut rows = call.rows()?;
    crate::undo::script(&slot, xid, &mut |statement| rows.push(&[Field::Bytes(statement)]))
}
