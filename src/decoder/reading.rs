//! Runs a stream from one of walgate's SQL functions.

use std::cell::Cell;

use walgate_core::error::{Error, Result};
use walgate_core::options::Setting;
use walgate_core::store;

use super::stream::Decoder;
use crate::gate;
use crate::pg::slot::reading::{Purpose, Reading, RecordSink};
use crate::pg::slot::{HeldSlot, Slot};

const IN_USE: &str = "55006";

/// A reading of what is due, which ends at the first hold.
pub struct Poll {
    pub consumes: bool,
    pub takes_binary: bool,
}

impl Poll {
    pub fn run(&self, slot: &Slot, options: &[Setting], sink: RecordSink) -> Result<()> {
        let has_started = Cell::new(false);
        let mut read = |held: &HeldSlot| {
            has_started.set(true);
            if self.consumes && slot.options_for(&[])?.has_keep() {
                return Err(Error::KeptSlot(slot.name().into()));
            }
            Reading::with((held, slot.name()), Purpose::Poll, options, |reading| {
                if reading.is_binary() && !self.takes_binary {
                    return Err(Error::BinaryOutput(slot.name().into()));
                }
                // A refused call must not record that the slot has had a consumer, or a declared `keep`
                // would never take effect.
                if self.consumes {
                    store::consumer::mark(slot.directory())?;
                }
                let is_halted = || reading.state(Decoder::is_halted);
                let end = reading.run(sink, |end| slot.may_send_through(end), is_halted)?;
                // Before the stream is shut down, as in the server's functions.
                if self.consumes {
                    held.confirm(end);
                    gate::publish_client_options(slot.directory(), options);
                }
                Ok(())
            })
        };
        if self.consumes || slot.reader().is_none() {
            match HeldSlot::with_slot(slot, &mut read) {
                // Another process has taken the slot since it was seen to be free.
                Err(error)
                    if error.sqlstate() == IN_USE && !self.consumes && !has_started.get() => {}
                result => return result,
            }
        }
        HeldSlot::with_copy(slot, false, |copy, directory| {
            store::copy(slot.directory(), &directory)?;
            read(copy)
        })
    }
}
