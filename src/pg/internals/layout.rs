//! Compares the structures in shared memory with the headers that this library was built against.
//!
//! A minor release can change such a structure, though that is rare. The size and the known fields of an
//! entry show a field that has moved, but not one whose meaning has changed. A failed check has written
//! nothing.

use std::ffi::CStr;
use std::mem::offset_of;

use pgrx::pg_sys::{self, ReplicationSlot, WalSnd};
use walgate_core::error::{Error, Result};

use crate::pg::backend::strings::name_bytes;

/// Whether an array in shared memory, after a header, has the size that its count implies.
fn is_array_of<T>(total: usize, header: usize, count: usize) -> bool {
    total.checked_sub(header) == Some(count * size_of::<T>())
}

/// The start and the length of the walsenders' array, if its entries have the size that we expect.
pub fn walsenders() -> Result<(*mut WalSnd, usize)> {
    // SAFETY: shared memory is attached, and no entry is read.
    unsafe {
        let (header, count) =
            (offset_of!(pg_sys::WalSndCtlData, walsnds), pg_sys::max_wal_senders as usize);
        let is_known = is_array_of::<WalSnd>(pg_sys::WalSndShmemSize(), header, count);
        let first = pg_sys::WalSndCtl.wrapping_byte_add(header).cast();
        if is_known { Ok((first, count)) } else { Err(Error::UnknownLayout("WalSnd")) }
    }
}

/// This walsender's own entry.
pub fn own_walsender() -> Result<*mut WalSnd> {
    walsenders()?;
    // SAFETY: the entry has the expected size, and only this process changes its pid.
    unsafe {
        let own = pg_sys::MyWalSnd;
        if !own.is_null() && (*own).pid == pg_sys::MyProcPid {
            Ok(own)
        } else {
            Err(Error::UnknownLayout("WalSnd"))
        }
    }
}

/// Checks a slot that the server has found or created under this name. A release may add fields at
/// the end, which does no harm, as the array of slots is never indexed here.
///
/// # Safety
/// `slot` points into the server's array, and cannot be dropped meanwhile.
pub unsafe fn check_slot(slot: *mut ReplicationSlot, name: &CStr) -> Result<()> {
    // SAFETY: the size is checked before a field is read. Neither field changes while the slot exists.
    let is_known = unsafe {
        pg_sys::ReplicationSlotsShmemSize()
            >= pg_sys::max_replication_slots as usize * used_slot_size()
            && (&raw const (*slot).in_use).cast::<u8>().read() == 1
            && name_bytes(&(*slot).data.name) == name.to_bytes()
    };
    if is_known { Ok(()) } else { Err(Error::UnknownLayout("ReplicationSlot")) }
}

/// Checks the fields of a slot that this process has just created, before it writes to them.
///
/// # Safety
/// As [`check_slot`].
pub unsafe fn check_new_slot(slot: *mut ReplicationSlot, name: &CStr) -> Result<()> {
    // SAFETY: `check_slot` has seen that the entry is large enough, and only this process changes it.
    let is_known = unsafe {
        check_slot(slot, name)?;
        let data = &(*slot).data;
        (*slot).active_pid == pg_sys::MyProcPid
            && data.database == pg_sys::MyDatabaseId
            && data.persistency == pg_sys::ReplicationSlotPersistency::RS_EPHEMERAL
            && (data.restart_lsn, data.confirmed_flush) == (0, 0)
    };
    if is_known { Ok(()) } else { Err(Error::UnknownLayout("ReplicationSlot")) }
}

/// No later field is used.
fn used_slot_size() -> usize {
    let last = cfg_select! {
        feature = "pg18" => offset_of!(ReplicationSlot, inactive_since),
        _ => offset_of!(ReplicationSlot, candidate_restart_lsn),
    };
    last + size_of::<u64>()
}

/// One of the server's named locks, found by the name that `pg_stat_activity` shows for it.
pub fn named_lock(name: &'static CStr) -> Result<*mut pg_sys::LWLock> {
    // SAFETY: the array starts with the named locks, each of which has its number as its tranche.
    unsafe {
        let has_name = |&number: &u16| {
            let found = pg_sys::GetLWLockIdentifier(pg_sys::PG_WAIT_LWLOCK, number);
            !found.is_null() && CStr::from_ptr(found) == name
        };
        let number = (0..pg_sys::NUM_INDIVIDUAL_LWLOCKS as u16).find(has_name);
        let lock_of = |number: u16| &raw mut (*pg_sys::MainLWLockArray.add(number.into())).lock;
        let number = number.filter(|&number| (*lock_of(number)).tranche == number);
        number.map(lock_of).ok_or(Error::UnknownLayout("MainLWLockArray"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_whose_entries_or_header_have_grown_is_not_known() {
        assert!(is_array_of::<[u8; 96]>(56 + 10 * 96, 56, 10));
        assert!(!is_array_of::<[u8; 96]>(56 + 10 * 104, 56, 10));
        assert!(!is_array_of::<[u8; 96]>(64 + 10 * 96, 56, 10));
        assert!(!is_array_of::<[u8; 96]>(0, 56, 0));
    }
}
