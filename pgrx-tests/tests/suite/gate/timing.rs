//! Never early, by this server's own commit time, and never later than it must be.

use std::time::{Duration, SystemTime};

use walgate_tests::{Event, Lsn, Replication, Session};

use super::{HOUR, set_up, wait_for_hold};

const DELAY: Duration = Duration::from_secs(1);

/// Runs `sql`, and checks that the records through `last` were all sent a full delay later.
#[track_caller]
fn assert_delayed(db: &Session, stream: &mut Replication, sql: &str, last: &str) {
    let before_commit = SystemTime::now();
    db.exec(sql);
    let first = stream.data();
    assert!(SystemTime::now() >= before_commit + DELAY, "{sql}: {} came early", first.text());
    if !first.text().contains(last) {
        stream.data_through(last);
    }
}

#[test]
fn the_time_that_an_origin_supplies_releases_nothing() {
    let (cluster, db) = set_up(&[]);
    db.exec("SELECT pg_replication_origin_create('o'), pg_replication_origin_session_setup('o')");
    let mut stream = cluster.stream("s", &["delay=1s", "skip-empty-xacts"]);
    let backdated =
        "SELECT pg_replication_origin_xact_setup('0/1', '2001-01-01'); INSERT INTO t VALUES (1)";
    assert_delayed(&db, &mut stream, "INSERT INTO t VALUES (0)", "COMMIT");
    assert_delayed(&db, &mut stream, &format!("BEGIN; {backdated}; COMMIT"), "COMMIT");
    assert_delayed(
        &db,
        &mut stream,
        &format!("BEGIN; {backdated}; PREPARE TRANSACTION 'p'"),
        "PREPARE",
    );
    assert_delayed(&db, &mut stream, "COMMIT PREPARED 'p'", "COMMIT PREPARED");

    db.exec("BEGIN; SELECT pg_replication_origin_xact_setup('0/2', '2999-01-01'); INSERT INTO t VALUES (2); COMMIT");
    stream.data_through("n[integer]:2");
}

#[test]
fn a_prepare_that_is_decoded_at_its_commit_goes_by_the_commit() {
    let (cluster, db) = set_up(&[]);
    db.create_slot("plain");
    db.exec("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'");
    let mut early = cluster.stream("s", &["delay=1s"]);
    early.data_through("PREPARE");
    let mut stream = cluster.stream("plain", &["delay=1s"]);
    assert_delayed(&db, &mut stream, "COMMIT PREPARED 'p'", "COMMIT");
}

#[test]
fn a_large_transaction_is_not_streamed_past_the_gate() {
    let (cluster, db) = set_up(&[("logical_decoding_work_mem", "64kB")]);
    let mut stream = cluster.stream("s", &["delay=1s", "stream-changes"]);
    assert_delayed(&db, &mut stream, "INSERT INTO t SELECT generate_series(1, 3000)", "COMMIT");
    assert_eq!(db.value("SELECT stream_txns FROM pg_stat_replication_slots"), "0");
}

#[test]
fn a_backlog_waits_once_and_not_once_for_each_transaction() {
    let (cluster, db) = set_up(&[]);
    // One pause for each would take over half an hour, which no wait in the suite allows.
    db.exec("DO $$BEGIN FOR n IN 1..1000 LOOP INSERT INTO t VALUES (n); COMMIT; END LOOP; END$$");
    assert_eq!(cluster.drain("s", &["delay=2s"]).len(), 3000);
    assert_eq!(db.value("SELECT clock_timestamp() >= max(written) + '2s' FROM t"), "t");
}

#[test]
fn a_send_time_is_never_before_the_release() {
    let (cluster, db) = set_up(&[("track_commit_timestamp", "on")]);
    let mut stream = cluster.stream("s", &["delay=1s"]);
    // Each falls due while the reader is still sending the one before, or just after.
    db.exec(
        "DO $$BEGIN FOR n IN 1..300 LOOP
             INSERT INTO t VALUES (n); PERFORM count(*) FROM generate_series(1, n * 5); COMMIT;
         END LOOP; END$$",
    );
    let commits = db.client().query("SELECT pg_xact_commit_timestamp(xmin) FROM t ORDER BY n", &[]);
    for commit in commits.unwrap() {
        let begin = &stream.data_through("COMMIT")[0];
        assert!(begin.sent_at >= commit.get::<_, SystemTime>(0) + DELAY, "{begin:?}");
    }
}

#[test]
fn an_sql_function_waits_until_the_given_moment() {
    let (_cluster, db) = set_up(&[]);
    db.exec("INSERT INTO t VALUES (1); SET TimeZone = 'Asia/Kathmandu'");
    let moment = db.value("SELECT clock_timestamp()::timestamp + '1s'");
    assert_eq!(db.get("s", &[&format!("delay-until={moment}")]).len(), 3);
    assert_eq!(db.value(&format!("SELECT clock_timestamp() >= '{moment}'")), "t");
}

#[test]
fn a_hold_outlasts_the_timeouts_and_what_came_before_it_can_be_acknowledged() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "6s")]);
    db.exec("INSERT INTO t VALUES (1)");
    let moment = db.value("SELECT clock_timestamp()");
    db.exec("INSERT INTO t VALUES (2)");
    let held_end = db.flush_lsn();

    let timeout = (walgate_tests::major() >= 17).then_some(("transaction_timeout", "6s"));
    let mut stream = cluster.replication_with(timeout.as_slice());
    stream.start("s", Lsn(0), &[&format!("hold-after={moment}")]).unwrap();
    let sent = stream.data_through("COMMIT")[2].lsn;
    let mut safe = sent;
    // The server asks for a reply after half the timeout, so three requests outlast it.
    let mut requests = 0;
    while requests < 3 {
        let Event::Keepalive(keepalive) = stream.event() else { panic!("the hold ended") };
        assert!(keepalive.wal_end < held_end);
        safe = safe.max(keepalive.wal_end);
        if keepalive.reply_requested {
            requests += 1;
            stream.status(safe, false);
        }
    }
    walgate_tests::wait_until("the acknowledgement", || db.confirmed_lsn("s") == safe);

    drop(stream);
    db.wait_for_free_slot("s");
    let rest = db.get("s", &["hide-xids"]);
    assert!(rest.len() == 3 && rest[1].contains("n[integer]:2"), "{rest:?}");
}

#[test]
fn a_client_that_falls_silent_during_a_hold_is_timed_out() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "1s")]);
    db.exec("INSERT INTO t VALUES (1)");
    let _silent = cluster.stream("s", HOUR);
    cluster.wait_for_log("replication timeout");
    db.wait_for_free_slot("s");
    assert_eq!(db.get("s", &[]).len(), 3);
}

#[test]
fn a_message_outside_any_transaction_keeps_its_place_behind_a_hold() {
    let (cluster, db) = set_up(&[]);
    db.exec("INSERT INTO t VALUES (1)");
    db.exec("SELECT pg_logical_emit_message(false, 'p', 'after'); INSERT INTO t VALUES (2)");
    let mut stream = cluster.stream("s", HOUR);
    wait_for_hold(&db);
    stream.status(Lsn(0), true);
    assert!(matches!(stream.event(), Event::Keepalive(_)));
}
