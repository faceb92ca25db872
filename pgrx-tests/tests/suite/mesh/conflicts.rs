//! Each kind of conflict, resolved or refused.

use walgate_tests::{Cluster, major};

use super::{
    ROWS, SHARED, STOCK, assert_everywhere, concurrently, for_each_slot, link, link_both_ways,
    node, nodes, settle, skew_clock,
};
use crate::replicas::guide::Guide;
use crate::replicas::wait_for_rows;

const CONFLICTS: &str = "SELECT concat_ws(' ', key->>'id', kind, coalesce(kept->>'v', '-'), kept_node, coalesce(lost->>'v', '-'), lost_node)
                         FROM walgate_mesh.conflicts WHERE kept_time > lost_time AND relation = 'public.t' ORDER BY 1";

#[test]
fn the_guide_sets_up_two_nodes_that_resolve_a_conflict() {
    let [east, west] = ["east", "west"]
        .map(|name| Cluster::with(&[("track_commit_timestamp", "on"), ("walgate.node", name)]));
    let guide =
        Guide::new(include_str!("../../../../docs/mesh.md"), &[("east", &east), ("west", &west)]);
    guide.run("Set up each server");
    guide.run("Link them");
    east.exec("INSERT INTO stock (item) VALUES ('bolts')");
    west.exec("INSERT INTO stock (item) VALUES ('nuts')");
    let stock = "SELECT concat_ws(':', id, item, (walgate_mesh.origin_of(xmin)).node) FROM stock ORDER BY id";
    assert_everywhere(&[&east, &west], stock, "1:bolts:east 2:nuts:west");
    concurrently(&[
        (&east, "UPDATE stock SET place = 'shelf' WHERE id = 1"),
        (&west, "UPDATE stock SET place = 'yard' WHERE id = 1"),
    ]);
    settle(&[&east, &west]);
    assert_eq!(
        guide.run("See what happened"),
        "bolts|west|{west}\nnuts|west|{west}\nupdate_differs|{\"id\": 1}|yard|west|shelf|east\n"
    );
    guide.run("Prune");
}

#[test]
fn the_last_write_wins_and_each_conflict_is_recorded_once() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t SELECT n, 'old' FROM generate_series(2, 7) n");
    settle(&[&a, &b]);
    b.exec("UPDATE t SET v = 'seen' WHERE id = 7");
    concurrently(&[
        (
            &a,
            "INSERT INTO t VALUES (1, 'a'); UPDATE t SET v = 'a' WHERE id IN (2, 3, 7); DELETE FROM t WHERE id IN (4, 5); UPDATE t SET id = 8 WHERE id = 6",
        ),
        (
            &b,
            "INSERT INTO t VALUES (1, 'b'); UPDATE t SET v = 'b' WHERE id IN (2, 4, 6); DELETE FROM t WHERE id IN (3, 5)",
        ),
    ]);
    assert_everywhere(&[&a, &b], ROWS, "1=b 2=b 4=b 6=b 7=a 8=old");
    let on_a = [
        "1 insert_exists b b a a",
        "2 update_differs b b a a",
        "3 delete_differs - b a a",
        "4 update_missing b b - a",
        "5 delete_missing - b - a",
        "6 update_missing b b - a",
    ];
    let on_b = [
        "1 insert_exists b b a a",
        "2 update_differs b b a a",
        "3 update_missing - b a a",
        "4 delete_differs b b - a",
        "5 delete_missing - b - a",
        "6 delete_differs b b - a",
    ];
    assert_eq!(a.connect().column(CONFLICTS), on_a);
    assert_eq!(b.connect().column(CONFLICTS), on_b);
}

#[test]
fn a_transaction_that_comes_by_two_routes_is_no_conflict() {
    let [a, b, c] = nodes(SHARED);
    [(&a, &b), (&a, &c), (&b, &c)].into_iter().for_each(|(from, to)| link_both_ways(from, to));
    b.exec("SELECT walgate.pause('to_c')");
    for sql in [
        "INSERT INTO t VALUES (1, 'x'), (2, 'x')",
        "UPDATE t SET v = 'y'",
        "DELETE FROM t WHERE id = 2",
    ] {
        a.exec(sql);
    }
    wait_for_rows(&c, ROWS, "1=y");
    c.exec("UPDATE t SET v = 'z'");
    b.exec("SELECT walgate.resume('to_c')");
    assert_everywhere(&[&a, &b, &c], ROWS, "1=z");
    assert_everywhere(&[&a, &b, &c], "SELECT count(*) FROM walgate_mesh.conflicts", "0");
}

#[test]
fn a_delete_that_finds_no_row_is_relayed_through_a_node_that_only_reads() {
    let [a, b, c] = [
        node("a", SHARED),
        node("b", "CREATE TABLE t (id int PRIMARY KEY, v text)"),
        node("c", SHARED),
    ];
    [(&a, &b), (&b, &c), (&c, &a)].into_iter().for_each(|(from, to)| link(from, to));
    c.exec("INSERT INTO t VALUES (1, 'first')");
    settle(&[&a, &b, &c]);
    b.exec("SELECT walgate.pause('to_c')");
    c.exec("SELECT walgate.pause('to_a')");
    a.exec("DELETE FROM t");
    c.exec("UPDATE t SET v = 'between'; INSERT INTO t VALUES (2, 'kept')");
    // Node b lacks this row when its delete comes.
    let unsent = a.connect();
    a.exec("SELECT walgate.pause('to_b')");
    let xid = unsent.transaction("INSERT INTO t VALUES (1, 'passing')");
    a.exec(&format!("SELECT walgate.skip('to_b', {xid})"));
    a.exec("DELETE FROM t");
    for_each_slot(&[&a, &b, &c], "resume");
    assert_everywhere(&[&a, &b, &c], ROWS, "2=kept");
    let last_delete = "SELECT max(pg_xact_commit_timestamp(xmin)) FROM walgate_mesh.tombstones";
    assert_eq!(c.value(last_delete), a.value(last_delete));
}

