//! The slot keeps the WAL that its old rows are in, and no more.

use walgate_tests::{Lsn, Session, Stop, wait_until};

use super::{JSON, Twins, assert_same, comparable};

const NO_RECYCLING: &[(&str, &str)] = &[("wal_recycle", "off")];

/// The first change puts the pages' images in the WAL, in a segment of their own. The second has none.
const TOUCH: &str = "UPDATE t SET n = n + 1; SELECT pg_switch_wal()";
const CHANGE: &str = "UPDATE t SET n = n + 1, body = large(n) WHERE id < 9; VACUUM t";

fn restart_lsn(db: &Session) -> Lsn {
    db.value("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'plain'")
        .parse()
        .unwrap()
}

/// Making a slot logs the running transactions, at which other slots can advance.
fn offer_restart_point(twins: &Twins) {
    twins
        .cluster
        .exec("SELECT pg_create_logical_replication_slot('passing', 'walgate', true)::text");
    wait_until("the slot to go", || {
        twins.cluster.value("SELECT count(*) FROM pg_replication_slots WHERE temporary") == "0"
    });
}

#[test]
fn a_new_slot_retains_the_images_from_before_it() {
    let twins = Twins::without_slots(NO_RECYCLING);
    twins.run(&format!("CHECKPOINT; {TOUCH}"));
    twins.create_slots();
    twins.run(CHANGE);
    twins.let_wal_go();
    assert_eq!(twins.assert_equal(), 8);
}

#[test]
fn a_slot_that_has_been_read_retains_them_through_a_crash_and_then_lets_go() {
    let twins = Twins::start(NO_RECYCLING);
    twins.run(&format!("CHECKPOINT; {TOUCH}"));
    for _ in 0..3 {
        offer_restart_point(&twins);
        twins.assert_equal();
    }
    twins.run(CHANGE);
    twins.let_wal_go();
    twins.cluster.crash();
    assert_eq!(twins.assert_equal(), 8);

    let db = twins.plain().connect();
    let end = db.flush_lsn();
    wait_until("the slot to advance", || {
        twins.let_wal_go();
        db.get("plain", JSON);
        restart_lsn(&db) > end
    });
}

#[test]
fn an_idle_stream_lets_wal_go_but_not_that_of_an_open_transaction() {
    let twins = Twins::start(NO_RECYCLING);
    let db = twins.plain().connect();
    let mut stream = twins.plain().stream("plain", JSON);
    let mut acknowledge = || {
        twins.let_wal_go();
        let end = db.flush_lsn();
        let data = stream.data_until(end);
        stream.status(end, true);
        db.wait_until(&format!(
            "SELECT bool_or(confirmed_flush_lsn >= '{end}') FROM pg_replication_slots"
        ));
        data.len()
    };
    let start = db.flush_lsn();
    wait_until("the slot to advance", || acknowledge() == 0 && restart_lsn(&db) > start);

    twins.run(TOUCH);
    offer_restart_point(&twins);
    let open = twins.both().map(|db| db.connect());
    open.iter().for_each(|db| db.exec("BEGIN; UPDATE t SET n = -1 WHERE id < 20"));
    (0..3).for_each(|_| _ = acknowledge());
    drop(stream);
    db.wait_for_free_slot("plain");
    twins.twin().connect().get("twin", JSON);
    open.iter().for_each(|db| db.exec("COMMIT"));
    twins.run("VACUUM t");
    twins.let_wal_go();
    assert_eq!(twins.assert_equal(), 19);
}

#[test]
fn holding_back_does_not_cost_the_slot_under_max_slot_wal_keep_size() {
    let twins = Twins::start(&[("max_slot_wal_keep_size", "128MB"), ("max_wal_size", "4GB")]);
    twins.twin().connect().drop_slot("twin");
    let db = twins.plain().connect();
    for _ in 0..12 {
        db.exec("UPDATE t SET n = n + 1 WHERE id = 9; SELECT pg_switch_wal()");
        offer_restart_point(&twins);
        (0..2).for_each(|_| drop(db.get("plain", JSON)));
    }
    db.exec("CHECKPOINT");
    db.exec("DELETE FROM t WHERE id = 9");
    assert!(db.get("plain", JSON).concat().contains(r#""old":{"id":9,"n":12,"#));
}

#[test]
fn the_option_finds_old_rows_before_an_existing_slot_and_across_a_promotion() {
    let twins = Twins::without_slots(&[("wal_keep_size", "1GB")]);
    twins.run(&format!("CHECKPOINT; {TOUCH}"));
    twins.both().iter().for_each(|db| db.connect().create_slot(db.name()));
    twins.run(CHANGE);
    twins.cluster.restart_and_promote();
    twins.run(&format!("{CHANGE}; CHECKPOINT"));
    twins.plain().exec("SELECT walgate.configure('plain', 'whole-rows', 'on')");
    assert_eq!(twins.assert_equal(), 16);
}

#[test]
fn since_17_a_failover_slot_gives_whole_rows_on_the_promoted_standby() {
    let twins = Twins::without_slots(&[]);
    let primary = &twins.cluster;
    primary.exec("SELECT pg_create_physical_replication_slot('standby', true)");
    let standby = walgate_tests::Cluster::builder()
        .set("primary_slot_name", "standby")
        .set("hot_standby_feedback", "on")
        .start_standby_of(primary);
    standby.set("sync_replication_slots", "on");
    for db in twins.both() {
        db.exec(&format!(
            "SELECT pg_create_logical_replication_slot('{}', 'walgate', failover => true)",
            db.name()
        ));
    }
    let read = |cluster: &walgate_tests::Cluster| {
        let [found, expected] =
            [("plain", "whole-rows"), ("twin", "whole-rows=off")].map(|(name, option)| {
                comparable(cluster.database(name).connect().get(name, &[JSON[0], option]))
            });
        (found, expected)
    };
    wait_until("the slots to be synchronised", || {
        twins.run("SELECT pg_current_xact_id(); CHECKPOINT");
        read(primary);
        standby.value("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary")
            == "2"
    });
    twins.run(&format!("{TOUCH}; {CHANGE}"));
    standby.catch_up_with(primary);
    primary.stop(Stop::Immediate);
    standby.promote();
    for name in ["plain", "twin"] {
        standby
            .database(name)
            .psql(format!("SELECT walgate.configure('{name}', 'format', 'json'); {CHANGE}"));
    }
    let (found, expected) = read(&standby);
    assert_same(&found, &expected);
    assert_eq!(found.len(), 316);
}
