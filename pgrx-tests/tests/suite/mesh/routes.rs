//! A table that reaches a node over several links.

use super::{
    ROWS, SHARED, STOCK, assert_everywhere, link, link_with, node, nodes, settle, wait_for_problem,
};
use crate::replicas::wait_for_rows;

#[test]
fn a_table_that_is_not_shared_takes_no_transaction_twice() {
    let [a, b, c] = nodes("CREATE TABLE t (id int, v text)");
    [(&a, &b), (&b, &c), (&a, &c)].into_iter().for_each(|(from, to)| link(from, to));
    b.exec("SELECT walgate.pause('to_c')");
    a.exec("INSERT INTO t VALUES (1, 'a')");
    wait_for_rows(&c, ROWS, "1=a");
    b.exec("SELECT walgate.resume('to_c')");
    wait_for_problem(&c, "arrive by two routes");
    let hint = c.value("SELECT hint FROM walgate_mesh.problems WHERE kind = 'stopped'");
    b.exec(hint.strip_prefix("On node \"b\", cut this route with ").unwrap().trim_end_matches('.'));
    b.exec("INSERT INTO t VALUES (2, 'b')");
    a.exec("INSERT INTO t VALUES (3, 'a')");
    assert_everywhere(&[&b, &c], ROWS, "1=a 2=b 3=a");
}

/// The direct route begins amid a burst of commits.
#[test]
fn a_route_that_begins_later_repeats_nothing_and_cutting_either_loses_nothing() {
    for is_new_route_ahead in [false, true] {
        let [a, b, c] = nodes("CREATE TABLE t (id int, v text)");
        link(&a, &b);
        link(&b, &c);
        if is_new_route_ahead {
            b.exec("SELECT walgate.pause('to_c')");
        }
        link_with(&a, &c, "copy_data = false, enabled = false");
        let db = a.connect();
        // All have the same commit time, however slowly they run.
        db.exec("SELECT pg_replication_origin_create('clock')");
        let time = db.value("SELECT now()");
        db.exec("SELECT pg_replication_origin_session_setup('clock')");
        for id in 1..=4 {
            db.exec(&format!(
                "SELECT pg_replication_origin_xact_setup('0/{id}', '{time}'); INSERT INTO t VALUES ({id}, 'a')"
            ));
            if id == 2 {
                a.exec("SELECT pg_replication_slot_advance('to_c', pg_current_wal_lsn())");
            }
        }
        let (enable, resume) =
            ("ALTER SUBSCRIPTION from_a ENABLE", "SELECT walgate.resume('to_c')");
        let cut = if is_new_route_ahead {
            c.exec(enable);
            wait_for_rows(&c, ROWS, "3=a 4=a");
            b.exec(resume);
            &b
        } else {
            wait_for_rows(&c, ROWS, "1=a 2=a 3=a 4=a");
            c.exec(enable);
            &a
        };
        wait_for_problem(&c, "arrive by two routes");
        let hint = c.value("SELECT hint FROM walgate_mesh.problems WHERE problem ~ 'two routes'");
        cut.exec(hint.split_once("cut this route with ").unwrap().1.trim_end_matches('.'));
        a.exec("INSERT INTO t VALUES (5, 'a')");
        assert_everywhere(&[&a, &b, &c], ROWS, "1=a 2=a 3=a 4=a 5=a");
    }
}

#[test]
fn a_node_that_only_reads_from_two_writers_keeps_the_last_write_through_its_own() {
    let [a, b, c] = [node("a", SHARED), node("b", SHARED), node("c", STOCK)];
    c.exec("DROP PUBLICATION p; ALTER TABLE t ADD own int");
    link(&a, &c);
    link(&b, &c);
    b.exec("SELECT walgate.pause('to_c')");
    b.exec("INSERT INTO t VALUES (1, 'older'), (2, 'older')");
    a.exec("INSERT INTO t VALUES (1, 'first'), (2, 'newer'), (3, 'older')");
    a.exec("UPDATE t SET v = 'newer' WHERE id = 1");
    b.exec("INSERT INTO t VALUES (3, 'newer')");
    settle(&[&a, &c]);
    c.exec("UPDATE t SET own = 7 WHERE id = 1; ALTER TABLE t ALTER own TYPE bigint");
    let widen = "ALTER TABLE t ALTER id TYPE bigint";
    assert!(c.error(widen).message.contains("along with a change to its key"));
    b.exec("SELECT walgate.resume('to_c')");
    settle(&[&a, &b, &c]);
    assert_eq!(c.connect().column(ROWS), ["1=newer", "2=newer", "3=newer"]);
    assert_eq!(c.value("SELECT count(*) FROM walgate_mesh.versions"), "3");
    c.exec(&format!("SELECT walgate_mesh.prune('0'); {widen}"));
}
