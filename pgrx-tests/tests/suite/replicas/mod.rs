//! Stock subscribers behind the gate and the origin filter, and a history table, set up as the
//! guides say.

mod delayed;
mod generated;
pub mod guide;
mod history;
mod migrations;
pub mod pair;
mod refreshes;
mod routed;
mod switching;
mod values;

use std::time::Instant;

use walgate_tests::{Database, patience, wait_until};

/// Waits until the first column of a query, joined with spaces, is `expected`.
#[track_caller]
pub fn wait_for_rows(database: &Database, query: &str, expected: &str) {
    let (db, start) = (database.connect(), Instant::now());
    wait_until(query, || {
        let found = db.column(query).join(" ");
        assert!(start.elapsed() < patience() * 9 / 10, "{query} gives {found:?}, not {expected:?}");
        found == expected
    });
}

/// Waits until `count` connected readers are each holding a transaction at the gate.
#[track_caller]
pub fn wait_for_holds(publisher: &Database, count: usize) {
    let holds = "SELECT count(*) FROM walgate.slots WHERE active AND held_reason IS NOT NULL";
    wait_for_rows(publisher, holds, &count.to_string());
}

/// Waits until every reader has acknowledged all that has been committed so far.
#[track_caller]
fn wait_for_readers(publisher: &Database) {
    let db = publisher.connect();
    // A subscription's own commits are visible before they are flushed.
    db.exec("CHECKPOINT");
    db.wait_until(&format!(
        "SELECT bool_and(coalesce(replay_lsn >= '{}', false)) FROM pg_replication_slots
         LEFT JOIN pg_stat_replication ON pid = active_pid",
        db.flush_lsn()
    ));
}
