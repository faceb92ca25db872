//! A walgate slot and a `test_decoding` slot at the same position, read in the same ways.

use walgate_tests::{Cluster, Database, Lsn, Options, Session, literal};

const OURS: &str = "ours";
const THEIRS: &str = "theirs";

pub type Settings<'a> = &'a [(&'a str, &'a str)];

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Text,
    Binary,
    Stream,
}

impl Route {
    pub const ALL: &[Self] = &[Self::Text, Self::Binary, Self::Stream];
    /// For output that is not valid text.
    pub const BYTES: &[Self] = &[Self::Binary, Self::Stream];
}

#[derive(PartialEq)]
struct Record {
    lsn: Lsn,
    /// The `xid` column by SQL, and the header's second position when streamed.
    beside_lsn: u64,
    data: Vec<u8>,
}

/// What both plugins wrote, a record to a line.
pub struct Agreed(String);

impl Agreed {
    /// Guards against a comparison that never met the case it is there for.
    #[track_caller]
    pub fn has(&self, texts: &[&str]) {
        for text in texts {
            assert!(self.0.contains(text), "no {text:?} in\n{:.3000}", self.0);
        }
    }

    #[track_caller]
    pub fn lacks(&self, text: &str) {
        assert!(!self.0.contains(text), "{text:?} in\n{:.3000}", self.0);
    }
}

pub struct Oracle {
    pub db: Session,
    pub database: Database,
}

impl Oracle {
    pub fn new(database: &Database) -> Self {
        Self::with_slots(database, Session::create_slot_with)
    }

    pub fn two_phase(database: &Database) -> Self {
        Self::with_slots(database, Session::create_two_phase_slot)
    }

    fn with_slots(database: &Database, create: fn(&Session, &str, &str)) -> Self {
        let db = database.connect();
        create(&db, OURS, "walgate");
        create(&db, THEIRS, "test_decoding");
        Self { db, database: database.clone() }
    }

    /// Runs a script one statement at a time, compares what it leaves in the slots, and consumes it.
    #[track_caller]
    pub fn case(&self, script: &str) -> Agreed {
        self.database.psql(script);
        let agreed = self.compare(&[]);
        self.compare(&["skip-empty-xacts", "include-xids=0"]);
        self.consume(&[]);
        agreed
    }

    #[track_caller]
    pub fn compare(&self, options: Options) -> Agreed {
        self.compare_by(Route::ALL, options, &[])
    }

    #[track_caller]
    pub fn compare_by(&self, routes: &[Route], options: Options, settings: Settings) -> Agreed {
        let mut agreed = Agreed(String::new());
        for &route in routes {
            let [ours, theirs] =
                [OURS, THEIRS].map(|slot| self.read(slot, route, options, settings));
            agreed = agree(&ours, &theirs, &format!("{route:?} {options:?} {settings:?}"));
        }
        agreed
    }

    /// Compares on the one long-lived connection, whose caches are warm.
    #[track_caller]
    pub fn compare_in_session(&self, options: Options) -> Agreed {
        let [ours, theirs] = [OURS, THEIRS].map(|slot| peek_binary(&self.db, slot, options));
        agree(&ours, &theirs, &format!("{options:?}"))
    }

    pub fn consume(&self, options: Options) {
        self.db.get_binary(OURS, options);
        self.db.get_binary(THEIRS, options);
    }

    pub fn drop_slots(self) {
        self.db.drop_slot(OURS);
        self.db.drop_slot(THEIRS);
    }

    /// Makes all WAL written so far readable, that of open transactions too.
    pub fn flush(&self) {
        self.db.exec("SELECT pg_logical_emit_message(true, 'flush', '')");
    }

    /// Each read has a new connection, since the server notices that a transaction has aborted
    /// only when it misses in its catalog caches.
    fn read(&self, slot: &str, route: Route, options: Options, settings: Settings) -> Vec<Record> {
        if let Route::Stream = route {
            return self.stream(slot, options, settings);
        }
        let db = self.database.connect();
        for (name, value) in settings {
            db.exec(&format!("SELECT set_config('{name}', {}, false)", literal(value)));
        }
        if let Route::Binary = route {
            return peek_binary(&db, slot, options);
        }
        let changes = db.peek_changes(slot, options).into_iter();
        changes
            .map(|c| Record { lsn: c.lsn, beside_lsn: c.xid.into(), data: c.data.into() })
            .collect()
    }

    fn stream(&self, slot: &str, options: Options, settings: Settings) -> Vec<Record> {
        let mut client = self.database.replication_with(settings);
        client.start(slot, Lsn(0), options).unwrap();
        let records = client.data_until(self.db.flush_lsn()).into_iter();
        drop(client);
        self.db.wait_for_free_slot(slot);
        records.map(|r| Record { lsn: r.lsn, beside_lsn: r.wal_end.0, data: r.data }).collect()
    }
}

/// A cluster whose decoders spill or stream a transaction of a few hundred rows.
pub fn cluster_with_little_memory() -> Cluster {
    Cluster::with(&[("logical_decoding_work_mem", "64kB")])
}

fn peek_binary(db: &Session, slot: &str, options: Options) -> Vec<Record> {
    let changes = db.peek_binary(slot, options).into_iter();
    changes.map(|c| Record { lsn: c.lsn, beside_lsn: c.xid.into(), data: c.data }).collect()
}

#[track_caller]
fn agree(ours: &[Record], theirs: &[Record], how: &str) -> Agreed {
    let count = ours.len().max(theirs.len());
    if let Some(at) = (0..count).find(|&at| ours.get(at) != theirs.get(at)) {
        let (ours, theirs) = (ours.get(at), theirs.get(at));
        let alike = |(a, b): (&Record, &Record)| {
            a.data.iter().zip(&b.data).take_while(|(a, b)| a == b).count()
        };
        let from = ours.zip(theirs).map_or(0, alike).saturating_sub(150);
        let show = |record: Option<&Record>| match record {
            Some(Record { lsn, beside_lsn, data }) => {
                format!("{lsn} {beside_lsn} {:.400}", data[from..].escape_ascii().to_string())
            }
            None => "nothing".into(),
        };
        panic!(
            "{how}: record {at} differs\n      walgate: {}\ntest_decoding: {}",
            show(ours),
            show(theirs)
        );
    }
    Agreed(theirs.iter().map(|record| String::from_utf8_lossy(&record.data) + "\n").collect())
}
