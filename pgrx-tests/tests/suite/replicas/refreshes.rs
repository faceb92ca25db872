//! A client never drops or misreads a change in silence because the catalog has moved on.

use walgate_tests::{Cluster, Event, Lsn, Replication, wait_until};

use super::pair::{Pair, SUBSCRIBED, WITH};
use super::{wait_for_holds, wait_for_rows};
use crate::protection::rules::fires;

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
    CREATE TABLE t2 PARTITION OF t FOR VALUES IN (2); CREATE TABLE t3 PARTITION OF t FOR VALUES IN (3);
    CREATE TABLE \"o'dd\" (id int)";
const PUBLISHED: &str = "FOR TABLE t, \"o'dd\"";
const NEW_PARTITION: &str = "CREATE TABLE t4 PARTITION OF t DEFAULT";
const IDS: &str = "SELECT id FROM t UNION ALL TABLE \"o'dd\" ORDER BY 1";
const REASON: &str = "SELECT coalesce(held_reason, 'none') FROM walgate.slots";
const REFRESH: &str = "REFRESH PUBLICATION";
const REFRESH_WITH_NO_COPY: &str = "REFRESH PUBLICATION WITH (copy_data = false)";

/// Waits until all that has committed counts as late.
fn let_age(cluster: &Cluster) {
    let db = cluster.connect();
    db.wait_until(&format!("SELECT now() > '{}'", db.value("SELECT now() + '1.1s'")));
}

#[test]
fn a_refresh_keeps_the_tables_that_have_delayed_rows() {
    let pair = Pair::start(TABLES, PUBLISHED);
    pair.on_both(NEW_PARTITION);
    pair.shop.exec("INSERT INTO t VALUES (4), (1), (2); INSERT INTO \"o'dd\" VALUES (9)");
    pair.shop.exec("DROP TABLE t1, \"o'dd\"; ALTER TABLE t DETACH PARTITION t2");
    // This one has no rows on their way, so the replica need not have it.
    pair.on_both("DROP TABLE t3");
    for _ in 0..2 {
        pair.subscription.alter(REFRESH);
        wait_for_rows(&pair.replica, SUBSCRIBED, "\"o'dd\" t1 t2 t4");
    }
    pair.drain();
    wait_for_rows(&pair.replica, IDS, "1 2 4 9");
    pair.subscription.alter(REFRESH);
    wait_for_rows(&pair.replica, SUBSCRIBED, "t4");
}

#[test]
fn a_partitioned_table_that_is_sent_as_its_root_is_kept_too() {
    let pair = Pair::start(TABLES, "FOR TABLE t WITH (publish_via_partition_root)");
    pair.on_both(NEW_PARTITION);
    pair.shop.exec("INSERT INTO t VALUES (4), (1)");
    pair.shop.exec("DROP TABLE t");
    pair.subscription.alter(REFRESH);
    pair.drain();
    wait_for_rows(&pair.replica, IDS, "1 4");
    assert!(!pair.shop.log().contains("ERROR"), "{}", pair.shop.log());
}

#[test]
fn a_new_table_stops_the_stream_until_the_refresh_or_an_approval() {
    let pair = Pair::start(TABLES, "FOR ALL TABLES");
    pair.on_both(&format!("{NEW_PARTITION}; CREATE TABLE brief (id int)"));
    pair.shop.exec("INSERT INTO t VALUES (1), (4)");
    pair.shop.exec("INSERT INTO brief VALUES (1)");
    pair.shop.exec("INSERT INTO brief VALUES (2); DROP TABLE brief");
    pair.delay("0");
    pair.shop.wait_for_log("slot \"delayed\" does not have table \"public.t4\"");
    assert_eq!(pair.replica.value("SELECT count(*) FROM t"), "0");
    wait_for_rows(&pair.shop, REASON, "needs-refresh");
    pair.subscription.alter(REFRESH_WITH_NO_COPY);
    wait_for_rows(&pair.replica, IDS, "1 4");
    wait_for_rows(&pair.shop, REASON, "needs-approval");

    pair.replica.exec(
        "INSERT INTO pg_subscription_rel SELECT oid, 'brief'::regclass, 'r' FROM pg_subscription",
    );
    pair.approve_as_hinted("table \"public.brief\" is no longer published");
    wait_for_rows(&pair.replica, "TABLE brief ORDER BY 1", "1 2");
    wait_for_rows(&pair.shop, REASON, "none");
}