#[test]
fn keys_are_compared_as_their_types_do() {
    let table = "CREATE TABLE t (id numeric, m money, v text, j json, twice numeric GENERATED ALWAYS AS (id * 2 + length(v)) STORED, PRIMARY KEY (m, id)) PARTITION BY HASH (id);
                 CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); ALTER TABLE part REPLICA IDENTITY FULL;
                 SELECT walgate_mesh.share('t')";
    let [a, b] = nodes(table);
    for node in [&a, &b].into_iter().filter(|_| major() >= 18) {
        node.exec("ALTER PUBLICATION p SET (publish_generated_columns = stored)");
    }
    link_both_ways(&a, &b);
    concurrently(&[
        (&a, r#"INSERT INTO t VALUES (1.0, 5, 'a', NULL), (2, 5, 'a', '"\u0000"')"#),
        (&b, "INSERT INTO t VALUES (1.00, 5, 'b'), (2.0, 5, 'bb'); DELETE FROM t WHERE id = 1"),
    ]);
    assert_everywhere(&[&a, &b], "SELECT concat_ws(':', id, v, twice) FROM t", "2.0:bb:6.0");
}

#[test]
fn a_node_whose_clock_is_behind_still_writes_after_what_it_has_seen() {
    let [mut a, b] = nodes(SHARED);
    skew_clock(&mut a, 1500);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'early')");
    wait_for_rows(&b, ROWS, "1=early");
    b.exec("UPDATE t SET v = 'late'");
    assert_everywhere(&[&a, &b], ROWS, "1=late");
    skew_clock(&mut a, 3_600_000);
    a.exec("UPDATE t SET v = 'future'");
    b.wait_for_log("seconds ahead of this server's clock");
    skew_clock(&mut a, 0);
    assert!(
        a.error("UPDATE t SET v = 'set back'").message.contains("ahead of this server's clock")
    );
}

#[test]
fn share_refuses_what_it_cannot_promise_and_names_the_remedy() {
    let plain = Cluster::start();
    plain.exec(&format!("CREATE EXTENSION walgate_mesh; {STOCK}"));
    assert!(plain.error("SELECT walgate_mesh.share('t')").hint.contains("track_commit_timestamp"));
    let a = node("a", SHARED);
    let mut cases = vec![
        ("SET walgate.node = ' '; CREATE TABLE u (id int PRIMARY KEY)", "walgate.node"),
        ("CREATE TABLE u (id int)", "ADD PRIMARY KEY"),
        ("CREATE TABLE u (id int PRIMARY KEY DEFERRABLE)", "ADD PRIMARY KEY"),
        ("CREATE UNLOGGED TABLE u (id int PRIMARY KEY)", "logged"),
        ("CREATE VIEW u AS SELECT 1", "ordinary"),
    ];
    if major() >= 18 {
        cases.push((
            "CREATE TABLE u (id int4range, at daterange, PRIMARY KEY (id, at WITHOUT OVERLAPS))",
            "ADD PRIMARY KEY",
        ));
    }
    if major() < 18 {
        cases.push((
            "CREATE TABLE u (n int, id int GENERATED ALWAYS AS (n * 2) STORED PRIMARY KEY)",
            "DROP EXPRESSION",
        ));
    }
    for (table, remedy) in cases {
        let error = a.error(&format!("{table}; SELECT walgate_mesh.share('u')"));
        assert!(error.code == "55000" && error.hint.contains(remedy), "{table}: {error:?}");
    }
    a.exec("SELECT walgate_mesh.share('t')");
}

#[test]
fn a_writer_with_an_origin_of_its_own_writes_at_the_present_time() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    let writer = a.connect();
    writer.exec("SELECT pg_replication_origin_create('app')");
    writer.exec("SELECT pg_replication_origin_session_setup('app')");
    writer.exec("INSERT INTO t VALUES (1, 'first')");
    settle(&[&a, &b]);
    b.exec("UPDATE t SET v = 'second'");
    settle(&[&a, &b]);
    writer.exec("UPDATE t SET v = 'third'");
    writer.exec("UPDATE t SET v = 'fourth'");
    assert_everywhere(&[&a, &b], ROWS, "1=fourth");
}

#[test]
fn a_constraint_sees_the_transactions_earlier_rows() {
    let [a, b] = nodes(&format!(
        "{SHARED}; CREATE FUNCTION has(int) RETURNS bool STABLE LANGUAGE sql AS 'SELECT EXISTS (SELECT FROM public.t WHERE id = $1)';
         ALTER TABLE t ADD CHECK (id = 1 OR has(id - 1))"
    ));
    link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a'); INSERT INTO t VALUES (2, 'b')");
    wait_for_rows(&b, ROWS, "1=a 2=b");
}
