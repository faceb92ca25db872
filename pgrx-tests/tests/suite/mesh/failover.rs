//! The guide's failover, to a standby that lacks what its primary had confirmed and sent.

use walgate_tests::{Cluster, Stop, major};

use super::{assert_everywhere, settle, wait_for_problem};
use crate::replicas::guide::Guide;

const PAGE: &str = include_str!("../../../../docs/mesh.md");
const STOCK: &str = "SELECT concat_ws(':', item, place) FROM stock ORDER BY item";
const PROBLEMS: &str = "SELECT kind || ' ' || object FROM walgate_mesh.problems";

#[test]
fn the_guide_loses_no_row_that_either_server_has() {
    let [east, west] = ["east", "west"]
        .map(|name| Cluster::with(&[("track_commit_timestamp", "on"), ("walgate.node", name)]));
    let guide = Guide::new(PAGE, &[("east", &east), ("west", &west)]);
    guide.run("Set up each server");
    guide.run("Link them");
    east.exec("INSERT INTO stock (item) VALUES ('bolts')");
    west.exec("INSERT INTO stock (item) VALUES ('nuts')");
    settle(&[&east, &west]);
    let standby = east.standby();
    wait_for_problem(&east, "its relay-to is stored on this server alone");
    guide.run("Prepare for a failover");
    assert_eq!(east.connect().column(PROBLEMS), [""; 0]);
    standby.catch_up_with(&east);

    standby.stop(Stop::Fast);
    west.exec(
        "INSERT INTO stock (item) VALUES ('confirmed'); DELETE FROM stock WHERE item = 'nuts'",
    );
    // West's position in the stream is then beyond the end of the standby's WAL.
    east.exec("SELECT pg_switch_wal()");
    east.exec("INSERT INTO stock (item) SELECT 'sent' FROM generate_series(1, 50); UPDATE stock SET place = 'yard' WHERE item = 'bolts'");
    east.exec("DELETE FROM stock WHERE item = 'sent' AND id < (SELECT max(id) FROM stock WHERE item = 'sent')");
    assert_everywhere(&[&east, &west], STOCK, "bolts:yard confirmed sent");
    east.stop(Stop::Immediate);
    standby.start_again();
    standby.promote();
    standby.exec("INSERT INTO stock VALUES (-1, 'unsent')");
    assert!(standby.connect().column(PROBLEMS).contains(&"unmended from_west".into()));
    west.exec("INSERT INTO stock (item) VALUES ('waiting')");
    standby.wait_for_log("this node has failed over");

    Guide::new(PAGE, &[("standby", &standby), ("west", &west)]).run("Fail over");
    standby.exec("INSERT INTO stock (item) VALUES ('east')");
    west.exec("INSERT INTO stock (item) VALUES ('west')");
    assert_everywhere(
        &[&standby, &west],
        STOCK,
        "bolts:yard confirmed east sent unsent waiting west",
    );
    assert_everywhere(&[&standby, &west], PROBLEMS, "");
    assert_eq!(
        standby.value("SELECT max(id) = max(id) FILTER (WHERE item = 'east') FROM stock"),
        "t"
    );
}

#[test]
fn a_link_stops_when_its_sender_has_failed_over() {
    let [a, b] = super::nodes(super::SHARED);
    super::link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'before')");
    settle(&[&a, &b]);
    if major() < 16 {
        a.restart_and_promote();
    } else {
        // The subscription reads from a standby, and stays connected through its promotion.
        b.exec("ALTER SUBSCRIPTION from_a DISABLE");
        a.connect().wait_until("SELECT NOT active FROM pg_replication_slots");
        a.exec("INSERT INTO t VALUES (0, NULL); DELETE FROM t WHERE id = 0");
        a.stop(Stop::Fast);
        std::fs::write(a.data_dir().join("standby.signal"), "").unwrap();
        a.start_again();
        b.exec("ALTER SUBSCRIPTION from_a ENABLE");
        b.connect().wait_until("SELECT count(*) > 0 FROM walgate_mesh.tombstones");
        a.promote();
    }
    a.exec("INSERT INTO t VALUES (2, 'after')");
    wait_for_problem(&b, "node \"a\" has failed over");
    b.exec("CALL walgate_mesh.mend('from_a', '{}')");
    assert_everywhere(&[&a, &b], super::ROWS, "1=before 2=after");
}

