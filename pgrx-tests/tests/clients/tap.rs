//! `meltanolabs-tap-postgres`, from PyPI, with log-based replication.

use std::fs;

use serde_json::{Value, json};
use walgate_tests::Cluster;

use crate::{Client, changes_in_both_slots, connected, installed};

/// Runs the tap, and returns its records and its last state.
fn sync(cluster: &Cluster, slot: &str, state: &Value) -> (Vec<Value>, Value) {
    let config = json!({
        "host": "127.0.0.1", "port": cluster.port(), "database": cluster.name(),
        "user": "postgres", "password": "", "filter_schemas": ["public"],
        "default_replication_method": "LOG_BASED", "replication_slot_name": slot,
        "replication_idle_exit_seconds": 3, "log_based_single_connection": true,
    });
    let mut tap = connected(installed("requirements/bin/tap-postgres"), cluster);
    for (name, content) in [("config", &config), ("state", state)] {
        let path = cluster.dir().join(format!("{slot}-{name}.json"));
        fs::write(&path, content.to_string()).unwrap();
        tap.arg(format!("--{name}")).arg(path);
    }
    let (mut records, mut state) = (vec![], Value::Null);
    for line in Client::spawn(&mut tap).finish().lines() {
        let mut message: Value = serde_json::from_str(line).unwrap();
        if message["type"] == "STATE" {
            state = message["value"].take();
        } else if message["type"] == "RECORD" {
            // The tap gives a deleted row the time at which it read it.
            let deleted_at = &mut message["record"]["_sdc_deleted_at"];
            *deleted_at = deleted_at.is_string().into();
            records.push(json!([message["stream"], message["record"]]));
        }
    }
    cluster.connect().wait_for_free_slot(slot);
    (records, state)
}

#[test]
fn tap_postgres_gives_the_same_records_and_resumes_from_its_bookmark() {
    let cluster = changes_in_both_slots();
    let (expected, their_state) = sync(&cluster, "wal2json", &json!({}));
    let (records, our_state) = sync(&cluster, "walgate", &json!({}));
    assert_eq!(expected.len(), 233);
    assert_eq!(records, expected);

    cluster.exec("DELETE FROM notes");
    let (expected, _) = sync(&cluster, "wal2json", &their_state);
    assert_eq!(expected.len(), 2);
    assert_eq!(sync(&cluster, "walgate", &our_state).0, expected);
}
