//! Other sessions, while a rescue takes back DDL.

use std::thread;

use super::{call, shop};

#[test]
fn it_waits_for_ddl_that_is_under_way_and_then_sees_it() {
    let (_cluster, scene) = shop();
    for (accident, open, reason) in [
        ("DROP VIEW spenders", "ALTER TABLE users DROP email", "column \"email\""),
        ("DROP TABLE users CASCADE", "DROP TYPE mood", "type \"mood\""),
        (
            "DROP INDEX by_user; CREATE TABLE fresh (a int)",
            "INSERT INTO fresh VALUES (1)",
            "would be removed",
        ),
    ] {
        let xid = scene.db.transaction(accident);
        let (other, rescuer) = (scene.database.connect(), scene.database.connect());
        other.exec(&format!("BEGIN; {open}"));
        let waits = format!("SELECT cardinality(pg_blocking_pids({})) > 0", rescuer.pid());
        let error = thread::scope(|scope| {
            let rescue = scope.spawn(|| rescuer.error(&call(&[xid], "fail")));
            scene.db.wait_until(&waits);
            other.exec("COMMIT");
            rescue.join().unwrap()
        });
        assert!(error.message.contains(reason), "{accident}: {error:?}");
    }
}

#[test]
fn a_session_that_has_the_table_cached_gets_its_trigger_and_its_partition_back() {
    let (_cluster, scene) = shop();
    scene.db.exec("CREATE OR REPLACE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END'");
    let xid = scene.db.transaction("DROP TRIGGER kept ON orders; DROP TABLE early");
    let other = scene.database.connect();
    other.exec("PREPARE touch AS UPDATE orders SET items = items RETURNING id; PREPARE days AS TABLE events");
    let counts = || ["touch", "days"].map(|it| other.rows(&format!("EXECUTE {it}")).len());
    assert_eq!(counts(), [3, 1]);
    scene.take_back(&[xid], "fail");
    assert_eq!(counts(), [0, 2]);
}

#[test]
fn a_crash_before_its_commit_changes_nothing_and_a_promoted_standby_can_do_it() {
    let (cluster, scene) = shop();
    let before = scene.dumped();
    let standby = cluster.standby();
    let xid = scene
        .db
        .transaction("DROP INDEX by_user; DELETE FROM orders; DROP TABLE users, orders CASCADE");
    let after = scene.dumped();
    scene.db.exec(&format!("BEGIN; {}", call(&[xid], "fail")));
    cluster.exec("CHECKPOINT");
    cluster.crash();
    scene.assert_dump(&after, "after the crash");
    standby.catch_up_with(&cluster);
    standby.promote();
    standby.exec(&call(&[xid], "fail"));
    assert_eq!(standby.value("SELECT sum(sum) FROM spenders"), "110.24");
    scene.database.exec(&call(&[xid], "fail"));
    scene.assert_dump(&before, "after the second rescue");
}

#[test]
fn a_second_rescue_of_a_drop_waits_for_the_first_and_says_that_it_has_been_undone() {
    let (_cluster, scene) = shop();
    scene.db.exec("CREATE SCHEMA \"Attic\"; CREATE TABLE \"Attic\".t (a int)");
    let xid = scene.db.transaction("DROP SCHEMA \"Attic\" CASCADE");
    let (first, second) = (scene.database.connect(), scene.database.connect());
    first.exec("BEGIN");
    assert_eq!(first.column(&call(&[xid], "fail")), ["\"Attic\".t", "\"Attic\""]);
    let waits = format!("SELECT cardinality(pg_blocking_pids({})) > 0", second.pid());
    let error = thread::scope(|scope| {
        let rescue = scope.spawn(|| second.error(&call(&[xid], "fail")));
        scene.db.wait_until(&waits);
        first.exec("COMMIT");
        rescue.join().unwrap()
    });
    assert!(error.detail.contains("has been undone before"), "{error:?}");
}
