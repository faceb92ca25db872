//! Migrations that run on one node after the other, while the nodes that lag are written to.

use walgate_tests::Cluster;

use super::{
    ROWS, SHARED, assert_equal_everywhere, assert_everywhere, concurrently, for_each_slot, link,
    link_both_ways, nodes, settle, wait_for_problem,
};
use crate::replicas::wait_for_rows;

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, price numeric(8, 2)); SELECT walgate_mesh.share('t')";

fn pair(schema: &str) -> [Cluster; 2] {
    let [a, b] = nodes(schema);
    link_both_ways(&a, &b);
    [a, b]
}

fn ring() -> [Cluster; 3] {
    let nodes = nodes::<3>("CREATE TABLE t (id int PRIMARY KEY, v text)");
    for (at, node) in nodes.iter().enumerate() {
        node.exec(&format!("SELECT walgate_mesh.share('t', {}, 3)", at + 1));
    }
    (0..3).for_each(|at| link(&nodes[at], &nodes[(at + 1) % 3]));
    nodes
}

#[test]
fn a_column_with_any_default_ends_equal_and_costs_no_write() {
    let [a, b, c] = &ring();
    let all = [a, b, c];
    // Rows of many sizes on several pages, as a rewrite is matched with them by their order.
    a.exec("INSERT INTO t SELECT n, repeat('v', n * 7 % 900) FROM generate_series(1, 200) n");
    let migrations = [
        "ALTER TABLE t ADD c text NOT NULL DEFAULT 'free'; ALTER TABLE t ALTER c DROP DEFAULT",
        "ALTER TABLE t ADD c timestamptz NOT NULL DEFAULT now()",
        "ALTER TABLE t ADD c text NOT NULL DEFAULT '$NODE'; ALTER TABLE t ALTER c DROP DEFAULT",
        "ALTER TABLE t ADD c uuid DEFAULT gen_random_uuid(); ALTER TABLE t ALTER c SET NOT NULL",
        "ALTER TABLE t ADD c serial UNIQUE",
    ];
    for (round, migration) in migrations.into_iter().enumerate() {
        settle(&all);
        for_each_slot(&all, "pause");
        for (at, node) in all.into_iter().enumerate() {
            // The last node's write to the contested row is the latest, and each other row has one writer.
            node.exec(&format!(
                "UPDATE t SET v = 'round {round} by {at}' WHERE id IN (150, {});
                 INSERT INTO t (id, v) VALUES ({}, 'round {round} by {at}'); DELETE FROM t WHERE id = {}",
                10 + at,
                1000 + round * 3 + at,
                20 + round * 3 + at
            ));
        }
        for (at, node) in all.into_iter().enumerate() {
            node.exec(&migration.replace("$NODE", &at.to_string()));
            node.exec("VACUUM FULL t");
            for_each_slot(&[all[(at + 2) % 3]], "resume");
        }
        assert_equal_everywhere(&all, "t");
        assert_eq!(
            b.value(&format!("SELECT string_agg(right(v, 1), '' ORDER BY id) FROM t WHERE v LIKE 'round {round}%'")),
            "0122012",
            "{migration}"
        );
        assert_eq!(b.value("SELECT count(*) FROM t"), "200");
        all.iter().for_each(|node| node.exec("ALTER TABLE t DROP c"));
    }
}

#[test]
fn a_write_to_a_new_column_outlasts_those_of_nodes_that_lack_it() {
    let [a, b, c] = &ring();
    let all = [a, b, c];
    a.exec("INSERT INTO t VALUES (1, 'a'), (2, 'a')");
    settle(&all);
    let add = "ALTER TABLE t ADD note text DEFAULT 'none'";
    a.exec(&format!("{add}; UPDATE t SET note = 'kept'"));
    wait_for_problem(b, "has a column \"note\" that this node lacks");
    b.exec("UPDATE t SET v = 'first'; UPDATE t SET v = 'b'; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'b')");
    wait_for_rows(a, ROWS, "1=b 3=b");
    [b, c].iter().for_each(|node| node.exec(add));
    assert_everywhere(
        &all,
        "SELECT concat_ws(':', id, v, note) FROM t ORDER BY id",
        "1:b:kept 3:b:none",
    );
}

