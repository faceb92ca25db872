//! A switchover to a delayed replica, and a failover of its primary, run from the guide's own text.

use walgate_tests::{Cluster, Stop, literal, wait_until};

use super::pair::{self, Pair};
use super::{wait_for_holds, wait_for_rows};
use crate::runbook::blocks_of;

const PAGE: &str = include_str!("../../../../docs/operations.md");
const TABLES: &str = "
    CREATE SCHEMA \"Odd one\"; CREATE SEQUENCE \"Odd one\".tickets; CREATE SEQUENCE unowned;
    CREATE TABLE orders (id serial PRIMARY KEY, line bigint GENERATED ALWAYS AS IDENTITY, code int DEFAULT nextval('unowned'))";
const ORDER: &str = "INSERT INTO orders DEFAULT VALUES RETURNING concat_ws(' ', id, line, code)";

fn finish_the_switchover(pair: &Pair) {
    pair.run(blocks_of(PAGE, "Move the sequences")[0]);
    pair.run(blocks_of(PAGE, "End the subscription")[0]);
}

#[test]
fn a_switchover_brings_every_row_and_gives_no_value_twice() {
    let pair = Pair::start(TABLES, "FOR TABLE orders");
    let [hurry, check, sequences] = blocks_of(PAGE, "Switch over")[..] else {
        panic!("the page has changed")
    };
    (0..3).for_each(|_| pair.shop.exec(ORDER));
    pair.shop.exec(
        "DELETE FROM orders WHERE id = 3; ALTER SEQUENCE \"Odd one\".tickets RESTART 70; CREATE SEQUENCE only_here",
    );
    assert_eq!(pair.run(check), "f\nt\n");
    pair.run(hurry);
    wait_until("the replica", || pair.run(check) == "t\nt\n");
    pair.run(sequences);
    finish_the_switchover(&pair);
    assert_eq!(pair.replica.value(ORDER), "4 4 4");
    assert_eq!(pair.replica.value("SELECT nextval('\"Odd one\".tickets')"), "70");
    assert_eq!(pair.replica.value("SELECT count(*) FROM orders"), "3");
}

#[test]
fn without_the_primary_the_sequences_follow_the_rows() {
    let pair = Pair::start(TABLES, "FOR TABLE orders");
    pair.shop.exec(ORDER);
    pair.drain();
    finish_the_switchover(&pair);
    assert_eq!(pair.replica.value(ORDER), "2 2 2");
}

/// Gives the standby a copy of the slot, as the manual says.
pub fn copy_slot(shop: &Cluster, standby: &Cluster) {
    standby.catch_up_with(shop);
    standby.connect().run_program(&format!(
        "PATH={}:$PATH PRIMARY='{}' PGDATA={}; {}",
        walgate_tests::bindir().display(),
        shop.conninfo(),
        standby.data_dir().display(),
        blocks_of(PAGE, "On PostgreSQL 14")[0].1
    ));
    standby.restart();
}

