//! Writers, readers in every format and an operator work at once, while faults strike them all.
//!
//! The oracle is a `test_decoding` slot that is read at the end. A seed fixes what is written and
//! the order of the faults; how they interleave is up to the machine.

mod operator;
mod reader;
mod records;
mod recreator;
mod verdict;
mod writer;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Mutex, RwLock};
use std::thread;
use std::time::{Duration, SystemTime};

use walgate_tests::{Cluster, Report, Rng, Session, option_arguments, seeded, wait_until};

use self::reader::{FEEDS, Feed, Mishap};

#[derive(Clone, Copy, Debug)]
enum Fault {
    Client(Mishap),
    TerminateReader,
    PauseOrResume,
    Restart,
    Crash,
}

/// Each round deals these in a new order.
const DECK: [Fault; 12] = [
    Fault::Client(Mishap::Vanish),
    Fault::Client(Mishap::Vanish),
    Fault::Client(Mishap::Vanish),
    Fault::Client(Mishap::StopReading),
    Fault::Client(Mishap::CopyDone),
    Fault::TerminateReader,
    Fault::TerminateReader,
    Fault::TerminateReader,
    Fault::PauseOrResume,
    Fault::PauseOrResume,
    Fault::Restart,
    Fault::Crash,
];

const COMMITS_BETWEEN_FAULTS: u64 = 5;
/// How far the writers may run ahead of a reader before the next round, in transactions.
const LONGEST_BACKLOG: u64 = 300;

/// What the threads share.
struct Storm {
    cluster: Cluster,
    /// Held for writing while the server is down.
    uptime: RwLock<()>,
    writing: AtomicBool,
    running: AtomicBool,
    mishaps: Mutex<BTreeMap<&'static str, Mishap>>,
    counts: Mutex<BTreeMap<String, u64>>,
}

/// From when `pause` had returned until `resume` was called.
struct Pause {
    slot: &'static str,
    during: std::ops::Range<SystemTime>,
}

#[test]
fn every_committed_change_arrives_whole_in_order_and_not_early() {
    let rounds = std::env::var("WALGATE_FAULT_ROUNDS").map_or(2, |text| text.parse().unwrap());
    let mut rng = seeded(7);
    let storm = &Storm::prepare();
    thread::scope(|scope| {
        let _stop_on_failure = Stopper(storm);
        let seed = rng.u64(..);
        let writers = [0, 1, 2].map(|number| {
            let rng = rng.fork();
            scope.spawn(move || writer::run(storm, number, rng))
        });
        let readers = FEEDS.each_ref().map(|feed| scope.spawn(|| reader::run(storm, feed)));
        let operator = scope.spawn(move || operator::run(storm, seed));

        scope.spawn(|| recreator::run(storm));
        for _ in 0..3 {
            scope.spawn(|| recreator::meddle(storm));
        }
        let mut pauses = vec![];
        for _ in 0..rounds {
            storm.deal_round(&mut rng, &mut pauses);
        }
        storm.writing.store(false, SeqCst);
        writers.into_iter().for_each(|writer| writer.join().unwrap());
        storm.cluster.exec(&writer::last_transaction());
        storm.wait_for_readers(|| readers.iter().all(|reader| reader.is_finished()));
        storm.running.store(false, SeqCst);

        let decisions = operator.join().unwrap();
        let history = verdict::history(&storm.cluster.connect());
        storm.add("committed: transactions", history.len());
        storm.add("committed: changes", history.iter().map(|it| it.changes.len()).sum());
        for (feed, reader) in FEEDS.iter().zip(readers) {
            verdict::check(storm, feed, &history, &reader.join().unwrap(), &decisions, &pauses);
        }
    });
    for (what, count) in &*storm.counts.lock().unwrap() {
        println!("{count:>9}  {what}");
    }
    for what in [
        "gate: approved",
        "gate: skipped",
        "gate: delayed",
        "faults: slot dropped and created",
        "writers: rolled back",
        "writers: prepared",
    ] {
        assert!(storm.count(what) > 0, "the run proves nothing about {what}");
    }
}

impl Storm {
    fn prepare() -> Self {
        let cluster = Cluster::with(&[
            ("logical_decoding_work_mem", "64kB"),
            ("track_commit_timestamp", "on"),
            ("deadlock_timeout", "100ms"),
        ]);
        let db = cluster.connect();
        db.exec("CREATE EXTENSION walgate");
        db.exec(writer::SCHEMA);
        db.create_slot_with(verdict::ORACLE, "test_decoding");
        for feed in &FEEDS {
            if feed.is_two_phase {
                db.create_two_phase_slot(feed.slot, "walgate");
            } else {
                db.create_slot(feed.slot);
            }
            if !feed.stored.is_empty() {
                let options = option_arguments(feed.stored);
                db.exec(&format!("SELECT walgate.configure('{}'{options})", feed.slot));
            }
        }
        Self {
            cluster,
            uptime: RwLock::new(()),
            writing: true.into(),
            running: true.into(),
            mishaps: Mutex::default(),
            counts: Mutex::default(),
        }
    }

