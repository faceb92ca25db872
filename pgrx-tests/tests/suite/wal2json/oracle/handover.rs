//! Replacing the real wal2json under a slot that is in use.

use walgate_tests::Cluster;

use crate::wal2json::V2;
use crate::wal2json::alias::stand_in;

#[test]
fn a_slot_made_by_wal2json_carries_on_under_walgate_with_no_gap_or_repeat() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    let options = [V2, "include-xids", "include-lsn", "include-timestamp"];
    db.exec("CREATE TABLE t (id int PRIMARY KEY)");
    db.create_slot_with("moved", "wal2json");
    db.create_slot_with("kept", "wal2json");

    let straddling = cluster.connect();
    straddling.exec("BEGIN; INSERT INTO t VALUES (1)");
    db.exec("INSERT INTO t VALUES (2)");
    let mut moved = cluster.drain("moved", &options);
    assert_eq!(moved.len(), 3);
    db.exec("INSERT INTO t VALUES (3)");

    stand_in(&cluster, "postgres");
    straddling.exec("UPDATE t SET id = 4 WHERE id = 2; COMMIT");
    // Only walgate knows this option, and the older connection still has the real library.
    assert_eq!(db.get_error("kept", &["only-local"]).code, "22023");
    moved.extend(cluster.drain("moved", &[&options[..], &["only-local"]].concat()));
    assert_eq!(moved.iter().filter(|record| record.contains("columns")).count(), 4);
    assert_eq!(moved, db.get("kept", &options));
}

#[test]
fn a_wal2json_slot_can_be_copied_under_walgate_and_is_walgates_only_by_the_link() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t (id int PRIMARY KEY)");
    db.create_slot_with("old_feed", "wal2json");
    db.exec("INSERT INTO t VALUES (1)");
    db.exec("SELECT pg_copy_logical_replication_slot('old_feed', 'feed', false, 'walgate')");
    db.exec("SELECT walgate.configure('feed', 'format', 'wal2json')");
    let copied = db.peek_changes("feed", &[]);
    assert_eq!(copied.len(), 1);
    assert_eq!(copied, db.peek_changes("old_feed", &[]));

    let listed = || cluster.connect().column("SELECT slot_name FROM walgate.slots ORDER BY 1");
    assert_eq!(listed(), ["feed"]);
    stand_in(&cluster, "postgres");
    assert_eq!(listed(), ["feed", "old_feed"]);
}

#[test]
fn a_slot_cannot_be_paused_while_the_real_wal2json_serves_it() {
    let cluster = Cluster::start();
    cluster.exec("CREATE EXTENSION walgate");
    cluster.connect().create_slot_with("feed", "wal2json");
    let real = cluster.stream("feed", &[]);
    stand_in(&cluster, "postgres");
    let db = cluster.connect();
    assert!(db.error("SELECT walgate.pause('feed')").hint.contains("restart the slot's reader"));

    drop(real);
    db.wait_for_free_slot("feed");
    let _stand_in = cluster.stream("feed", &[]);
    db.exec("SELECT walgate.pause('feed')");
    assert_eq!(db.value("SELECT active AND paused FROM walgate.slots"), "t");
}
