//! Slots with the option `keep`: protecting a database from now on, and letting old WAL go.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::options::{Options, Setting};
use walgate_core::retention::Retention;
use walgate_core::retention::settings::parse_keep;
use walgate_core::store::consumer;
use walgate_core::store::state::State;

use super::{server, window};
use crate::pg::backend::lock::Key;
use crate::pg::backend::{latch, library, time, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, placing, settings, wal};
use crate::wal::Wal;

/// How long a checkpoint that is in progress may hold up the next before it is hurried.
const CHECKPOINT_WAIT: Duration = Duration::from_secs(1);

/// The moment before which commits need not be kept. `None` for a slot with no `keep`.
pub fn cutoff(slot: &Slot) -> Result<Option<Timestamp>> {
    // An invalid `walgate.slot_options` has no bearing on a duration that comes from elsewhere.
    let keep = match slot.is_logical() {
        true => Options::parse(keep_option(slot)?.iter(), &ServerLiterals)?.keep,
        false => settings::keep().and_then(|it| Some(parse_keep(&it, &ServerLiterals).ok()?.1)),
    };
    Ok(keep.map(|keep| time::subtract(time::now(), keep)))
}

fn keep_option(slot: &Slot) -> Result<Option<Setting>> {
    let is_keep = |setting: &Setting| setting.is_named("keep");
    match State::read(slot.directory())?.options.into_iter().find(is_keep) {
        None => Ok(slot.options_for(&[])?.slot_settings().find(|it| is_keep(it)).cloned()),
        stored => Ok(stored),
    }
}

/// Whether the slot's WAL is walgate's to let go. Another plugin would let a consumer read on past the gap.
pub fn is_kept(slot: &Slot) -> bool {
    slot.is_physical()
        || State::read(slot.directory()).is_ok_and(|state| state.kept_since.is_some())
            && slot.is_served()
}

/// Refuses to give a logical slot `keep` where that would only seem to protect.
pub fn require_effective(slot: &Slot) -> Result<()> {
    slot.require_valid()?;
    let setting = "Set walgate.keep on each server instead, which protects all its databases.";
    let (reason, hint) = if wal::lacks_page_images() {
        ("while full_page_writes is off", "Set full_page_writes to on.")
    } else if slot.is_for_failover() {
        ("after a failover, as a standby cannot copy a slot that is so far behind", setting)
    } else if wal::is_standby() && window::from(&Wal::open()?, slot.restart_lsn())?.is_none() {
        (
            "until the primary has made a checkpoint",
            "Run CHECKPOINT on the primary and try again, or set walgate.keep here.",
        )
    } else {
        return Ok(());
    };
    Err(Error::refusal(
        "55000",
        format!("slot \"{}\" would protect nothing {reason}", slot.name()),
        hint,
    ))
}

/// Waits until a checkpoint has started within the WAL that the slot retains. Pages that were changed
/// since the last one get no new image before that.
pub fn start_protection(slot: &Slot) {
    let is_waiting = || wal::redo_point().is_some_and(|redo| redo < slot.restart_lsn());
    for is_fast in [false, true] {
        let start = Instant::now();
        if is_waiting() {
            wal::request_checkpoint(is_fast);
        }
        while is_waiting() && (is_fast || start.elapsed() < CHECKPOINT_WAIT) {
            latch::sleep(Duration::from_millis(5));
        }
    }
}

