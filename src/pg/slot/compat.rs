//! Where PostgreSQL's major versions differ about slots.

use std::ffi::CStr;

use pgrx::pg_sys::{self, ReplicationSlot, ReplicationSlotPersistentData, XLogRecPtr};
use walgate_core::error::Result;

pub fn is_invalidated(slot: &ReplicationSlotPersistentData) -> bool {
    let is_marked = cfg_select! {
        any(feature = "pg14", feature = "pg15") => false,
        _ => slot.invalidated != pg_sys::ReplicationSlotInvalidationCause::RS_INVAL_NONE,
    };
    is_marked || slot.restart_lsn == 0
}

pub fn make_valid(slot: &mut ReplicationSlotPersistentData) {
    cfg_select! {
        any(feature = "pg14", feature = "pg15") => { slot.invalidated_at = 0; }
        _ => { slot.invalidated = pg_sys::ReplicationSlotInvalidationCause::RS_INVAL_NONE; }
    }
}

/// The server never takes a slot for idle that has no time since which it has been so.
pub fn clear_inactive_since(_name: &CStr) -> Result<()> {
    cfg_select! {
        feature = "pg18" => crate::pg::internals::required::slots::clear_inactive_since(_name),
        _ => Ok(()),
    }
}

/// # Safety
/// The server is not in recovery.
pub unsafe fn flushed_wal() -> XLogRecPtr {
    // SAFETY: the caller's promise.
    unsafe {
        cfg_select! {
            feature = "pg14" => pg_sys::GetFlushRecPtr(),
            _ => pg_sys::GetFlushRecPtr(std::ptr::null_mut()),
        }
    }
}

/// For a process that has no slot. Fails if another has this one.
pub fn acquire(name: &CStr) -> *mut ReplicationSlot {
    // SAFETY: the server only reads the name.
    unsafe {
        cfg_select! {
            feature = "pg18" => { pg_sys::ReplicationSlotAcquire(name.as_ptr(), true, false); }
            _ => { pg_sys::ReplicationSlotAcquire(name.as_ptr(), true); }
        }
        pg_sys::MyReplicationSlot
    }
}

/// For a process that has no slot.
pub fn create_ephemeral(name: &CStr, is_logical: bool) -> *mut ReplicationSlot {
    let (name, ephemeral) = (name.as_ptr(), pg_sys::ReplicationSlotPersistency::RS_EPHEMERAL);
    // SAFETY: the server copies the name.
    unsafe {
        cfg_select! {
            any(feature = "pg14", feature = "pg15", feature = "pg16") => {
                pg_sys::ReplicationSlotCreate(name, is_logical, ephemeral, false);
            }
            _ => { pg_sys::ReplicationSlotCreate(name, is_logical, ephemeral, false, false, false); }
        }
        pg_sys::MyReplicationSlot
    }
}

/// Whether `synchronized_standby_slots` lets the slot send the WAL up to `end`. The server warns
/// of a listed slot that is missing or has no standby.
pub fn standbys_have(_slot: &ReplicationSlotPersistentData, _end: XLogRecPtr) -> bool {
    cfg_select! {
        any(feature = "pg14", feature = "pg15", feature = "pg16") => true,
        _ => {
            // SAFETY: the function has no preconditions.
            !_slot.failover || unsafe { pg_sys::StandbySlotsHaveCaughtup(_end, pg_sys::WARNING as _) }
        }
    }
}