#[test]
fn an_unpublished_table_that_is_still_written_is_not_kept_for_ever() {
    let pair = Pair::start(TABLES, PUBLISHED);
    pair.shop.exec("INSERT INTO \"o'dd\" VALUES (1)");
    pair.shop.exec("ALTER PUBLICATION shop DROP TABLE \"o'dd\"");
    pair.subscription.alter(REFRESH);
    pair.drain();
    wait_for_rows(&pair.replica, IDS, "1");
    pair.shop.exec("SELECT walgate.pause('delayed')");
    pair.shop.exec("INSERT INTO t VALUES (2); INSERT INTO \"o'dd\" VALUES (3)");
    pair.replica.exec("DROP TABLE \"o'dd\"");
    pair.subscription.alter(REFRESH);
    wait_for_rows(&pair.replica, SUBSCRIBED, "t1 t2 t3");
}

#[test]
fn a_move_to_another_publication_does_not_lose_the_delayed_rows() {
    let pair = Pair::start(TABLES, "FOR TABLE t");
    pair.shop.exec("CREATE PUBLICATION other");
    pair.shop.exec("INSERT INTO t VALUES (1)");
    pair.shop.exec("ALTER PUBLICATION other ADD TABLE t, \"o'dd\"");
    let reader = "SELECT active_pid FROM pg_replication_slots WHERE slot_name = 'delayed'";
    let first = pair.shop.value(reader);
    pair.subscription.alter("SET PUBLICATION other WITH (copy_data = false)");
    pair.shop.connect().wait_until(&format!("SELECT ({reader}) IS DISTINCT FROM {first}"));
    pair.shop.exec("INSERT INTO \"o'dd\" VALUES (9)");
    pair.delay("0");
    wait_for_rows(&pair.shop, REASON, "needs-publication");
    pair.subscription.alter("ADD PUBLICATION shop WITH (refresh = false)");
    wait_for_rows(&pair.replica, IDS, "1 9");
}

#[test]
fn a_subscription_of_the_same_name_to_another_publication_is_left_alone() {
    let pair = Pair::start(TABLES, PUBLISHED);
    let twin = pair.shop.create_database("twin");
    twin.exec("CREATE TABLE apart (id int)");
    pair.shop.exec("CREATE TABLE apart (id int); CREATE PUBLICATION apart FOR TABLE apart");
    pair.shop.exec("SELECT pg_create_logical_replication_slot('plain', 'pgoutput')");
    pair.shop.exec("INSERT INTO t VALUES (1); INSERT INTO apart VALUES (7)");
    let with = "create_slot = false, slot_name = plain, copy_data = false";
    let other = twin.subscribe("delayed", &pair.shop, "apart", with);
    other.alter(REFRESH);
    wait_for_rows(&twin, "TABLE apart", "7");
    pair.shop.exec("INSERT INTO t VALUES (2)");
    pair.drain();
    wait_for_rows(&pair.replica, IDS, "1 2");
}

#[test]
fn a_subscription_that_starts_late_has_the_tables_that_it_was_created_with() {
    let shop = Cluster::with(&[("shared_preload_libraries", "walgate")]);
    let replica = shop.create_database("replica");
    replica.exec(&format!("{TABLES}; {NEW_PARTITION}"));
    shop.exec(&format!("{TABLES}; CREATE EXTENSION walgate; CREATE PUBLICATION shop {PUBLISHED}"));
    shop.connect().create_slot("delayed");
    shop.exec("SELECT walgate.configure('delayed', 'delay', '10ms')");
    let with = format!("{WITH}, copy_data = false, enabled = false");
    let subscription = replica.subscribe("delayed", &shop, "shop", &with);
    shop.exec("INSERT INTO t VALUES (1); DROP TABLE t1");
    shop.exec(&format!("{NEW_PARTITION}; INSERT INTO t VALUES (4)"));
    subscription.alter("ENABLE");
    shop.wait_for_log("does not have table \"public.t4\"");
    subscription.alter(REFRESH_WITH_NO_COPY);
    wait_for_rows(&replica, IDS, "1 4");
}