    fn deal_round(&self, rng: &mut Rng, pauses: &mut Vec<Pause>) {
        let mut deck = DECK;
        rng.shuffle(&mut deck);
        let mut paused = None;
        for fault in deck {
            let goal = self.count(writer::COMMITS) + COMMITS_BETWEEN_FAULTS;
            wait_until("more commits", || {
                self.count(writer::COMMITS) >= goal || !self.is_running()
            });
            assert!(self.is_running(), "a thread has failed");
            let slot = FEEDS[rng.usize(..FEEDS.len())].slot;
            match fault {
                Fault::Client(mishap) => drop(self.mishaps.lock().unwrap().insert(slot, mishap)),
                Fault::TerminateReader => {
                    let terminated = self.cluster.connect().column(&format!(
                        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
                         WHERE slot_name = '{slot}' AND active"
                    ));
                    self.add("faults: reader terminated", terminated.len());
                }
                Fault::PauseOrResume => match paused.take() {
                    None => {
                        self.cluster.exec(&format!("SELECT walgate.pause('{slot}')"));
                        paused = Some((slot, SystemTime::now()));
                        self.add("faults: slot paused", 1);
                    }
                    Some((slot, since)) => {
                        pauses.push(Pause { slot, during: since..SystemTime::now() });
                        self.cluster.exec(&format!("SELECT walgate.resume('{slot}')"));
                    }
                },
                Fault::Restart => self.bounce("faults: server restarted", Cluster::restart),
                Fault::Crash => self.bounce("faults: server crashed", Cluster::crash),
            }
        }
        self.wait_for_backlog();
    }

    fn bounce(&self, what: &str, stop_and_start: fn(&Cluster)) {
        let _down = self.uptime.write().unwrap();
        stop_and_start(&self.cluster);
        self.add(what, 1);
    }

    /// Keeps the faults striking readers that are near the end of the WAL, in a long run.
    fn wait_for_backlog(&self) {
        // Not every commit reaches a reader: some are empty or skipped.
        let goal = (self.count(writer::COMMITS) / 2).saturating_sub(LONGEST_BACKLOG);
        self.wait_for_readers(|| FEEDS.iter().all(|feed| self.count(&feed.received()) >= goal));
    }

    /// Waits for as long as some reader makes progress.
    fn wait_for_readers(&self, is_done: impl Fn() -> bool) {
        let progress = || FEEDS.iter().map(|feed| self.count(&feed.received())).sum::<u64>();
        while !is_done() {
            let before = progress();
            wait_until("a reader to make progress", || is_done() || progress() > before);
        }
    }

    fn is_running(&self) -> bool {
        self.running.load(SeqCst)
    }

    fn connect(&self) -> Session {
        let _up = self.uptime.read().unwrap();
        self.cluster.connect()
    }

    /// Repeats `step` while `goes_on`, on a new connection after each fault.
    fn persevere(
        &self,
        goes_on: impl Fn() -> bool,
        mut step: impl FnMut(&Session) -> Result<(), Report>,
    ) {
        let _stop_on_failure = Stopper(self);
        let mut db = self.connect();
        while self.is_running() && goes_on() {
            if let Err(report) = step(&db) {
                assert_is_fault(&report);
                thread::sleep(RETRY);
                db = self.connect();
            }
        }
    }

    fn take_mishap(&self, feed: &Feed) -> Option<Mishap> {
        let mishap = self.mishaps.lock().unwrap().remove(feed.slot)?;
        self.add(&format!("faults: client {}", mishap.describe()), 1);
        Some(mishap)
    }

    fn add(&self, what: &str, count: usize) {
        *self.counts.lock().unwrap().entry(what.into()).or_default() += count as u64;
    }

    fn count(&self, what: &str) -> u64 {
        self.counts.lock().unwrap().get(what).copied().unwrap_or(0)
    }
}

const RETRY: Duration = Duration::from_millis(20);

/// Fails on any error that the faults do not explain.
#[track_caller]
fn assert_is_fault(report: &Report) {
    let (lost_connection, shutdown, slot_in_use, deadlock) = ("", "57P01", "55006", "40P01");
    let is_expected = [lost_connection, shutdown, slot_in_use, deadlock].contains(&&*report.code)
        || report.message.contains("was gated while transaction");
    assert!(is_expected, "{report:#?}");
}

/// Ends every thread when one fails, so that the failure is reported instead of a timeout.
struct Stopper<'a>(&'a Storm);

impl Drop for Stopper<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.running.store(false, SeqCst);
        }
    }
}
