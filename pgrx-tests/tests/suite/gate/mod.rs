//! `delay` and `delay-until` on a live server: when a transaction leaves, and what a hold costs.

mod endings;
mod neighbours;
mod readers;
mod timing;

use walgate_tests::{Cluster, Session};

/// A hold that no test waits out.
const HOUR: &[&str] = &["delay=1h"];

/// A cluster with a table `t`, whose rows record when they were written, and a slot `s`.
fn set_up(settings: &[(&str, &str)]) -> (Cluster, Session) {
    let cluster = Cluster::with(settings);
    let db = cluster.connect();
    db.exec("CREATE TABLE t (n int, written timestamptz DEFAULT clock_timestamp())");
    db.create_two_phase_slot("s", "walgate");
    (cluster, db)
}

/// Waits until `pg_stat_activity` shows the slot's reader at the gate, and returns its process id.
#[track_caller]
fn wait_for_hold(db: &Session) -> u32 {
    let pid = db.wait_for_reader("s");
    db.wait_until(&format!(
        "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {pid}"
    ));
    pid
}
