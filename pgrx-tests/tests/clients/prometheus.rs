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
    let lines = page.lines().filter(|line| line.starts_with("sql_walgate{"));
    let series: Vec<_> = lines
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(name, value)| (name.into(), value.into()))
        .collect();
    (!series.is_empty()).then_some(series)
}

#[test]
fn an_accident_fires_its_rule_for_a_role_with_only_pg_monitor() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE ROLE monitor LOGIN IN ROLE pg_monitor; CREATE TABLE t AS SELECT 1");
    ["calm", "guarded"].into_iter().for_each(|slot| db.create_slot(slot));
    db.exec("SELECT walgate.configure('guarded', 'hold-deletes', '0'), walgate.pause('guarded'); DELETE FROM t");

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let _exporter = Client::spawn(
        connected(installed("prometheus/usr/bin/prometheus-sql-exporter"), &cluster)
            .arg("-config.file")
            .arg(in_checkout("examples/prometheus/sql-exporter.yml"))
            .arg(format!("-web.listen-address={address}")),
    );
    let series = wait_for("the metrics", || scrape(address));
    assert_eq!(series.len(), 2 * 9);

    let input = series.iter().map(|(name, value)| json!({"series": name, "values": format!("{}x30", value.parse::<f64>().unwrap())}));
    let firing = |alert| json!({"labels": format!("{{alertname=\"{alert}\", slot_name=\"guarded\"}}"), "value": 1});
    let test = json!({
        "rule_files": [in_checkout("examples/prometheus/rules.yml")],
        "tests": [{
            "interval": "1m",
            "input_series": Vec::from_iter(input),
            "promql_expr_test": [{
                "expr": "count by (alertname, slot_name) (ALERTS{alertstate=\"firing\"})",
                "eval_time": "20m",
                "exp_samples": [firing("WalgateAlert"), firing("WalgatePaused")],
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
