//! The guide to the first load, run from its own text.

use std::process::Command;

use walgate_tests::{Cluster, Database, bindir};

use super::Copy;
use crate::runbook::blocks_of;

const FIRST_LOAD: &str = include_str!("../../../../docs/guides/first-load.md");
const TABLES: &str = "CREATE TABLE orders (id int PRIMARY KEY, total int, note text); CREATE TABLE refunds (id int PRIMARY KEY)";
const ROWS: &str = "INSERT INTO orders VALUES (1, 10, 'a'); INSERT INTO refunds VALUES (1)";

#[track_caller]
fn run(primary: &Cluster, replica: &Database, (language, text): (&str, &str)) -> String {
    if language == "sql" {
        return if text.starts_with("-- on replica") {
            replica.psql(text)
        } else {
            primary.psql(text)
        };
    }
    let mut shell = Command::new("sh");
    shell.args(["-ec", text]).env_clear().current_dir(primary.dir());
    shell.env("PATH", format!("{}:{}", bindir().display(), std::env::var("PATH").unwrap()));
    let output = shell
        .env("PRIMARY", primary.conninfo())
        .env("REPLICA", replica.conninfo())
        .output()
        .unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_first_load_meets_the_stream_and_a_table_is_added() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec(&format!("CREATE EXTENSION walgate; {TABLES}; {ROWS}"));
    run(&cluster, &cluster, blocks_of(FIRST_LOAD, "The first load")[0]);
    db.exec("INSERT INTO orders VALUES (2)");
    let mut orders = Copy::default();
    orders.apply(
        std::fs::read_to_string(cluster.dir().join("orders.jsonl"))
            .unwrap()
            .lines()
            .map(Into::into)
            .collect(),
    );
    orders.apply(db.get("feed", &[]));
    orders.assert_equals(&db, "orders");

    let _reader = cluster.stream("feed", &[]);
    blocks_of(FIRST_LOAD, "Add a table")
        .into_iter()
        .for_each(|block| drop(run(&cluster, &cluster, block)));
    let mut refunds = Copy::default();
    refunds.apply(db.get("feed", &[]));
    refunds.assert_equals(&db, "refunds");
}
