//! Slots with the option `keep`: protecting a database from now on, and letting old WAL go.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::options::{Options, OptionsInForce};
use walgate_core::retention::Retention;
use walgate_core::store::consumer;
use walgate_core::store::state::{State, Writer};

use crate::pg::backend::{latch, library, time};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{Slot, wal};
use crate::wal::Wal;

/// How long a checkpoint that is in progress may hold up the next before it is hurried.
const CHECKPOINT_WAIT: Duration = Duration::from_secs(1);

/// The moment before which commits need not be kept. `None` for a slot with no `keep`.
pub fn cutoff(options: &OptionsInForce) -> Result<Option<Timestamp>> {
    let stored = options.slot_settings().filter(|setting| setting.is_named("keep"));
    let keep = Options::parse(stored, &ServerLiterals)?.keep;
    Ok(keep.map(|keep| time::subtract(time::now(), keep)))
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

fn lock(slot: &Slot) -> Result<Writer<'_>> {
    Writer::lock(slot.directory(), |pause| {
        latch::sleep(pause);
        Ok(())
    })
}

/// Does for a `keep` that has come into `walgate.slot_options`, or left it, what `configure` and `reset`
/// do for a stored one.
pub fn follow_declaration(slot: &Slot) -> Result<()> {
    let is_due = |slot: &Slot| -> Result<_> {
        let has_keep = slot.options_for(&[])?.has_keep();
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
    let writer = lock(slot)?;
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
        return Ok(());
    }
    follow_declaration(slot)?;
    let in_force =
        || Ok::<_, Error>((slot.options_for(&[])?, State::read(slot.directory())?.kept_since));
    let (options, kept_since) = in_force()?;
    // A consumer that was only disconnected when `keep` was set has this long to complain.
    let is_due = |cutoff: &Timestamp| kept_since.is_some_and(|since| since <= *cutoff);
    let Some(cutoff) = cutoff(&options)?.filter(is_due) else { return Ok(()) };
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
    let _writer = lock(slot)?;
    if in_force()? != (options, kept_since) || slot.refreshed()?.reader().is_some() {
        return Ok(());
    }
    // The first call moves `restart_lsn` only one step. The second takes it to the confirmed position.
    let advance = format!(
        "SELECT pg_catalog.pg_replication_slot_advance('{}'::pg_catalog.name, '{target}'::pg_catalog.pg_lsn)",
        slot.name()
    );
    (0..2).try_for_each(|_| catalog.execute(advance.as_bytes()).map(drop))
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
