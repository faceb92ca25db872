//! Sends are coalesced, and a client cannot tell: nothing waits, and nothing is overtaken.

mod ahead;

use std::time::{Duration, SystemTime};

use walgate_tests::{Cluster, Event, Lsn, Session, XLogData};

const FORMATS: &[&[&str]] = &[
    &["format=text"],
    &["format=json"],
    &["format-version=2"],
    &["proto_version=1", "publication_names=p"],
];

/// With the timeout off, the server sends no keepalive that would flush a forgotten record.
fn set_up() -> (Cluster, Session) {
    let cluster = Cluster::with(&[("wal_sender_timeout", "0")]);
    let db = cluster.connect();
    db.exec("CREATE TABLE t (id int, note text); CREATE PUBLICATION p FOR TABLE t");
    (cluster, db)
}

#[test]
fn an_idle_stream_delivers_each_commit_unprompted() {
    let (cluster, db) = set_up();
    for options in FORMATS {
        db.create_slot("s");
        let mut stream = cluster.stream("s", options);
        for id in 0..20 {
            // The server sends no keepalive either to a client that says it is ahead.
            stream.status(Lsn(u64::MAX >> 1), false);
            db.exec(&format!("INSERT INTO t VALUES ({id}, 'row {id}')"));
            stream.data_through(&format!("row {id}"));
            stream.data();
        }
        drop(stream);
        db.drop_slot("s");
    }
}

#[test]
fn an_idle_stream_sends_a_transactions_first_record_ahead_and_the_rest_together() {
    let (cluster, db) = set_up();
    for options in FORMATS {
        db.create_slot("s");
        let mut stream = cluster.stream("s", options);
        // The records of one send have one send time.
        let sent_in_two = (0..20).filter(|_| {
            db.exec("INSERT INTO t VALUES (1, 'one'), (2, 'two')");
            let mut records = stream.data_through("two");
            records.push(stream.data());
            let times: Vec<_> = records.iter().map(|record| record.sent_at).collect();
            times[0] < times[1] && times[1] == times[times.len() - 1]
        });
        // Not all: the table must be described, and other WAL can follow a commit.
        assert!(sent_in_two.count() >= 10, "{options:?}");
        drop(stream);
        db.drop_slot("s");
    }
}

#[test]
fn no_keepalive_reports_a_position_past_a_commit_that_has_not_arrived() {
    let (cluster, db) = set_up();
    for options in FORMATS {
        db.create_slot("s");
        let mut stream = cluster.stream("s", options);
        std::thread::scope(|threads| {
            threads.spawn(|| {
                cluster.exec(
                    "DO $$BEGIN FOR n IN 1..400 LOOP
                         INSERT INTO t SELECT n, repeat('x', 500) FROM generate_series(0, n % 7 * n % 200);
                         COMMIT;
                     END LOOP;
                     INSERT INTO t VALUES (0, 'the end'); END$$",
                );
            });
            // A commit's record has its end as its position, and a keepalive covers up to an end.
            let (mut reported, mut keepalives, mut records) = (Lsn(0), 0, 0);
            let mut previous: Option<XLogData> = None;
            stream.status(Lsn(0), true);
            while !previous.as_ref().is_some_and(|record| record.text().contains("the end")) {
                match stream.event() {
                    Event::Keepalive(keepalive) => {
                        reported = reported.max(keepalive.wal_end);
                        keepalives += 1;
                    }
                    Event::Data(record) => {
                        assert!(
                            !is_commit(&record) || record.lsn > reported,
                            "overtaken: {record:?}"
                        );
                        records += 1;
                        if records % 100 == 0 {
                            stream.status(Lsn(0), true);
                        }
                        previous = Some(record);
                    }
                    other => panic!("unexpected {other:?}"),
                }
            }
            assert!(keepalives > 0 && records > 10_000);
        });
        drop(stream);
        db.drop_slot("s");
    }
}

fn is_commit(record: &XLogData) -> bool {
    ["C", "{\"op\":\"commit\"", "{\"action\":\"C\""]
        .iter()
        .any(|start| record.text().starts_with(start))
}

#[test]
fn every_record_is_a_message_of_its_own_with_its_send_time() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    db.exec(
        "INSERT INTO t SELECT n, repeat('x', n % 3 / 2 * n * 40) FROM generate_series(1, 2000) n",
    );
    let expected = db.peek("s", &[]);

    let started = SystemTime::now() - Duration::from_micros(1);
    let records = cluster.stream("s", &[]).data_through("COMMIT");
    assert_eq!(records.iter().map(XLogData::text).collect::<Vec<_>>(), expected);
    assert!(records.is_sorted_by_key(|record| record.sent_at));
    assert!(records[0].sent_at >= started && records[2001].sent_at <= SystemTime::now());
}

#[test]
fn a_client_that_stops_reading_holds_the_server_back_and_misses_nothing() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    db.exec(
        "DO $$BEGIN FOR n IN 1..4000 LOOP
             INSERT INTO t VALUES (n, repeat('x', 10000)); COMMIT;
         END LOOP; END$$",
    );
    let (mut stream, end) = (cluster.stream("s", &[]), db.flush_lsn());
    db.wait_until(&format!(
        "SELECT wait_event LIKE 'WalSender%' AND wait_event NOT ILIKE '%ForWal' AND sent_lsn < '{end}'
         FROM pg_stat_activity JOIN pg_stat_replication USING (pid)"
    ));
    assert_eq!(stream.data_until(end).len(), 3 * 4000);
}

/// The server drops what it failed to send, so a later send that succeeded would leave a gap.
#[test]
fn a_failed_send_ends_the_stream_at_once() {
    let (cluster, db) = set_up();
    db.exec("CREATE EXTENSION walgate");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (1), (2)");
    db.exec("SELECT walgate.pause('s')");
    let mut stream = cluster.stream("s", &[]);
    db.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots");
    stream.refuse_data();
    db.exec("SELECT walgate.resume('s')");
    db.wait_for_free_slot("s");

    // The server says this when it next checks for interrupts, if it has gone on so far.
    let log = cluster.log();
    assert!(log.contains("could not send data") && !log.contains("client lost"), "{log}");
    assert_eq!(db.peek("s", &[]).len(), 4);
}

#[test]
fn a_commit_is_delivered_while_the_next_transaction_waits_for_a_lock() {
    let (cluster, db) = set_up();
    db.exec("CREATE TABLE part (n int); CREATE TABLE whole (v part)");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (1)");
    db.exec("INSERT INTO whole VALUES (ROW(1))");
    db.exec("BEGIN; LOCK part");
    assert_eq!(cluster.stream("s", &[]).data_through("COMMIT").len(), 3);
}
