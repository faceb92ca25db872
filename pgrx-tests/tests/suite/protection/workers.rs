//! The workers run only where something has happened, and no database holds up another.

use std::collections::BTreeSet;

use walgate_tests::{Cluster, Database, wait_until};

use super::*;

/// A database with a slot of its name that has a limit.
fn limited(cluster: &Cluster, name: &str) -> Database {
    let db = cluster.create_database(name);
    db.exec(TABLE);
    db.connect().create_slot(name);
    db.exec(&format!("SELECT walgate.configure('{name}', 'hold-deletes', '1')"));
    db
}

fn wait_for_alert(cluster: &Cluster, db: &Database) {
    let xid = accident(db);
    cluster.wait_for_log(&format!("transaction {xid} exceeds hold-deletes"));
    db.exec("INSERT INTO t SELECT generate_series(1, 9)");
}

#[test]
fn what_a_database_sets_for_its_sessions_does_not_stop_its_worker() {
    let cluster = with_logical_slot(&[PRELOAD], "1h");
    let db = cluster.connect();
    db.exec(
        "CREATE ROLE app; ALTER DATABASE postgres SET role = app;
         ALTER DATABASE postgres SET default_transaction_isolation = serializable;
         ALTER DATABASE postgres SET search_path = ''; SELECT walgate.configure('s', 'keep', '1s')",
    );
    let start = db.flush_lsn();
    wait_until("the slot to move", || {
        db.exec("CHECKPOINT");
        db.confirmed_lsn("s") > start
    });
}

#[test]
fn locks_in_more_databases_than_there_are_workers_delay_no_other() {
    let cluster = Cluster::with(&[PRELOAD]);
    let free = limited(&cluster, "free");
    let locked = ["a", "b", "c", "d", "e"].map(|name| limited(&cluster, name));
    let sessions = locked.each_ref().map(|db| [db.connect(), db.connect()]);
    let xids = sessions.each_ref().map(|[locker, writer]| {
        let xid = writer.value("BEGIN; DELETE FROM t; SELECT pg_current_xact_id()::xid");
        locker.exec("BEGIN; LOCK pg_class");
        writer.exec("COMMIT");
        xid
    });
    cluster.connect().wait_until("SELECT count(*) >= 4 FROM pg_locks WHERE NOT granted");
    wait_for_alert(&cluster, &free);
    drop(sessions);
    xids.iter().for_each(|xid| cluster.wait_for_log(&format!("transaction {xid} exceeds")));
}

#[test]
fn an_idle_database_gets_no_alert_worker() {
    let cluster = Cluster::with(&[PRELOAD]);
    let [idle, busy] = ["idle", "busy"].map(|name| limited(&cluster, name));
    wait_for_alert(&cluster, &idle);
    wait_for_alert(&cluster, &busy);
    wait_for_alert(&cluster, &busy);
    // A worker that started now would wait for the lock.
    let locker = idle.connect();
    locker.exec("BEGIN; LOCK pg_class");
    (0..3).for_each(|_| wait_for_alert(&cluster, &busy));
    assert_eq!(cluster.value("SELECT count(*) FROM pg_locks WHERE NOT granted"), "0");
}

#[test]
fn a_long_backlog_is_read_in_turns_that_hold_up_nothing() {
    let cluster = protected(&[("wal_level", "logical")]);
    let slow = ["a", "b", "c", "d"].map(|name| cluster.create_database(name));
    for db in &slow {
        db.exec("CREATE TABLE slow (n int)");
        db.exec("INSERT INTO slow SELECT generate_series(1, 20000)");
    }
    cluster.exec(
        "CREATE TABLE slow (n int); SELECT walgate.configure('walgate', 'hold-deletes', '1',
         'hold-where', 'slow: length(md5(repeat(new.n::text, 1000000))) = 0')",
    );
    let (db, mut workers) = (cluster.connect(), BTreeSet::new());
    let in_a = "SELECT max(pid) FROM pg_stat_activity WHERE backend_type = 'walgate alerts' AND datname = 'a'";
    wait_until("a second worker", || {
        workers.extend(db.value(in_a).parse::<u32>());
        workers.len() > 1
    });
    db.exec("CREATE DATABASE copy TEMPLATE a");
    db.exec("SET walgate.allow_drop_database = on");
    db.exec("DROP DATABASE a");
    wait_for_alert(&cluster, &cluster);
}
