//! Transactions and values around a gigabyte. Too slow for the suite: `make test-large` runs them.

mod partitions;

use walgate_tests::{Cluster, Event, Options, Report, Session};

const TEXT: Options = &["format=text"];
const JSON: Options = &["format=json"];
const WAL2JSON_1: Options = &["format-version=1"];
const WAL2JSON_2: Options = &["format-version=2"];
const PGOUTPUT: Options = &["proto_version=1", "publication_names=everything"];

/// A slot `s` that holds one transaction, which inserts `rows` into `t (id, v)`.
struct Case {
    cluster: Cluster,
    db: Session,
    xid: u32,
}

impl Case {
    fn new(column_type: &str, rows: &str) -> Self {
        let cluster = Cluster::start();
        let db = cluster.connect();
        db.exec(&format!(
            "CREATE EXTENSION walgate;
             CREATE TABLE t (id serial, v {column_type});
             CREATE PUBLICATION everything FOR ALL TABLES"
        ));
        db.create_slot("s");
        let xid = db.transaction(&format!("INSERT INTO t (v) {rows}"));
        Self { cluster, db, xid }
    }

    /// The bytes that a replication connection receives, or its error.
    fn streamed_bytes(&self, options: Options) -> Result<usize, Report> {
        let end = self.db.flush_lsn();
        self.db.wait_for_free_slot("s");
        let mut client = self.cluster.stream("s", options);
        let mut bytes = 0;
        loop {
            match client.event() {
                Event::Data(record) => bytes += record.data.len(),
                Event::Keepalive(keepalive) if keepalive.wal_end >= end => return Ok(bytes),
                Event::Keepalive(_) => client.status(Default::default(), false),
                Event::Error(report) => return Err(report),
                other => panic!("{other:?}"),
            }
        }
    }

    #[track_caller]
    fn assert_sends(&self, options: Options, at_least: usize) {
        let bytes = self.streamed_bytes(options).unwrap();
        assert!(bytes > at_least, "{options:?}: {bytes} bytes");
    }

    #[track_caller]
    fn assert_too_large(&self, error: Report) {
        let culprit = format!(r#"column "v" of table "public.t" in transaction {}"#, self.xid);
        assert!(error.code == "54000" && error.message.contains(&culprit), "{error:?}");
    }

    /// Each format refuses the row, by both routes, and takes each way past it.
    fn assert_refused_by(&self, formats: &[Options]) {
        for format in formats {
            self.assert_too_large(self.streamed_bytes(format).unwrap_err());
            self.db.wait_for_free_slot("s");
            self.assert_too_large(self.db.get_error("s", format));
            if *format != PGOUTPUT {
                let rest = self.db.peek("s", &[format, &["exclude-columns=t.v"][..]].concat());
                assert!(rest.concat().contains("id"), "{rest:?}");
            }
        }
        let rest = self.db.peek("s", &["format=json", "max-value-size=1MB"]);
        assert!(rest[1].ends_with(r#""new":{"id":1},"omitted":["v"]}"#), "{rest:?}");
        self.db.exec(&format!("SELECT walgate.skip('s', {})", self.xid));
        for format in formats {
            assert_eq!(self.db.peek_binary("s", format), [], "{format:?}");
        }
    }
}

#[test]
fn a_transaction_of_more_than_a_gigabyte_is_sent_unless_it_must_be_one_record() {
    let case = Case::new("text", "SELECT repeat('x', 100000) FROM generate_series(1, 12000)");
    let spooled = &["format=json", "hold-deletes=0"];
    for options in [TEXT, JSON, WAL2JSON_2, &["format-version=1", "write-in-chunks"], spooled] {
        case.assert_sends(options, 1_200_000_000);
    }
    let error = case.streamed_bytes(WAL2JSON_1).unwrap_err();
    assert!(error.code == "54000" && error.hint.contains("write-in-chunks"), "{error:?}");
    assert!(error.message.contains(&format!("transaction {}", case.xid)), "{error:?}");
}

#[test]
fn a_bytea_whose_text_passes_a_gigabyte_is_named() {
    let case = Case::new(
        "bytea",
        "VALUES (convert_to(repeat(repeat('abcdefghij', 1000), 60000), 'UTF8'))",
    );
    case.assert_refused_by(&[TEXT, JSON, WAL2JSON_1, WAL2JSON_2, PGOUTPUT]);
}

#[test]
fn the_limit_is_on_the_escaped_size() {
    let case = Case::new("text", "VALUES (repeat(repeat(chr(1), 10000), 20000))");
    case.assert_sends(TEXT, 200_000_000);
    case.assert_sends(PGOUTPUT, 200_000_000);
    case.assert_refused_by(&[JSON, WAL2JSON_1, WAL2JSON_2]);
}

#[test]
fn a_record_just_under_the_limit_is_sent() {
    let case =
        Case::new("bytea", "VALUES (convert_to(repeat(repeat('x', 1024), 511 * 1024), 'UTF8'))");
    case.assert_sends(JSON, 1022 << 20);
}
