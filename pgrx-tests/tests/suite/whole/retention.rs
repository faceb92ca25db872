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

/// A checkpoint for each twin would give the first one's next change an image of its own.
fn touch_after_checkpoint(twins: &Twins) {
    twins.cluster.exec("CHECKPOINT");
    twins.run(TOUCH);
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
    touch_after_checkpoint(&twins);
    twins.create_slots();
    twins.run(CHANGE);
    twins.let_wal_go();
    assert_eq!(twins.assert_equal(), 8);
}

#[test]
fn a_slot_that_has_been_read_retains_them_through_a_crash_and_then_lets_go() {
    let twins = Twins::start(NO_RECYCLING);
    touch_after_checkpoint(&twins);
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
fn rules_hold_the_slot_back_only_while_a_table_lacks_what_they_read() {
    let twins = Twins::without_slots(&[("checkpoint_timeout", "1d")]);
    let db = twins.plain().connect();
    db.exec("CREATE TABLE k AS SELECT id, n FROM t; ALTER TABLE k ADD PRIMARY KEY (id)");
    db.exec("ALTER TABLE t REPLICA IDENTITY FULL");
    db.create_slot("plain");
    db.exec(
        "SELECT walgate.configure('plain', 'where', 't: length(body) > n; k: k.id > 0',
             'hold-where', 't: old.n < 0; k: op = ''update'' AND new.n < 0 OR old.id < 0')",
    );
    let passes_a_change = || {
        db.exec("UPDATE t SET n = n + 1 WHERE id = 1; UPDATE k SET n = 1 WHERE id = 1");
        let end = db.flush_lsn();
        for _ in 0..3 {
            offer_restart_point(&twins);
            db.get("plain", JSON);
        }
        restart_lsn(&db) >= end
    };
    assert!(passes_a_change());
    for (table, identity) in [("t", "FULL"), ("k", "DEFAULT")] {
        db.exec(&format!("ALTER TABLE {table} REPLICA IDENTITY USING INDEX {table}_pkey"));
        assert_eq!(passes_a_change(), table == "k");
        db.exec(&format!("ALTER TABLE {table} REPLICA IDENTITY {identity}"));
        assert!(passes_a_change());
    }
    db.exec("SELECT walgate.configure('plain', 'hold-where', 'k: old.n < 0')");
    assert!(!passes_a_change());
}

#[test]
fn a_running_stream_holds_the_slot_back_from_the_first_row_of_a_new_partition() {
    let twins = Twins::without_slots(NO_RECYCLING);
    let db = twins.plain().connect();
    db.exec("CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY RANGE (id)");
    db.create_slot("plain");
    let options = &[JSON[0], "where=parted: n = 1"];
    let mut stream = twins.plain().stream("plain", options);
    let mut acknowledge = || {
        offer_restart_point(&twins);
        let end = db.flush_lsn();
        stream.data_until(end);
        stream.status(end, true);
        db.wait_until(&format!("SELECT confirmed_flush_lsn >= '{end}' FROM pg_replication_slots"));
    };
    acknowledge();
    twins.plain().psql(
        "CREATE TABLE part PARTITION OF parted DEFAULT; INSERT INTO parted VALUES (1, 1);
         SELECT pg_switch_wal()",
    );
    (0..3).for_each(|_| acknowledge());
    drop(stream);
    db.wait_for_free_slot("plain");
    twins.plain().psql("UPDATE parted SET n = 2; VACUUM parted");
    twins.let_wal_go();
    assert!(db.get("plain", options).concat().contains(r#""op":"delete""#));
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
    touch_after_checkpoint(&twins);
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
