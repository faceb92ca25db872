//! Creating and dropping the physical slot, and moving a slot without decoding it.

use pgrx::pg_sys::{self, ReplicationSlot};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Xid, precedes};
use walgate_core::retention::settings::SLOT;
use walgate_core::store::directory::{self, SlotDirectory};
use walgate_core::store::state::State;

use super::found::Slot;
use super::{compat, held};
use crate::pg::backend::strings::c_string;
use crate::pg::backend::{library, transaction};
use crate::pg::internals::layout;
use crate::pg::internals::required::spinlock::spinlocked;

pub fn has_spare_slot() -> Result<bool> {
    let slots = directory::names()?.into_iter().filter(|name| !name.ends_with(".tmp")).count();
    // SAFETY: the setting is fixed when the server starts.
    Ok(slots < unsafe { pg_sys::max_replication_slots } as usize)
}

/// The slot holds no WAL until it is moved. It is ephemeral until it bears walgate's name, so no crash
/// leaves one that would be taken for somebody else's.
pub fn create_physical() -> Result<()> {
    let name = c_string(SLOT.as_bytes());
    // SAFETY: this process has the slot that it creates, and a name is longer than the library's.
    held::releasing(|| unsafe {
        pg_sys::CheckSlotRequirements();
        let slot = compat::create_ephemeral(&name, false);
        layout::check_slot(slot, &name)?;
        let mut plugin = (*slot).data.plugin;
        plugin.data.iter_mut().zip(library::OWN_NAME.bytes()).for_each(|(to, it)| *to = it as _);
        spinlocked(&raw mut (*slot).mutex, || (*slot).data.plugin = plugin);
        pg_sys::ReplicationSlotPersist();
        Ok(())
    })
    .inspect_err(|_| directory::remove_unfinished_directory(SLOT))
}

pub fn drop_physical(slot: &Slot) -> Result<()> {
    held::releasing(|| {
        slot.directory().require_not_dropped()?;
        // SAFETY: this process has no slot, and the server only reads the name.
        unsafe { pg_sys::ReplicationSlotDrop(c_string(slot.name().as_bytes()).as_ptr(), true) };
        Ok(())
    })
}

/// Moves the physical slot either way, and makes it valid again if the server has invalidated it.
/// A checkpoint that is ending may still remove the WAL at `target`.
pub fn move_physical(slot: &Slot, target: Lsn) -> Result<()> {
    change(slot, |slot| {
        slot.data.restart_lsn = target.0;
        compat::make_valid(&mut slot.data);
    })
}

/// Moves a logical slot forward to a record, whatever is open there. Those transactions can no longer be
/// decoded. `oldest_running` is from a list of running transactions before `target`, so no snapshot that
/// the server builds or restores from there on needs an earlier catalog row.
pub fn cut_logical(slot: &Slot, target: Lsn, oldest_running: Option<Xid>) -> Result<()> {
    change(slot, |slot| {
        if compat::is_invalidated(&slot.data) {
            return;
        }
        slot.data.restart_lsn = slot.data.restart_lsn.max(target.0);
        slot.data.confirmed_flush = slot.data.confirmed_flush.max(target.0);
        let xmin = slot.data.catalog_xmin.into_inner();
        if let Some(oldest) = oldest_running.filter(|&oldest| precedes(xmin, oldest)) {
            slot.data.catalog_xmin = oldest.into();
        }
        // The next confirmation would move the slot back to these.
        slot.candidate_catalog_xmin = pg_sys::InvalidTransactionId;
        slot.candidate_xmin_lsn = 0;
        slot.candidate_restart_lsn = 0;
        slot.candidate_restart_valid = 0;
    })
}

/// Refuses to decode a slot that [`cut_logical`] may have left with only a part of a transaction.
pub fn require_whole(directory: &SlotDirectory, state: &State, catalog_xmin: Xid) -> Result<()> {
    if state.cut_before.is_some_and(|cut| transaction::widen(catalog_xmin) < cut) {
        return Err(Error::refusal(
            "55000",
            format!("slot \"{}\" has let WAL go early, so it cannot be decoded", directory.slot()),
            "Look at it with walgate.pending or walgate.history. A consumer needs a new slot.",
        ));
    }
    Ok(())
}

/// Takes the slot out of the reach of `idle_replication_slot_timeout`, until it is next used.
pub fn exempt_from_idle_timeout(slot: &Slot) -> Result<()> {
    compat::clear_inactive_since(&c_string(slot.name().as_bytes()))
}

/// `edit` runs under a spinlock. As in the server, the slot is on disk before catalog rows are let go.
fn change(slot: &Slot, edit: impl FnOnce(&mut ReplicationSlot)) -> Result<()> {
    let name = c_string(slot.name().as_bytes());
    // SAFETY: this process has acquired the slot, whose layout has been checked.
    held::releasing(|| unsafe {
        let held = compat::acquire(&name);
        slot.directory().require_not_dropped()?;
        layout::check_slot(held, &name)?;
        spinlocked(&raw mut (*held).mutex, || edit(&mut *held));
        pg_sys::ReplicationSlotMarkDirty();
        pg_sys::ReplicationSlotsComputeRequiredLSN();
        pg_sys::ReplicationSlotSave();
        spinlocked(&raw mut (*held).mutex, || {
            (*held).effective_catalog_xmin = (*held).data.catalog_xmin;
        });
        pg_sys::ReplicationSlotsComputeRequiredXmin(false);
        // From 18 on, the server goes by the position that was last saved.
        pg_sys::ReplicationSlotsComputeRequiredLSN();
        Ok(())
    })?;
    exempt_from_idle_timeout(slot)
}
