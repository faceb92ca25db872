//! The pins that a reader would find in the WAL that it has yet to read.
//!
//! A column that was created, and then renamed or dropped, shows in no present catalog. A list that
//! replaces another must know of it, or it would let that column into the pending rows.

use std::cell::RefCell;
use std::rc::Rc;

use walgate_core::error::Result;
use walgate_core::filter::Filter;
use walgate_core::store;
use walgate_core::store::pins::PinJournal;
use walgate_core::store::state::State;

use super::reading;
use super::sampler::Sampler;
use super::writer::Observer;
use crate::pg::catalog::Catalog;
use crate::pg::internals::required::record::Record;
use crate::pg::slot::{HeldSlot, Slot};
use crate::rows::Renames;

/// The slot's journal of pins, as it would be after a reader with `filter` had read all that is pending.
pub fn look_ahead(catalog: Catalog, slot: &Slot, filter: Filter) -> Result<PinJournal> {
    let (sampler, mut found) = (Rc::new(RefCell::new(Sampler::default())), None);
    HeldSlot::with_copy(slot, true, |copy, directory| {
        store::copy(slot.directory(), &directory)?;
        let (stored, journal) = (State::read(&directory)?.pins, PinJournal::open(&directory)?);
        let stage = (filter, Some(Renames::new(stored, Some(journal), vec![]).without_warnings()));
        let observer = Box::new(Sampled(Rc::clone(&sampler)));
        reading::read_copy(catalog, (slot, copy), observer, stage, |record| {
            sampler.borrow_mut().note(record);
            false
        })?;
        found = Some(PinJournal::open(&directory)?);
        Ok(())
    })?;
    found.map_or_else(|| PinJournal::open(slot.directory()), Ok)
}

/// The row stage does the work, so this only chooses what it is shown.
struct Sampled(Rc<RefCell<Sampler>>);

impl Observer for Sampled {
    fn wants(&mut self, record: Record) -> bool {
        self.0.borrow_mut().wants(record)
    }
}
