//! A hold tells the client how far the stream has come, without being asked.

use walgate_tests::wait_until;

use super::set_up;

#[test]
fn endpos_is_reached_when_a_held_transaction_follows_it() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "1h")]);
    db.exec("INSERT INTO t VALUES (1)");
    db.exec("CHECKPOINT");
    let end = db.flush_lsn();
    db.exec("TRUNCATE t");
    let output = cluster.drain_to("s", &["hold-truncates"], end);
    assert_eq!(String::from_utf8(output).unwrap().lines().count(), 3);
}

#[test]
fn a_delayed_slot_advances_over_transactions_that_send_nothing() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "1h")]);
    db.exec("CREATE TABLE unpublished AS SELECT 1 AS n");
    let passed = db.flush_lsn();
    db.exec("SELECT walgate.configure('s', 'hold-after', 'now')");
    db.exec("INSERT INTO unpublished VALUES (2)");
    let replica = walgate_tests::Cluster::with(&[("wal_receiver_timeout", "1h")]);
    replica.exec("CREATE TABLE t (n int)");
    replica.subscribe("sub", &cluster, "p", "create_slot = false, slot_name = 's'");
    wait_until("the slot to advance", || db.confirmed_lsn("s") >= passed);
}

/// Its one record has the position of the transaction's start, so only a keepalive covers it.
#[test]
fn wal2json_version_1_is_not_sent_again_after_a_reconnection_at_a_hold() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "1h")]);
    db.exec("INSERT INTO t VALUES (1)");
    let sent = db.flush_lsn();
    db.exec("TRUNCATE t");
    let options = ["format-version=1", "hold-truncates"];
    let mut command = cluster.recvlogical_command("s", &options);
    let reader = walgate_tests::Recvlogical::spawn(command.args(["-s", "1", "-F", "1"]));
    wait_until("the acknowledgement", || db.confirmed_lsn("s") >= sent);
    drop(reader);
    db.wait_for_free_slot("s");
    assert_eq!(db.column("SELECT relation FROM walgate.pending('s') WHERE inserts > 0"), [""; 0]);
}
