//! The changes that are due, for a client that polls.

use walgate_core::error::{Error, Result};
use walgate_core::store::consumer;

use super::arguments::{options_argument, slot_argument};
use crate::decoder::reading::Poll;
use crate::pg::call::{Call, Field};
use crate::pg::slot::Slot;

pub fn get_changes(call: &Call) -> Result<()> {
    poll(call, Poll { consumes: true, takes_binary: false })
}

pub fn peek_changes(call: &Call) -> Result<()> {
    poll(call, Poll { consumes: false, takes_binary: false })
}

pub fn get_binary_changes(call: &Call) -> Result<()> {
    poll(call, Poll { consumes: true, takes_binary: true })
}

pub fn peek_binary_changes(call: &Call) -> Result<()> {
    poll(call, Poll { consumes: false, takes_binary: true })
}

fn poll(call: &Call, poll: Poll) -> Result<()> {
    let slot = slot_argument(call)?;
    let options = options_argument(call)?;
    let mut rows = call.rows()?;
    if poll.consumes {
        mark_consumer(&slot)?;
    }
    poll.run(&slot, &options, &mut |lsn, xid, data| {
        rows.push(&[Field::Lsn(lsn), Field::Xid(xid), Field::Bytes(data)])
    })
}

/// A call that is refused for `keep` must leave no mark, or a declared `keep` would never take effect.
fn mark_consumer(slot: &Slot) -> Result<()> {
    slot.require_this_database()?;
    if slot.options_for(&[])?.has_keep() {
        return Err(Error::KeptSlot(slot.name().into()));
    }
    consumer::mark(slot.directory())
}
