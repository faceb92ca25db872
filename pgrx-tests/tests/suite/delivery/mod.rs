//! Sends are coalesced, and a client cannot tell: nothing waits, and nothing is overtaken.

mod ahead;
mod fast_paths;
mod packed;
mod simple;

use std::time::{Duration, SystemTime};

use walgate_tests::{Cluster, Event, Lsn, Replication, Session, XLogData};

const FORMATS: &[&[&str]] = &[
    &["format=text"],
    &["format=json"],
    &["format-version=2"],
    &["proto_version=1", "publication_names=p"],
];

/// The server sends no unasked keepalive to a client that acknowledges this.
const AHEAD: Lsn = Lsn(u64::MAX >> 1);

/// With the timeout off, the server sends no keepalive that would flush a forgotten record.
fn set_up() -> (Cluster, Session) {
    let cluster = Cluster::with(&[("wal_sender_timeout", "0")]);
    let db = cluster.connect();
    db.exec("CREATE TABLE t (id int, note text); CREATE PUBLICATION p FOR TABLE t");
    (cluster, db)
}

/// What has arrived once the walsender has read all the WAL and waits for more. Waiting for a message
/// would not do: the walsender wakes every ten seconds, and then sends what it had forgotten.
fn sent_before_sleep(db: &Session, stream: &mut Replication) -> Vec<Event> {
    db.wait_until(&format!("SELECT sent_lsn >= '{}' FROM pg_stat_replication", db.flush_lsn()));
    db.wait_until(
        "SELECT wait_event ILIKE '%ForWal' FROM pg_stat_activity JOIN pg_stat_replication USING (pid)",
    );
    std::iter::from_fn(|| stream.poll(Duration::ZERO).filter(|it| *it != Event::Closed)).collect()
}

/// Until the walsender waits for its client, short of `end`.
fn wait_for_full_socket(db: &Session, end: Lsn) {
    db.wait_until(&format!(
        "SELECT wait_event LIKE 'WalSender%' AND wait_event NOT ILIKE '%ForWal' AND sent_lsn < '{end}'
         FROM pg_stat_activity JOIN pg_stat_replication USING (pid)"
    ));
}

#[test]
fn an_idle_stream_delivers_each_commit_unprompted() {
    let (cluster, db) = set_up();
    for options in FORMATS {
        db.create_slot("s");
        let mut stream = cluster.stream("s", options);
        for id in 0..20 {
            stream.status(AHEAD, false);
            db.exec(&format!("INSERT INTO t VALUES ({id}, 'row {id}')"));
            let events = sent_before_sleep(&db, &mut stream);
            let records: Vec<_> = events
                .iter()
                .filter_map(|event| if let Event::Data(data) = event { Some(data) } else { None })
                .collect();
            let [.., row, commit] = records[..] else { panic!("{events:?}") };
            assert!(row.text().contains(&format!("row {id}")) && is_commit(commit), "{events:?}");
            assert_eq!(records.iter().filter(|record| is_commit(record)).count(), 1, "{events:?}");
        }
        drop(stream);
        db.drop_slot("s");
    }
}

#[test]
fn an_idle_stream_reports_its_position_unprompted_after_wal_with_nothing_to_send() {
    let (cluster, db) = set_up();
    let other = cluster.create_database("other").connect();
    db.create_slot("s");
    let mut stream = cluster.stream("s", &[]);
    other.exec("CREATE TABLE t AS SELECT 1");
    for rows in [1, 10, 100, 1000] {
        other.exec(&format!("INSERT INTO t SELECT generate_series(1, {rows})"));
        let end = db.flush_lsn();
        let events = sent_before_sleep(&db, &mut stream);
        assert!(
            matches!(events.last(), Some(Event::Keepalive(last)) if last.wal_end >= end),
            "{end}: {events:?}"
        );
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
    wait_for_full_socket(&db, end);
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
