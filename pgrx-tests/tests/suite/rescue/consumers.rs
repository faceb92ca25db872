//! What the consumers of a slot end up with after the rescue of a `TRUNCATE` or a `DROP`.

use serde_json::Value;
use walgate_tests::{Cluster, Database};

use super::protected_scene;
use crate::replicas::{wait_for_holds, wait_for_rows};
use crate::undo::Scene;

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY, v text)";
const ROWS: &str = "INSERT INTO t (v) VALUES ('a'), ('b')";
const QUERY: &str = "SELECT id || v FROM t ORDER BY id";

/// A publisher whose slot `gated` has these options, and a subscriber that has caught up.
fn replicated(options: &str) -> (Cluster, Scene, Database) {
    let (cluster, scene) =
        protected_scene(&format!("{TABLE}; {ROWS}; CREATE PUBLICATION p FOR TABLE t"));
    let replica = cluster.create_database("replica");
    replica.exec(&format!("{TABLE}; {ROWS}"));
    scene.db.create_slot("gated");
    scene.db.exec(&format!("SELECT walgate.configure('gated', {options})"));
    replica.subscribe(
        "s",
        &cluster,
        "p",
        "create_slot = false, slot_name = 'gated', copy_data = false",
    );
    (cluster, scene, replica)
}

#[test]
fn a_subscriber_that_is_sent_the_truncate_gets_the_rows_again() {
    let (cluster, scene, replica) = replicated("'hold-truncates', 'true'");
    let xid = scene.db.transaction("TRUNCATE t RESTART IDENTITY");
    scene.db.exec("INSERT INTO t (v) VALUES ('new')");
    wait_for_holds(&cluster, 1);
    scene.db.exec(&format!(
        "SELECT walgate.rescue('gated', {xid}, 'skip'); INSERT INTO t (v) VALUES ('c')"
    ));
    wait_for_rows(&replica, QUERY, "1new 2b 3c");
}

#[test]
fn a_replica_that_holds_the_accident_skips_it_with_its_rescue() {
    let (cluster, scene, replica) = replicated("'hold-truncates', 'true', 'hold-drops', 'true'");
    let (versions, mut expected) = ("SELECT xmin FROM t WHERE id = 1", "1a 2b".to_owned());
    let version = replica.value(versions);
    for (id, accident) in
        (3..).zip(["TRUNCATE t RESTART IDENTITY", "DROP TABLE t", "ALTER TABLE t DROP v"])
    {
        let xid = scene.db.transaction(accident);
        cluster.wait_for_log(&format!("To undo it: SELECT * FROM walgate.rescue('gated', {xid})"));
        scene.db.exec("SELECT walgate.pause('gated')");
        let rescue = scene.db.transaction(&format!("SELECT walgate.rescue('gated', {xid})"));
        scene
            .db
            .exec(&format!("SELECT walgate.skip('gated', {xid}), walgate.skip('gated', {rescue})"));
        scene.db.exec("SELECT walgate.resume('gated'); INSERT INTO t (v) VALUES ('c')");
        expected += &format!(" {id}c");
        wait_for_rows(&replica, QUERY, &expected);
        assert_eq!(replica.value(versions), version, "{accident}");
    }
}

#[test]
fn a_replica_that_is_sent_a_drop_and_its_rescue_goes_on() {
    let (cluster, scene, replica) = replicated("'hold-drops', 'true'");
    let xid = scene.db.transaction("DELETE FROM t WHERE id = 1; DROP TABLE t");
    wait_for_holds(&cluster, 1);
    scene.db.exec(&format!("SELECT walgate.rescue('gated', {xid})"));
    let xid = scene.db.transaction("ALTER TABLE t DROP v");
    scene.db.exec(&format!("SELECT walgate.rescue('gated', {xid})"));
    scene.db.exec("INSERT INTO t (v) VALUES ('c')");
    wait_for_rows(&replica, QUERY, "1a 2b 3c");
}

#[test]
fn a_json_feed_is_sent_the_rows_or_is_told_that_it_lacks_them() {
    let (_cluster, scene) = protected_scene("");
    let brief = |record: &String| {
        let record: Value = record.parse().unwrap();
        match record["op"].as_str().unwrap() {
            "begin" | "commit" => None,
            "schema" => Some(format!(
                "{}{}",
                record["change"].as_str()?,
                if record["stale"] == true { "!" } else { "" }
            )),
            op => Some(op.to_owned()),
        }
    };
    for (accident, expected) in [
        ("TRUNCATE t", "truncate insert insert"),
        ("DROP TABLE t", "drop create!"),
        ("DROP SCHEMA public CASCADE", "drop create!"),
        ("DELETE FROM t WHERE id = 1; DROP TABLE t", "delete drop create! insert"),
        ("DROP TABLE t; CREATE TABLE t ()", "drop create drop create!"),
        ("ALTER TABLE t DROP v", "alter alter!"),
        ("ALTER TABLE t ALTER v TYPE text USING 'x'", "alter! alter!"),
    ] {
        scene.set(&format!("{TABLE}; {ROWS}"));
        scene.rescue(&[scene.db.transaction(accident)], "fail");
        let records = scene.db.get(&scene.slot, &["format=json", "include-schema-changes"]);
        assert_eq!(
            Vec::from_iter(records.iter().filter_map(brief)).join(" "),
            expected,
            "{accident}"
        );
    }
}
