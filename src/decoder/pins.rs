//! The pins that a reader would find in the WAL that it has yet to read.
//!
//! A column that was created, and then renamed or dropped, shows in no present catalog. A list that
//! replaces another must know of it, or it would let that column into the pending rows.

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::model::Lsn;
use walgate_core::options::{Options, Setting};
use walgate_core::store;
use walgate_core::store::pins::PinJournal;
use walgate_core::store::state::State;

use super::sampler::Sampler;
use super::stream::Decoder;
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::decode::state;
use crate::pg::internals::required::record::RawRecord;
use crate::pg::slot::reading::{Purpose, Reading};
use crate::pg::slot::{HeldSlot, Slot, wal};
use crate::rows::{Position, Renames};

/// A position after all that has been written or stored so far.
pub fn end(slot: &Slot) -> Position {
    Position { lsn: Lsn(wal::next_record().0 + 1), restart_lsn: slot.restart_lsn() }
}

/// The slot's journal of pins, as it would be after a reader with these options had read all that is
/// pending. It is read-only.
pub fn at_end<'a>(
    catalog: Catalog,
    slot: &Slot,
    settings: impl Iterator<Item = &'a Setting>,
) -> Result<PinJournal> {
    let filter = Options::parse(settings.filter(|it| it.pins_columns()), &ServerLiterals)?.filter;
    let journal = match filter.tables.has_pins() && slot.require_valid().is_ok() {
        true => look_ahead(catalog, slot, filter)?,
        false => PinJournal::open(slot.directory())?,
    };
    Ok(journal.read_only())
}

fn look_ahead(catalog: Catalog, slot: &Slot, filter: Filter) -> Result<PinJournal> {
    let mut found = None;
    HeldSlot::with_copy(slot, true, |copy, directory| {
        store::copy(slot.directory(), &directory)?;
        let State { pins, rulings, .. } = State::read(&directory)?;
        let journal = Some(PinJournal::open(&directory)?);
        let renames = Renames::new(pins, rulings, journal, vec![]).without_warnings();
        let sampler = Rc::new(RefCell::new(Sampler::default()));
        wal::flush();
        Reading::with((copy, slot.name()), Purpose::Inspect, &[], |reading| {
            let context = reading.context();
            let shared = Rc::clone(&sampler);
            state::attach(
                context,
                Decoder::for_sampling(context, catalog, shared, filter, renames)?,
            );
            let after_record = || {
                sampler.borrow_mut().note(RawRecord::current(context));
                Ok(false)
            };
            reading.run(&mut |_, _, _| Ok(()), |_| true, after_record)
        })?;
        found = Some(PinJournal::open(&directory)?);
        Ok(())
    })?;
    found.map_or_else(|| PinJournal::open(slot.directory()), Ok)
}
