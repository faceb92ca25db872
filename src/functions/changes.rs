//! The changes that are due, for a client that polls.

use walgate_core::error::Result;

use super::arguments::{options_argument, slot_argument};
use crate::decoder::reading::Poll;
use crate::pg::call::{Call, Field};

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
    poll.run(&slot, &options, &mut |lsn, xid, data| {
        rows.push(&[Field::Lsn(lsn), Field::Xid(xid), Field::Bytes(data)])
    })
}
