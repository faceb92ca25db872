//! What is done for one database.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::options::Declared;
use walgate_core::store::unflushed::DECLARED_OPTIONS;

use crate::alerts;
use crate::pg::backend::worker::{self, Task};
use crate::pg::backend::{latch, report, transaction};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::{HeldSlot, Slot};
use crate::retention::keep;
use crate::wal::Wal;

/// How long a worker stays with one slot's alerts before the others have their turn.
const TURN: Duration = Duration::from_secs(1);

const LOOKOUT_NAP: Duration = Duration::from_secs(1);

/// The alerts come first, while the WAL that they are about is still there.
pub fn tend(catalog: Catalog) -> Result<()> {
    Wal::open()?.update_index()?;
    if crate::pg::slot::settings::keep().is_some() && Slot::find("walgate").is_err() {
        crate::pg::slot::placing::create_physical()?;
        let start = crate::pg::slot::wal::next_record();
        crate::pg::slot::placing::move_physical(&Slot::find("walgate")?, start)?;
    }
    each_slot_here(|slot| {
        alerts::check(catalog, slot, None).and_then(|()| keep::advance(catalog, slot))
    })
}

/// A slot that fails draws a warning, and does not stop the others. `activity` follows "could not".
pub fn each_slot(activity: &str, mut work: impl FnMut(&Slot) -> Result<()>) -> Result<()> {
    for slot in Slot::all()? {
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
            each_slot_here(|slot| keep::advance(catalog, slot))?;
            Wal::open()?.update_index()
        }),
        Task::Alerts => Catalog::open(look_ahead).map(drop),
        Task::Lookout => look_out(),
        Task::Declarations => Catalog::open(|_| each_slot_here(record_declared_options)),
    }
}

fn record_declared_options(slot: &Slot) -> Result<()> {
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

/// Returns whether a slot with a limit has a reader.
fn look_ahead(catalog: Catalog) -> Result<bool> {
    let mut has_reader = false;
    each_slot_here(|slot| {
        // Damaged state shows in the views. A warning would be repeated every second.
        let Ok(options) = slot.options_in_force() else { return Ok(()) };
        has_reader |= slot.reader().is_some() && options.limits(&ServerLiterals)?.are_active();
        alerts::check(catalog, slot, Some(Instant::now() + TURN))
    })?;
    Ok(has_reader)
}

fn look_out() -> Result<()> {
    // The previous lookout may hold the lock while it is exiting, so try for a while before giving up.
    let start = Instant::now();
    while !worker::become_lookout() {
        if start.elapsed() > TURN {
            return Ok(());
        }
        latch::sleep(TURN / 20);
    }
    loop {
        let start = Instant::now();
        worker::reload_configuration();
        if !Catalog::open(look_ahead)? {
            return Ok(());
        }
        latch::sleep(LOOKOUT_NAP.saturating_sub(start.elapsed()));
    }
}