#[test]
fn a_kept_table_that_is_published_again_is_not_taken_for_copied() {
    let pair = Pair::start(TABLES, PUBLISHED);
    pair.shop.exec("INSERT INTO \"o'dd\" VALUES (1)");
    pair.shop.exec("ALTER PUBLICATION shop DROP TABLE \"o'dd\"");
    pair.subscription.alter(REFRESH);
    pair.shop.exec("INSERT INTO \"o'dd\" VALUES (2)");
    pair.shop.exec("ALTER PUBLICATION shop ADD TABLE \"o'dd\"");
    let refusal = pair.replica.error("ALTER SUBSCRIPTION delayed REFRESH PUBLICATION");
    assert!(refusal.message.contains("is published again"), "{refusal:?}");

    pair.delay("0");
    pair.approve_as_hinted("has published table");
    pair.drain();
    pair.replica.exec(
        "TRUNCATE \"o'dd\"; DELETE FROM pg_subscription_rel WHERE srrelid = '\"o''dd\"'::regclass",
    );
    pair.subscription.alter(REFRESH);
    wait_for_rows(&pair.replica, IDS, "1 2");
}

#[test]
fn a_refresh_that_could_be_of_two_slots_is_refused() {
    let pair = Pair::start(TABLES, PUBLISHED);
    let twin = pair.shop.create_database("twin");
    twin.exec(TABLES);
    pair.shop.connect().create_slot("twin");
    let with = "create_slot = false, slot_name = twin, copy_data = false";
    let other = twin.subscribe("delayed", &pair.shop, "shop", with);
    let streams =
        "SELECT application_name FROM pg_stat_replication WHERE state = 'streaming' ORDER BY 1";
    wait_for_rows(&pair.shop, streams, "delayed delayed");
    pair.on_both(NEW_PARTITION);
    let refusal = pair.replica.error("ALTER SUBSCRIPTION delayed REFRESH PUBLICATION");
    assert!(refusal.message.contains("which of the slots \"delayed\", \"twin\""), "{refusal:?}");

    other.alter(&format!("CONNECTION '{} application_name=twin'", pair.shop.conninfo()));
    let twins = "SELECT state FROM pg_stat_replication WHERE application_name = 'twin'";
    wait_for_rows(&pair.shop, twins, "streaming");
    pair.subscription.alter(REFRESH);
}

#[test]
fn with_no_preloading_the_stream_stops_at_a_table_that_a_refresh_may_have_forgotten() {
    let pair = Pair::with(&[], TABLES, PUBLISHED);
    pair.shop.exec("SELECT walgate.configure('delayed', 'hold-deletes', '10')");
    pair.shop.exec("INSERT INTO t VALUES (3)");
    pair.shop.exec("INSERT INTO t VALUES (1)");
    pair.shop.exec("ALTER TABLE t DETACH PARTITION t1");
    pair.subscription.alter(REFRESH);
    let_age(&pair.shop);
    pair.delay("0");
    let error = "table \"public.t1\" is no longer published";
    pair.shop.wait_for_log(error);
    wait_for_rows(&pair.replica, IDS, "3");
    pair.replica.exec(
        "INSERT INTO pg_subscription_rel SELECT oid, 't1'::regclass, 'r' FROM pg_subscription",
    );
    pair.approve_as_hinted(error);
    wait_for_rows(&pair.replica, IDS, "1 3");
}

