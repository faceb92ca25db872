//! The guides to the first load and to migrations, run from their own text.

use std::process::Command;

use walgate_tests::{Cluster, Database, Subscription, bindir, wait_until};

use super::Copy;
use crate::runbook::blocks_of;

const FIRST_LOAD: &str = include_str!("../../../../docs/guides/first-load.md");
const MIGRATIONS: &str = include_str!("../../../../docs/guides/migrations.md");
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

fn delayed() -> (Cluster, Database, Subscription) {
    let cluster = Cluster::with(&[("wal_writer_delay", "10ms")]);
    let (db, replica) = (cluster.connect(), cluster.create_database("replica"));
    replica.exec(TABLES);
    db.exec(&format!("CREATE EXTENSION walgate; {TABLES}; {ROWS}; CREATE PUBLICATION shop FOR TABLE orders, refunds"));
    db.create_slot("delayed");
    let subscription = replica.subscribe(
        "delayed",
        &cluster,
        "shop",
        "create_slot = false, slot_name = delayed, synchronous_commit = local",
    );
    subscription.catch_up();
    db.exec("SELECT walgate.configure('delayed', 'delay', '1 hour'); INSERT INTO orders VALUES (2, 20, 'b'); INSERT INTO refunds VALUES (2)");
    (cluster, replica, subscription)
}

#[track_caller]
fn assert_converges(
    cluster: &Cluster,
    replica: &Database,
    subscription: &Subscription,
    rows: &str,
    expected: &str,
) {
    cluster.exec("SELECT walgate.reset('delayed', 'delay')");
    subscription.catch_up();
    assert_eq!([cluster.value(rows), replica.value(rows)], [expected; 2]);
    assert!(!cluster.log().contains("ERROR"), "{}", cluster.log());
}

#[test]
fn a_rename_passes_a_delayed_replica_with_no_error() {
    let (cluster, replica, subscription) = delayed();
    let [migrate, check, follow, release] = blocks_of(MIGRATIONS, "Rename")[..] else {
        panic!("the page has changed")
    };
    let run = |block| run(&cluster, &replica, block);
    run(migrate);
    cluster.exec("INSERT INTO orders VALUES (3, 30)");
    assert_eq!(run(check), "f\n");
    cluster.exec("SELECT walgate.reset('delayed', 'delay')");
    wait_until("the old rows", || run(check) == "t\n");
    [follow, release].into_iter().for_each(|block| drop(run(block)));
    assert_converges(&cluster, &replica, &subscription, "SELECT sum(amount) FROM orders", "60");
}

#[test]
fn a_dropped_table_and_column_come_back_from_the_replica() {
    let (cluster, replica, subscription) = delayed();
    let [prepare, hurry, check, table, column, release] = blocks_of(MIGRATIONS, "Get back")[..]
    else {
        panic!("the page has changed")
    };
    let run = |block| run(&cluster, &replica, block);
    cluster.exec("DROP TABLE refunds; ALTER TABLE orders DROP note");
    cluster.exec("UPDATE orders SET total = 0");
    [prepare, hurry].into_iter().for_each(|block| drop(run(block)));
    wait_until("the hold", || run(check) == "t\n");
    [table, column, release].into_iter().for_each(|block| drop(run(block)));
    cluster.exec("INSERT INTO refunds VALUES (3)");
    let rows = "SELECT string_agg(total || note, '' ORDER BY id) || (SELECT sum(id) FROM refunds) FROM orders";
    assert_converges(&cluster, &replica, &subscription, rows, "0a0b6");
}
