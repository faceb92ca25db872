//! Dead catalog rows do not pile up behind a slot with `keep`.

use walgate_tests::{Cluster, wait_until};

use super::*;

const TRUNCATE: &str = "TRUNCATE staging";
const TEMPORARY: &str = "CREATE TEMPORARY TABLE scratch (n int) ON COMMIT DROP";
const PEEK: &str = "SELECT walgate.peek_changes('s')";
const PENDING: &str =
    "SELECT string_agg(xid::text, ' ') FROM walgate.pending('s') WHERE deletes > 0";

fn repeat(db: &Database, statement: &str, times: u32) {
    db.exec("CREATE TABLE IF NOT EXISTS staging ()");
    db.exec(&format!("DO $$BEGIN FOR i IN 1..{times} LOOP {statement}; COMMIT; END LOOP; END$$"));
}

/// The rows of `pg_class` that `VACUUM` has to leave.
fn dead_rows(db: &Database) -> u32 {
    let session = db.connect();
    session.exec("VACUUM (VERBOSE, PROCESS_TOAST off) pg_class");
    let report = format!("{:?}", session.notices());
    let end =
        report.find(" are dead but not").or(report.find(" dead row versions cannot")).unwrap();
    report[..end].rsplit(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap()
}

#[test]
fn neither_kind_of_slot_holds_them_back_in_any_database() {
    for (slot, cluster) in [("walgate", protected(&[])), ("s", with_logical_slot(&[PRELOAD], "1h"))]
    {
        let (other, xid) = (cluster.create_database("other"), accident(&cluster));
        for (db, statement) in [(&*cluster, TRUNCATE), (&other, TEMPORARY)] {
            repeat(db, statement, 1500);
            wait_until("the dead rows to go", || dead_rows(db) < 1000);
        }
        cluster.crash();
        wait_for_protection(&cluster);
        cluster.exec(&format!("SELECT walgate.rescue('{slot}', {xid})"));
        assert_eq!(cluster.value("SELECT count(*) FROM t"), "9");
    }
}

#[test]
fn what_needed_them_stays_pending_but_is_never_decoded() {
    let cluster = with_logical_slot(&[], "1h");
    let xid = accident(&cluster);
    cluster.exec("ALTER TABLE t ADD note text");
    repeat(&cluster, TRUNCATE, 500);
    cluster.exec("SELECT walgate.tend()");
    cluster.exec(PEEK);
    repeat(&cluster, TRUNCATE, 500);
    // This one is open when the slot moves, and needs a catalog row that dies meanwhile.
    let (renamer, open) = (cluster.connect(), cluster.connect());
    cluster.exec("CREATE SCHEMA early; CREATE TABLE early.u (n int); CHECKPOINT");
    renamer.exec("BEGIN; ALTER SCHEMA early RENAME TO late");
    open.exec("BEGIN; INSERT INTO early.u VALUES (1)");
    renamer.exec("COMMIT");
    cluster.exec("SELECT walgate.tend()");
    assert_eq!(dead_rows(&cluster), 0);
    cluster.exec("VACUUM pg_namespace");
    open.exec("COMMIT");
    cluster.crash();
    assert_eq!(cluster.value(PENDING), xid.to_string());
    assert!(cluster.error(PEEK).hint.contains("walgate.changes"));

    let db = cluster.connect();
    db.exec("SELECT pg_copy_logical_replication_slot('s', 'copy', true, 'test_decoding')");
    let rows =
        "SELECT data FROM pg_logical_slot_get_changes('copy', NULL, NULL) WHERE data LIKE 'table%'";
    assert_eq!(db.column(rows), ["table early.u: INSERT: n[integer]:1"]);
    db.exec("SELECT walgate.reset('s', 'keep')");
    assert!(db.get_error("s", &[]).message.contains("dead catalog rows"));
    db.exec("SELECT pg_replication_slot_advance('s', pg_current_wal_flush_lsn())");
    assert_eq!((db.get("s", &[]).len(), &*db.value(PENDING)), (0, "NULL"));
}

#[test]
fn such_a_slot_lets_old_wal_go_and_is_then_decoded_again() {
    let cluster = with_logical_slot(&[], "1h");
    accident(&cluster);
    turn_over(&cluster);
    let start = restart_lsn(&cluster, "s");
    repeat(&cluster, TRUNCATE, 1000);
    cluster.exec("SELECT walgate.tend(), walgate.configure('s', 'keep', '1s')");
    wait_until("the slot to move past the accident", || {
        cluster.exec("SELECT walgate.tend()");
        restart_lsn(&cluster, "s") > start && cluster.value(PENDING) == "NULL"
    });
    assert_eq!(cluster.error(PEEK).code, "55000");
    wait_until("the slot to be whole", || {
        cluster.exec("SELECT pg_current_xact_id(); CHECKPOINT");
        cluster.exec("SELECT walgate.tend()");
        cluster.connect().try_rows(PEEK).is_ok()
    });
    cluster.exec("INSERT INTO t VALUES (1)");
    assert_eq!(cluster.value(&format!("SELECT count(*) FROM ({PEEK}) s")), "3");
}

#[test]
fn a_consumer_that_is_away_loses_nothing_within_keep() {
    let cluster = Cluster::start();
    cluster.exec(TABLE);
    let db = cluster.connect();
    db.create_slot("s");
    db.get("s", &[]);
    db.exec("SELECT walgate.configure('s', 'keep', '1h')");
    accident(&cluster);
    repeat(&cluster, TEMPORARY, 1000);
    db.exec("SELECT walgate.tend()");
    assert!(dead_rows(&cluster) >= 1000);
    db.exec("SELECT walgate.reset('s', 'keep')");
    assert_eq!(db.get("s", &[]).iter().filter(|it| it.contains("DELETE")).count(), 9);
}