#[test]
fn with_no_preloading_a_new_table_stops_the_stream_until_an_approval() {
    let pair = Pair::with(&[], TABLES, "FOR ALL TABLES");
    pair.on_both(&format!("{NEW_PARTITION}; CREATE TABLE other (id int)"));
    pair.shop.exec("INSERT INTO t VALUES (4)");
    pair.shop.exec("INSERT INTO other VALUES (5)");
    pair.delay("0");
    wait_for_rows(&pair.shop, REASON, "needs-approval");
    pair.subscription.alter(REFRESH_WITH_NO_COPY);
    pair.approve_as_hinted("table \"public.t4\" is newly published");
    wait_for_rows(&pair.replica, "TABLE t UNION ALL TABLE other", "4 5");
}

#[test]
fn a_refresh_that_has_failed_is_asked_for_again() {
    let pair = Pair::start(TABLES, "FOR ALL TABLES");
    pair.shop.exec(&format!("{NEW_PARTITION}; INSERT INTO t VALUES (4)"));
    pair.replica.error(&format!("ALTER SUBSCRIPTION delayed {REFRESH_WITH_NO_COPY}"));
    pair.delay("0");
    wait_for_rows(&pair.shop, REASON, "needs-refresh");
    pair.replica.exec(NEW_PARTITION);
    pair.subscription.alter(REFRESH_WITH_NO_COPY);
    wait_for_rows(&pair.replica, IDS, "4");
    wait_for_rows(&pair.shop, REASON, "none");
}

#[test]
fn a_lone_truncate_of_a_new_table_stops_the_stream() {
    let pair = Pair::start(TABLES, PUBLISHED);
    pair.on_both("CREATE TABLE private (id int); CREATE TABLE late AS SELECT 1 AS id");
    pair.shop.exec("TRUNCATE private, t1");
    pair.shop.exec("ALTER PUBLICATION shop ADD TABLE late");
    pair.shop.exec("TRUNCATE late");
    pair.delay("0");
    pair.shop.wait_for_log("does not have table \"public.late\"");
    assert!(fires(&pair.shop, "WalgateStopped"));
    assert_eq!(pair.shop.value("SELECT held_seconds > 0 FROM walgate.metrics"), "t");
    pair.subscription.alter(REFRESH_WITH_NO_COPY);
    wait_for_rows(&pair.replica, "SELECT count(*) FROM late", "0");
    wait_until("the alert's end", || !fires(&pair.shop, "WalgateStopped"));
}

#[test]
fn after_a_failover_a_table_that_is_newer_than_the_slot_needs_a_refresh() {
    let pair = Pair::start(TABLES, "FOR ALL TABLES");
    pair.shop.exec("INSERT INTO t VALUES (1)");
    pair.on_both(NEW_PARTITION);
    pair.shop.exec("INSERT INTO t VALUES (4)");
    pair.subscription.alter("DISABLE");
    pair.shop.restart_and_promote();
    // A standby's copy of the slot has no such file.
    std::fs::remove_file(pair.shop.data_dir().join("pg_replslot/delayed/walgate.roster")).unwrap();
    pair.subscription.alter("ENABLE");
    pair.delay("0");
    wait_for_rows(&pair.shop, REASON, "needs-refresh");
    pair.subscription.alter(REFRESH_WITH_NO_COPY);
    wait_for_rows(&pair.replica, IDS, "1 4");
}

#[test]
fn a_slot_that_is_made_anew_after_a_promotion_stops_its_subscription() {
    let pair = Pair::start(TABLES, PUBLISHED);
    pair.shop.exec("INSERT INTO t VALUES (1)");
    pair.drain();
    pair.subscription.alter("DISABLE");
    pair.shop.restart_and_promote();
    pair.shop.exec("SELECT pg_drop_replication_slot('delayed'); INSERT INTO t VALUES (2)");
    pair.shop.connect().create_slot("delayed");
    pair.shop.exec("INSERT INTO t VALUES (3)");
    pair.delay("0");
    pair.subscription.alter("ENABLE");
    wait_for_rows(&pair.shop, REASON, "needs-approval");
    pair.approve_as_hinted("does not go on where its subscription had come to");
    wait_for_rows(&pair.replica, IDS, "1 3");
}

