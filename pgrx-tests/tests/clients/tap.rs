//! `meltanolabs-tap-postgres`, from PyPI, with log-based replication.

use std::fs;

use serde_json::{Value, json};
use walgate_tests::Cluster;

use crate::{Client, changes_in_both_slots, connected, installed};

/// Runs the tap, and returns its output.
fn run(cluster: &Cluster, slot: &str, arguments: &[&str]) -> String {
    let config = json!({
        "host": "127.0.0.1", "port": cluster.port(), "database": cluster.name(),
        "user": "postgres", "password": "", "filter_schemas": ["public"],
        "replication_slot_name": slot, "replication_idle_exit_seconds": 5,
        "log_based_single_connection": true,
    });
    let path = cluster.dir().join("config.json");
    fs::write(&path, config.to_string()).unwrap();
    let mut tap = connected(installed("requirements/bin/tap-postgres"), cluster);
    Client::spawn(tap.arg("--config").arg(path).args(arguments)).finish()
}

/// What the tap discovers, all selected for log-based replication.
fn catalog(cluster: &Cluster) -> Value {
    let discovered = run(cluster, "walgate", &["--discover"]);
    let mut catalog: Value = serde_json::from_str(&discovered).unwrap();
    for stream in catalog["streams"].as_array_mut().unwrap() {
        stream["replication_method"] = "LOG_BASED".into();
        for entry in stream["metadata"].as_array_mut().unwrap() {
            entry["metadata"]["selected"] = true.into();
        }
    }
    catalog
}

fn records(cluster: &Cluster, slot: &str, catalog: &Value) -> Vec<Value> {
    let path = cluster.dir().join("catalog.json");
    fs::write(&path, catalog.to_string()).unwrap();
    let output = run(cluster, slot, &["--catalog", path.to_str().unwrap()]);
    let messages = output.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let record = |mut message: Value| {
        // The tap gives a deleted row the time at which it read it.
        let deleted_at = &mut message["record"]["_sdc_deleted_at"];
        *deleted_at = deleted_at.is_string().into();
        json!([message["stream"], message["record"]])
    };
    messages.filter(|message| message["type"] == "RECORD").map(record).collect()
}

#[test]
fn tap_postgres_gives_the_same_records() {
    let cluster = changes_in_both_slots();
    let catalog = catalog(&cluster);
    let expected = records(&cluster, "wal2json", &catalog);
    assert_eq!(expected.len(), 233);
    assert_eq!(records(&cluster, "walgate", &catalog), expected);
}
