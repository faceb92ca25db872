//! An alert comes whatever is held before it, with nobody looking, and once.

use super::{Shop, delete};

const DELAYED: &[&str] = &["delay=1h", "hold-deletes=10", "hold-truncates"];

#[test]
fn a_reader_or_the_worker_has_it_logged_once_with_nobody_looking() {
    for preloaded in ["", "walgate"] {
        let mut shop = Shop::with(&[("shared_preload_libraries", preloaded)], DELAYED);
        let reader = preloaded.is_empty().then(|| shop.cluster.stream("s", &[]));
        shop.exec(&delete("orders", 1));
        let xid = shop.transaction(&delete("orders", 11));
        shop.cluster.wait_for_log(&format!(
            "slot \"s\": transaction {xid} exceeds hold-deletes: it deleted 11 rows"
        ));
        shop.cluster.wait_for_log(&format!("walgate.rescue('s', {xid})"));

        // Neither new limits nor a restart make it news again.
        shop.configure(&["hold-deletes=9"]);
        assert_eq!(shop.alerts().len(), 1);
        drop(reader);
        shop.cluster.restart();
        shop.reconnect();
        let truncate = shop.transaction("TRUNCATE events");
        assert_eq!(shop.alerts()[1], format!("{truncate} hold-truncates public.events 3"));
        assert_eq!((shop.warnings_logged(), shop.notices()), (2, vec![]));
    }
}

#[test]
fn one_lookout_serves_a_databases_readers_and_ends_with_them() {
    let shop = Shop::start(&[]);
    shop.create_slot("other");
    let readers =
        ["s", "other"].map(|slot| shop.cluster.stream(slot, &["hold-deletes=0", "delay=1h"]));
    shop.exec(&delete("orders", 1));
    walgate_tests::wait_until("both alerts", || shop.warnings_logged() == 2);
    let lookouts = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walgate lookout'";
    shop.wait_until(&format!("SELECT ({lookouts}) = 1"));
    drop(readers);
    shop.wait_until(&format!("SELECT ({lookouts}) = 0"));
}

#[test]
fn a_reader_with_no_room_for_a_worker_warns_and_still_holds() {
    let shop = Shop::with(&[("max_worker_processes", "0")], &["hold-deletes=0"]);
    let _reader = shop.cluster.stream("s", &[]);
    let xid = shop.transaction(&delete("orders", 1));
    shop.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots"));
    assert!(shop.cluster.log().contains("could not start a worker") && shop.alerts().len() == 1);
}

#[test]
fn a_polling_clients_own_limit_and_a_keep_slots_limit_alert_too() {
    let shop = Shop::start(&[]);
    shop.create_slot("safety");
    shop.exec("SELECT walgate.configure('safety', 'keep', '1 day', 'hold-updates', '5')");
    shop.exec("SELECT walgate.get_changes('s', 'hold-updates', '5')");
    let xid = shop.transaction("UPDATE orders SET n = 1");
    shop.exec("SELECT walgate.tend()");
    assert_eq!(shop.warnings_logged(), 2);
    let slots = "SELECT slot_name FROM walgate.alerts";
    shop.exec(&format!("BEGIN; SELECT walgate.rescue('safety', {xid}); ROLLBACK"));
    assert_eq!(shop.column(slots), ["s", "safety"]);
    let undo = shop.transaction(&format!("SELECT walgate.rescue('safety', {xid})"));
    assert_eq!(
        shop.column("SELECT slot_name || xid FROM walgate.alerts"),
        [format!("s{xid}"), format!("s{undo}")]
    );
}

#[test]
fn only_committed_rows_of_this_databases_tables_count() {
    let shop = Shop::start(&["hold-deletes=2", "hold-updates=2"]);
    let large = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 2000) n)";
    shop.cluster
        .create_database("other")
        .exec("CREATE TABLE t AS SELECT generate_series(1, 9); DELETE FROM t");
    shop.cluster.psql(format!(
        "CREATE TABLE docs AS SELECT {large} body; DELETE FROM docs; DROP TABLE docs; VACUUM FULL pg_class; ANALYZE;
         BEGIN; DELETE FROM orders; ROLLBACK;
         BEGIN; SAVEPOINT s; DELETE FROM orders; ROLLBACK TO s; {} COMMIT;
         BEGIN; DELETE FROM orders; PREPARE TRANSACTION 'undone'; ROLLBACK PREPARED 'undone';
         CREATE UNLOGGED TABLE u AS TABLE orders; DELETE FROM u;",
        delete("orders", 2)
    ));
    assert_eq!((shop.alerts(), shop.poll()), (vec![], None));

    // One check falls in the middle of the transaction, and its tables are gone by the next.
    let slow = shop.cluster.connect();
    let xid =
        slow.value(&format!("BEGIN; {} SELECT pg_current_xact_id()::xid", delete("sessions", 2)));
    assert_eq!(shop.alerts(), [""; 0]);
    slow.exec(&format!("SAVEPOINT s; {} PREPARE TRANSACTION 'p'", delete("sessions", 1)));
    shop.cluster
        .psql("COMMIT PREPARED 'p'; VACUUM FULL sessions; DROP TABLE sessions; VACUUM pg_class");
    assert_eq!(shop.alerts(), [format!("{xid} hold-deletes public.sessions 3")]);
}

