//! The physical slot `walgate`, which exists while `walgate.keep` is on or the past is preserved.

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::retention::cap::Bound;
use walgate_core::retention::settings::SLOT;
use walgate_core::store::state::State;
use walgate_core::store::unflushed::SHORTENED;

use super::cap::{self, Shortened};
use super::window::{self, Window};
use crate::pg::backend::lock::Key;
use crate::pg::backend::{report, time, worker};
use crate::pg::slot::{Slot, placing, settings, wal};
use crate::pg::xlog::cluster;
use crate::wal::{Wal, preserve_older, saved};

const TOO_MANY_SLOTS: &str = "53400";

/// The launcher copies no more than this at a time, since the cap waits meanwhile.
const SEGMENTS_AT_ONCE: u64 = 4;

pub fn slot() -> Result<Option<Slot>> {
    match Slot::of_any_plugin(SLOT) {
        Err(Error::NoSuchSlot(_) | Error::SlotDropped(_)) => Ok(None),
        slot => Ok(Some(slot?).filter(Slot::is_physical)),
    }
}

/// A state that cannot be read may have had a pause.
pub fn is_paused(slot: &Slot) -> bool {
    State::read(slot.directory()).map_or(true, |state| state.paused)
}

pub fn is_preserved() -> Result<bool> {
    let state = slot()?.and_then(|slot| State::read(slot.directory()).ok());
    Ok(state.is_some_and(|state| state.paused && state.pauses_all))
}

/// Creates, repairs or drops the slot, as the setting says.
pub fn follow_setting() -> Result<()> {
    let _lock = Key::PhysicalSlot.lock();
    let is_on = settings::keep().is_some();
    match slot()? {
        None if is_on => hold_all(&create()?),
        None => Ok(()),
        Some(slot) if !is_on && !is_paused(&slot) => {
            placing::drop_physical(&slot)?;
            report::log("walgate has dropped its slot, as walgate.keep is off", None);
            cap::discard_unused_index()
        }
        Some(slot) if slot.require_valid().is_err() => {
            record_loss(&slot);
            hold_all(&slot)
        }
        Some(_) => Ok(()),
    }
}

/// For a slot that the server has invalidated, before it is made valid again.
fn record_loss(slot: &Slot) {
    report::warning(
        &format!("slot \"{SLOT}\" has lost WAL, and goes on with what is left"),
        Some("Raise max_slot_wal_keep_size."),
    );
    let shortened: Shortened = Some((time::now(), Bound::SlotSize));
    // The slot must be repaired on a full disk too.
    SHORTENED.write(slot.directory(), &shortened).ok();
}

/// Why the slot cannot be created, if that is known beforehand.
pub fn obstacle() -> Result<Option<Error>> {
    let refusal = |sqlstate, reason, hint| {
        Some(Error::refusal(
            sqlstate,
            format!("slot \"{SLOT}\" cannot be created, as {reason}"),
            hint,
        ))
    };
    Ok(if cluster::is_minimal() {
        refusal("55000", "wal_level is minimal", "Set wal_level to replica, and restart.")
    } else if Slot::of_any_plugin(SLOT).is_ok_and(|slot| !slot.is_physical()) {
        let hint = "Give its reader a slot with another name, and drop this one.";
        refusal("42710", "another slot has that name", hint)
    } else if !placing::has_spare_slot()? {
        let hint = "Drop a slot, or raise max_replication_slots and restart.";
        refusal(TOO_MANY_SLOTS, "all replication slots are in use", hint)
    } else {
        None
    })
}

fn create() -> Result<Slot> {
    obstacle()?.map_or(Ok(()), Err)?;
    placing::create_physical()?;
    report::log(
        &format!("walgate has created slot \"{SLOT}\", which has no stored options"),
        Some(
            "If an earlier slot had stored limits or was preserving the past, call walgate.configure or walgate.preserve again.",
        ),
    );
    Slot::of_any_plugin(SLOT)
}

/// Moves the slot back to the oldest WAL. That has the last checkpoint, so protection starts at once.
fn hold_all(slot: &Slot) -> Result<()> {
    // The first move stops the removal of segments, so that the second can read them.
    placing::move_physical(slot, crate::wal::oldest()?)?;
    let first = first_record(&Wal::open()?, crate::wal::oldest()?)?;
    placing::move_physical(slot, first.unwrap_or_else(wal::last_redo))
}

fn first_record(wal: &Wal, start: Lsn) -> Result<Option<Lsn>> {
    let mut scan = wal.scan(start..wal.end);
    scan.next_chunk(|_| true)?;
    Ok(scan.read()?.map(|record| record.lsn))
}

fn set_paused(slot: &Slot, paused: bool) -> Result<()> {
    let writer = slot.lock_state()?;
    writer.write(
        State { paused, pauses_all: paused, ..State::read(slot.directory())? },
        slot.restart_lsn(),
    )
}

/// Holds all the WAL that there is, until [`release`]. `watch` starts a launcher, before anything
/// that could fail or be cancelled.
pub fn preserve(watch: impl FnOnce()) -> Result<()> {
    let lock = Key::PhysicalSlot.lock();
    let found = slot()?;
    found.iter().filter(|slot| slot.require_valid().is_err()).for_each(record_loss);
    let slot = found.map_or_else(create, Ok)?;
    if !worker::has_launcher() {
        watch();
    }
    hold_all(&slot)?;
    set_paused(&slot, true)?;
    // The launcher needs the lock to keep the cap, and copying takes long.
    drop(lock);
    preserve_older()?;
    while save_preserved()? {}
    Ok(())
}

/// Without preloading, a restart drops the slot. So the finished segments are copied, and the slot
/// retains only the rest. Returns whether there may be more to copy.
pub fn save_preserved() -> Result<bool> {
    if worker::has_launcher() || settings::keep().is_some() {
        return Ok(false);
    }
    let _lock = Key::PhysicalSlot.lock();
    let Some(slot) = slot()?.filter(|slot| slot.require_valid().is_ok()) else { return Ok(false) };
    let (start, size) = (slot.restart_lsn(), cluster::segment_size());
    if start.0 / size >= wal::end().0 / size || !is_preserved()? || saved::room() == 0 {
        return Ok(false);
    }
    let wal = Wal::open()?;
    let limit = Lsn((start.0 / size + SEGMENTS_AT_ONCE.min(saved::room())) * size);
    wal.save(start, Some(limit))?;
    let copied = wal.saved_around(start).end;
    let target = first_record(&wal, copied)?.filter(|_| copied > start);
    target.map_or(Ok(false), |target| placing::move_physical(&slot, target).map(|()| true))
}

pub fn release() -> Result<()> {
    // The launcher copies under this lock.
    let lock = Key::PhysicalSlot.lock();
    slot()?.map_or(Ok(()), |slot| set_paused(&slot, false))?;
    saved::discard_all();
    drop(lock);
    if slot()?.is_some() { follow_setting() } else { Ok(()) }
}

/// The moment since which the slot has all that an undo needs.
pub fn reaches_back() -> Result<Option<Timestamp>> {
    let Some(slot) = slot()? else { return Ok(None) };
    Ok(window(&slot)?.map(|window| window.reaches_back))
}

/// Preserved copies count if they join the slot's WAL.
pub(super) fn window(slot: &Slot) -> Result<Option<Window>> {
    let (mut wal, mut start) = (Wal::open()?, slot.restart_lsn());
    if is_preserved()? {
        wal.reach_locally()?;
        start = wal.saved_around(start).start;
    }
    window::from(&wal, start)
}
