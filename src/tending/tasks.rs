//! What `walgate.tend` and the workers do for one database.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::options::Declared;
use walgate_core::store::unflushed::{DECLARED_OPTIONS, LIMITED_DATABASES};

use crate::alerts;
use crate::pg::backend::lock::{Key, Lock};
use crate::pg::backend::worker::{self, Task};
use crate::pg::backend::{latch, report, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{HeldSlot, Slot, placing};
use crate::retention::cap::Cap;
use crate::retention::dead_rows::DeadRows;
use crate::retention::{dropped, keep, server};
use crate::wal::{Wal, index_bytes};

/// How long a worker stays with the alerts of one slot or database before the others have their turn.
pub(super) const TURN: Duration = Duration::from_secs(1);

const LOOKOUT_NAP: Duration = Duration::from_secs(1);

/// The alerts come first, while the WAL that they are about is still there.
pub fn tend(catalog: Catalog) -> Result<()> {
    let had_slot = server::slot()?.is_some();
    or_warn("follow walgate.keep", server::follow_setting)?;
    // The index may have gone with the slot.
    if !had_slot || server::slot()?.is_some() {
        or_warn("index the WAL", || Wal::open()?.update_index())?;
    }
    each_slot_here(|slot| alerts::check(catalog, slot, None))?;
    each_slot_here(|slot| keep::advance(catalog, slot))?;
    each_slot_here(|slot| DeadRows::default().limit(slot))?;
    enforce_cap()?;
    dropped::tend(catalog)?;
    if !worker::has_launcher() && server::slot()?.is_some() && !Key::Launcher.is_held() {
        start_launcher();
    }
    Ok(())
}

/// A full disk is no reason to give up, as the later duties make room. `duty` follows "could not".
fn or_warn(duty: &str, work: impl FnOnce() -> Result<()>) -> Result<()> {
    match transaction::attempt(work).flatten() {
        Err(error) if error.sqlstate().starts_with("57") => return Err(error),
        Err(error) => {
            report::warning(&format!("could not {duty}: {error}"), error.hint().as_deref())
        }
        Ok(()) => {}
    }
    Ok(())
}

/// For the slots of all databases.
pub fn enforce_cap() -> Result<()> {
    let kept = Vec::from_iter(Slot::all()?.flatten().filter(keep::is_kept));
    if kept.is_empty() {
        return Ok(());
    }
    let cap = Cap::now(&kept, index_bytes(), Catalog::open(dropped::footprint));
    cap.trim_saved();
    each_slot("limit the size of", |slot| match keep::is_kept(slot) {
        true => cap.enforce(slot).and_then(|()| placing::exempt_from_idle_timeout(slot)),
        false => Ok(()),
    })
}

/// Has a launcher watch the physical slot of a server that does not preload the library. A duplicate exits.
pub fn start_launcher() {
    let (has_room, start) = (worker::start_launcher(), Instant::now());
    while has_room && !Key::Launcher.is_held() && start.elapsed() < 5 * TURN {
        latch::sleep(TURN / 100);
    }
    if !Key::Launcher.is_held() {
        report::warning(
            "walgate could not start a worker to keep the disk from filling",
            Some("Increase max_worker_processes, or run SELECT walgate.tend() every minute."),
        );
    }
}

/// The previous holder may be exiting, so this tries for a while before giving up.
pub(super) fn become_only(key: Key) -> Option<Lock> {
    let start = Instant::now();
    loop {
        match key.try_lock() {
            None if start.elapsed() < TURN => latch::sleep(TURN / 20),
            lock => return lock,
        }
    }
}

/// A slot that fails draws a warning, and does not stop the others. `activity` follows "could not".
pub fn each_slot(activity: &str, work: impl FnMut(&Slot) -> Result<()>) -> Result<()> {
    each_of(Slot::all()?, activity, work)
}

fn each_of(
    slots: impl Iterator<Item = Result<Slot>>,
    activity: &str,
    mut work: impl FnMut(&Slot) -> Result<()>,
) -> Result<()> {
    for slot in slots {
        let slot = slot?;
        match transaction::attempt(|| work(&slot))? {
            Ok(()) | Err(Error::SlotDropped(_) | Error::NoSuchSlot(_)) => {}
            Err(error) => {
                HeldSlot::release_abandoned();
                let message = format!("could not {activity} slot \"{}\": {error}", slot.name());
                report::warning(&message, error.hint().as_deref());
            }
        }
    }
    Ok(())
}

fn each_slot_here(mut work: impl FnMut(&Slot) -> Result<()>) -> Result<()> {
    each_slot("tend", |slot| if slot.require_this_database().is_ok() { work(slot) } else { Ok(()) })
}

/// The whole life of a database's worker.
pub fn run(task: Task, database: Oid) -> Result<()> {
    worker::connect(Some(database));
    match task {
        Task::Keep => Catalog::open(|catalog| {
            each_slot_here(
                |slot| if slot.is_logical() { keep::advance(catalog, slot) } else { Ok(()) },
            )
        }),
        Task::Alerts => Catalog::open(take_turn).map(drop),
        Task::Lookout => look_out(),
        Task::Declarations => Catalog::open(|_| each_slot_here(record_declared_options)),
        Task::Files => Catalog::open(dropped::release_due),
        Task::Eviction(tablespace) => Catalog::open(|it| dropped::evict(it, tablespace)),
    }
}

fn record_declared_options(slot: &Slot) -> Result<()> {
    if slot.is_physical() {
        return record_limits(slot);
    }
    // A setting or a state that cannot be read shows in the views. A warning would be repeated for ever.
    let (Ok(declared), Ok(_), None) = (slot.declared(), slot.options_in_force(), slot.reader())
    else {
        return Ok(());
    };
    if DECLARED_OPTIONS.read::<(u32, Declared)>(slot.directory()).1 != declared {
        DECLARED_OPTIONS.write(slot.directory(), &(std::process::id(), declared))?;
    }
    match keep::follow_declaration(slot) {
        Err(Error::KeepDeclaredForConsumer(_)) => Ok(()),
        outcome => outcome,
    }
}

/// Tells the launcher whether the physical slot has a limit in this database.
fn record_limits(slot: &Slot) -> Result<()> {
    let limits = slot.options_in_force().and_then(|options| options.limits(&ServerLiterals));
    let _turn = LIMITED_DATABASES.lock(slot.directory(), latch::sleep)?;
    let mut databases: BTreeSet<Oid> = LIMITED_DATABASES.read(slot.directory());
    let is_changed = match limits.is_ok_and(|limits| limits.are_active()) {
        true => databases.insert(slot.database()),
        false => databases.remove(&slot.database()),
    };
    if is_changed { LIMITED_DATABASES.write(slot.directory(), &databases) } else { Ok(()) }
}

/// `DROP DATABASE` and `CREATE DATABASE` wait only five seconds for a worker to leave, so this one
/// leaves the rest of a backlog to the next. It never does so before `TURN` has passed.
///
/// Returns whether a slot with a limit has a reader.
fn take_turn(catalog: Catalog) -> Result<bool> {
    let deadline = Instant::now() + TURN;
    let here = Slot::all()?.flatten().filter(|slot| slot.require_this_database().is_ok());
    let mut names = Vec::from_iter(here.map(|slot| slot.name().to_owned()));
    // Each worker has another order, so that one slot's backlog does not take every turn.
    let order = RandomState::new();
    names.sort_by_key(|name| order.hash_one(name));
    let mut has_reader = false;
    each_of(names.iter().filter_map(|name| Slot::find(name).ok()).map(Ok), "tend", |slot| {
        // Damaged state shows in the views. A warning would be repeated after every commit.
        let Ok(options) = slot.options_in_force() else { return Ok(()) };
        has_reader |= slot.reader().is_some() && options.limits(&ServerLiterals)?.are_active();
        if Instant::now() < deadline {
            alerts::check(catalog, slot, Some(deadline))
        } else {
            Ok(())
        }
    })?;
    Ok(has_reader)
}

fn look_out() -> Result<()> {
    let Some(_lock) = become_only(Key::Lookout(worker::this_database())) else { return Ok(()) };
    loop {
        let start = Instant::now();
        worker::reload_configuration();
        if !Catalog::open(take_turn)? {
            return Ok(());
        }
        latch::sleep(LOOKOUT_NAP.saturating_sub(start.elapsed()));
    }
}
