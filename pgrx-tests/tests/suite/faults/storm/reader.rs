//! Clients that keep their own position, so that a repeat is as much a failure as a loss.

use std::thread;
use std::time::{Duration, SystemTime};

use walgate_tests::{Event, Lsn, Options, Replication, Report, Session, option_arguments};

use super::records::{Assembler, Spelling, Transaction};
use super::writer::LAST_MARK;
use super::{RETRY, Stopper, Storm, assert_is_fault};

/// A slot and its reader.
pub struct Feed {
    pub slot: &'static str,
    pub spelling: Spelling,
    given: Options<'static>,
    pub stored: Options<'static>,
    by_sql: bool,
    pub is_two_phase: bool,
}

pub static FEEDS: [Feed; 8] = [
    Feed::streamed("text", Spelling::Text, &["delay=300ms"], &[]),
    Feed::streamed("json", Spelling::Json, &["format=json"], &["hold-deletes=5", "hold-truncates"]),
    Feed::streamed("json_in_progress", Spelling::Json, &["format=json", "stream-changes"], &[]),
    Feed::streamed(
        "wal2json_1",
        Spelling::Wal2json1,
        &["format-version=1", "include-xids", "include-lsn", "hold-deletes=5"],
        &[],
    ),
    Feed::streamed(
        "wal2json_2",
        Spelling::Wal2json2,
        &["format-version=2", "include-xids"],
        &["delay=200ms", "hold-updates=5"],
    ),
    Feed::streamed(
        "pgoutput",
        Spelling::Pgoutput,
        &["proto_version=1", "publication_names=everything"],
        &["delay=100ms", "hold-deletes=5", "hold-truncates"],
    ),
    Feed {
        is_two_phase: true,
        ..Feed::streamed("json_two_phase", Spelling::Json, &["format=json"], &["delay=200ms"])
    },
    Feed {
        by_sql: true,
        ..Feed::streamed("json_by_sql", Spelling::Json, &["format=json"], &["delay=400ms"])
    },
];

impl Feed {
    const fn streamed(
        slot: &'static str,
        spelling: Spelling,
        given: Options<'static>,
        stored: Options<'static>,
    ) -> Self {
        Self { slot, spelling, given, stored, by_sql: false, is_two_phase: false }
    }

    /// What follows `name` in the option that starts with it.
    pub fn option(&self, name: &str) -> Option<&'static str> {
        self.given.iter().chain(self.stored).find_map(|option| option.strip_prefix(name))
    }

    /// The name of its counter.
    pub fn received(&self) -> String {
        format!("received: {}", self.slot)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Mishap {
    /// Closes its socket without a word, as a killed process does.
    Vanish,
    StopReading,
    CopyDone,
}

impl Mishap {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Vanish => "killed",
            Self::StopReading => "stopped reading",
            Self::CopyDone => "ended its stream",
        }
    }
}

pub struct Arrival {
    pub transaction: Transaction,
    /// When its first record came.
    pub time: SystemTime,
}

struct Reader<'a> {
    storm: &'a Storm,
    feed: &'a Feed,
    arrivals: Vec<Arrival>,
    position: Lsn,
    assembler: Assembler,
    began: SystemTime,
}

/// Reads until the writers' last transaction has come.
pub fn run(storm: &Storm, feed: &Feed) -> Vec<Arrival> {
    let _stop_on_failure = Stopper(storm);
    let assembler = Assembler::new(feed.spelling);
    let began = SystemTime::now();
    let mut reader = Reader { storm, feed, arrivals: vec![], position: Lsn(0), assembler, began };
    while reader.goes_on() {
        reader.assembler.reconnect();
        let ended = if feed.by_sql { reader.poll(&storm.connect()) } else { reader.stream() };
        if let Err(report) = ended {
            assert_is_fault(&report);
            thread::sleep(RETRY);
        }
    }
    reader.arrivals
}

impl Reader<'_> {
    fn goes_on(&self) -> bool {
        let last = self.arrivals.last().and_then(|arrival| arrival.transaction.changes.first());
        self.storm.is_running() && last.is_none_or(|change| change.id != LAST_MARK)
    }

    fn stream(&mut self) -> Result<(), Report> {
        let mut client = self.start()?;
        while self.goes_on() {
            if self.suffers_mishap(|| client.copy_done()) {
                break;
            }
            match client.poll(Duration::from_millis(50)) {
                Some(Event::Data(record)) => {
                    self.take(record.lsn, &record.data)
                        .then(|| client.status(self.position, false));
                }
                // As pg_recvlogical does: a keepalive's position is always safe to acknowledge.
                Some(Event::Keepalive(keepalive)) => client.status(keepalive.wal_end, false),
                Some(Event::Error(report)) => return Err(report),
                Some(Event::Notice(report)) => assert_eq!(report.code, "57P01", "{report:#?}"),
                Some(_) => break,
                None => {}
            }
        }
        Ok(())
    }

    fn start(&self) -> Result<Replication, Report> {
        let _up = self.storm.uptime.read().unwrap();
        let mut client = self.storm.cluster.replication();
        client.start(self.feed.slot, self.position, self.feed.given)?;
        Ok(client)
    }

    /// Looks, keeps, and only then advances, as `get_changes` would lose what is in flight.
    fn poll(&mut self, db: &Session) -> Result<(), Report> {
        let (slot, options) = (self.feed.slot, option_arguments(self.feed.given));
        while self.goes_on() && !self.suffers_mishap(|| ()) {
            // A crash takes the slot back to where it was last saved.
            db.try_rows(&format!(
                "SELECT pg_replication_slot_advance(slot_name, '{0}') FROM pg_replication_slots
                 WHERE slot_name = '{slot}' AND confirmed_flush_lsn < '{0}'",
                self.position
            ))?;
            for row in
                db.try_rows(&format!("SELECT data FROM walgate.peek_changes('{slot}'{options})"))?
            {
                self.take(Lsn(0), row[0].as_ref().unwrap().as_bytes());
            }
            thread::sleep(Duration::from_millis(200));
        }
        Ok(())
    }

    /// Returns whether the connection is to end.
    fn suffers_mishap(&self, copy_done: impl FnOnce()) -> bool {
        match self.storm.take_mishap(self.feed) {
            None => return false,
            Some(Mishap::StopReading) => {
                thread::sleep(Duration::from_millis(700));
                return false;
            }
            Some(Mishap::CopyDone) => copy_done(),
            Some(Mishap::Vanish) => {}
        }
        true
    }

    /// Returns whether the record completed a transaction.
    fn take(&mut self, lsn: Lsn, data: &[u8]) -> bool {
        if !self.assembler.is_in_transaction() {
            self.began = SystemTime::now();
        }
        let Some(transaction) = self.assembler.feed(lsn, data) else { return false };
        assert!(
            transaction.end > self.position,
            "{}: {} came again",
            self.feed.slot,
            transaction.xid
        );
        self.position = transaction.end;
        if !transaction.changes.is_empty() {
            self.arrivals.push(Arrival { transaction, time: self.began });
            self.storm.add(&self.feed.received(), 1);
        }
        true
    }
}
