//! Wherever pgoutput gets a transaction to a client under some timeouts, walgate does too.

use std::thread;
use std::time::Duration;

use walgate_tests::{Cluster, Event, Keepalive, Lsn};

use super::{set_up, slow_decoding};

const EXISTING_SLOT: &str = "create_slot = false, slot_name = 's', copy_data = false";

#[test]
fn a_subscriber_with_a_short_timeout_outlasts_the_counting_of_rows() {
    let (cluster, db) = set_up(&[]);
    db.exec("SELECT walgate.configure('s', 'hold-deletes', '0')");
    db.exec("INSERT INTO t SELECT generate_series(1, 500)");
    cluster.set("dynamic_library_path", &slow_decoding(&cluster));
    let replica = Cluster::with(&[("wal_receiver_timeout", "2s")]);
    replica.exec("CREATE TABLE t (n int)");
    replica.subscribe("sub", &cluster, "p", EXISTING_SLOT);
    replica.connect().wait_until("SELECT count(*) = 500 FROM t");
}

/// Batches put many more rows into a Unix socket than pgoutput's single messages do.
#[test]
fn a_subscriber_that_applies_slowly_is_not_timed_out() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "4s")]);
    db.exec("INSERT INTO t SELECT generate_series(1, 6000)");
    let replica = Cluster::start();
    replica.exec(
        "CREATE TABLE t (n int);
         CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_sleep(0.001); RETURN NEW; END';
         CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow();
         ALTER TABLE t ENABLE ALWAYS TRIGGER slow",
    );
    replica.subscribe("sub", &cluster, "p", EXISTING_SLOT);
    replica.connect().wait_until("SELECT count(*) = 6000 FROM t");
    assert!(!cluster.log().contains("replication timeout"));
}

#[test]
fn a_slow_client_that_replies_only_when_asked_is_not_timed_out_in_any_format() {
    thread::scope(|threads| {
        for options in [&["format=text"][..], &["format=json", "hold-deletes=0"]] {
            threads.spawn(move || {
                let (cluster, db) = set_up(&[("wal_sender_timeout", "4s")]);
                db.exec("INSERT INTO t SELECT generate_series(1, 6000)");
                let mut client = cluster.stream("s", options);
                let mut records = 0;
                while records < 6002 {
                    match client.event() {
                        Event::Data(_) => records += 1,
                        Event::Keepalive(Keepalive { reply_requested: true, .. }) => {
                            client.status(Lsn(0), false);
                        }
                        Event::Keepalive(_) => {}
                        other => panic!("{options:?}, after {records} records: {other:?}"),
                    }
                    thread::sleep(Duration::from_millis(1));
                }
                assert!(!cluster.log().contains("replication timeout"));
            });
        }
    });
}

/// Counted in calls of `configure`, which each shut the gate for the same time.
#[test]
fn a_loop_of_configure_does_not_keep_a_stream_waiting() {
    let (cluster, db) = set_up(&[]);
    db.exec("CREATE UNLOGGED TABLE calls (n serial)");
    let mut client = cluster.stream("s", &["format=json"]);
    let looping = cluster.connect();
    let pid = looping.pid();
    thread::scope(|threads| {
        threads.spawn(|| {
            looping.error(
                "SET client_min_messages = warning; SET statement_timeout = '1min';
                 DO $$BEGIN LOOP
                     PERFORM walgate.configure('s', 'delay', '0'), nextval('calls_n_seq');
                 END LOOP; END$$",
            )
        });
        let calls = || db.value("SELECT last_value FROM calls_n_seq").parse::<u32>().unwrap();
        let mut waits = [(); 21].map(|()| {
            // By then the reader's copy of the stored state is too old to use.
            db.wait_until(&format!("SELECT last_value > {} FROM calls_n_seq", calls() + 1));
            db.exec("INSERT INTO t VALUES (1)");
            let before = calls();
            client.data_through("\"commit\"");
            calls() - before
        });
        db.exec(&format!("SELECT pg_cancel_backend({pid})"));
        waits.sort_unstable();
        assert!(waits[15] <= 2, "{waits:?}");
    });
}
