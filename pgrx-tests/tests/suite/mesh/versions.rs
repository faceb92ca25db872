//! What must not cost a row its version: a restore, an upgrade, and the reuse of xids.

use walgate_tests::{Cluster, Stop, bindir, server_program};

use super::mending::follow_hint;
use super::{
    ROWS, SHARED, STOCK, assert_everywhere, dump, for_each_slot, link, link_both_ways, node, nodes,
    settle, wait_for_problem,
};
use crate::replicas::wait_for_rows;

pub const OUTCOME: &str = "1=newer 2=newer 4=newer 6=same";

/// Leaves b's writes on their way to a. Some are older than what a has, and some newer.
pub fn cross_writes(a: &Cluster, b: &Cluster) {
    link_both_ways(a, b);
    a.exec("INSERT INTO t SELECT n, 'same' FROM generate_series(1, 6) n");
    settle(&[a, b]);
    b.exec("SELECT walgate.pause('to_a')");
    b.exec("UPDATE t SET v = 'older' WHERE id IN (1, 3, 6); DELETE FROM t WHERE id = 4");
    a.exec("BEGIN; SAVEPOINT s; UPDATE t SET v = 'newer' WHERE id IN (1, 4); RELEASE s; DELETE FROM t WHERE id = 3;
            UPDATE t SET v = v WHERE id = 6; COMMIT");
    wait_for_rows(b, ROWS, "1=newer 2=same 4=newer 5=same 6=same");
    b.exec("UPDATE t SET v = 'newer' WHERE id = 2; DELETE FROM t WHERE id = 5");
}

#[test]
fn a_node_that_is_seeded_from_a_dump_takes_the_writes_on_their_way() {
    let a =
        node("a", &format!("{SHARED}; INSERT INTO t VALUES (1, 'old'), (2, 'old'), (3, 'old')"));
    for to in ["b", "c"] {
        a.connect().create_slot(&format!("to_{to}"));
        a.exec(&format!("SELECT walgate.configure('to_{to}', 'relay-to', '{to}')"));
    }
    a.exec("UPDATE t SET v = 'between' WHERE id = 3");
    a.exec("UPDATE t SET v = 'dumped' WHERE id = 3");
    let [whole, data] = [&["-t", "t"][..], &["-t", "t", "--data-only"]].map(|it| dump(&a, it));
    a.exec("UPDATE t SET v = 'new' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (4, 'new')");
    // One is shared after its rows have come, and the other before.
    let b = node("b", "SELECT");
    b.psql(whole);
    let c = node("c", &format!("{SHARED}; INSERT INTO t VALUES (4, 'a first try'); DELETE FROM t"));
    c.psql(data);
    for (node, slot) in [(&b, "to_b"), (&c, "to_c")] {
        let with = format!("create_slot = false, slot_name = '{slot}', copy_data = false");
        node.subscribe("from_a", &a, "p", &with);
    }
    assert_everywhere(&[&a, &b, &c], ROWS, "1=new 3=dumped 4=new");
}

#[test]
fn a_seed_that_is_older_than_its_slot_asks_for_a_mend() {
    let a = node("a", &format!("{SHARED}; INSERT INTO t VALUES (1, 'dumped'), (2, 'dumped')"));
    let b = Cluster::with(&[("track_commit_timestamp", "on"), ("cluster_name", "b")]);
    b.psql(dump(&a, &[]));
    a.exec("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'between')");
    super::link(&a, &b);
    wait_for_problem(&b, "seeded from a dump");
    b.exec("CALL walgate_mesh.mend('from_a')");
    assert_everywhere(&[&a, &b], ROWS, "1=dumped 3=between");
    assert_eq!(b.value("SELECT count(*) FROM walgate_mesh.problems"), "0");
}

#[test]
fn a_node_that_is_restored_from_its_own_dump_waits_for_a_mend() {
    let [old, b] = nodes(SHARED);
    cross_writes(&old, &b);
    let script = dump(&old, &[]);
    old.stop(Stop::Immediate);
    let a = Cluster::with(&[("track_commit_timestamp", "on"), ("cluster_name", "a")]);
    a.psql(script);
    a.exec("ALTER SUBSCRIPTION from_b ENABLE");
    a.exec("ALTER SUBSCRIPTION from_b REFRESH PUBLICATION WITH (copy_data = false)");
    wait_for_problem(&a, "restored from a dump");
    b.exec("SELECT walgate.resume('to_a')");
    a.wait_for_log("this node has been restored from a dump");
    follow_hint(&a);
    assert_everywhere(&[&a, &b], ROWS, OUTCOME);
}

#[test]
fn versions_outlast_pg_upgrade_and_the_prune_after_it() {
    let [old, b] = nodes(&format!(
        "{SHARED}; CREATE EXTENSION citext; CREATE TABLE tags (name citext PRIMARY KEY);
         ALTER TABLE tags REPLICA IDENTITY FULL; SELECT walgate_mesh.share('tags')"
    ));
    cross_writes(&old, &b);
    b.exec("INSERT INTO tags VALUES ('gone')");
    old.exec("INSERT INTO tags VALUES ('GONE'); DELETE FROM tags");
    wait_for_rows(&b, "SELECT count(*) FROM tags", "0");
    b.exec("ALTER SUBSCRIPTION from_a DISABLE");
    old.connect().wait_for_free_slot("to_b");
    old.exec("SELECT pg_drop_replication_slot('to_b')");
    let a = Cluster::with(&[("track_commit_timestamp", "on"), ("cluster_name", "a")]);
    [&old, &a].iter().for_each(|it| it.stop(Stop::Fast));
    let mut upgrade = server_program("pg_upgrade");
    upgrade.current_dir(a.dir()).args(["-U", "postgres"]);
    upgrade.args((walgate_tests::major() >= 15).then_some("--no-sync"));
    upgrade.arg("-b").arg(bindir()).arg("-d").arg(old.data_dir());
    upgrade.arg("-B").arg(bindir()).arg("-D").arg(a.data_dir());
    let output = upgrade.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    a.start_again();
    a.exec("SELECT walgate_mesh.prune('1 hour'); ALTER SUBSCRIPTION from_b ENABLE");
    a.exec("ALTER SUBSCRIPTION from_b REFRESH PUBLICATION WITH (copy_data = false)");
    b.exec("SELECT walgate.resume('to_a')");
    assert_everywhere(&[&a, &b], ROWS, OUTCOME);
    assert_eq!(a.value("SELECT count(*) FROM tags"), "0");
}

#[test]
fn a_rescue_is_a_write_like_any_other() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'right')");
    let db = a.connect();
    db.create_slot("safety");
    let accident = db.transaction("UPDATE t SET v = 'wrong'; INSERT INTO t VALUES (2, 'wrong')");
    settle(&[&a, &b]);
    b.exec("SELECT walgate.pause('to_a'); UPDATE t SET v = 'older'");
    db.exec(&format!("SELECT walgate.rescue('safety', {accident})"));
    db.exec("GRANT SELECT ON t TO PUBLIC");
    b.exec("SELECT walgate.resume('to_a')");
    assert_everywhere(&[&a, &b], ROWS, "1=right");
}