/// Does for a `keep` that has come into `walgate.slot_options`, or left it, what `configure` and `reset`
/// do for a stored one.
pub fn follow_declaration(slot: &Slot) -> Result<()> {
    let is_due = |slot: &Slot| -> Result<_> {
        let has_keep = keep_option(slot)?.is_some();
        let is_kept = State::read(slot.directory())?.kept_since.is_some();
        if has_keep == is_kept || slot.reader().is_some() {
            return Ok(None);
        }
        // A setting is changed far from the slot, so it must not take changes from a consumer that is away.
        if has_keep && (consumer::is_marked(slot.directory()) || slot.plugin() != library::OWN_NAME)
        {
            return Err(Error::KeepDeclaredForConsumer(slot.name().into()));
        }
        Ok(Some(has_keep))
    };
    if is_due(slot)?.is_none() {
        return Ok(());
    }
    let writer = slot.lock_state()?;
    let Some(has_keep) = is_due(&slot.refreshed()?)? else { return Ok(()) };
    let state = State { kept_since: has_keep.then(time::now), ..State::read(slot.directory())? };
    writer.write(state, slot.restart_lsn())?;
    drop(writer);
    if has_keep && slot.require_valid().is_ok() {
        start_protection(slot);
    }
    Ok(())
}

/// Advances a slot of this database, if it has `keep`.
pub fn advance(catalog: Catalog, slot: &Slot) -> Result<()> {
    if slot.is_physical() {
        return advance_physical(slot);
    }
    follow_declaration(slot)?;
    let in_force = || -> Result<_> {
        let state = State::read(slot.directory())?;
        let is_paused = state.paused || server::is_preserved()?;
        Ok((keep_option(slot)?, state.kept_since.filter(|_| !is_paused)))
    };
    let (option, kept_since) = in_force()?;
    // A consumer that was only disconnected when `keep` was set has this long to complain.
    let is_due = |cutoff: &Timestamp| kept_since.is_some_and(|since| since <= *cutoff);
    let Some(cutoff) = cutoff(slot)?.filter(is_due) else { return Ok(()) };
    slot.require_valid()?;
    // The real plugin would let a consumer read on past the gap.
    if !slot.is_served() {
        return Ok(());
    }
    let Some(target) = find_target(slot, cutoff)?.filter(|&target| target > slot.confirmed_lsn())
    else {
        return Ok(());
    };
    // Under the lock, so that the slot cannot lose the option and gain a consumer meanwhile.
    let writer = slot.lock_state()?;
    let slot = &slot.refreshed()?;
    if in_force()? != (option, kept_since) || slot.reader().is_some() {
        return Ok(());
    }
    // The server refuses a target that the slot has confirmed.
    if target <= slot.decodes_from() {
        let cut_before = Some(transaction::widen(transaction::next_xid()));
        writer.write(State { cut_before, ..State::read(slot.directory())? }, slot.restart_lsn())?;
        placing::cut_logical(slot, target, None)?;
        return placing::exempt_from_idle_timeout(slot);
    }
    // The first call moves `restart_lsn` only one step. The second takes it to the confirmed position.
    let advance = format!(
        "SELECT pg_catalog.pg_replication_slot_advance('{}'::pg_catalog.name, '{target}'::pg_catalog.pg_lsn)",
        slot.name()
    );
    (0..2).try_for_each(|_| catalog.execute(advance.as_bytes()).map(drop))?;
    placing::exempt_from_idle_timeout(slot)
}

fn advance_physical(slot: &Slot) -> Result<()> {
    let Some(cutoff) = cutoff(slot)?.filter(|_| !server::is_paused(slot)) else { return Ok(()) };
    let Some(target) = find_target(slot, cutoff)? else { return Ok(()) };
    let _lock = Key::PhysicalSlot.lock();
    let slot = slot.refreshed()?;
    if target > slot.restart_lsn() && !server::is_paused(&slot) {
        placing::move_physical(&slot, target)?;
    }
    Ok(())
}

fn find_target(slot: &Slot, cutoff: Timestamp) -> Result<Option<Lsn>> {
    let wal = Wal::open()?;
    let mut retention = Retention::new(cutoff);
    let mut scan = wal.scan(slot.restart_lsn()..wal.end);
    while scan.next_chunk(|chunk| {
        chunk.first_redo.is_some()
            || chunk.next_xid.is_some()
            || chunk.times.is_some_and(|(_, last)| last > cutoff)
    })? {
        while let Some(it) = scan.read()? {
            if !retention.note(&it.record) {
                return Ok(retention.target);
            }
        }
    }
    Ok(retention.target)
}