#[test]
fn a_copied_slot_carries_the_delayed_rows_through_a_failover() {
    let [_, advance, check] = blocks_of(PAGE, "On PostgreSQL 14")[..] else {
        panic!("the page has changed")
    };
    let (shop, replica) = (Cluster::with(&pair::settings()), Cluster::start());
    let table = "CREATE TABLE orders (id int PRIMARY KEY, note text)";
    let ids = "SELECT id FROM orders ORDER BY id";
    replica.exec(table);
    shop.exec(&format!(
        "{table}; CREATE EXTENSION walgate; CREATE PUBLICATION shop FOR TABLE orders"
    ));
    shop.exec("SELECT pg_create_physical_replication_slot('standby', true)");
    let settings =
        Cluster::builder().set("primary_slot_name", "standby").set("wal_keep_size", "64MB");
    let standby = settings.start_standby_of(&shop);
    shop.connect().create_slot("delayed");
    shop.psql(blocks_of(PAGE, "Options that follow")[0].1);
    shop.exec("SELECT walgate.configure('delayed', 'delay', '0')");
    let subscription = replica.subscribe("delayed", &shop, "shop", pair::WITH);
    subscription.catch_up();

    copy_slot(&shop, &standby);
    let shell = |text| {
        pair::shell(
            text,
            &shop,
            &[("PRIMARY", &shop), ("STANDBY", &standby), ("REPLICA", &replica)],
        )
    };
    shop.exec("INSERT INTO orders VALUES (1)");
    subscription.catch_up();
    standby.catch_up_with(&shop);
    shell(advance.1);
    // The copy lags behind this row, which must not be applied twice.
    shop.exec("INSERT INTO orders VALUES (2)");
    wait_for_rows(&replica, ids, "1 2");
    shop.exec("SELECT walgate.configure('delayed', 'delay', '1 hour')");
    shop.exec("INSERT INTO orders VALUES (3, 'kept')");
    shop.psql("ALTER TABLE orders DROP note; VACUUM pg_attribute, pg_class; CHECKPOINT;");
    standby.catch_up_with(&shop);

    shop.stop(Stop::Immediate);
    standby.promote();
    standby.exec("INSERT INTO orders VALUES (4)");
    assert_eq!(shell(check.1), "t\n");
    subscription.alter(&format!("CONNECTION {}", literal(&standby.conninfo())));
    wait_for_holds(&standby, 1);
    assert_eq!(replica.connect().column(ids), ["1", "2"]);
    standby.exec("SELECT walgate.configure('delayed', 'delay', '0')");
    wait_for_rows(&replica, "SELECT concat(id, note) FROM orders ORDER BY id", "1 2 3kept 4");
}

/// A failover to a standby that lacks rows which the replica has, from its stream or its first copy.
fn fail_over_to_a_standby_that_is_behind(is_streamed: bool) -> [Cluster; 2] {
    let (shop, replica) = (Cluster::start(), Cluster::start());
    let table = "CREATE TABLE orders (id int PRIMARY KEY)";
    replica.exec(table);
    shop.exec(&format!(
        "{table}; CREATE EXTENSION walgate; CREATE PUBLICATION shop FOR TABLE orders"
    ));
    let standby = Cluster::builder().set("wal_keep_size", "64MB").start_standby_of(&shop);
    shop.connect().create_slot("delayed");
    copy_slot(&shop, &standby);
    let write = || {
        standby.stop(Stop::Fast);
        shop.exec("INSERT INTO orders SELECT generate_series(1, 100)");
    };
    if !is_streamed {
        write();
    }
    let subscription = replica.subscribe("delayed", &shop, "shop", pair::WITH);
    subscription.catch_up();
    if is_streamed {
        standby.catch_up_with(&shop);
        write();
    }
    wait_for_rows(&replica, "SELECT count(*) FROM orders", "100");

    shop.stop(Stop::Immediate);
    standby.start_again();
    standby.promote();
    let check = blocks_of(PAGE, "On PostgreSQL 14")[2].1;
    assert_eq!(pair::shell(check, &shop, &[("STANDBY", &standby), ("REPLICA", &replica)]), "f\n");
    standby.exec("SELECT walgate.configure('delayed', 'delay', '0'), pg_switch_wal()");
    standby.exec("INSERT INTO orders VALUES (0)");
    subscription.alter(&format!("CONNECTION {}", literal(&standby.conninfo())));
    [standby, replica]
}

#[test]
fn a_replica_that_is_ahead_of_the_promoted_standby_is_stopped() {
    let [standby, _replica] = fail_over_to_a_standby_that_is_behind(true);
    wait_for_rows(&standby, "SELECT held_reason FROM walgate.slots", "needs-approval");
}

/// A subscription does not tell its publisher how far a table's copy went.
#[test]
fn the_guide_finds_a_copy_that_is_ahead_of_the_promoted_standby() {
    fail_over_to_a_standby_that_is_behind(false);
}
