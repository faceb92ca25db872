//! The background worker that starts another for each database whose slots need it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::options::Declared;
use walgate_core::store;
use walgate_core::store::directory::{self, SlotDirectory};
use walgate_core::store::unflushed::DECLARED_OPTIONS;

use crate::pg::backend::worker::{self, Task, Worker};
use crate::pg::backend::{latch, report, time};
use crate::pg::catalog::Catalog;
use crate::pg::datum::literals::ServerLiterals;
use crate::pg::slot::database_of;
use crate::retention::keep;

/// How often the launcher looks at the slots, unless the end of a worker wakes it.
const NAP: Duration = Duration::from_millis(500);

const ALERTS_PERIOD: Duration = Duration::from_millis(1500);

/// How often a worker reads `walgate.slot_options` in each database that has a slot.
const DECLARATIONS_PERIOD: Duration = Duration::from_secs(10);

/// The shortest and the longest time between two advances of a slot with `keep`.
const KEEP_PERIODS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(300));

/// How often to say that there is no room for a worker.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

/// Runs until the server ends the process. Each task has one worker at a time, so that a long
/// advance delays no alert.
pub fn launch() -> Result<()> {
    worker::connect(None);
    let mut started = BTreeMap::<_, Instant>::new();
    let mut running = BTreeMap::<Task, Worker>::new();
    let mut warned: Option<Instant> = None;
    loop {
        worker::reload_configuration();
        let periods = Catalog::open(|_| periods())?;
        started.retain(|job, _| periods.contains_key(job));
        running.retain(|_, worker| !worker.has_ended());
        let mut due: Vec<_> = periods
            .iter()
            .filter(|(job, period)| started.get(*job).is_none_or(|last| last.elapsed() >= **period))
            .map(|(&job, _)| job)
            .collect();
        due.sort_by_key(|job| started.get(job).copied());
        for job @ (task, database) in due {
            let Entry::Vacant(vacancy) = running.entry(task) else { continue };
            if let Some(worker) = Worker::start(task, database) {
                vacancy.insert(worker);
                started.insert(job, Instant::now());
            } else if warned.is_none_or(|last| last.elapsed() >= WARNING_PERIOD) {
                warned = Some(Instant::now());
                report::warning(
                    "walgate could not start a worker to tend its slots",
                    Some("Increase max_worker_processes."),
                );
            }
        }
        latch::sleep(NAP);
    }
}

/// How often each task is due in each database. `keep` is tended ten times within its duration.
fn periods() -> Result<BTreeMap<(Task, Oid), Duration>> {
    let needs = |name: &str| -> Result<_> {
        let (database, has_known_plugin) = database_of(name)?;
        let directory = SlotDirectory::open(name)?;
        // A process with no database cannot see what ALTER DATABASE has set, so a worker looks now and then.
        let (_, declared): (u32, Declared) = DECLARED_OPTIONS.read(&directory);
        let options = store::consumer_options(&directory, &declared)?;
        let kept = keep::cutoff(&options)?.map(|cutoff| time::now().0.abs_diff(cutoff.0));
        let keep = kept
            .map(|micros| Duration::from_micros(micros / 10).clamp(KEEP_PERIODS.0, KEEP_PERIODS.1));
        let alerts = options.limits(&ServerLiterals)?.are_active().then_some(ALERTS_PERIOD);
        Ok([
            ((Task::Keep, database), keep),
            ((Task::Alerts, database), alerts),
            ((Task::Declarations, database), has_known_plugin.then_some(DECLARATIONS_PERIOD)),
        ])
    };
    let mut periods = BTreeMap::new();
    // A slot may be half made or gone. Damaged state shows in `walgate.slots`.
    for (job, period) in directory::names()?.iter().filter_map(|name| needs(name).ok()).flatten() {
        if let Some(period) = period {
            let shortest = periods.entry(job).or_insert(period);
            *shortest = period.min(*shortest);
        }
    }
    Ok(periods)
}
