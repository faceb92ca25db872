//! The extension `walgate_mesh`, on real servers and ordinary subscriptions.

mod conflicts;
mod constraints;
mod convergence;
mod failover;
mod generated;
mod links;
mod mending;
mod migrations;
mod new_tables;
mod past;
mod problems;
mod provenance;
mod repack;
mod rights;
mod routes;
mod sequences;
mod shapes;
mod sharing;
mod stops;
mod versions;

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use walgate_tests::{Cluster, Database, Stop, compile_library, wait_until};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
const STOCK: &str =
    "CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL";
const SHARED: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL; SELECT walgate_mesh.share('t')";
const ROWS: &str = "SELECT id || '=' || v FROM t ORDER BY id";

/// A server with both extensions, the schema, and a publication `p` of every table.
/// `make test-mesh` gives some nodes another major.
fn node(name: &str, schema: &str) -> Cluster {
    let cluster = Cluster::builder()
        .programs(
            std::env::var_os(format!("WALGATE_BINDIR_{}", name.to_uppercase())).map(Into::into),
        )
        .set("track_commit_timestamp", "on")
        .set("cluster_name", name)
        .set("logical_decoding_work_mem", "64kB")
        .set("deadlock_timeout", "200ms")
        .start();
    cluster.exec("CREATE EXTENSION walgate; CREATE EXTENSION walgate_mesh; CREATE PUBLICATION p FOR ALL TABLES");
    cluster.exec(schema);
    cluster
}

fn nodes<const N: usize>(schema: &str) -> [Cluster; N] {
    std::array::from_fn(|at| node(NAMES[at], schema))
}

fn name(node: &Database) -> String {
    node.value("SELECT walgate_mesh.node()")
}

/// The slot is `to_NAME`, and the subscription `from_NAME`.
fn link_with(from: &Database, to: &Database, with: &str) {
    let (source, slot) = (name(from), format!("to_{}", name(to)));
    from.connect().create_slot(&slot);
    from.exec(&format!(
        "SELECT walgate.configure('{slot}', 'relay-to', ' {} ')",
        name(to).to_uppercase()
    ));
    to.subscribe(
        &format!("from_{source}"),
        from,
        "p",
        &format!("create_slot = false, slot_name = '{slot}', {with}"),
    );
}

fn link(from: &Database, to: &Database) {
    link_with(from, to, "copy_data = false");
}

fn link_both_ways(a: &Database, b: &Database) {
    link(a, b);
    link(b, a);
}

/// Calls `pause` or `resume` for each of the nodes' slots.
fn for_each_slot(nodes: &[&Cluster], function: &str) {
    for node in nodes {
        node.exec(&format!("SELECT walgate.{function}(slot_name) FROM walgate.slots"));
    }
}

/// Runs each statement on its node, in this order, before any node hears of another's.
fn concurrently(writes: &[(&Cluster, &str)]) {
    let all = Vec::from_iter(writes.iter().map(|it| it.0));
    settle(&all);
    for_each_slot(&all, "pause");
    writes.iter().for_each(|(node, sql)| node.exec(sql));
    for_each_slot(&all, "resume");
}

/// Waits until a whole round has passed in which each link was drained and no node applied anything.
#[track_caller]
fn settle(nodes: &[&Cluster]) {
    let sessions = Vec::from_iter(nodes.iter().map(|node| node.connect()));
    let last_commits = || {
        Vec::from_iter(
            sessions.iter().map(|db| db.value("SELECT xid FROM pg_last_committed_xact()")),
        )
    };
    wait_until("the nodes to fall silent", || {
        let before = last_commits();
        for db in &sessions {
            // A subscription's commits are visible before they are flushed.
            db.exec("CHECKPOINT");
            db.wait_until(&format!(
                "SELECT coalesce(bool_and(coalesce(write_lsn >= '{}', false)), true)
                 FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid WHERE slot_name LIKE 'to\\_%'",
                db.flush_lsn()
            ));
        }
        last_commits() == before
    });
}

#[track_caller]
fn assert_everywhere(nodes: &[&Cluster], query: &str, expected: &str) {
    settle(nodes);
    for node in nodes {
        assert_eq!(node.connect().column(query).join(" "), expected, "on {}", name(node));
    }
}

#[track_caller]
fn assert_equal_everywhere(nodes: &[&Cluster], table: &str) {
    settle(nodes);
    assert_equal(nodes, table);
}

#[track_caller]
fn assert_equal(nodes: &[&Cluster], table: &str) {
    let rows = |node: &Cluster| {
        node.connect().column(&format!("SELECT to_jsonb(it.*)::text FROM {table} it"))
    };
    let [first, rest @ ..] =
        &Vec::from_iter(nodes.iter().map(|it| BTreeSet::from_iter(rows(it))))[..]
    else {
        return;
    };
    for (node, other) in nodes[1..].iter().zip(rest) {
        let [lacking, extra] = [first - other, other - first];
        assert!(
            lacking == extra,
            "in {table}, node {} lacks {lacking:#?} and has {extra:#?}",
            name(node)
        );
    }
}

/// By the `pg_dump` of the node's own major.
#[track_caller]
fn dump(node: &Database, options: &[&str]) -> Vec<u8> {
    let bindir = node.value("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
    let output = node.client(&format!("{bindir}/pg_dump")).args(options).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Puts a promoted standby at the node's address. That has the node's slots, and lacks all that happens during `lost`.
fn fail_over(node: &Cluster, lost: impl FnOnce()) {
    let standby = node.dir().join("standby");
    let folders = ["data", "spare"].into_iter().filter(|it| node.dir().join(it).exists());
    let folders = Vec::from_iter(folders);
    node.stop(Stop::Fast);
    fs::create_dir(&standby).unwrap();
    let mut copy = Command::new("cp");
    copy.current_dir(node.dir()).arg("-a").args(&folders).arg(&standby);
    assert!(copy.status().unwrap().success());
    node.start_again();
    lost();
    node.stop(Stop::Immediate);
    for folder in folders {
        fs::remove_dir_all(node.dir().join(folder)).unwrap();
        fs::rename(standby.join(folder), node.dir().join(folder)).unwrap();
    }
    fs::remove_dir(standby).unwrap();
    fs::write(node.data_dir().join("standby.signal"), "").unwrap();
    node.start_again();
    node.promote();
}

/// The node's dump restores with no error, and shares the same tables.
#[track_caller]
fn assert_restores(node: &Cluster) {
    let script = dump(node, &["--no-subscriptions"]);
    let copy = node.create_database("restored");
    copy.psql(script);
    let triggers = "SELECT concat_ws(' ', tgrelid::regclass, tgname, tgenabled, tgargs) FROM pg_trigger WHERE tgname LIKE 'walgate%' ORDER BY 1";
    assert_eq!(copy.connect().column(triggers), node.connect().column(triggers));
}

/// Waits until the view `problems` has a row that says this.
#[track_caller]
fn wait_for_problem(node: &Database, text: &str) {
    node.connect().wait_until(&format!(
        "SELECT count(*) > 0 FROM walgate_mesh.problems WHERE strpos(problem, {}) > 0",
        walgate_tests::literal(text)
    ));
}

fn skew_clock(node: &mut Cluster, milliseconds: i64) {
    let library = node.dir().join("skewed_clock.so");
    compile_library(
        &format!("#define SKEW_MILLISECONDS {milliseconds}\n{}", include_str!("skewed_clock.c")),
        &library,
    );
    node.restart_with("LD_PRELOAD", library);
}
