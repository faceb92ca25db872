//! Foreign keys and deferrable constraints, which writes on two nodes can break together.

use walgate_tests::Cluster;

use super::mending::follow_hint;
use super::{assert_everywhere, concurrently, link_both_ways, nodes, settle};

const FAMILY: &str = "
    CREATE TABLE parent (id int PRIMARY KEY, code text UNIQUE DEFERRABLE, span int4range, EXCLUDE USING gist (span WITH &&) DEFERRABLE);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE DEFERRABLE) PARTITION BY LIST (id);
    CREATE TABLE children PARTITION OF child DEFAULT;
    CREATE TABLE toy (id int PRIMARY KEY, child int REFERENCES child);
    ALTER TABLE parent REPLICA IDENTITY FULL; ALTER TABLE children REPLICA IDENTITY FULL; ALTER TABLE toy REPLICA IDENTITY FULL;
    SELECT walgate_mesh.share('parent'), walgate_mesh.share('child'), walgate_mesh.share('toy')";
const ALL: &str =
    "SELECT 'p' || id || code FROM parent UNION ALL SELECT 'c' || id || ':' || parent FROM child
                   UNION ALL SELECT 't' || id FROM toy ORDER BY 1";

fn family() -> [Cluster; 2] {
    let [a, b] = nodes(FAMILY);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO parent VALUES (1, 'x'), (2, 'y')");
    settle(&[&a, &b]);
    [a, b]
}

#[test]
fn what_is_whole_at_its_commit_is_applied_and_nothing_cascades_twice() {
    let [a, b] = family();
    a.exec("SET CONSTRAINTS ALL DEFERRED; INSERT INTO child VALUES (1, 3), (2, 1); INSERT INTO parent VALUES (3, 'z')");
    a.exec("UPDATE parent SET code = CASE id WHEN 1 THEN 'y' ELSE 'x' END WHERE id < 3");
    a.exec("UPDATE parent SET id = 4 WHERE id = 3; DELETE FROM parent WHERE id = 1");
    assert_everywhere(&[&a, &b], ALL, "c1:4 p2x p4z");
    assert!(!b.log().contains("ERROR"));
}

#[test]
fn an_orphan_stops_both_links_until_it_is_evicted_on_either_node() {
    for evicts_where_the_child_is in [true, false] {
        let [a, b] = family();
        concurrently(&[
            (&a, "INSERT INTO child VALUES (1, 1), (2, 2); INSERT INTO toy VALUES (1, 1), (2, 2)"),
            (&b, "DELETE FROM parent WHERE id = 1"),
        ]);
        a.wait_for_log("node \"b\": update or delete on table \"parent\" violates foreign key");
        b.wait_for_log("node \"a\": insert or update on table \"children\" violates foreign key");
        assert_eq!(a.connect().column(ALL).join(" "), "c1:1 c2:2 p1x p2y t1 t2");
        assert_eq!(b.connect().column(ALL), ["p2y"]);

        let db = a.connect();
        let refusal = db.error("CALL walgate_mesh.mend('from_b')");
        assert!(refusal.code == "23503" && refusal.hint.contains("evict => true"), "{refusal:?}");
        assert_eq!(db.value("SELECT pg_replication_origin_session_is_setup()"), "f");

        let [first, second] = if evicts_where_the_child_is { [&a, &b] } else { [&b, &a] };
        follow_hint(first);
        let evicted = "SELECT concat(relation, lost) FROM walgate_mesh.conflicts WHERE kind = 'evicted' ORDER BY 1";
        assert_eq!(
            first.connect().column(evicted),
            [r#"public.children{"id": 1, "parent": 1}"#, r#"public.toy{"id": 1, "child": 1}"#]
        );
        follow_hint(second);
        assert_everywhere(&[&a, &b], ALL, "c2:2 p2y t2");
    }
}

#[test]
fn a_clash_in_a_deferrable_index_stops_the_link() {
    let [a, b] = family();
    for (rows, message) in [
        (["(3, 'same')", "(4, 'same')"], "duplicate key value"),
        (["(5, 'a', '[1,5)')", "(6, 'b', '[4,9)')"], "conflicting key value"),
    ] {
        let [on_a, on_b] = rows.map(|row| format!("INSERT INTO parent VALUES {row}"));
        concurrently(&[(&a, &on_a), (&b, &on_b)]);
        [&a, &b].iter().for_each(|node| node.wait_for_log(message));
        [&a, &b].into_iter().for_each(follow_hint);
    }
    assert_everywhere(&[&a, &b], ALL, "p1x p2y p4same p6b");
}
