//! The main job, as a user meets it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use walgate_tests::{Cluster, literal};

#[test]
fn every_row_has_the_types_that_it_had_when_written() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.create_slot("s");
    cluster.psql(
        "CREATE TABLE foo (id serial PRIMARY KEY, data int);
         INSERT INTO foo (data) VALUES (1);
         UPDATE foo SET id = -id;
         ALTER TABLE foo ALTER COLUMN data TYPE text;
         INSERT INTO foo (data) VALUES ('two');
         DROP TABLE foo;",
    );
    let rows = [
        "table public.foo: INSERT: id[integer]:1 data[integer]:1",
        "table public.foo: UPDATE: old-key: id[integer]:1 new-tuple: id[integer]:-1 data[integer]:1",
        "table public.foo: INSERT: id[integer]:2 data[text]:'two'",
    ];
    let expected = rows.map(|row| ["BEGIN", row, "COMMIT"]).concat();
    let options = ["hide-xids", "skip-empty-xacts"];
    assert_eq!(db.peek("s", &options), expected);
    assert_eq!(cluster.drain("s", &options), expected);
}

#[test]
fn interleaved_transactions_come_out_whole_in_commit_order() {
    let cluster = Cluster::start();
    let (first, second) = (cluster.connect(), cluster.connect());
    first.exec("CREATE TABLE t (n int)");
    first.create_slot("s");
    first.exec("BEGIN; INSERT INTO t VALUES (1); SAVEPOINT a; INSERT INTO t VALUES (2)");
    second.exec("BEGIN; INSERT INTO t VALUES (10)");
    first.exec("RELEASE a; SAVEPOINT b; INSERT INTO t VALUES (3); ROLLBACK TO b");
    second.exec("INSERT INTO t VALUES (11); COMMIT");
    first.exec("INSERT INTO t VALUES (4); COMMIT");

    let lines = first.get("s", &["hide-xids"]);
    let values: Vec<_> = lines.iter().filter_map(|line| line.rsplit(':').next()).collect();
    assert_eq!(values, ["BEGIN", "10", "11", "COMMIT", "BEGIN", "1", "2", "4", "COMMIT"]);
}

#[test]
fn a_copy_under_the_exported_snapshot_and_the_stream_add_up_to_the_table() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE TABLE t (id serial PRIMARY KEY)");
    let wait_for_more_rows = || {
        let count = db.value("SELECT count(*) FROM t");
        db.wait_until(&format!("SELECT count(*) > {count} + 50 FROM t"));
    };
    let is_writing = AtomicBool::new(true);
    let copied = std::thread::scope(|threads| {
        for _ in 0..2 {
            threads.spawn(|| {
                let writer = cluster.connect();
                while is_writing.load(Ordering::Relaxed) {
                    writer.exec("INSERT INTO t DEFAULT VALUES; SELECT pg_sleep(0.001)");
                }
            });
        }
        wait_for_more_rows();
        let mut client = cluster.replication();
        let created = client.query("CREATE_REPLICATION_SLOT s LOGICAL walgate EXPORT_SNAPSHOT");
        let snapshot = literal(created.unwrap()[0][2].as_ref().unwrap());
        wait_for_more_rows();
        let copier = cluster.connect();
        copier.exec(&format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {snapshot}"
        ));
        let copied = copier.column("TABLE t");
        is_writing.store(false, Ordering::Relaxed);
        copied
    });

    let lines = cluster.drain("s", &[]);
    let streamed: Vec<_> =
        lines.iter().filter_map(|line| Some(line.split_once("]:")?.1.to_owned())).collect();
    assert!(copied.len() > 50 && streamed.len() > 40);
    let table = db.column("TABLE t");
    assert_eq!(copied.len() + streamed.len(), table.len());
    assert_eq!(BTreeSet::from_iter(copied.into_iter().chain(streamed)), BTreeSet::from_iter(table));
}

#[test]
fn only_local_leaves_out_rows_of_an_origin_and_of_a_subscription() {
    let (source, hub) = (Cluster::start(), Cluster::start());
    source.psql("CREATE TABLE t (who text); CREATE PUBLICATION p FOR TABLE t;");
    let db = hub.connect();
    db.exec("CREATE TABLE t (who text); SELECT pg_replication_origin_create('app')");
    db.create_slot("s");
    source.exec("INSERT INTO t VALUES ('copied')");
    let subscription = hub.subscribe("sub", &source, "p", "");
    subscription.wait_for_copy();
    source.exec("INSERT INTO t VALUES ('subscribed')");
    subscription.catch_up();
    hub.psql("SELECT pg_replication_origin_session_setup('app'); INSERT INTO t VALUES ('app');");
    db.exec("INSERT INTO t VALUES ('local')");

    let writers = |options| -> Vec<String> {
        let lines = db.peek("s", options);
        lines.iter().filter_map(|line| Some(line.split('\'').nth(1)?.to_owned())).collect()
    };
    assert_eq!(writers(&[]), ["copied", "subscribed", "app", "local"]);
    assert_eq!(writers(&["only-local"]), ["local"]);
}

#[test]
fn a_delayed_row_is_absent_before_its_time_and_present_after_it() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE TABLE t (written timestamptz)");
    db.create_slot("s");
    let reader = cluster.recvlogical("s", &["delay=2s"]);
    db.exec("INSERT INTO t VALUES (clock_timestamp())");
    walgate_tests::wait_until("the row", || {
        let has_arrived = !reader.lines().is_empty();
        let is_due = db.value("SELECT clock_timestamp() >= written + '2s' FROM t") == "t";
        assert!(is_due || !has_arrived, "released early");
        reader.has("INSERT")
    });
}
