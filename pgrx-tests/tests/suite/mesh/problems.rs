//! The view `problems`, and its figures in `walgate.metrics`.

use super::{
    ROWS, SHARED, STOCK, assert_everywhere, concurrently, link, link_both_ways, node, nodes,
    settle, wait_for_problem,
};
use crate::replicas::wait_for_rows;

const PROBLEMS: &str = "SELECT kind || ':' || object FROM walgate_mesh.problems ORDER BY 1";
const FIGURES: &str = "SELECT concat_ws(':', slot_name, mesh_stopped, mesh_problems, mesh_conflicts) FROM walgate.metrics";

#[test]
fn a_stopped_link_is_listed_with_its_reason_until_it_goes_on() {
    let [a, b] = nodes(&format!(
        "{SHARED}; CREATE UNIQUE INDEX ON t (v); CREATE ROLE watcher LOGIN IN ROLE pg_monitor; CREATE ROLE plain LOGIN"
    ));
    link_both_ways(&a, &b);
    concurrently(&[(&a, "INSERT INTO t VALUES (9, 'a')"), (&b, "INSERT INTO t VALUES (9, 'b')")]);
    assert_everywhere(&[&a, &b], PROBLEMS, "");
    concurrently(&[
        (&a, "INSERT INTO t VALUES (1, 'same')"),
        (&b, "INSERT INTO t VALUES (2, 'same')"),
    ]);
    for node in [&a, &b] {
        wait_for_problem(node, "duplicate key value violates unique constraint");
    }
    let watcher = b.as_user("watcher").connect();
    // The worker comes and goes, and the row must not.
    for _ in 0..50 {
        assert_eq!(watcher.column(PROBLEMS), ["stopped:from_a"]);
    }
    assert_eq!(watcher.value(FIGURES), "to_a:1:1:1");
    assert_eq!(b.as_user("plain").error("TABLE walgate_mesh.problems").code, "42501");

    b.exec("DELETE FROM t WHERE id = 2");
    a.exec("DELETE FROM t WHERE id = 1");
    assert_everywhere(&[&a, &b], ROWS, "9=b");
    wait_for_rows(&b, PROBLEMS, "");
    b.exec("ALTER SUBSCRIPTION from_a DISABLE");
    assert_eq!(watcher.value("SELECT problem FROM walgate_mesh.problems"), "it is disabled");
}

#[test]
fn a_node_with_no_slot_shows_an_error_from_outside_the_inbox() {
    let [a, b] = [node("a", STOCK), node("b", &format!("{STOCK}; DROP PUBLICATION p"))];
    link(&a, &b);
    a.exec("ALTER TABLE t ADD more int; INSERT INTO t VALUES (1, 'a', 1)");
    wait_for_problem(&b, "is missing replicated column");
    assert_eq!(b.value(FIGURES), "walgate_mesh:1:1:0");
    b.exec("ALTER TABLE t ADD more int");
    wait_for_rows(&b, FIGURES, "walgate_mesh:0:0:0");
}

#[test]
fn an_unshared_table_and_an_unsplit_sequence_are_listed() {
    let [a, b] =
        nodes("CREATE TABLE t (id int PRIMARY KEY, n serial); ALTER TABLE t REPLICA IDENTITY FULL");
    link_both_ways(&a, &b);
    settle(&[&a, &b]);
    let db = a.connect();
    assert_eq!(db.column(PROBLEMS), ["unshared:public.t"]);
    db.exec("SELECT walgate_mesh.share('t')");
    assert_eq!(db.column(PROBLEMS), ["unsplit:public.t_n_seq"]);
    db.exec("SELECT walgate_mesh.split_sequence('t_n_seq', 1, 2), nextval('t_n_seq')");
    assert_eq!(db.column(PROBLEMS), [""; 0]);
    db.exec("SELECT setval('t_n_seq', 10)");
    assert_eq!(db.column(PROBLEMS), ["unsplit:public.t_n_seq"]);
}