#[test]
fn a_check_reads_only_the_new_wal_and_starts_again_if_its_file_is_damaged() {
    let shop = Shop::start(DELAYED);
    shop.exec(&delete("orders", 11));
    let segment = shop.value("SELECT pg_walfile_name(pg_switch_wal())");
    shop.exec(&delete("orders", 12));
    assert_eq!(shop.alerts().len(), 2);
    shop.exec("TABLE walgate.metrics");

    let data = shop.cluster.data_dir();
    let (path, aside) = (data.join("pg_wal").join(&segment), data.join(&segment));
    std::fs::rename(&path, &aside).unwrap();
    shop.exec(&delete("orders", 13));
    assert_eq!(
        shop.value("SELECT alerts || ' ' || (lag_seconds > 0) FROM walgate.metrics"),
        "3 true"
    );
    std::fs::rename(&aside, &path).unwrap();

    std::fs::write(data.join("pg_replslot/s/walgate.alerts"), "walgate 2 0 {").unwrap();
    assert_eq!(
        (shop.alerts().len(), shop.notices().iter().filter(|it| it.severity == "WARNING").count()),
        (3, 0)
    );
}

#[test]
fn a_held_prepare_is_an_alert() {
    let shop = Shop::start(&[]);
    shop.create_two_phase_slot("two", "walgate");
    let _reader = shop.cluster.stream("two", &["hold-deletes=0"]);
    let xid = shop.value(
        "BEGIN; DELETE FROM orders; SELECT pg_current_xact_id()::xid; PREPARE TRANSACTION 'p'",
    );
    walgate_tests::wait_until("the alert", || shop.alerts() == [format!("{xid} hold-deletes")]);
    shop.exec("COMMIT PREPARED 'p'");
    assert_eq!(shop.alerts(), [format!("{xid} hold-deletes public.orders 5000")]);
}

#[test]
fn a_migration_after_the_rows_does_not_hide_them() {
    let shop = Shop::start(&["hold-deletes=payments: 0; events: 10"]);
    let renamed = shop.transaction("DELETE FROM payments; ALTER TABLE payments RENAME TO receipts");
    let detached = shop
        .transaction(&(delete("events_0", 11) + "ALTER TABLE events DETACH PARTITION events_0"));
    shop.exec("DELETE FROM receipts; DELETE FROM events_0");
    assert_eq!(
        shop.alerts(),
        [
            format!("{renamed} hold-deletes public.payments 5000"),
            format!("{detached} hold-deletes public.events 11")
        ]
    );
}

#[test]
fn a_table_has_the_name_and_the_parent_that_it_had_when_its_rows_changed() {
    let shop = Shop::start(&["hold-deletes=payments: 0; events: 10", "hold-drops"]);
    shop.exec("ALTER TABLE payments RENAME TO receipts; DELETE FROM receipts");
    shop.exec(&delete("orders", 1));
    let renamed = shop
        .transaction(&format!("ALTER TABLE orders RENAME TO payments; {}", delete("payments", 2)));
    let member = shop.transaction(&delete("events_0", 11));
    shop.exec("ALTER SCHEMA public RENAME TO shop");
    let dropped = shop.transaction("DROP TABLE shop.events_0");
    assert_eq!(
        shop.alerts(),
        [
            format!("{renamed} hold-deletes public.payments 2"),
            format!("{member} hold-deletes public.events 11"),
            format!("{dropped} hold-drops shop.events_0 1")
        ]
    );
}

#[test]
fn the_callers_own_ddl_hides_no_alert() {
    let shop = Shop::start(&["hold-deletes=0"]);
    let xid = shop.transaction(&delete("orders", 1));
    shop.exec("BEGIN; DROP TABLE orders");
    assert_eq!(shop.alerts(), [format!("{xid} hold-deletes public.orders 1")]);
}

#[test]
fn a_drop_that_waits_for_a_synchronous_standby_is_not_passed_over() {
    let shop = Shop::start(&["hold-drops"]);
    shop.cluster.set("synchronous_standby_names", "absent");
    let waiting = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let dropper = shop.cluster.connect();
    // The checkpointer tells the backends of the setting.
    shop.exec("CHECKPOINT");
    std::thread::scope(|scope| {
        scope.spawn(|| dropper.exec("DROP TABLE orders"));
        shop.wait_until(&format!("SELECT count(*) = 1 {waiting}"));
        let xid = shop.value(&format!("SELECT backend_xid {waiting}"));
        shop.alerts();
        shop.exec(&format!("SELECT pg_cancel_backend(pid) {waiting}"));
        let expected = [format!("{xid} hold-drops public.orders 1")];
        walgate_tests::wait_until("the alert", || shop.alerts() == expected);
    });
}

#[test]
fn the_hints_on_a_keep_slot_speak_of_no_consumer_and_can_be_pasted() {
    let shop = Shop::start(&["keep=1 day", "hold-deletes=0", "hold-truncates", "hold-drops"]);
    let xids = ["DELETE FROM orders", "TRUNCATE sessions", "DROP TABLE payments"]
        .map(|sql| shop.transaction(sql));
    assert_eq!(shop.alerts().len(), 3);
    let log = shop.cluster.log();
    let hints = Vec::from_iter(
        log[log.find("walgate alert").unwrap()..]
            .lines()
            .filter_map(|line| Some(line.split_once("HINT:")?.1)),
    );
    assert_eq!(hints.len(), 3, "{log}");
    for hint in hints {
        assert!(["send", "skip", "replica"].iter().all(|word| !hint.contains(word)), "{hint}");
        shop.exec(hint[hint.find("SELECT").unwrap()..].split(';').next().unwrap());
    }
    assert_eq!((shop.alerts(), shop.value("SELECT count(*) FROM orders")), (vec![], "5000".into()));

    let refusal = || shop.error(&format!("SELECT walgate.rescue('s', {})", xids[1])).hint;
    assert_eq!(refusal(), "Copy the rows back from a backup.");
    shop.create_slot("delayed");
    assert!(refusal().contains("delayed replica"));
}
