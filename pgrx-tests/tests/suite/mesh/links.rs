//! Links: their first copy, their gate, and what is wrong with a mistaken one.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use walgate_tests::Cluster;

use super::{
    ROWS, SHARED, STOCK, assert_everywhere, link, link_both_ways, link_with, node, nodes, settle,
};
use crate::replicas::{wait_for_holds, wait_for_rows};

#[test]
fn a_node_joins_by_a_first_copy_while_the_table_is_written() {
    let [a, b] = nodes(SHARED);
    a.exec(
        "INSERT INTO t SELECT n, '0' FROM generate_series(1, 3000) n; DELETE FROM t WHERE id = 7",
    );
    let is_done = AtomicBool::new(false);
    link(&b, &a);
    thread::scope(|scope| {
        scope.spawn(|| {
            let db = a.connect();
            for id in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                db.exec(&format!("UPDATE t SET v = (v::int + 1)::text WHERE id = {}", id % 3000));
            }
        });
        link_with(&a, &b, "copy_data = true");
        b.connect().wait_until("SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel");
        is_done.store(true, Ordering::Relaxed);
    });
    let digest = "SELECT md5(string_agg(id || v, ',' ORDER BY id)) FROM t";
    assert_everywhere(&[&a, &b], digest, &a.value(digest));
    assert_eq!(
        b.value("SELECT count(*) FROM walgate_mesh.tombstones"),
        "0",
        "the mesh's own tables are not copied"
    );
}

#[test]
fn a_held_link_catches_up_and_an_accident_is_rescued_everywhere() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    a.exec("SELECT walgate.configure('to_b', 'hold-deletes', '1')");
    let skipped = a.connect().transaction("INSERT INTO t VALUES (8, 'x'), (9, 'x'); DELETE FROM t");
    wait_for_holds(&a, 1);
    a.exec(&format!("SELECT walgate.skip('to_b', {skipped})"));
    a.exec("INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')");
    settle(&[&a, &b]);
    let accident = a.connect().transaction("DELETE FROM t");
    wait_for_holds(&a, 1);
    assert_eq!(
        a.value(&format!(
            "SELECT string_agg(relation, ' ') FROM walgate.pending('to_b') WHERE xid = '{accident}'"
        )),
        "public.t"
    );
    b.exec("UPDATE t SET v = 'b' WHERE id = 1");
    wait_for_rows(&a, ROWS, "1=b");
    assert_eq!(a.value(&format!("SELECT concat_ws(' ', relation, inserted) FROM walgate.rescue('to_b', {accident}, 'skip')")), "public.t 2");
    assert_everywhere(&[&a, &b], ROWS, "1=b 2=a 3=a");

    a.exec("SELECT walgate.configure('to_b', 'delay', '1 hour'); UPDATE t SET v = 'early'");
    wait_for_holds(&a, 1);
    b.exec("UPDATE t SET v = 'late' WHERE id = 2");
    a.exec("SELECT walgate_mesh.prune('1 day'); SELECT walgate.reset('to_b', 'delay')");
    assert_everywhere(&[&a, &b], ROWS, "1=early 2=late 3=early");
}

#[test]
fn shared_and_other_tables_keep_their_order_and_the_publication_still_chooses() {
    let schema = format!(
        "{SHARED}; CREATE TABLE child (id int REFERENCES t); CREATE TABLE private (LIKE t INCLUDING ALL);
         ALTER TABLE private REPLICA IDENTITY FULL; SELECT walgate_mesh.share('private');
         DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t, child;
         DO $$ DECLARE it record; BEGIN FOR it IN SELECT tgname FROM pg_trigger WHERE tgrelid = 'child'::regclass
               LOOP EXECUTE format('ALTER TABLE child ENABLE ALWAYS TRIGGER %I', it.tgname); END LOOP; END $$"
    );
    let [a, b] = nodes(&schema);
    link(&a, &b);
    b.exec("ALTER SUBSCRIPTION from_a REFRESH PUBLICATION");
    a.exec(
        "INSERT INTO private VALUES (1); INSERT INTO t SELECT n, repeat('x', 100) FROM generate_series(1, 2000) n;
         INSERT INTO child VALUES (2000); INSERT INTO t VALUES (0); INSERT INTO child VALUES (0)",
    );
    wait_for_rows(
        &b,
        "SELECT concat_ws(' ', (SELECT count(*) FROM t), (SELECT count(*) FROM child), (SELECT count(*) FROM private))",
        "2001 2 0",
    );
}

#[test]
fn a_mistaken_link_fails_with_its_cause_and_loses_nothing() {
    let (a, b) = (node("a", SHARED), Cluster::with(&[("track_commit_timestamp", "on")]));
    a.exec("CREATE PUBLICATION only_t FOR TABLE t");
    let db = a.connect();
    db.create_slot("to_b");
    let options = ["proto_version=1", "publication_names=p"];
    assert!(
        db.get_error("to_b", &[&options[..], &["relay-to=A"]].concat())
            .detail
            .contains("own walgate.node")
    );
    for (options, words) in [
        (&["relay-to=b"][..], "cannot be used with format"),
        (&["relay-to=b, c"], "invalid value"),
        (&["relay-to="], "relay-to"),
    ] {
        assert!(db.get_error("to_b", options).message.contains(words), "{options:?}");
    }
    db.exec("SELECT walgate.configure('to_b', 'relay-to', 'b'); INSERT INTO t VALUES (1, 'a')");
    let error = db.error("SELECT walgate.configure('to_b', 'exclude-tables', 't')");
    assert!(error.message.contains("exclude-tables") && error.message.contains("pgoutput"));
    b.exec(STOCK);
    b.subscribe(
        "from_a",
        &a,
        "only_t",
        "create_slot = false, slot_name = 'to_b', copy_data = false",
    );
    b.wait_for_log("\"walgate_mesh");
    b.exec("CREATE EXTENSION walgate_mesh");
    b.wait_for_log("this server has no node name");
    b.set("walgate.node", "c");
    b.wait_for_log("relays to node \"b\", but this is node \"c\"");
    b.set("walgate.node", "B");
    wait_for_rows(&b, ROWS, "1=a");
}