#[test]
fn a_failover_is_noticed_by_a_link_that_has_carried_nothing_or_is_made_anew() {
    let [a, b, c] = super::nodes(super::SHARED);
    let stops = |node: &Cluster| {
        wait_for_problem(node, "node \"a\" has failed over");
        node.exec("CALL walgate_mesh.mend('from_a')");
    };
    super::link(&a, &b);
    super::link(&a, &c);
    c.exec("DROP SUBSCRIPTION from_a");
    a.restart_and_promote();
    a.exec("INSERT INTO t VALUES (1, 'unsent')");
    super::link(&a, &c);
    a.exec("INSERT INTO t VALUES (2, 'sent')");
    [&b, &c].into_iter().for_each(stops);
    assert_everywhere(&[&a, &b, &c], super::ROWS, "1=unsent 2=sent");

    // Only a failover since the old subscription counts.
    b.exec("DROP SUBSCRIPTION from_a");
    super::link(&a, &b);
    a.exec("DELETE FROM t");
    assert_everywhere(&[&a, &b, &c], super::ROWS, "");
    b.exec("DROP SUBSCRIPTION from_a");
    a.restart_and_promote();
    a.exec("INSERT INTO t VALUES (3, 'unsent')");
    super::link(&a, &b);
    a.exec("INSERT INTO t VALUES (4, 'sent')");
    [&b, &c].into_iter().for_each(stops);
    assert_everywhere(&[&a, &b, &c], super::ROWS, "3=unsent 4=sent");
}

#[test]
fn a_first_link_from_a_server_that_was_promoted_earlier_needs_no_mend() {
    let [a, b] = super::nodes(super::SHARED);
    a.restart_and_promote();
    super::link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    assert_everywhere(&[&a, &b], super::ROWS, "1=a");
}

#[test]
fn a_sender_that_is_behind_its_subscriber_stops_the_link() {
    let [a, b] = super::nodes(super::SHARED);
    super::link(&a, &b);
    super::fail_over(&a, || {
        a.exec("SELECT pg_current_xact_id(), pg_switch_wal()");
        a.exec("INSERT INTO t VALUES (1, 'lost')");
        settle(&[&a, &b]);
    });
    a.exec("INSERT INTO t VALUES (2, 'passed over')");
    b.wait_for_log("This server has failed over or been restored.");
    b.exec("CALL walgate_mesh.mend('from_a')");
    a.exec("INSERT INTO t VALUES (3, 'sent')");
    let rows = "SELECT v FROM t WHERE id > 1 ORDER BY id";
    assert_everywhere(&[&a, &b], rows, "passed over sent");
}

#[test]
fn a_sender_that_writes_nothing_after_its_failover_stops_the_link_too() {
    let [a, b] = super::nodes(super::SHARED);
    super::link(&a, &b);
    a.exec("INSERT INTO t VALUES (1, 'sent')");
    settle(&[&a, &b]);
    b.exec("ALTER SUBSCRIPTION from_a DISABLE");
    a.exec("INSERT INTO t VALUES (2, 'unsent')");
    a.restart_and_promote();
    a.exec("SELECT pg_replication_slot_advance('to_b', pg_current_wal_lsn())");
    // The standby that commits wait for is gone.
    a.exec("ALTER SYSTEM SET synchronous_standby_names = 'gone'");
    a.restart();
    b.exec("ALTER SUBSCRIPTION from_a ENABLE");
    wait_for_problem(&b, "node \"a\" has failed over");
    b.exec("CALL walgate_mesh.mend('from_a')");
    assert_everywhere(&[&a, &b], super::ROWS, "1=sent 2=unsent");
    crate::replicas::wait_for_rows(&b, PROBLEMS, "");
}
