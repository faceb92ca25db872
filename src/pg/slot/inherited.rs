//! Slots that may stand for one of another server, whose stored options have stayed there.

use walgate_core::error::{Error, Result};
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::state::State;
use walgate_core::store::{consumer, native};

use super::found::Slot;
use super::wal;
use crate::pg::catalog::Catalog;
use crate::pg::decode::compat::is_synchronized;
use crate::pg::xlog::cluster;

fn has_been_promoted() -> bool {
    cluster::timelines().len() > 1
}

/// For a slot that is being created, which a failure must not stop.
pub fn note_creation(slot: &str) {
    if !(wal::is_standby() || has_been_promoted()) {
        SlotDirectory::open(slot).and_then(|directory| native::mark(&directory)).ok();
    }
}

impl Slot {
    /// Fails unless someone has said which options it is to have on this server, or it cannot have had any.
    pub fn require_own_options(&self, catalog: Catalog) -> Result<()> {
        let (name, directory) = (self.name(), self.directory());
        let is_synchronized = is_synchronized(&self.shared.data);
        let may_be_made_anew = || {
            // A subscription makes a slot of this name for each table that it copies.
            let is_for_copying = name.starts_with("pg_") && name.contains("_sync_");
            let has_lived_here = native::is_marked(directory) || consumer::is_marked(directory);
            !(has_lived_here || self.is_temporary() || is_for_copying)
                && catalog.has_extension(c"walgate")
                && has_been_promoted()
        };
        if !(is_synchronized || may_be_made_anew())
            || State::read(directory)?.configured
            || self.declared()?.is_named
        {
            return Ok(());
        }
        Err(Error::UnconfiguredSlot { slot: name.into(), is_synchronized })
    }
}
