//! A slot whose plugin is named `pgoutput`.

use walgate_tests::{Cluster, Session};

use super::{SCHEMA, WORKLOAD, assert_alike, read};
use crate::replicas::guide::Guide;
use crate::replicas::{wait_for_holds, wait_for_rows};
use crate::wal2json::alias::stand_in;

const PAGE: &str = include_str!("../../../../docs/formats/pgoutput.md");
const OPTIONS: &[&str] = &["proto_version=1", "publication_names=p"];

fn warnings(db: &Session, sql: &str) -> Vec<String> {
    db.notices();
    db.exec(sql);
    db.notices().into_iter().filter(|it| it.severity == "WARNING").map(|it| it.message).collect()
}

#[test]
fn with_no_options_the_bytes_are_those_of_the_real_one() {
    let cluster = Cluster::with(&[("logical_decoding_work_mem", "64kB")]);
    cluster.psql(SCHEMA);
    cluster.exec("CREATE ROLE gated LOGIN SUPERUSER; ALTER ROLE gated SET dynamic_library_path = '$libdir/walgate:$libdir'");
    cluster.connect().create_slot_with("s", "pgoutput");
    cluster.psql(WORKLOAD);
    let options = ["proto_version=2", "publication_names=a,\"B b\"", "streaming=on", "messages=on"];
    let real = read(&cluster, "s", &options);
    let gated = cluster.as_user("gated");
    assert!(assert_alike(&read(&gated, "s", &options), &real, &options).len() > 10);
    assert!(gated.connect().get_error("s", &["dealy=1"]).hint.contains("\"delay\""));
}

#[test]
fn a_running_subscription_gains_and_loses_the_gate_with_no_copy_and_no_gap() {
    let shop = Cluster::with(&[("shared_preload_libraries", "walgate")]);
    let replica = Cluster::start();
    let table = "CREATE TABLE orders (id int PRIMARY KEY); CREATE TABLE later (id int PRIMARY KEY)";
    shop.exec(&format!(
        "{table}; INSERT INTO orders VALUES (1); CREATE PUBLICATION p FOR TABLE orders"
    ));
    replica.exec(table);
    let subscription = replica.subscribe("reports", &shop, "p", "");
    let (guide, rows) = (Guide::new(PAGE, &[("shop", &shop)]), "SELECT id FROM orders ORDER BY id");
    shop.exec("INSERT INTO orders VALUES (2)");
    subscription.catch_up();
    let copied = replica.value("SELECT xmin FROM orders WHERE id = 1");

    guide.run("Gate an existing slot");
    shop.exec("INSERT INTO orders VALUES (3); INSERT INTO later VALUES (1)");
    wait_for_holds(&shop, 1);
    assert_eq!(guide.run("Check that the gate is in force"), "reports|0\n");
    assert_eq!(replica.connect().column(rows), ["1", "2"]);
    assert_eq!(
        shop.value(
            "SELECT sum(inserts) FROM walgate.pending('reports') WHERE relation = 'public.later'"
        ),
        "1"
    );

    // A table copy's slot loads walgate too.
    shop.exec(
        "SELECT walgate.configure('reports', 'delay', '10ms'); ALTER PUBLICATION p ADD TABLE later",
    );
    subscription.alter("REFRESH PUBLICATION");
    for id in 2..40 {
        shop.exec(&format!("INSERT INTO later VALUES ({id})"));
    }
    wait_for_rows(&replica, "SELECT count(*) FROM later", "39");

    shop.exec("SELECT walgate.configure('reports', 'delay', '1 hour')");
    shop.exec("INSERT INTO orders VALUES (4)");
    wait_for_holds(&shop, 1);
    guide.run("Take the gate off");
    shop.exec("INSERT INTO orders VALUES (5)");
    wait_for_rows(&replica, rows, "1 2 3 4 5");
    assert_eq!(replica.value("SELECT xmin FROM orders WHERE id = 1"), copied);
    assert_eq!(shop.value("SELECT coalesce(sum(gate_bypassed), 0) FROM walgate.metrics"), "0");
}

#[test]
fn a_reader_that_loaded_the_real_one_is_reported() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE PUBLICATION p FOR ALL TABLES");
    db.create_slot_with("s", "pgoutput");
    let refusal = db.error("SELECT walgate.pause('s')");
    assert!(refusal.hint.contains("dynamic_library_path"), "{refusal:?}");
    let real = cluster.stream("s", OPTIONS);
    stand_in(&cluster, "postgres");
    let bypassed = "SELECT gate_bypassed FROM walgate.metrics";
    assert_eq!(db.value(bypassed), "0");
    for call in ["SELECT walgate.configure('s', 'delay', '1h')", "SELECT walgate.pause('s')"] {
        assert!(warnings(&db, call)[0].contains("has loaded the real \"pgoutput\""));
    }
    assert_eq!(db.value(bypassed), "1");

    drop(real);
    db.wait_for_free_slot("s");
    let _ours = cluster.stream("s", OPTIONS);
    wait_for_rows(&cluster, bypassed, "0");
    assert_eq!(warnings(&db, "SELECT walgate.pause('s')"), [""; 0]);
}

#[test]
fn options_that_are_only_declared_are_reported_as_bypassed() {
    let cluster = Cluster::with(&[("walgate.slot_options", r#"{"*": {"delay": "1h"}}"#)]);
    cluster.exec("CREATE EXTENSION walgate; CREATE PUBLICATION p FOR ALL TABLES");
    cluster.connect().create_slot_with("s", "pgoutput");
    let _real = cluster.stream("s", OPTIONS);
    assert_eq!(cluster.value("SELECT gate_bypassed FROM walgate.metrics"), "1");
    cluster.set("walgate.slot_options", "{,}");
    assert_eq!(cluster.value("SELECT gate_bypassed FROM walgate.metrics"), "1");
}

#[test]
fn every_function_works_where_only_the_readers_role_has_the_path() {
    let cluster = Cluster::start();
    cluster.exec(
        "CREATE EXTENSION walgate; CREATE TABLE t (id int PRIMARY KEY); CREATE PUBLICATION p FOR ALL TABLES;
         CREATE ROLE reader LOGIN REPLICATION; CREATE ROLE dba LOGIN REPLICATION; GRANT ALL ON t TO dba;
         ALTER ROLE reader SET dynamic_library_path = '$libdir/walgate:$libdir'",
    );
    let (db, dba) = (cluster.connect(), cluster.as_user("dba").connect());
    db.create_slot_with("s", "pgoutput");
    assert_eq!(warnings(&dba, "SELECT walgate.configure('s', 'hold-deletes', '0')"), [""; 0]);
    db.exec("INSERT INTO t VALUES (1)");
    let accident = db.transaction("DELETE FROM t");
    let due = "SELECT string_agg(chr(get_byte(data, 0)), '') FROM walgate.peek_binary_changes('s', 'proto_version', '1', 'publication_names', 'p')";
    assert_eq!(dba.value(due), "BRIC");

    let _reader = cluster.as_user("reader").stream("s", OPTIONS);
    wait_for_holds(&cluster, 1);
    assert_eq!(dba.value(due), "BRIC");
    assert_eq!(dba.value("SELECT xid FROM walgate.alerts"), accident.to_string());
    assert_eq!(db.value(&format!("SELECT inserted FROM walgate.rescue('s', {accident})")), "1");
    wait_for_holds(&cluster, 0);
    assert_eq!(db.value("SHOW dynamic_library_path"), "$libdir");
}