#[test]
fn a_stored_delay_is_not_reset_before_the_reader_has_the_declared_one() {
    let pair = Pair::start(TABLES, PUBLISHED);
    pair.shop.exec(
        r#"ALTER DATABASE postgres SET walgate.slot_options = '{"delayed": {"delay": "1 hour"}}'"#,
    );
    let reset = "SELECT walgate.reset('delayed', 'delay')";
    let refusal = pair.shop.error(reset);
    pair.shop.exec(refusal.hint.split_once("first: ").unwrap().1);
    wait_until("the next reader", || pair.shop.connect().try_rows(reset).is_ok());
    pair.shop.exec("INSERT INTO t VALUES (1)");
    wait_for_holds(&pair.shop, 1);
}

#[test]
fn hold_drops_counts_only_published_tables() {
    let tables =
        format!("{TABLES}; CREATE TABLE private (a int); CREATE TABLE heir () INHERITS (\"o'dd\")");
    let pair = Pair::start(&tables, "FOR TABLE t, ONLY \"o'dd\"");
    pair.shop.exec("SELECT walgate.configure('delayed', 'hold-drops', 'on')");
    pair.shop.exec("ALTER TABLE private DROP a; DROP TABLE private, heir");
    assert_eq!(pair.shop.value("SELECT count(*) FROM walgate.alerts"), "0");
    pair.delay("0");
    pair.shop.exec("INSERT INTO t VALUES (1)");
    wait_for_rows(&pair.replica, IDS, "1");
    let xid = pair.shop.connect().transaction("DROP TABLE t1");
    wait_for_holds(&pair.shop, 1);
    assert_eq!(pair.shop.value("SELECT held_xid FROM walgate.slots"), xid.to_string());
    pair.shop.exec("DROP TABLE \"o'dd\"");
    let alerts =
        pair.shop.connect().column("SELECT relation FROM walgate.alerts ORDER BY commit_time");
    assert_eq!(alerts, ["public.t1", "public.\"o'dd\""]);
}

/// The kinds of the next commit's messages, or the error that comes in its place.
fn next_transaction(reader: &mut Replication) -> Result<String, String> {
    let mut kinds = String::new();
    while !kinds.ends_with("IC") {
        match reader.significant_event() {
            Event::Data(message) => kinds.push(message.data[0].into()),
            Event::Error(error) => return Err(error.message),
            _ => {}
        }
    }
    Ok(kinds)
}

#[test]
fn debezium_is_not_sent_rows_whose_key_it_would_not_find() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE PUBLICATION p FOR ALL TABLES");
    let cases = [
        ("RENAME note TO remark", true),
        ("RENAME id TO number", false),
        ("RENAME TO renamed", false),
    ];
    let mut xids = vec![];
    for (at, (action, _)) in cases.iter().enumerate() {
        db.exec(&format!("CREATE TABLE t{at} (gone int, id int PRIMARY KEY, note text); ALTER TABLE t{at} DROP gone"));
        db.create_slot(&format!("s{at}"));
        db.exec(&format!("SELECT walgate.configure('s{at}', 'delay', '1s')"));
        xids.push(db.transaction(&format!("INSERT INTO t{at} VALUES (1)")));
        db.exec(&format!("ALTER TABLE t{at} {action}"));
    }
    for (at, (action, has_key)) in cases.into_iter().enumerate() {
        let slot = format!("s{at}");
        let read = || {
            db.wait_for_free_slot(&slot);
            let mut reader =
                cluster.replication_with(&[("application_name", "Debezium Streaming")]);
            reader.start(&slot, Lsn(0), &["proto_version=1", "publication_names=p"]).unwrap();
            next_transaction(&mut reader)
        };
        if !has_key {
            assert!(read().unwrap_err().contains("Debezium would give no key"), "{action}");
            db.exec(&format!("SELECT walgate.approve('{slot}', {})", xids[at]));
        }
        assert!(read().unwrap().ends_with("BRIC"), "{action}");
    }
}
