//! The SQL functions, and the holds that only a person ends.

mod arguments;
mod concurrent;
mod damage;
mod decisions;
mod holding;
mod own_rewrite;
mod pending;
mod polling;
mod prepared;
mod result;
mod standby;
mod stored;

use std::ops::Deref;
use std::time::Duration;

use walgate_tests::{Cluster, Event, Lsn, Options, Replication, Report, Session, option_arguments};

/// A slot for each format, named after it, with the options that its client gives.
const FORMATS: [(&str, Options); 5] = [
    ("text", &[]),
    ("json", &["format=json"]),
    ("wal2json1", &["format=wal2json"]),
    ("wal2json2", &["format-version=2"]),
    ("pgoutput", &["proto_version=1", "publication_names=everything"]),
];

const NOTHING: [&str; 0] = [];

const SCHEMA: &str = "
    CREATE EXTENSION walgate;
    CREATE TABLE t (id serial PRIMARY KEY, note text);
    ALTER TABLE t REPLICA IDENTITY FULL;
    CREATE PUBLICATION everything FOR ALL TABLES";

/// A cluster with a table `t`. It dereferences to a session.
struct Shop {
    cluster: Cluster,
    db: Session,
}

impl Shop {
    fn open() -> Self {
        Self::with(&[])
    }

    /// Transactions of a few thousand rows spill to disk.
    fn with(settings: &[(&str, &str)]) -> Self {
        let cluster = Cluster::with(&[&[("logical_decoding_work_mem", "64kB")], settings].concat());
        let db = cluster.connect();
        db.exec(SCHEMA);
        Self { cluster, db }
    }

    fn with_slot(slot: &str) -> Self {
        let shop = Self::open();
        shop.create_slot(slot);
        shop
    }

    fn create_format_slots(&self) {
        FORMATS.iter().for_each(|(slot, _)| self.create_slot(slot));
    }

    fn crash(&mut self) {
        self.cluster.crash();
        self.db = self.cluster.connect();
    }

    /// Commits a row that [`marks`] finds in any format.
    fn insert(&self, mark: &str) -> u32 {
        self.transaction(&insert(mark))
    }

    #[track_caller]
    fn configure(&self, slot: &str, options: Options) {
        self.exec(&configure(slot, options));
    }

    /// Runs `walgate.CALL` for every slot, whose name is `slot_name` in it.
    #[track_caller]
    fn for_every_slot(&self, call: &str) {
        self.exec(&format!("SELECT walgate.{call} FROM walgate.slots"));
    }

    /// Columns of the slot's row in the view, joined by `|`.
    #[track_caller]
    fn show(&self, slot: &str, columns: &str) -> String {
        let sql = format!("SELECT {columns} FROM walgate.slots WHERE slot_name = '{slot}'");
        self.rows(&sql).concat().join("|")
    }

    #[track_caller]
    fn wait_for_hold(&self, slot: &str, xid: u32, reason: &str) {
        self.wait_until(&format!(
            "SELECT held_xid = '{xid}' AND held_reason = '{reason}'
             FROM walgate.slots WHERE slot_name = '{slot}'"
        ));
    }

    /// The marks of what `walgate.get_binary_changes` gives.
    #[track_caller]
    fn poll(&self, slot: &str, options: Options) -> Vec<String> {
        let arguments = option_arguments(options);
        let sql = format!("SELECT data FROM walgate.get_binary_changes('{slot}'{arguments})");
        let rows = self.client().query(&sql, &[]).unwrap();
        rows.iter().flat_map(|row| marks(row.get(0))).collect()
    }

    #[track_caller]
    fn read(&self, slot: &'static str, options: Options) -> Reader {
        self.wait_for_free_slot(slot);
        Reader { slot, stream: self.cluster.stream(slot, options) }
    }

    fn read_every_format(&self) -> Vec<Reader> {
        FORMATS.iter().map(|&(slot, options)| self.read(slot, options)).collect()
    }

    fn times_logged(&self, text: &str) -> usize {
        self.cluster.log().matches(text).count()
    }
}

impl Deref for Shop {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.db
    }
}

/// A replication client that acknowledges nothing unless told to.
struct Reader {
    slot: &'static str,
    stream: Replication,
}

impl Reader {
    /// Checks what is sent from here to the end of the WAL.
    #[track_caller]
    fn expect(&mut self, shop: &Shop, expected: &[&str]) {
        assert_eq!(self.marks_until(shop.flush_lsn()), expected, "slot {}", self.slot);
    }

    #[track_caller]
    fn marks_until(&mut self, end: Lsn) -> Vec<String> {
        self.stream.data_until(end).iter().flat_map(|record| marks(&record.data)).collect()
    }

    /// Waits for the hold, and checks what was sent before it.
    #[track_caller]
    fn expect_hold(&mut self, shop: &Shop, sent: &[&str], xid: u32, reason: &str) {
        shop.wait_for_hold(self.slot, xid, reason);
        let found: Vec<_> = self.received().iter().flat_map(|record| marks(record)).collect();
        assert_eq!(found, sent, "slot {}", self.slot);
    }

    /// All the records that a server which is holding has sent.
    #[track_caller]
    fn received(&mut self) -> Vec<Vec<u8>> {
        let (mut records, mut has_asked) = (vec![], false);
        loop {
            let event = match has_asked {
                true => Some(self.stream.event()),
                false => self.stream.poll(Duration::ZERO),
            };
            match event {
                Some(Event::Data(record)) => records.push(record.data),
                Some(Event::Keepalive(_)) if has_asked => return records,
                Some(Event::Keepalive(_) | Event::Notice(_)) => {}
                Some(other) => panic!("slot {}: {other:?}", self.slot),
                None => {
                    self.stream.status(Lsn(0), true);
                    has_asked = true;
                }
            }
        }
    }
}

fn insert(mark: &str) -> String {
    format!("INSERT INTO t (note) VALUES ('mark:{mark};')")
}

fn configure(slot: &str, options: Options) -> String {
    format!("SELECT walgate.configure('{slot}'{})", option_arguments(options))
}

/// The marks in a record, in order.
fn marks(record: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(record);
    text.split("mark:").skip(1).filter_map(|rest| Some(rest.split_once(';')?.0.into())).collect()
}

#[track_caller]
fn assert_report(report: &Report, code: &str, words: &str) {
    assert!(report.code == code && report.message.contains(words), "{report:#?}");
}
