//! What cannot be resolved, and the ways past it.

use super::mending::follow_hint;
use super::{
    ROWS, SHARED, STOCK, assert_everywhere, concurrently, link, link_both_ways, node, nodes, settle,
};
use crate::replicas::wait_for_rows;

#[test]
fn what_cannot_be_resolved_stops_the_subscription_with_the_row_and_the_ways_past() {
    let [a, b] = nodes(&format!("{SHARED}; CREATE UNIQUE INDEX ON t (v)"));
    link_both_ways(&a, &b);
    concurrently(&[
        (&a, "INSERT INTO t VALUES (1, 'same')"),
        (&b, "INSERT INTO t VALUES (2, 'same')"),
    ]);
    b.wait_for_log(
        "could not apply a change from node \"a\" to shared table \"public.t\": duplicate key",
    );
    b.wait_for_log("The row has id = \"1\", v = \"same\"");
    a.wait_for_log("CALL walgate_mesh.mend('from_b', evict => true)");
    assert!(b.error("CALL walgate_mesh.mend('from_a')").hint.contains("evict => true"));
    [&b, &a].into_iter().for_each(follow_hint);
    assert_everywhere(&[&a, &b], ROWS, "1=same");

    a.exec("TRUNCATE t");
    b.wait_for_log("node \"a\" has truncated shared table \"public.t\"");
    assert_eq!(b.connect().column(ROWS), ["1=same"]);
    a.exec("INSERT INTO t VALUES (3, 'since')");
    follow_hint(&b);
    assert_everywhere(&[&a, &b], ROWS, "1=same 3=since");
}

#[test]
fn a_writer_that_does_not_share_the_table_is_stopped_even_where_it_hits_no_row() {
    let [a, b] = nodes(STOCK);
    link(&a, &b);
    a.exec("SELECT walgate.pause('to_b')");
    a.exec("INSERT INTO t VALUES (1, 'before'), (2, 'before')");
    b.exec("SELECT walgate_mesh.share('t')");
    let shared_at = b.value("SELECT clock_timestamp() + '200 ms'");
    a.exec("SELECT walgate.resume('to_b')");
    wait_for_rows(&b, ROWS, "1=before 2=before");
    a.connect().wait_until(&format!("SELECT clock_timestamp() > '{shared_at}'"));
    b.exec("DELETE FROM t WHERE id = 1");
    a.exec("UPDATE t SET v = 'unshared' WHERE id = 1");
    b.wait_for_log("node \"a\" has written to shared table \"public.t\", but does not share it");
    a.exec("SELECT walgate_mesh.share('t'); UPDATE t SET v = 'shared'");
    follow_hint(&b);
    assert_everywhere(&[&a, &b], ROWS, "1=shared 2=shared");
}

#[test]
fn a_link_with_no_relay_to_is_stopped_only_at_a_conflict() {
    let [a, b] = nodes(SHARED);
    a.connect().create_slot("to_b");
    b.subscribe("from_a", &a, "p", "create_slot = false, slot_name = 'to_b', copy_data = false");
    a.exec("INSERT INTO t VALUES (1, 'a')");
    a.exec("UPDATE t SET v = 'again'");
    concurrently(&[(&a, "UPDATE t SET v = 'earlier'"), (&b, "UPDATE t SET v = 'later'")]);
    b.wait_for_log("would replace a later write by node \"b\" in shared table \"public.t\"");
    assert_eq!(b.connect().column(ROWS), ["1=later"]);
}

#[test]
fn a_subscribers_trigger_cannot_write_what_would_never_travel_back() {
    let [a, b] = nodes(&format!(
        "{SHARED}; CREATE TABLE source (id int);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.t VALUES (pg_backend_pid(), ''x''); RETURN NULL; END';
         CREATE TRIGGER audit AFTER INSERT ON source FOR EACH ROW EXECUTE FUNCTION audit(); ALTER TABLE source ENABLE ALWAYS TRIGGER audit"
    ));
    link_both_ways(&a, &b);
    a.exec("INSERT INTO source VALUES (1)");
    b.wait_for_log("a trigger has written to shared table \"public.t\" on a subscriber");
    b.exec("ALTER TABLE source ENABLE TRIGGER audit");
    assert_everywhere(&[&a, &b], "SELECT count(*) FROM t", "1");
}

#[test]
fn a_reader_with_another_replica_identity_is_stopped() {
    let reader = "CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL UNIQUE); ALTER TABLE t REPLICA IDENTITY USING INDEX t_v_key";
    let [a, b] = [node("a", SHARED), node("b", reader)];
    link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    b.wait_for_log("is not its primary key");
    b.exec("ALTER TABLE t REPLICA IDENTITY FULL");
    wait_for_rows(&b, ROWS, "1=a");
}

#[test]
fn a_mend_settles_a_write_from_before_prune() {
    let [a, b, c] = nodes(SHARED);
    [&a, &c].into_iter().for_each(|node| link_both_ways(node, &b));
    a.exec("INSERT INTO t VALUES (1, 'first')");
    settle(&[&a, &b, &c]);
    c.exec("SELECT walgate.pause('to_b')");
    c.exec("UPDATE t SET v = 'older'");
    a.exec("UPDATE t SET v = 'newer'");
    wait_for_rows(&b, ROWS, "1=newer");
    b.exec("SELECT walgate_mesh.prune('0')");
    c.exec("SELECT walgate.resume('to_b')");
    b.wait_for_log("older than what walgate_mesh.prune has forgotten");
    b.exec("CALL walgate_mesh.mend('from_c')");
    assert_everywhere(&[&a, &b, &c], ROWS, "1=newer");
}

#[test]
fn prune_forgets_and_a_write_from_before_it_cannot_bring_a_key_back() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    concurrently(&[
        (&a, "INSERT INTO t VALUES (1, 'a'), (2, 'a')"),
        (&b, "INSERT INTO t VALUES (1, 'b')"),
    ]);
    settle(&[&a, &b]);
    a.exec("SELECT walgate.pause('to_b'); UPDATE t SET v = 'late' WHERE id = 1");
    b.exec("DELETE FROM t WHERE id = 1");
    let sizes = "SELECT concat_ws(' ', (SELECT count(*) FROM walgate_mesh.paths), (SELECT count(*) FROM walgate_mesh.tombstones), (SELECT count(*) FROM walgate_mesh.conflicts))";
    b.exec("SELECT walgate_mesh.prune('1 hour')");
    assert_eq!(b.value(sizes), "3 1 1");
    assert_eq!(b.error("SELECT walgate_mesh.prune('-1 day')").code, "22023");
    b.exec("SELECT walgate_mesh.prune('0')");
    assert_eq!(b.value(sizes), "0 0 0");
    assert_eq!(b.value("SELECT (walgate_mesh.origin_of(xmin)).node FROM t"), "NULL");
    a.exec("SELECT walgate.resume('to_b')");
    b.wait_for_log("older than what walgate_mesh.prune has forgotten");
    b.exec("CALL walgate_mesh.mend('from_a')");
    a.exec("UPDATE t SET v = 'afterwards'");
    assert_everywhere(&[&a, &b], ROWS, "2=afterwards");
}
