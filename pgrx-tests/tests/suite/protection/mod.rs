//! `walgate.keep`, its cap, `preserve`, and the view that says whether a rescue would work.

mod cap;
mod dead_rows;
mod dropped_files;
mod guards;
mod preserve;
pub mod rules;
mod setting;
mod view;
mod workers;

use walgate_tests::{Cluster, Database, Lsn, Session, wait_until};

const PRELOAD: (&str, &str) = ("shared_preload_libraries", "walgate");
const REPLICA: (&str, &str) = ("wal_level", "replica");

const TABLE: &str = "CREATE EXTENSION walgate; CREATE TABLE t (id int PRIMARY KEY, n int);
                     INSERT INTO t SELECT generate_series(1, 9), 1";

/// A server under `walgate.keep`, with the table `t`. Later settings override the earlier.
fn protected(settings: &[(&str, &str)]) -> Cluster {
    let cluster =
        Cluster::with(&[&[PRELOAD, REPLICA, ("walgate.keep", "1 hour")], settings].concat());
    cluster.exec(TABLE);
    wait_for_protection(&cluster);
    cluster
}

/// A server where the logical slot `s` has `keep`.
fn with_logical_slot(settings: &[(&str, &str)], keep: &str) -> Cluster {
    let cluster = Cluster::with(settings);
    cluster.exec(TABLE);
    cluster.connect().create_slot("s");
    cluster.exec(&format!("SELECT walgate.configure('s', 'keep', '{keep}')"));
    cluster
}

fn protection(db: &Database, column: &str) -> String {
    db.value(&format!(
        "SELECT {column} FROM walgate.protection WHERE database = current_database()"
    ))
}

#[track_caller]
fn wait_for_protection(db: &Database) {
    wait_until("protection", || protection(db, "protected") == "t");
}

/// Waits until the view has the problem, and checks that it and the shipped alert rules give this verdict.
#[track_caller]
fn wait_for_problem(db: &Database, problem: &str, is_protected: bool) {
    wait_until(problem, || protection(db, "problems").contains(problem));
    assert_eq!(protection(db, "protected") == "t", is_protected, "{}", protection(db, "problems"));
    // With no slot that is meant to protect, only the rule for databases has a series.
    let has_slot = db.value("SELECT count(protected) > 0 FROM walgate.metrics") == "t";
    assert_eq!(rules::fires(db, "WalgateDatabaseUnprotected"), !is_protected);
    assert_eq!(rules::fires(db, "WalgateUnprotected"), has_slot && !is_protected);
    assert_eq!(rules::fires(db, "WalgateProtectionProblem"), has_slot);
}

fn accident(db: &Database) -> u32 {
    db.connect().transaction("DELETE FROM t")
}

#[track_caller]
fn rescue(db: &Database, xid: u32) {
    db.exec(&format!("SELECT walgate.rescue({xid})"));
    assert_eq!(db.value("SELECT count(*) FROM t"), "9");
}

/// Starts another segment, and has the server remove those that nothing needs.
fn turn_over(db: &Database) {
    db.exec("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()");
    db.exec("CHECKPOINT");
}

fn slot_column(db: &Database, slot: &str, column: &str) -> String {
    db.value(&format!(
        "SELECT (SELECT {column} FROM pg_replication_slots WHERE slot_name = '{slot}')"
    ))
}

fn restart_lsn(db: &Database, slot: &str) -> Lsn {
    slot_column(db, slot, "restart_lsn").parse().unwrap()
}

fn has_segment_of(db: &Database, lsn: Lsn) -> bool {
    db.value(&format!("SELECT count(*) FROM pg_ls_waldir() WHERE name = pg_walfile_name('{lsn}')"))
        == "1"
}

/// Leaves a transaction open that has written, and returns its xid.
fn begin(db: &Session) -> String {
    db.value("BEGIN; UPDATE t SET n = n + 1; SELECT pg_current_xact_id()::xid")
}

/// Waits until the slot has left the WAL that there is now.
#[track_caller]
fn wait_for_advance(db: &Database, slot: &str) {
    let start = db.connect().flush_lsn();
    turn_over(db);
    wait_until("the slot to move", || {
        db.exec("CHECKPOINT");
        restart_lsn(db, slot) > start
    });
}
