//! The real `pg_repack`, beside a filter, a row limit and a hold.

use std::process::Child;

use walgate_tests::{Cluster, Lsn, Session, wait_for};

use crate::filters::marks;

fn set_up() -> (Cluster, Session) {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate; CREATE EXTENSION pg_repack;
         CREATE TABLE t (id int PRIMARY KEY, name text, card text);
         INSERT INTO t SELECT n, '<<old>>', '<<secret>>' FROM generate_series(1, 3) n",
    );
    db.create_slot("s");
    (cluster, db)
}

fn start_repack(cluster: &Cluster) -> Child {
    cluster.client("pg_repack").args(["-t", "t", "--elevel=ERROR"]).spawn().unwrap()
}

/// Returns once `pg_repack` has copied the table, and waits for the transactions that were open.
fn wait_for_copy(db: &Session) {
    db.wait_until("SELECT count(*) = 1 FROM pg_class WHERE relname ~ '^table_[0-9]+$'");
}

#[track_caller]
fn assert_finishes(mut repack: Child) {
    assert!(wait_for("pg_repack to finish", || repack.try_wait().unwrap()).success());
}

#[test]
fn its_copies_leak_nothing_and_trip_no_limit() {
    let (cluster, db) = set_up();
    db.create_slot_with("oracle", "test_decoding");
    let open = cluster.connect();
    open.exec("BEGIN");
    let repack = start_repack(&cluster);
    wait_for_copy(&db);
    db.exec("INSERT INTO t SELECT n, '<<new>>', '<<secret>>' FROM generate_series(4, 5) n");
    open.exec("COMMIT");
    assert_finishes(repack);

    let everything = db.peek("oracle", &[]);
    assert!(everything.iter().any(|line| line.contains("repack.log_") && line.contains("DELETE")));
    assert_eq!(db.peek("s", &["hold-deletes=0"]), everything);
    for (options, sent) in [
        (&["exclude-columns=t.card"][..], "new new"),
        (&["format=json", "columns=t.id,t.name"], "new new"),
        (&["format=json", "exclude-tables=t"], ""),
        (&["format-version=2", "filter-tables=public.t"], ""),
    ] {
        assert_eq!(marks(&db.peek("s", options)).join(" "), sent, "{options:?}");
    }
}

#[test]
fn it_gets_past_a_hold_by_either_documented_way() {
    let (cluster, db) = set_up();
    db.exec("SELECT walgate.pause('s'); INSERT INTO t VALUES (4)");
    let held = "SELECT held_xid IS NOT NULL FROM walgate.slots";

    let _reader = cluster.stream("s", &[]);
    db.wait_until(held);
    let repack = start_repack(&cluster);
    wait_for_copy(&db);
    db.exec(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = 's'",
    );
    db.wait_for_free_slot("s");
    let reconnected = cluster.stream("s", &[]);
    assert_finishes(repack);
    drop(reconnected);
    db.wait_for_free_slot("s");

    let mut renamed = cluster.replication_with(&[("application_name", "pg_repack")]);
    renamed.start("s", Lsn(0), &[]).unwrap();
    db.wait_until(held);
    assert_finishes(start_repack(&cluster));
}

#[test]
fn a_delete_that_was_made_while_it_ran_is_undone() {
    let (cluster, db) = set_up();
    db.exec("SELECT walgate.configure('s', 'keep', '1 hour')");
    let (open, before) = (cluster.connect(), db.rows("TABLE t ORDER BY id"));
    open.exec("BEGIN");
    let repack = start_repack(&cluster);
    wait_for_copy(&db);
    let xid = db.transaction("DELETE FROM t WHERE id = 2");
    open.exec("COMMIT");
    assert_finishes(repack);
    assert_eq!(
        db.rows(&format!("SELECT * FROM walgate.rescue('s', {xid})")),
        [["public.t", "1", "0", "0", "0"]]
    );
    assert_eq!(db.rows("TABLE t ORDER BY id"), before);
}
