//! `meltanolabs-tap-postgres`, from PyPI, with log-based replication.

use std::fs;

use serde_json::{Value, json};
use walgate_tests::Cluster;

use crate::{Client, changes_in_both_slots, connected, installed};

/// Runs the tap with its configuration and other files, and returns its output.
fn run(cluster: &Cluster, slot: &str, files: &[(&str, &Value)], flags: &[&str]) -> String {
    let config = json!({
        "host": "127.0.0.1", "port": cluster.port(), "database": cluster.name(),
        "user": "postgres", "password": "", "filter_schemas": ["public"],
        "replication_slot_name": slot, "replication_idle_exit_seconds": 3,
        "log_based_single_connection": true,
    });
    let mut tap = connected(installed("requirements/bin/tap-postgres"), cluster);
    for (name, content) in [("config", &config)].iter().chain(files) {
        let path = cluster.dir().join(format!("{name}.json"));
        fs::write(&path, content.to_string()).unwrap();
        tap.arg(format!("--{name}")).arg(path);
    }
    Client::spawn(tap.args(flags)).finish()
}

/// What the tap discovers, all selected for log-based replication.
fn catalog(cluster: &Cluster) -> Value {
    let discovered = run(cluster, "walgate", &[], &["--discover"]);
    let mut catalog: Value = serde_json::from_str(&discovered).unwrap();
    for stream in catalog["streams"].as_array_mut().unwrap() {
        stream["replication_method"] = "LOG_BASED".into();
        for entry in stream["metadata"].as_array_mut().unwrap() {
            entry["metadata"]["selected"] = true.into();
        }
    }
    catalog
}

/// Returns the records and the last state.
fn sync(cluster: &Cluster, slot: &str, catalog: &Value, state: &Value) -> (Vec<Value>, Value) {
    let output = run(cluster, slot, &[("catalog", catalog), ("state", state)], &[]);
    let (mut records, mut state) = (vec![], Value::Null);
    for line in output.lines() {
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
    let catalog = catalog(&cluster);
    let (expected, their_state) = sync(&cluster, "wal2json", &catalog, &json!({}));
    let (records, our_state) = sync(&cluster, "walgate", &catalog, &json!({}));
    assert_eq!(expected.len(), 233);
    assert_eq!(records, expected);

    cluster.exec("DELETE FROM notes");
    let (expected, _) = sync(&cluster, "wal2json", &catalog, &their_state);
    assert_eq!(expected.len(), 2);
    assert_eq!(sync(&cluster, "walgate", &catalog, &our_state).0, expected);
}
