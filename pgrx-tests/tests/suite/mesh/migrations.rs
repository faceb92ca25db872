//! Changes to the definition of a shared table, while writes are on their way.

use super::{
    ROWS, SHARED, STOCK, assert_everywhere, concurrently, link, link_both_ways, node, nodes, settle,
};
use crate::replicas::wait_for_rows;

#[test]
fn a_node_that_only_reads_keeps_its_own_columns_and_can_rewrite_the_table() {
    let [a, b] = [node("a", SHARED), node("b", STOCK)];
    b.exec(
        "DROP PUBLICATION p; ALTER TABLE t ADD own int DEFAULT 7, ADD twice int GENERATED ALWAYS AS (own * 2) STORED",
    );
    link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'old'), (2, 'old')");
    concurrently(&[
        (
            &a,
            "UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'new')",
        ),
        (&b, "UPDATE t SET own = 9; ALTER TABLE t ALTER id TYPE bigint"),
    ]);
    wait_for_rows(
        &b,
        "SELECT concat_ws(':', id, v, own, twice) FROM t ORDER BY id",
        "1:new:9:18 3:new:7:14",
    );
}

#[test]
fn a_deleted_key_outlasts_a_change_of_its_type() {
    let [a, b] = nodes(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id varchar(20), mood mood, v text, PRIMARY KEY (id, mood));
         ALTER TABLE t REPLICA IDENTITY FULL; SELECT walgate_mesh.share('t')",
    );
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t VALUES ('k', 'sad', 'a')");
    concurrently(&[
        (&b, "UPDATE t SET v = 'b'"),
        (&a, "DELETE FROM t; ALTER TABLE t ALTER id TYPE text"),
        (&b, "ALTER TABLE t ALTER id TYPE text"),
    ]);
    assert_everywhere(&[&a, &b], ROWS, "");
    [&a, &b].iter().for_each(|node| node.exec("ALTER TYPE mood RENAME VALUE 'sad' TO 'glad'"));
    a.exec("INSERT INTO t VALUES ('k', 'glad', 'again')");
    assert_everywhere(&[&a, &b], ROWS, "k=again");
}

#[test]
fn a_new_partition_is_shared_in_full_and_no_alter_table_weakens_that() {
    let [a, b] = nodes(
        "CREATE ROLE app; GRANT CREATE ON SCHEMA public TO app; SET ROLE app;
         CREATE TABLE t (id int PRIMARY KEY, v text, big text) PARTITION BY LIST (id); SELECT walgate_mesh.share('t');
         CREATE TABLE made PARTITION OF t FOR VALUES IN (1); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         CREATE TABLE attached (LIKE t INCLUDING STORAGE); ALTER TABLE t ATTACH PARTITION attached DEFAULT",
    );
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t SELECT n, 'a', repeat('x', 9000) FROM generate_series(1, 2) n");
    a.exec("UPDATE t SET v = 'toasted'");
    settle(&[&a, &b]);
    a.exec("ALTER TABLE made REPLICA IDENTITY DEFAULT; ALTER TABLE t DISABLE TRIGGER ALL; ALTER TABLE t ENABLE TRIGGER ALL");
    concurrently(&[
        (&b, "UPDATE t SET v = 'b' WHERE id = 2"),
        (
            &a,
            "SET session_replication_role = replica; DELETE FROM t WHERE id = 2; UPDATE t SET v = 'again'",
        ),
    ]);
    assert_everywhere(&[&a, &b], ROWS, "1=again");
}
