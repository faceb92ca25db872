//! Whatever ends a hold does so at once, and the next reader gets the held transaction.
//!
//! The holds are an hour long and the server's timeout is off, so nothing else can end them.

use walgate_tests::{Cluster, Event, Lsn, Session, Signal, Stop};

use super::{HOUR, set_up, wait_for_hold};

const HELD_QUERY: &str = "SELECT pg_logical_slot_get_changes('s', NULL, NULL, 'delay', '1h')";

fn with_pending_row() -> (Cluster, Session) {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "0")]);
    db.exec("INSERT INTO t VALUES (1)");
    (cluster, db)
}

#[track_caller]
fn assert_still_pending(db: &Session) {
    db.wait_for_free_slot("s");
    let lines = db.peek("s", &["hide-xids"]);
    assert!(lines[1].contains("n[integer]:1"), "{lines:?}");
}

#[test]
fn cancel_and_terminate_end_a_streams_hold() {
    let (cluster, db) = with_pending_row();
    for (function, code) in [("cancel", "57014"), ("terminate", "57P01")] {
        let mut stream = cluster.stream("s", HOUR);
        db.exec(&format!("SELECT pg_{function}_backend({})", wait_for_hold(&db)));
        assert_eq!(stream.error().code, code);
        assert_still_pending(&db);
    }
}

#[test]
fn cancel_and_terminate_end_an_sql_functions_hold() {
    let (cluster, db) = with_pending_row();
    for (function, cause) in [("cancel", "user request"), ("terminate", "administrator command")] {
        std::thread::scope(|threads| {
            let reader = threads.spawn(|| cluster.try_psql(HELD_QUERY));
            db.exec(&format!("SELECT pg_{function}_backend({})", wait_for_hold(&db)));
            let error = String::from_utf8(reader.join().unwrap().stderr).unwrap();
            assert!(error.contains(cause), "{error}");
        });
        assert_still_pending(&db);
    }
}

#[test]
fn a_client_that_dies_or_is_interrupted_frees_the_slot() {
    let (cluster, db) = with_pending_row();
    for signal in [Signal::SIGKILL, Signal::SIGINT] {
        let mut reader = cluster.recvlogical("s", HOUR);
        wait_for_hold(&db);
        reader.signal(signal);
        assert_eq!(reader.wait().success(), signal == Signal::SIGINT, "{}", reader.stderr());
        assert!(reader.output().is_empty());
        assert_still_pending(&db);
    }

    let mut psql = cluster.client("psql").args(["-Xc", HELD_QUERY]).spawn().unwrap();
    wait_for_hold(&db);
    psql.kill().unwrap();
    psql.wait().unwrap();
    assert_still_pending(&db);
}

#[test]
fn copy_done_completes_the_command_and_reports_no_position_past_the_hold() {
    let (cluster, db) = with_pending_row();
    let held_end = db.flush_lsn();
    let mut stream = cluster.replication_with(&[("wal_sender_timeout", "1min")]);
    stream.start("s", Lsn(0), HOUR).unwrap();
    wait_for_hold(&db);
    stream.copy_done();
    loop {
        match stream.event() {
            Event::Keepalive(keepalive) => assert!(keepalive.wal_end < held_end),
            Event::CopyDone | Event::CommandComplete(_) => {}
            Event::Ready => break,
            other => panic!("unexpected {other:?}"),
        }
    }
    assert_eq!(stream.query("IDENTIFY_SYSTEM").unwrap().len(), 1);
    assert_still_pending(&db);
}

#[test]
fn a_shutdown_does_not_wait_for_the_hold() {
    let (cluster, _) = with_pending_row();
    for mode in [Stop::Fast, Stop::Smart] {
        let mut stream = cluster.stream("s", HOUR);
        wait_for_hold(&cluster.connect());
        cluster.stop(mode);
        assert_eq!(stream.error().code, "57P01");
        cluster.start_again();
        assert_still_pending(&cluster.connect());
    }
}
