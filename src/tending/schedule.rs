//! Starts a worker for a task in a database when something has changed that concerns it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use walgate_core::model::Oid;

use super::activity::Activity;
use super::survey::Needs;
use super::tasks;
use crate::pg::backend::report;
use crate::pg::backend::worker::{Task, Worker};
use crate::pg::catalog::Catalog;

const MOST_WORKERS: usize = 4;

/// A task has one worker at a time, until that has run for this long. No job is repeated sooner.
const TURN: Duration = Duration::from_secs(1);

/// The launcher cannot tell that a worker has failed, so a job is repeated this often for no reason.
const LONGEST_REST: Duration = Duration::from_secs(1800);

/// A commit can be in the WAL before others see it, so changed settings are read again after this time.
const SETTLING: Duration = Duration::from_secs(10);

/// How often to say that there is no room for a worker.
const WARNING_PERIOD: Duration = Duration::from_secs(60);

type Job = (Task, Oid);

/// A job is due when its period has passed, or when the hash of its reasons has changed.
struct Demand {
    period: Duration,
    reasons: DefaultHasher,
}

#[derive(Default)]
pub struct Schedule {
    /// When each job was last started, and for what reasons. If it may not have finished, when it
    /// ended, and `None`.
    started: BTreeMap<Job, (Instant, Option<u64>)>,
    running: BTreeMap<Job, (Instant, Worker)>,
    warned: Option<Instant>,
    /// How often the configuration has been reloaded.
    pub reloads: u64,
    /// The databases that have dropped files to remove, and when that was found.
    pub files_due: (BTreeSet<Oid>, Option<Instant>),
}

impl Schedule {
    /// Returns whether a worker has ended.
    pub fn reap(&mut self) -> bool {
        let before = self.running.len();
        for (job, (time, _)) in self.running.extract_if(.., |_, (_, worker)| worker.has_ended()) {
            // One that has used up its turn may have left a backlog. The job goes to the back of the queue.
            if job.0 == Task::Alerts && time.elapsed() >= tasks::TURN {
                self.started.insert(job, (Instant::now(), None));
            }
        }
        self.running.len() < before
    }

    pub fn run(&mut self, catalog: Catalog, slots: &[Needs], activity: &mut Activity) {
        let demands = self.demands(slots, activity);
        self.started.retain(|job, _| demands.contains_key(job));
        let mut due =
            Vec::from_iter(demands.iter().filter(|(job, demand)| self.is_due(job, demand)));
        due.sort_by_key(|(job, _)| self.started.get(job).map(|(time, _)| *time));
        // A worker that waits for a lock must not keep its place from another database, nor a slot
        // from the cap.
        let is_crowded = !due.is_empty() && self.running.len() >= MOST_WORKERS;
        self.end_blocked(|task| is_crowded || task == Task::Keep);
        let mut databases = None;
        for (&job @ (task, database), demand) in due {
            if !self.has_room_for(task) {
                continue;
            }
            let databases = databases.get_or_insert_with(|| catalog.databases());
            if !databases.iter().any(|it| it.oid == database) {
                activity.forget(database);
            } else if let (now, Some(worker)) = (Instant::now(), Worker::start(task, database)) {
                self.running.insert(job, (now, worker));
                self.started.insert(job, (now, Some(demand.reasons.finish())));
            } else {
                return self.lack_room();
            }
        }
    }

    fn demands(&self, slots: &[Needs], activity: &Activity) -> BTreeMap<Job, Demand> {
        let mut all = BTreeMap::new();
        for &database in &self.files_due.0 {
            self.files_due.1.hash(&mut demand(&mut all, (Task::Files, database)).reasons);
        }
        let settings = activity.last_change_of_settings().map(|it| (it, it.elapsed() > SETTLING));
        for needs in slots {
            let databases =
                needs.database.map_or_else(|| activity.databases().collect(), |it| vec![it]);
            for database in databases {
                if let Some(period) = needs.keep_period.filter(|_| needs.database.is_some()) {
                    let demand = demand(&mut all, (Task::Keep, database));
                    demand.period = demand.period.min(period);
                }
                if !needs.limits.is_empty() || needs.limited_databases.contains(&database) {
                    let reasons = &mut demand(&mut all, (Task::Alerts, database)).reasons;
                    (&needs.slot, activity.last_commit(database), settings).hash(reasons);
                    needs.limits.iter().for_each(|it| (&it.name, &it.value).hash(reasons));
                }
                // A process with no database cannot see what ALTER DATABASE has set.
                if needs.has_known_plugin {
                    let reasons = &mut demand(&mut all, (Task::Declarations, database)).reasons;
                    (&needs.slot, needs.reader, settings, self.reloads).hash(reasons);
                }
            }
        }
        all
    }

    fn is_due(&self, job: &Job, demand: &Demand) -> bool {
        let has_rested = |(time, reasons): &(Instant, Option<u64>)| {
            let is_changed = *reasons != Some(demand.reasons.finish());
            time.elapsed() >= if is_changed { TURN } else { demand.period }
        };
        !self.running.contains_key(job) && self.started.get(job).is_none_or(has_rested)
    }

    fn has_room_for(&self, task: Task) -> bool {
        let has_turn = |((of, _), (time, worker)): (&Job, &(Instant, Worker))| {
            *of == task && time.elapsed() < TURN && !worker.waits_for_lock()
        };
        self.running.len() < MOST_WORKERS && !self.running.iter().any(has_turn)
    }

    fn end_blocked(&mut self, is_in_the_way: impl Fn(Task) -> bool) {
        let blocked = self.running.extract_if(.., |(task, _), (time, worker)| {
            is_in_the_way(*task) && time.elapsed() > TURN / 4 && worker.waits_for_lock()
        });
        for (job, (_, worker)) in blocked {
            worker.terminate();
            self.started.insert(job, (Instant::now(), None));
        }
    }

    fn lack_room(&mut self) {
        self.end_blocked(|_| true);
        if self.running.is_empty()
            && self.warned.is_none_or(|last| last.elapsed() >= WARNING_PERIOD)
        {
            self.warned = Some(Instant::now());
            report::warning(
                "walgate could not start a worker to tend its slots",
                Some("Increase max_worker_processes."),
            );
        }
    }
}

fn demand(all: &mut BTreeMap<Job, Demand>, job: Job) -> &mut Demand {
    all.entry(job).or_insert_with(|| Demand { period: LONGEST_REST, reasons: DefaultHasher::new() })
}
