//! Creating and dropping the physical slot, and moving a slot without decoding it.

use pgrx::pg_sys::{self, ReplicationSlot};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Xid, precedes};
use walgate_core::retention::settings::SLOT;
use walgate_core::store::directory;
use walgate_core::store::state::State;

use super::found::Slot;
use super::{compat, held};
use crate::pg::backend::strings::c_string;
use crate::pg::backend::{guard, library, transaction, worker};
use crate::pg::decode::context::Context;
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
    move_logical(slot, target, target, oldest_running)
}

/// Confirms a logical slot up to `through`, and leaves it its WAL. No later commit needs a catalog row
/// that died before `catalog_xmin`.
pub fn pass_logical(slot: &Slot, through: Lsn, catalog_xmin: Xid) -> Result<()> {
    move_logical(slot, slot.restart_lsn(), through, Some(catalog_xmin))
}

fn move_logical(slot: &Slot, restart: Lsn, confirmed: Lsn, oldest: Option<Xid>) -> Result<()> {
    change(slot, |slot| {
        if compat::is_invalidated(&slot.data) {
            return;
        }
        slot.data.restart_lsn = slot.data.restart_lsn.max(restart.0);
        slot.data.confirmed_flush = slot.data.confirmed_flush.max(confirmed.0);
        let xmin = slot.data.catalog_xmin.into_inner();
        if let Some(oldest) = oldest.filter(|&oldest| precedes(xmin, oldest)) {
            slot.data.catalog_xmin = oldest.into();
        }
        // The next confirmation would move the slot back to these.
        slot.candidate_catalog_xmin = pg_sys::InvalidTransactionId;
        slot.candidate_xmin_lsn = 0;
        slot.candidate_restart_lsn = 0;
        slot.candidate_restart_valid = 0;
    })
}

/// Refuses to decode a slot that would leave out pending changes: all that [`pass_logical`] has
/// confirmed, or the part of a transaction that [`cut_logical`] may have let go.
pub fn require_whole(context: Context, state: &State) -> Result<()> {
    let (restart, confirmed) = (context.restart_lsn(), context.confirmed_lsn());
    let reason = if state.passed.is_some_and(|it| it.pending_from(restart, confirmed).is_some()) {
        "has let dead catalog rows go"
    } else if state.cut_before.is_some_and(|cut| transaction::widen(context.catalog_xmin()) < cut) {
        "may have only a part of a transaction"
    } else {
        return Ok(());
    };
    Err(Error::refusal(
        "55000",
        format!("slot \"{}\" {reason}, so it cannot be decoded", context.slot_name()),
        "Look at it with walgate.changes, walgate.pending or walgate.history. A consumer needs a new slot.",
    ))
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
        pg_sys::ReplicationSlotsComputeRequiredLSN();
        if slot.is_physical() && !worker::has_launcher() {
            save_until_restart(held)?;
        } else {
            pg_sys::ReplicationSlotMarkDirty();
            pg_sys::ReplicationSlotSave();
        }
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

/// Without preloading, no worker would limit the slot after a restart. So its file says that it is
/// temporary, and the server drops it when it starts. In memory it stays persistent, since a temporary
/// slot belongs to one process.
///
/// # Safety
/// This process has acquired `held`, under [`held::releasing`].
unsafe fn save_until_restart(held: *mut ReplicationSlot) -> Result<()> {
    use pg_sys::ReplicationSlotPersistency::{RS_PERSISTENT, RS_TEMPORARY};
    let lock = layout::named_lock(c"ReplicationSlotAllocation")?;
    // SAFETY: the caller's promise. After an error, the caller releases the lock.
    unsafe {
        // A checkpoint saves the dirty slots under this lock.
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_EXCLUSIVE);
        spinlocked(&raw mut (*held).mutex, || (*held).data.persistency = RS_TEMPORARY);
        let saved = guard::catch(|| {
            pg_sys::ReplicationSlotMarkDirty();
            pg_sys::ReplicationSlotSave();
            Ok(())
        });
        spinlocked(&raw mut (*held).mutex, || {
            (*held).data.persistency = RS_PERSISTENT;
            (*held).dirty = false;
        });
        saved.map(|()| pg_sys::LWLockRelease(lock))
    }
}
