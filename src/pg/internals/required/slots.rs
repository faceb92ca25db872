//! The slots' entries in shared memory: reading one that another process has, and copying it.
//!
//! The server's own way to copy a slot fails in a transaction that has written, and loses `two_phase`.

use std::ffi::CStr;

use pgrx::pg_sys::{self, LWLockMode, ReplicationSlot};
use walgate_core::error::Result;

use super::spinlock::spinlocked;
use crate::pg::decode::compat::two_phase_since;
use crate::pg::internals::layout;

/// A slot as it was at one moment.
#[derive(Clone, Copy)]
pub struct SlotEntry {
    pub data: pg_sys::ReplicationSlotPersistentData,
    pub active_pid: i32,
    effective_catalog_xmin: pg_sys::TransactionId,
}

/// `ReplicationSlotControlLock`. While it is held, no slot is created or dropped.
struct ControlLock(*mut pg_sys::LWLock);

impl ControlLock {
    fn acquire(mode: LWLockMode::Type) -> Result<Self> {
        let lock = layout::named_lock(c"ReplicationSlotControl")?;
        // SAFETY: it is one of the server's locks, and `drop` releases it.
        unsafe { pg_sys::LWLockAcquire(lock, mode) };
        Ok(Self(lock))
    }

    fn find(&self, name: &CStr) -> Result<Option<SlotEntry>> {
        // SAFETY: this lock keeps the slot in place, and its spinlock guards the fields.
        unsafe {
            let slot = pg_sys::SearchNamedReplicationSlot(name.as_ptr(), false);
            if slot.is_null() {
                return Ok(None);
            }
            layout::check_slot(slot, name)?;
            Ok(Some(spinlocked(&raw mut (*slot).mutex, || SlotEntry {
                data: (*slot).data,
                active_pid: (*slot).active_pid,
                effective_catalog_xmin: (*slot).effective_catalog_xmin,
            })))
        }
    }
}

impl Drop for ControlLock {
    fn drop(&mut self) {
        // SAFETY: this process holds the lock. Nothing that can raise an error has run under it.
        unsafe { pg_sys::LWLockRelease(self.0) };
    }
}

pub fn find(name: &CStr) -> Result<Option<SlotEntry>> {
    ControlLock::acquire(LWLockMode::LW_SHARED)?.find(name)
}

#[cfg(feature = "pg18")]
pub fn clear_inactive_since(name: &CStr) -> Result<()> {
    let _lock = ControlLock::acquire(LWLockMode::LW_SHARED)?;
    // SAFETY: this lock keeps the slot in place, and its spinlock guards the field.
    unsafe {
        let slot = pg_sys::SearchNamedReplicationSlot(name.as_ptr(), false);
        if !slot.is_null() {
            layout::check_slot(slot, name)?;
            spinlocked(&raw mut (*slot).mutex, || (*slot).inactive_since = 0);
        }
    }
    Ok(())
}

/// Gives a new slot the position of the slot `source`, and returns that as it was at the time.
///
/// With `replays_prepares`, the copy decodes each unconfirmed COMMIT PREPARED with its changes, even
/// if the source has confirmed the PREPARE.
///
/// # Safety
/// This process has just created `copy`, under the name `copy_name`.
pub unsafe fn copy_position(
    (copy, copy_name): (*mut ReplicationSlot, &CStr),
    source: &CStr,
    replays_prepares: bool,
) -> Result<Option<SlotEntry>> {
    // The exclusive lock keeps the server from working out anew what WAL and catalog rows the slots
    // need. So the source keeps them until the server counts the copy's claim too.
    let lock = ControlLock::acquire(LWLockMode::LW_EXCLUSIVE)?;
    let Some(source) = lock.find(source)? else { return Ok(None) };
    let from = &source.data;
    let since = if replays_prepares { from.confirmed_flush } else { two_phase_since(from) };
    // SAFETY: the slot is this process's and has been checked, and the closure only assigns.
    unsafe {
        layout::check_new_slot(copy, copy_name)?;
        spinlocked(&raw mut (*copy).mutex, || {
            (*copy).effective_catalog_xmin = source.effective_catalog_xmin;
            let data = &mut (*copy).data;
            data.plugin = from.plugin;
            data.catalog_xmin = from.catalog_xmin;
            data.restart_lsn = from.restart_lsn;
            data.confirmed_flush = from.confirmed_flush;
            data.two_phase = from.two_phase;
            cfg_select! {
                feature = "pg14" => { data.initial_consistent_point = since }
                _ => { data.two_phase_at = since }
            }
        });
    }
    Ok(Some(source))
}
