//! A held stream is no burden on the rest of the server.

use walgate_tests::{Event, Lsn};

use super::{HOUR, set_up, wait_for_hold};

#[test]
fn a_hold_blocks_no_ddl_and_no_commit() {
    let (cluster, db) = set_up(&[]);
    db.exec("INSERT INTO t VALUES (1)");
    // The second hold comes after the transaction's rows were read, and the catalog with them.
    for options in [HOUR, &["delay=1h", "hold-deletes=5", "skip-empty-xacts"]] {
        let stream = cluster.stream("s", options);
        let pid = wait_for_hold(&db);
        let xmin = format!("SELECT backend_xmin FROM pg_stat_activity WHERE pid = {pid}");
        assert_eq!(db.value(&xmin), "NULL");
        cluster.psql(
            "SET statement_timeout = '1min';
             CREATE INDEX CONCURRENTLY ON t (n);
             ALTER TABLE t ADD c int; ALTER TABLE t DROP c;
             INSERT INTO t VALUES (2);
             VACUUM FULL t, pg_class, pg_attribute, pg_type, pg_namespace;
             CREATE DATABASE other; DROP DATABASE other;",
        );
        assert_eq!(wait_for_hold(&db), pid);
        drop(stream);
        db.wait_for_free_slot("s");
    }
    assert!(db.get("s", &["skip-empty-xacts"])[1].contains("n[integer]:1"));
}

#[test]
fn a_gated_stream_cannot_be_a_synchronous_standby() {
    let (cluster, db) = set_up(&[("synchronous_commit", "local")]);
    db.exec("INSERT INTO t VALUES (1)");
    let mut already_held = cluster.stream("s", HOUR);
    wait_for_hold(&db);
    cluster.set("synchronous_standby_names", "*");
    assert_eq!(already_held.error().code, "55000");
    db.wait_for_free_slot("s");

    let refusal = cluster.replication().start("s", Lsn(0), HOUR).unwrap_err();
    assert_eq!(refusal.code, "55000");
    assert!(refusal.message.contains("synchronous_standby_names"), "{refusal:?}");
    assert_eq!(cluster.stream("s", &[]).data_through("COMMIT").len(), 3);
}

/// Each request for a reply is answered by one turn of the hold's loop.
#[test]
fn a_hold_sleeps_between_its_turns_and_keeps_nothing_from_them() {
    let (cluster, db) = set_up(&[]);
    db.exec("INSERT INTO t VALUES (1)");
    let mut stream = cluster.stream("s", HOUR);
    let pid = wait_for_hold(&db);
    let mut memory_after = |turns: usize| {
        for _ in 0..turns {
            stream.status(Lsn(0), true);
            assert!(matches!(stream.event(), Event::Keepalive(_)));
        }
        let logged = || cluster.log().matches("Grand total").count();
        let before = logged();
        db.exec(&format!("SELECT pg_log_backend_memory_contexts({pid})"));
        walgate_tests::wait_until("the memory report", || logged() > before);
        cluster.log().rsplit("Grand total").next().unwrap().lines().next().unwrap().to_owned()
    };
    memory_after(2);
    assert_eq!(memory_after(2), memory_after(15));
    assert_eq!(wait_for_hold(&db), pid);
}
