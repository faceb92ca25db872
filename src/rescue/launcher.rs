//! The background worker that has each database's `keep` slots tended.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::store::directory::{self, SlotDirectory};
use walgate_core::store::state::State;

use super::keep;
use crate::pg::backend::{latch, report, time, worker};
use crate::pg::catalog::Catalog;
use crate::pg::slot::database_of;

/// How often the launcher looks at the slots, and so the shortest time between two tendings.
const NAP: Duration = Duration::from_secs(1);
/// The server lets go of WAL only at checkpoints, so more often than this would gain nothing.
const LONGEST_PERIOD: Duration = Duration::from_secs(300);

/// Runs until the server ends the process.
pub fn launch() -> Result<()> {
    worker::connect(None);
    let mut tended: BTreeMap<Oid, Instant> = BTreeMap::new();
    loop {
        worker::reload_configuration();
        let periods = Catalog::open(|_| periods())?;
        tended.retain(|database, _| periods.contains_key(database));
        for (database, period) in periods {
            if tended.get(&database).is_none_or(|last| last.elapsed() >= period) {
                if !worker::run_in_database(database) {
                    let message =
                        "walgate could not start a worker to tend the slots that have \"keep\"";
                    report::warning(message, Some("Increase max_worker_processes."));
                }
                tended.insert(database, Instant::now());
            }
        }
        latch::sleep(NAP);
    }
}

/// For each database with a `keep` slot, how often to tend it: ten times within the shortest `keep`.
fn periods() -> Result<BTreeMap<Oid, Duration>> {
    let period_of = |name: &str| -> Result<_> {
        let (database, state) = (database_of(name)?, State::read(&SlotDirectory::open(name)?)?);
        let kept = keep::cutoff(&state)?.map(|cutoff| time::now().0.abs_diff(cutoff.0));
        Ok(kept.map(|micros| (database, Duration::from_micros(micros / 10))))
    };
    let mut periods = BTreeMap::new();
    // A slot may be half made or gone. Damaged state shows in `walgate.slots`.
    for (database, period) in directory::names()?.iter().filter_map(|name| period_of(name).ok()?) {
        let shortest = periods.entry(database).or_insert(LONGEST_PERIOD);
        *shortest = period.min(*shortest);
    }
    Ok(periods)
}

/// The whole life of one database's worker.
pub fn tend_database(database: Oid) -> Result<()> {
    worker::connect(Some(database));
    Catalog::open(keep::tend)
}
