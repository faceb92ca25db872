//! Debian's SQL exporter reads the shipped configuration, and `promtool` runs the shipped rules on what it serves.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;

use serde_json::json;
use walgate_tests::{Cluster, wait_for};

use super::{Client, connected, in_checkout, installed};

/// Each series of walgate's that the exporter serves, with its value.
fn scrape(address: SocketAddr) -> Option<Vec<(String, String)>> {
    let (mut socket, mut page) = (TcpStream::connect(address).ok()?, String::new());
    socket.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    socket.read_to_string(&mut page).unwrap();
    let lines = page.lines().filter(|line| line.starts_with("sql_walgate"));
    let series: Vec<_> = lines
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    let has = |start| series.iter().any(|(name, _): &(String, _)| name.starts_with(start));
    (has("sql_walgate{") && has("sql_walgate_protection{")).then_some(series)
}

#[test]
fn an_accident_fires_its_rule_for_a_role_with_only_pg_monitor() {
    let cluster = Cluster::with(&[("shared_preload_libraries", "walgate"), ("walgate.keep", "1h")]);
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t AS SELECT 1");
    ["calm", "guarded"].into_iter().for_each(|slot| db.create_slot(slot));
    db.exec("SELECT walgate.configure('guarded', 'hold-deletes', '0'), walgate.pause('guarded'); DELETE FROM t");
    db.wait_until("SELECT bool_and(protected AND problems = '{}') FROM walgate.protection");
    let guarded = "slot_name=\"guarded\"";
    assert_firing(&cluster, &[("WalgateAlert", guarded), ("WalgatePaused", guarded)]);
}

#[test]
fn a_server_that_only_seems_protected_fires_its_rules() {
    let cluster = Cluster::with(&[("walgate.keep", "1h")]);
    cluster.exec("CREATE EXTENSION walgate");
    let slot = "slot_name=\"walgate\"";
    assert_firing(
        &cluster,
        &[
            ("WalgateUnprotected", slot),
            ("WalgateProtectionProblem", slot),
            ("WalgateDatabaseUnprotected", "db=\"postgres\""),
            ("WalgateDatabaseUnprotected", "db=\"template1\""),
        ],
    );
}

#[test]
fn a_stopped_link_fires_the_rules_of_the_mesh() {
    let cluster = Cluster::with(&[("shared_preload_libraries", "walgate"), ("walgate.keep", "1h")]);
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE EXTENSION walgate_mesh");
    db.exec("CREATE SUBSCRIPTION s CONNECTION '' PUBLICATION p WITH (connect = false)");
    db.wait_until("SELECT bool_and(protected AND problems = '{}') FROM walgate.protection");
    assert_firing(&cluster, &[("WalgateMeshStopped", ""), ("WalgateMeshProblem", "")]);
}

/// `expected` has each alert's name and its label, if any.
fn assert_firing(cluster: &Cluster, expected: &[(&str, &str)]) {
    cluster.exec("CREATE ROLE monitor LOGIN IN ROLE pg_monitor");
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _exporter = Client::spawn(
        connected(installed("prometheus/usr/bin/prometheus-sql-exporter"), cluster)
            .arg("-config.file")
            .arg(in_checkout("examples/prometheus/sql-exporter.yml"))
            .arg(format!("-web.listen-address={address}")),
    );
    let series = wait_for("the metrics", || scrape(address));

    let input = series.iter().map(|(name, value)| json!({"series": name, "values": format!("{}x30", value.parse::<f64>().unwrap())}));
    let firing = |(alert, label): &(&str, &str)| json!({"labels": format!("{{alertname=\"{alert}\", {label}}}"), "value": 1});
    let test = json!({
        "rule_files": [in_checkout("examples/prometheus/rules.yml")],
        "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(input),
            "promql_expr_test": [{
                "expr": "count by (alertname, slot_name, db) (ALERTS{alertstate=\"firing\"})",
                "eval_time": "20m",
                "exp_samples": Vec::from_iter(expected.iter().map(firing)),
            }],
        }],
    });
    let file = cluster.dir().join("rules-test.yml");
    fs::write(&file, test.to_string()).unwrap();
    Client::spawn(
        Command::new(installed("prometheus/usr/bin/promtool")).args(["test", "rules"]).arg(file),
    )
    .finish();
}
