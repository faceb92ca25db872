//! Taking a slot, or a copy of one, in order to decode it.

use pgrx::pg_sys;

use super::shared::{ControlLock, spinlocked};
use super::{Slot, compat};
use crate::error::{Error, Result};
use crate::model::Lsn;
use crate::pg::boundary;
use crate::pg::catalog::c_string;
use crate::pg::catalog::name_bytes;
use crate::pg::compat::two_phase_since;
use crate::store::{self, SlotDirectory};
use crate::user_text;

const TOO_MANY_SLOTS: &str = "53400";

/// Proof that this process has a valid slot as its `MyReplicationSlot`.
pub struct HeldSlot(*mut pg_sys::ReplicationSlot);

impl HeldSlot {
    /// Runs `f` with the slot itself, which must be free.
    pub fn with_slot(slot: &Slot, f: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        Self::holding(slot, || {
            let held = Self(compat::acquire(&c_string(slot.name().as_bytes())));
            require_decodable(&slot.refreshed()?)?;
            f(&held)
        })
    }

    /// Runs `f` with a copy of the slot, which may be in use.
    ///
    /// The server's own way to copy a slot fails in a transaction that has written, and loses
    /// `two_phase`. This copy is ephemeral, so releasing it drops it, and so does a crash.
    pub fn with_copy(slot: &Slot, f: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        Self::holding(slot, || {
            let name = format!("walgate_copy_{}", std::process::id());
            let create = || Ok(compat::create_ephemeral(&c_string(name.as_bytes())));
            let copy = Self(boundary::catch(create).map_err(|error| {
                store::remove_unfinished_directory(&name);
                match error.sqlstate() {
                    TOO_MANY_SLOTS => Error::NoSpareSlot(slot.name().into()),
                    _ => error,
                }
            })?);
            copy.stand_with(slot)?;
            slot.directory().require_not_dropped()?;
            f(&copy)
        })
    }

    /// The server frees a slot only when an error ends the whole transaction, so this frees it.
    fn holding(slot: &Slot, f: impl FnOnce() -> Result<()>) -> Result<()> {
        slot.require_this_database()?;
        // SAFETY: the functions have no preconditions.
        let is_decoding = unsafe {
            pg_sys::CheckLogicalDecodingRequirements();
            pg_sys::HistoricSnapshotActive()
        };
        if is_decoding {
            return Err(Error::NestedDecoding);
        }
        // One of the server's functions leaves its slot behind if its error is caught.
        release();
        let result = boundary::catch(f);
        if result.is_err() {
            // SAFETY: an SQL function is called with no such lock, so the error left any there are.
            unsafe { pg_sys::LWLockReleaseAll() };
        }
        release();
        result
    }

    /// Gives this new slot the position of another. The source keeps the WAL and the catalog rows
    /// until the lock is released, and from then on the server counts the copy's claim too.
    fn stand_with(&self, source: &Slot) -> Result<()> {
        let lock = ControlLock::exclusive();
        let shared = Slot::shared_under(&lock, source.name())?;
        let source = Slot { shared, directory: source.directory.clone() };
        require_decodable(&source)?;
        let (copy, from) = (self.0, &source.shared);
        // SAFETY: the slot is this process's, and the closure only assigns.
        unsafe {
            spinlocked(&raw mut (*copy).mutex, || {
                (*copy).effective_catalog_xmin = from.effective_catalog_xmin;
                let data = &mut (*copy).data;
                data.plugin = from.data.plugin;
                data.catalog_xmin = from.data.catalog_xmin;
                data.restart_lsn = from.data.restart_lsn;
                data.confirmed_flush = from.data.confirmed_flush;
                data.two_phase = from.data.two_phase;
                compat::set_two_phase_since(data, two_phase_since(&from.data));
            });
        }
        Ok(())
    }

    /// Makes a copy decode each unconfirmed COMMIT PREPARED with its changes, even if the slot has
    /// confirmed the PREPARE.
    pub fn replay_confirmed_prepares(&self) {
        // SAFETY: the slot is this process's, and the closure only assigns.
        unsafe {
            spinlocked(&raw mut (*self.0).mutex, || {
                let data = &mut (*self.0).data;
                compat::set_two_phase_since(data, data.confirmed_flush);
            });
        }
    }

    pub fn directory(&self) -> Result<SlotDirectory> {
        // SAFETY: a slot's name never changes.
        SlotDirectory::open(&user_text::from_bytes(name_bytes(unsafe { &(*self.0).data.name })))
    }

    pub fn restart_lsn(&self) -> Lsn {
        // SAFETY: only the process that has a slot moves it.
        Lsn(unsafe { (*self.0).data.restart_lsn })
    }

    /// Consumes all that ends before `end`. The slot is saved at the next checkpoint.
    pub fn confirm(&self, end: Lsn) {
        // SAFETY: the slot is this process's.
        unsafe {
            pg_sys::LogicalConfirmReceivedLocation(end.0.max((*self.0).data.confirmed_flush));
            pg_sys::ReplicationSlotMarkDirty();
        }
    }
}

fn require_decodable(slot: &Slot) -> Result<()> {
    let data = &slot.shared.data;
    if compat::is_invalidated(data) {
        Err(Error::InvalidatedSlot(slot.name().into()))
    } else if data.confirmed_flush == 0 {
        // It is still being created.
        Err(Error::NoSuchSlot(slot.name().into()))
    } else {
        slot.require_this_database()
    }
}

fn release() {
    // SAFETY: nothing is decoding the slot.
    unsafe {
        if !pg_sys::MyReplicationSlot.is_null() {
            pg_sys::ReplicationSlotRelease();
        }
    }
}