#[test]
fn a_column_that_a_rescue_brings_back_asks_for_a_mend() {
    let [a, b] = nodes(SHARED);
    link_both_ways(&a, &b);
    let db = a.connect();
    db.create_slot("safety");
    db.exec("CHECKPOINT; INSERT INTO t VALUES (1, 'before')");
    settle(&[&a, &b]);
    let accident = db.transaction("ALTER TABLE t DROP v");
    b.exec("INSERT INTO t VALUES (2, 'left out')");
    settle(&[&a, &b]);
    db.exec(&format!("SELECT walgate.rescue('safety', {accident})"));
    wait_for_problem(&a, "has been undone here");
    db.exec("CALL walgate_mesh.mend('from_b')");
    assert_everywhere(&[&a, &b], ROWS, "1=before 2=left out");
    assert_everywhere(&[&a, &b], "SELECT kind FROM walgate_mesh.problems", "");
}

#[test]
fn versions_outlast_freezing_and_the_loss_of_commit_timestamps() {
    let [a, b] = nodes(SHARED);
    cross_writes(&a, &b);
    a.exec("VACUUM (FULL, FREEZE) t");
    for value in ["off", "on"] {
        a.configure("track_commit_timestamp", value);
        a.restart();
    }
    assert_eq!(a.value("SELECT count(pg_xact_commit_timestamp(xmin)) FROM t"), "0");
    b.exec("SELECT walgate.resume('to_a')");
    assert_everywhere(&[&a, &b], ROWS, OUTCOME);
}

#[test]
fn a_frozen_row_is_not_given_the_time_of_a_later_transaction_with_its_xid() {
    let burn = |count| {
        format!(
            "DO $$ BEGIN FOR i IN 1..{count} LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$"
        )
    };
    let rows = "INSERT INTO t VALUES (1, 'ancient')";
    let [a, b] = [node("a", STOCK), node("b", &format!("{SHARED}; {rows}"))];
    let reused = a.value("SELECT pg_current_xact_id()::text::int + 20");
    a.exec("SELECT walgate_mesh.share('t')");
    a.exec(&burn(100));
    a.exec(rows);
    a.exec("VACUUM FREEZE t");
    a.stop(Stop::Fast);
    let mut reset = server_program("pg_resetwal");
    assert!(
        reset.args(["-e", "1", "-x", &reused]).arg(a.data_dir()).output().unwrap().status.success()
    );
    a.start_again();
    a.exec("DELETE FROM walgate_mesh.paths");
    link(&b, &a);
    for_each_slot(&[&b], "pause");
    b.exec("UPDATE t SET v = 'new'");
    a.exec(&burn(150));
    assert_eq!(
        a.value("SELECT pg_xact_commit_timestamp(xmin) > pg_postmaster_start_time() FROM t"),
        "t"
    );
    for_each_slot(&[&b], "resume");
    assert_everywhere(&[&a, &b], ROWS, "1=new");
}

#[test]
fn an_insert_is_refused_while_the_clock_is_behind_the_keys_delete() {
    let mut a = node("a", SHARED);
    super::skew_clock(&mut a, 3_600_000);
    a.exec("INSERT INTO t VALUES (1, 'future'); DELETE FROM t");
    super::skew_clock(&mut a, 0);
    assert!(
        a.error("INSERT INTO t VALUES (1, 'x')").message.contains("ahead of this server's clock")
    );
    a.exec("INSERT INTO t VALUES (2, 'x')");
}

#[test]
fn a_write_from_before_the_extension_was_updated_keeps_its_version() {
    let [a, b] = nodes(SHARED);
    cross_writes(&a, &b);
    // 0.2.0 stored no path for a local write.
    a.exec("DELETE FROM walgate_mesh.paths WHERE path IS NULL; UPDATE walgate_mesh.installation SET since = now()");
    a.exec("GRANT SELECT ON t TO PUBLIC");
    b.exec("SELECT walgate.resume('to_a')");
    assert_everywhere(&[&a, &b], ROWS, OUTCOME);
}
