//! The harness's own clients agree with each other on the server's `test_decoding`.

use walgate_tests::{Cluster, XLogData};

#[test]
fn every_client_reads_the_same_records() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE TABLE t (id int)");
    db.create_slot_with("s", "test_decoding");
    let xid = db.transaction("INSERT INTO t VALUES (1)");
    let expected = [
        format!("BEGIN {xid}"),
        "table public.t: INSERT: id[integer]:1".into(),
        format!("COMMIT {xid}"),
    ];
    assert_eq!(db.peek("s", &[]), expected);
    assert_eq!(db.get_error("s", &["nonsense"]).code, "22023");

    let streamed = cluster.stream("s", &[]).data_until(db.flush_lsn());
    assert_eq!(streamed.iter().map(XLogData::text).collect::<Vec<_>>(), expected);
    db.wait_for_free_slot("s");
    assert_eq!(cluster.drain("s", &[]), expected);
    assert!(db.get("s", &[]).is_empty());
}

#[test]
fn rows_reach_a_standby_and_a_subscriber_after_a_crash() {
    let (primary, subscriber) = (Cluster::start(), Cluster::start());
    primary.psql("CREATE TABLE t (id int); CREATE PUBLICATION p FOR TABLE t;");
    subscriber.exec("CREATE TABLE t (id int)");
    let subscription = subscriber.subscribe("sub", &primary, "p", "");
    subscription.wait_for_copy();
    let standby = primary.standby();
    primary.crash();
    primary.exec("INSERT INTO t VALUES (7)");
    subscription.catch_up();
    standby.catch_up_with(&primary);
    standby.promote();
    assert_eq!(subscriber.value("TABLE t"), "7");
    assert_eq!(standby.value("TABLE t"), "7");
}
