//! Slots that stand for one of another server, whose stored options have stayed there.

use walgate_core::error::{Error, Result};
use walgate_core::store::configured::{ConfiguredSlots, Entry};
use walgate_core::store::consumer;
use walgate_core::store::state::State;

use super::found::Slot;
use super::wal;
use crate::pg::catalog::Catalog;
use crate::pg::decode::compat::is_synchronized;
use crate::pg::storage::shared_pages;
use crate::pg::xlog::cluster;

impl Slot {
    /// Fails if it may have had stored options elsewhere, until someone has said which it is to have here.
    pub fn require_own_options(&self, catalog: Catalog) -> Result<()> {
        let entry = ConfiguredSlots::parse(&shared_pages::read(catalog)).get(self.name());
        self.refusal(&State::read(self.directory())?, entry)?.map_or(Ok(()), Err)
    }

    /// Brings its entry in the list that standbys get up to date. An entry that it is refused for stays.
    pub fn record_options(&self, catalog: Catalog) -> Result<()> {
        if wal::is_standby() || self.is_temporary() || !self.is_logical() {
            return Ok(());
        }
        let timeline = cluster::timeline();
        shared_pages::update(catalog, |pages| {
            // The state is read under the list's lock, so that the last writer has the last state.
            let state = State::read(self.directory())?;
            let slots = ConfiguredSlots::parse(pages);
            let old = slots.get(self.name());
            let new = Entry::of(&state, timeline);
            if old == new || self.refusal(&state, old)?.is_some() {
                return Ok(None);
            }
            let was_dropped = |name: &str, entry: Entry| {
                entry.timeline == timeline
                    && matches!(Self::of_any_plugin(name), Err(Error::NoSuchSlot(_)))
            };
            Ok(Some(slots.set(self.name(), new, was_dropped)))
        })
    }

    fn refusal(&self, state: &State, entry: Option<Entry>) -> Result<Option<Error>> {
        let is_synchronized = is_synchronized(&self.shared.data);
        // One that has been read here is a slot of this server's own, which only shares the name.
        let is_new = || !(self.is_temporary() || consumer::is_marked(self.directory()));
        let lost = entry.filter(|it| it.timeline != cluster::timeline() && is_new());
        if state.configured || !(is_synchronized || lost.is_some()) {
            return Ok(None);
        }
        // A declaration does not show that it masks all that the stored state did.
        let had_masks = lost.is_some_and(|it| it.has_masks);
        let refusal =
            || Error::UnconfiguredSlot { slot: self.name().into(), is_synchronized, had_masks };
        Ok((had_masks || !self.declared()?.is_named).then(refusal))
    }
}