#[test]
fn a_column_is_added_filled_and_made_not_null_on_one_node_before_the_other_starts() {
    let [a, b] = pair(SHARED);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    settle(&[&a, &b]);
    let steps = [
        "ALTER TABLE t ADD n int",
        "ALTER TABLE t ALTER n SET DEFAULT 0",
        "UPDATE t SET n = 7 WHERE n IS NULL",
        "ALTER TABLE t ALTER n SET NOT NULL",
    ];
    steps.iter().for_each(|step| a.exec(step));
    for (at, step) in steps.into_iter().enumerate() {
        b.exec(&format!(
            "UPDATE t SET v = 'b{at}'; INSERT INTO t (id, v) VALUES ({}, 'b{at}')",
            at + 2
        ));
        b.exec(step);
    }
    assert_equal_everywhere(&[&a, &b], "t");
    assert_eq!(a.connect().column(ROWS).join(" "), "1=b3 2=b3 3=b3 4=b3 5=b3");
}

#[test]
fn a_link_waits_for_a_change_of_type_and_the_nodes_end_equal() {
    let [a, b] = pair(&format!(
        "CREATE TYPE mood AS ENUM ('low', 'high'); {TABLE}; ALTER TABLE t ADD n int, ADD mood mood"
    ));
    a.exec("INSERT INTO t VALUES (1, 'a', 1, 1, 'low'), (2, 'a', 2, 2, 'low')");
    let migrations = [
        ("ALTER TABLE t ALTER price TYPE numeric", "price = 1.2345", "price = 5"),
        ("ALTER TABLE t ALTER n TYPE bigint USING n + 100", "n = 1e10", "n = 5"),
        (
            "ALTER TYPE mood RENAME VALUE 'low' TO 'x'; ALTER TYPE mood RENAME VALUE 'high' TO 'low'; ALTER TYPE mood RENAME VALUE 'x' TO 'high'",
            "v = 'moved'",
            "mood = 'high'",
        ),
    ];
    for (migration, ahead, behind) in migrations {
        settle(&[&a, &b]);
        a.exec(migration);
        a.exec(&format!("UPDATE t SET {ahead} WHERE id = 1"));
        wait_for_problem(&b, "has had a change of type that this node lacks");
        b.exec(&format!("UPDATE t SET {behind} WHERE id = 2"));
        b.exec(migration);
        b.connect().wait_until("SELECT count(*) = 0 FROM walgate_mesh.problems");
    }
    assert_everywhere(
        &[&a, &b],
        "SELECT t FROM t ORDER BY id",
        "(1,moved,1.2345,10000000000,high) (2,a,5.00,105,low)",
    );
}

#[test]
fn a_row_that_the_new_type_cannot_read_arrives_once_its_node_has_migrated() {
    let [a, b] = pair(SHARED);
    a.exec("INSERT INTO t SELECT n, 'old' FROM generate_series(1, 4) n");
    let migration = "ALTER TABLE t ALTER v TYPE int USING length(v)";
    let writes = "UPDATE t SET v = 'longer' WHERE id = 1; DELETE FROM t WHERE id = 2;
                  UPDATE t SET id = 5 WHERE id = 3; INSERT INTO t VALUES (6, 'x')";
    concurrently(&[(&a, migration), (&b, writes)]);
    wait_for_rows(&a, ROWS, "1=3 4=3");
    b.exec(migration);
    assert_everywhere(&[&a, &b], ROWS, "1=6 4=3 5=3 6=1");
}

#[test]
fn columns_are_renamed_and_dropped_with_writes_on_their_way() {
    let [a, b] = pair(&format!("{TABLE}; ALTER TABLE t ADD w text, ADD old text"));
    a.exec("INSERT INTO t VALUES (1, 'v', 1, 'w', 'old'), (2, 'v', 2, 'w', 'old')");
    let migration =
        "ALTER TABLE t RENAME v TO x; ALTER TABLE t RENAME w TO v; ALTER TABLE t RENAME x TO w;
                     ALTER TABLE t RENAME id TO key; ALTER TABLE t DROP price";
    let renewal = "ALTER TABLE t DROP old, ADD old text";
    concurrently(&[
        (&a, &format!("{migration}; UPDATE t SET w = 'by a' WHERE key = 1")),
        (&a, renewal),
        (&b, "UPDATE t SET v = 'by b', price = 9, old = 'gone' WHERE id = 2"),
    ]);
    wait_for_rows(&a, "SELECT t FROM t WHERE key = 2", "(2,\"by b\",w,)");
    wait_for_rows(&b, "SELECT t FROM t WHERE id = 1", "(1,\"by a\",1.00,w,old)");
    b.exec(&format!("{migration}; {renewal}"));
    assert_equal_everywhere(&[&a, &b], "t");
}

