//! Slots that stand for one of another server, whose stored state has stayed there.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::store::configured::{ConfiguredSlots, Entry};
use walgate_core::store::consumer;
use walgate_core::store::creation::Creation;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::state::{Decision, State};

use super::found::Slot;
use super::wal;
use crate::pg::catalog::Catalog;
use crate::pg::decode::compat::is_synchronized;
use crate::pg::decode::context::Context;
use crate::pg::storage::shared_pages;
use crate::pg::xlog::cluster;

/// For the plugin's startup while a slot is being created.
pub fn note_creation(context: Context) -> Result<()> {
    // SAFETY: the flag is set at the server's start.
    let creation = match unsafe { pg_sys::IsBinaryUpgrade } {
        true => Creation::Upgrade,
        false if cluster::timeline() > 1 => Creation::AfterPromotion,
        false => return Ok(()),
    };
    creation.mark(&SlotDirectory::open(&context.slot_name())?)
}

impl Slot {
    /// Fails if it may have had stored options, a pause or a skip elsewhere, until someone has said which it
    /// is to have here.
    pub fn require_own_options(&self, catalog: Catalog) -> Result<()> {
        self.refusal(&State::read(self.directory())?, self.entry(catalog))?.map_or(Ok(()), Err)
    }

    /// For a mask or a ruling that is about to be stored. A standby cannot add to the list, so nothing would
    /// stop a slot that is made anew from sending the values in clear.
    pub fn require_recordable_masks(&self, catalog: Catalog) -> Result<()> {
        if !wal::is_standby()
            || self.is_temporary()
            || self.entry(catalog).is_some_and(|it| it.has_masks)
        {
            return Ok(());
        }
        Err(Error::refusal(
            "55000",
            format!(
                "a mask that is stored for slot \"{}\" on a standby would be lost in a failover",
                self.name()
            ),
            "Declare it in walgate.slot_options, with ALTER DATABASE on the primary or in each server's postgresql.conf. \
             Or first store it for a slot of that name on the primary.",
        ))
    }

    /// Brings its entry in the list that standbys get up to date. An entry that it is refused for stays.
    pub fn record_options(&self, catalog: Catalog) -> Result<()> {
        self.record(catalog, |entry| entry)
    }

    /// Likewise, once someone has said whether it is to be paused here.
    pub fn record_pause(&self, catalog: Catalog) -> Result<()> {
        self.record(catalog, |entry| Entry { is_paused: false, ..entry })
    }

    fn entry(&self, catalog: Catalog) -> Option<Entry> {
        ConfiguredSlots::parse(&shared_pages::read(catalog)).get(self.name())
    }

    fn record(&self, catalog: Catalog, settle: impl FnOnce(Entry) -> Entry) -> Result<()> {
        if wal::is_standby() || self.is_temporary() || !self.is_logical() {
            return Ok(());
        }
        let timeline = cluster::timeline();
        shared_pages::update(catalog, |pages| {
            // The state is read under the list's lock, so that the last writer has the last state.
            let state = State::read(self.directory())?;
            let slots = ConfiguredSlots::parse(pages);
            let old = slots.get(self.name());
            let own = Entry::of(&state, timeline);
            if old == own {
                return Ok(None);
            }
            let settled = old.map(settle);
            let new = if self.refusal(&state, settled)?.is_some() { settled } else { own };
            let was_dropped = |name: &str, entry: Entry| {
                entry.timeline == timeline
                    && matches!(Self::of_any_plugin(name), Err(Error::NoSuchSlot(_)))
            };
            Ok((old != new).then(|| slots.set(self.name(), new, was_dropped)))
        })
    }

    fn refusal(&self, state: &State, entry: Option<Entry>) -> Result<Option<Error>> {
        // One that has been read here is a slot of this server's own, which only shares the name.
        let is_new = || !(self.is_temporary() || consumer::is_marked(self.directory()));
        let lost = entry.filter(|it| it.timeline != cluster::timeline() && is_new());
        Ok(self.lost_options(state, lost)?.or_else(|| self.lost_decision(state, lost?)))
    }

    fn lost_options(&self, state: &State, lost: Option<Entry>) -> Result<Option<Error>> {
        let origin = if state.configured {
            return Ok(None);
        } else if is_synchronized(&self.shared.data) {
            "was synchronized from another server"
        } else if lost.is_some_and(|it| it.has_options) {
            "had stored options before a promotion"
        } else if Creation::Upgrade.is_marked(self.directory()) {
            "was carried over by pg_upgrade"
        } else {
            return Ok(None);
        };
        // A declaration does not show that it masks all that the stored state did.
        let had_masks = lost.is_some_and(|it| it.has_masks);
        let refusal = || Error::UnconfiguredSlot { slot: self.name().into(), origin, had_masks };
        Ok((had_masks || !self.declared()?.is_named).then(refusal))
    }

    fn lost_decision(&self, state: &State, lost: Entry) -> Option<Error> {
        let slot = self.name();
        let is_open = |skip: &Decision| {
            self.is_pending(skip.lsn)
                && state.skipped.iter().chain(&state.approved).all(|it| it.xid != skip.xid)
        };
        if let Some(Decision { xid, .. }) = lost.last_skip.filter(is_open) {
            return Some(Error::refusal(
                "55000",
                format!("slot \"{slot}\" was to skip transaction {xid} before a promotion"),
                &format!(
                    "Repeat any earlier skip that is still pending, and then run SELECT walgate.skip('{slot}', {xid}); \
                     To send it after all, approve it."
                ),
            ));
        }
        (lost.is_paused && !state.paused).then(|| {
            Error::refusal(
                "55000",
                format!("slot \"{slot}\" was paused before a promotion"),
                &format!("Pause it again, or run SELECT walgate.resume('{slot}');"),
            )
        })
    }
}
