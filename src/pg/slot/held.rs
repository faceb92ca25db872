//! Taking a slot, or a copy of one, in order to decode it.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::store::directory::{self, SlotDirectory};

use super::compat;
use super::found::Slot;
use crate::pg::backend::guard;
use crate::pg::backend::strings::{c_string, name_bytes};
use crate::pg::internals::required::slots::{self, SlotEntry};

const TOO_MANY_SLOTS: &str = "53400";

/// Proof that this process has a valid slot as its `MyReplicationSlot`.
pub struct HeldSlot(*mut pg_sys::ReplicationSlot);

impl HeldSlot {
    /// Runs `f` with the slot itself, which must be free.
    pub fn with_slot(slot: &Slot, f: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        Self::holding(slot, || {
            let held = Self(compat::acquire(&c_string(slot.name().as_bytes())));
            require_decodable(slot, Some(slot.refreshed()?.shared))?;
            f(&held)
        })
    }

    /// Runs `f` with a copy of the slot, which may be in use, and with the copy's directory. The copy
    /// is ephemeral, so releasing it drops it, and so does a crash.
    ///
    /// `replays_prepares` is as in [`slots::copy_position`].
    pub fn with_copy(
        slot: &Slot,
        replays_prepares: bool,
        f: impl FnOnce(&Self, SlotDirectory) -> Result<()>,
    ) -> Result<()> {
        Self::holding(slot, || {
            let name = format!("walgate_copy_{}", std::process::id());
            let (copy_name, source) = (c_string(name.as_bytes()), c_string(slot.name().as_bytes()));
            let copy = guard::catch(|| Ok(compat::create_ephemeral(&copy_name, true))).map_err(
                |error| {
                    directory::remove_unfinished_directory(&name);
                    match error.sqlstate() {
                        TOO_MANY_SLOTS => Error::NoSpareSlot(slot.name().into()),
                        _ => error,
                    }
                },
            )?;
            // SAFETY: this process has just created the copy.
            let source =
                unsafe { slots::copy_position((copy, &copy_name), &source, replays_prepares) }?;
            require_decodable(slot, source)?;
            f(&Self(copy), SlotDirectory::open(&name)?)
        })
    }

    fn holding(slot: &Slot, f: impl FnOnce() -> Result<()>) -> Result<()> {
        slot.require_this_database()?;
        if slot.is_physical() {
            let message = format!("slot \"{}\" is physical, so it cannot be decoded", slot.name());
            return Err(Error::refusal(
                "55000",
                message,
                "Look at it with walgate.pending or walgate.history.",
            ));
        }
        // SAFETY: the function has no preconditions.
        unsafe { pg_sys::CheckLogicalDecodingRequirements() };
        releasing(f)
    }

    /// One of the server's functions leaves its slot behind if its error is caught.
    pub fn release_abandoned() {
        // SAFETY: the function has no preconditions.
        if !unsafe { pg_sys::HistoricSnapshotActive() } {
            release();
        }
    }

    pub(super) fn plugin(&self) -> Vec<u8> {
        // SAFETY: the slot is this process's.
        name_bytes(unsafe { &(*self.0).data.plugin }).into()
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

/// Runs `f`, which takes a slot. The server frees that only when an error ends the whole transaction,
/// so this frees it.
pub(super) fn releasing(f: impl FnOnce() -> Result<()>) -> Result<()> {
    // SAFETY: the function has no preconditions.
    if unsafe { pg_sys::HistoricSnapshotActive() } {
        return Err(Error::NestedDecoding);
    }
    release();
    let result = guard::catch(f);
    if result.is_err() {
        // SAFETY: the caller has no such lock, so the error left any there are.
        unsafe { pg_sys::LWLockReleaseAll() };
    }
    release();
    result
}

/// `now` is what has the slot's name at present.
fn require_decodable(slot: &Slot, now: Option<SlotEntry>) -> Result<()> {
    slot.directory().require_not_dropped()?;
    match now {
        Some(now) if compat::is_invalidated(&now.data) => {
            Err(Error::InvalidatedSlot(slot.name().into()))
        }
        // With no confirmed position, it is still being created.
        Some(now) if now.data.confirmed_flush != 0 => Ok(()),
        _ => Err(Error::NoSuchSlot(slot.name().into())),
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
