//! A reader cannot look past the transaction that it is at, so it has a background worker do that.

use std::time::{Duration, Instant};

use walgate_core::options::Setting;
use walgate_core::store::directory::SlotDirectory;
use walgate_core::store::unflushed::CLIENT_OPTIONS;

use crate::pg::backend::report;
use crate::pg::backend::worker::{self, Task, Worker};

/// How often to start the worker again. It may have been killed, or lacked a worker slot. A duplicate exits.
const RETRY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Lookout {
    started: Option<Instant>,
    has_warned: bool,
}

impl Lookout {
    pub fn ensure(&mut self, has_limits: bool, slot: &str) {
        if !has_limits || worker::has_launcher() {
            self.started = None;
        } else if self.started.is_none_or(|started| started.elapsed() > RETRY) {
            self.started = Some(Instant::now());
            let has_room = Worker::start(Task::Lookout, worker::this_database()).is_some();
            if !has_room && !std::mem::replace(&mut self.has_warned, true) {
                report::warning(
                    &format!(
                        "walgate could not start a worker to log the alerts of slot \"{slot}\""
                    ),
                    Some(
                        "Increase max_worker_processes. The limits still hold, and walgate.alerts still works.",
                    ),
                );
            }
        }
    }
}

/// Tells the look-ahead and `walgate.backfill` of a consumer's own options. A failure must not stop its stream.
pub fn publish_client_options(directory: &SlotDirectory, given: &[Setting]) {
    if CLIENT_OPTIONS.read::<Vec<Setting>>(directory) != given
        && let Err(error) = CLIENT_OPTIONS.write(directory, &given)
    {
        report::warning(&error.to_string(), None);
    }
}