#[test]
fn prune_shortens_the_list_of_migrations_and_the_nodes_still_agree() {
    let [a, b] = pair(SHARED);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    let renewal = "ALTER TABLE t DROP v, ADD v text DEFAULT 'new'";
    for node in [&a, &b, &a, &b, &a, &b] {
        node.exec(renewal);
    }
    settle(&[&a, &b]);
    a.exec("SELECT walgate_mesh.prune('0')");
    concurrently(&[(&a, renewal), (&b, "UPDATE t SET v = 'dropped'")]);
    assert_eq!(
        a.value("SELECT jsonb_array_length(shape->'migrations') FROM walgate_mesh.shape_of('t')"),
        "6"
    );
    b.exec(renewal);
    assert_everywhere(&[&a, &b], ROWS, "1=new");
}

#[test]
fn restating_gives_the_functions_of_an_index_only_their_owners_rights() {
    let [a] = nodes(&format!(
        "CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app; SET ROLE app; {SHARED};
         CREATE FUNCTION who(v text) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RAISE NOTICE ''%'', current_user; RETURN v; END';
         CREATE INDEX ON t (who(v), id); INSERT INTO t SELECT n, 'a' FROM generate_series(1, 500) n"
    ));
    let db = a.connect();
    db.exec("SELECT walgate_mesh.restate('t')");
    let notices = db.notices();
    assert!(!notices.is_empty() && notices.iter().all(|it| it.message == "app"));
    assert_eq!(
        db.error("CREATE ROLE other; SET ROLE other; SELECT walgate_mesh.restate_rows('t', 'all')")
            .code,
        "42501"
    );
}

#[test]
fn what_no_link_could_follow_is_refused() {
    let [a] = nodes(&format!(
        "CREATE SCHEMA s; SET search_path = s; {SHARED}; INSERT INTO t VALUES (1, 'a')"
    ));
    for migration in [
        "ALTER TABLE s.t RENAME TO u",
        "ALTER TABLE s.t SET SCHEMA public",
        "ALTER SCHEMA s RENAME TO z",
        "ALTER TABLE s.t DROP CONSTRAINT t_pkey",
        "ALTER TABLE s.t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)",
        "ALTER TABLE s.t DROP id",
        "ALTER TABLE s.t ALTER id TYPE bigint",
        "ALTER TABLE s.t ALTER id TYPE int USING id + 1",
        "ALTER TABLE s.t SET UNLOGGED",
    ] {
        let error = a.error(migration);
        assert!(error.message.starts_with("shared table "), "{migration}: {error:?}");
    }
    a.exec("SELECT walgate_mesh.unshare('s.t'); ALTER TABLE s.t ALTER id TYPE bigint; SELECT walgate_mesh.share('s.t')");
}

#[test]
fn tables_that_differ_stop_the_link() {
    let [a, b] = nodes(TABLE);
    b.exec("SELECT walgate_mesh.unshare('t'); ALTER TABLE t ALTER price TYPE numeric(8, 1); SELECT walgate_mesh.share('t')");
    link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a', 1.25)");
    wait_for_problem(&b, "has column \"price\" as numeric(8,2), which is numeric(8,1) here");
    b.exec("SELECT walgate_mesh.unshare('t'); ALTER TABLE t ALTER price TYPE numeric(8, 2); SELECT walgate_mesh.share('t')");
    assert_everywhere(&[&a, &b], "SELECT price FROM t", "1.25");

    a.exec(&format!("DROP TABLE t; {TABLE}"));
    a.exec("INSERT INTO t VALUES (2, 'new')");
    wait_for_problem(&b, "has been dropped and created again");
    b.exec(&format!("DROP TABLE t; {TABLE}"));
    assert_everywhere(&[&a, &b], ROWS, "2=new");
}

#[test]
fn a_publication_that_leaves_a_change_out_stops_the_link() {
    let [a, b] = pair(SHARED);
    a.exec("INSERT INTO t VALUES (1, 'a'); ALTER PUBLICATION p SET (publish = 'insert, update')");
    a.exec("DELETE FROM t");
    wait_for_problem(&b, "has not published a change to shared table \"public.t\"");
    b.exec("SELECT walgate_mesh.unshare('t')");
    a.exec("INSERT INTO t VALUES (2, 'a')");
    wait_for_rows(&b, ROWS, "1=a 2=a");
}

#[test]
fn since_15_a_column_list_stops_the_link() {
    let [a, b] =
        nodes(&format!("{TABLE}; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t (id, v)"));
    link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a', 1)");
    wait_for_problem(&b, "is published without its column \"price\"");
}
