//! Runs a stream from one of walgate's SQL functions.

use std::cell::Cell;

use walgate_core::error::{Error, Result};
use walgate_core::filter::Filter;
use walgate_core::model::Lsn;
use walgate_core::options::Setting;
use walgate_core::store;

use super::stream::Decoder;
use super::writer::Observer;
use crate::gate;
use crate::pg::catalog::Catalog;
use crate::pg::decode::state;
use crate::pg::internals::required::record::Record;
use crate::pg::slot::reading::{Purpose, Reading, RecordSink};
use crate::pg::slot::{HeldSlot, Slot, wal};
use crate::rows::Renames;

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
            if self.consumes && slot.state_in_force()?.has_keep() {
                return Err(Error::KeptSlot(slot.name().into()));
            }
            Reading::with((held, slot.name()), Purpose::Poll, options, |reading| {
                if reading.is_binary() && !self.takes_binary {
                    return Err(Error::BinaryOutput(slot.name().into()));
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

/// The part of the WAL in which a slot's pending transactions commit.
#[derive(Clone, Copy)]
pub struct Extent {
    /// Where the reading started.
    pub restart: Lsn,
    pub confirmed: Lsn,
    pub end: Lsn,
}

/// Shows `observer` the slot's pending transactions, until `is_done` says so after a WAL record. The
/// slot itself is left alone, and its WAL stays until `then` has run.
pub fn observe(
    catalog: Catalog,
    slot: &Slot,
    observer: Box<dyn Observer>,
    is_done: impl FnMut(Record) -> bool,
    then: impl FnOnce(Extent) -> Result<()>,
) -> Result<()> {
    HeldSlot::with_copy(slot, true, |copy, _| {
        then(read_copy(
            catalog,
            (slot, copy),
            observer,
            (Filter { keeps_authors: true, ..Filter::default() }, None),
            is_done,
        )?)
    })
}

/// `stage` is the filter that comes before the observer, with what follows its names.
pub(super) fn read_copy(
    catalog: Catalog,
    (slot, copy): (&Slot, &HeldSlot),
    observer: Box<dyn Observer>,
    stage: (Filter, Option<Renames>),
    mut is_done: impl FnMut(Record) -> bool,
) -> Result<Extent> {
    wal::flush();
    Reading::with((copy, slot.name()), Purpose::Inspect, &[], |reading| {
        let context = reading.context();
        state::attach(context, Decoder::for_observer(context, catalog, observer, stage)?);
        let end = reading.run(
            &mut |_, _, _| Ok(()),
            |_| true,
            || Ok(is_done(Record::current(context))),
        )?;
        Ok(Extent { restart: context.restart_lsn(), confirmed: context.confirmed_lsn(), end })
    })
}
