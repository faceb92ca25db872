//! Holds that only a person ends.

use walgate_tests::{Lsn, option_arguments};

use super::{FORMATS, Shop, assert_report, insert, marks};

#[test]
fn a_row_limit_holds_all_of_a_transaction_above_it_until_it_is_approved() {
    let shop = Shop::open();
    shop.exec("CREATE TABLE other AS SELECT generate_series(1, 5) id");
    shop.exec("ALTER TABLE other REPLICA IDENTITY FULL");
    shop.create_format_slots();
    shop.for_every_slot(
        "configure(slot_name, 'hold-deletes', '2', 'hold-updates', '1', 'hold-truncates', 'on')",
    );
    let mut readers = shop.read_every_format();
    let cases = [
        (
            "UPDATE other SET id = id WHERE id = 1",
            "UPDATE other SET id = id WHERE id < 3",
            "hold-updates",
        ),
        ("DELETE FROM other WHERE id < 3", "DELETE FROM other", "hold-deletes"),
        ("DELETE FROM other", "TRUNCATE other", "hold-truncates"),
    ];
    for (at_limit, above_limit, reason) in cases {
        shop.transaction(&format!("{at_limit}; {}", insert("within")));
        readers.iter_mut().for_each(|reader| reader.expect(&shop, &["within"]));
        let xid = shop.transaction(&format!("{}; {above_limit}", insert("held")));
        shop.insert("behind");
        // Format 1 of wal2json carries no TRUNCATE, so it has none to hold.
        let holds = |slot| slot != "wal2json1" || reason != "hold-truncates";
        for reader in readers.iter_mut().filter(|reader| holds(reader.slot)) {
            shop.wait_for_hold(reader.slot, xid, reason);
            assert!(reader.received().is_empty(), "{} sent its BEGIN", reader.slot);
            assert_eq!(shop.show(reader.slot, "release_at"), "NULL");
        }
        shop.for_every_slot(&format!("approve(slot_name, {xid})"));
        readers.iter_mut().for_each(|reader| reader.expect(&shop, &["held", "behind"]));
    }
}

#[test]
fn a_spilled_transaction_is_counted_whole_and_then_sent_as_without_the_limit() {
    let shop = Shop::open();
    shop.exec("INSERT INTO t (note) SELECT repeat('x', 200) FROM generate_series(1, 3000)");
    shop.create_format_slots();
    let xid = shop.transaction(
        "DELETE FROM t WHERE id < 3000;
         SAVEPOINT s; INSERT INTO t VALUES (0); DELETE FROM t; ROLLBACK TO s;
         SAVEPOINT s; DELETE FROM t",
    );
    for (slot, options) in FORMATS {
        let unlimited = shop.peek_binary(slot, options);
        shop.configure(slot, &["hold-deletes=2999"]);
        let mut reader = shop.read(slot, options);
        shop.wait_for_hold(slot, xid, "hold-deletes");
        assert!(reader.received().is_empty(), "{slot}");

        shop.configure(slot, &["hold-deletes=3000"]);
        let streamed = reader.stream.data_until(shop.flush_lsn());
        let expected = unlimited.iter().map(|change| &change.data);
        assert!(streamed.iter().map(|record| &record.data).eq(expected), "{slot}");
        drop(reader);
        shop.wait_for_free_slot(slot);
        assert!(shop.peek_binary(slot, options) == unlimited, "{slot}");
    }
    shop.wait_until("SELECT bool_and(spill_txns > 0) FROM pg_stat_replication_slots");
}

#[test]
fn rows_that_the_stream_would_not_carry_do_not_count() {
    let shop = Shop::open();
    shop.exec(
        "CREATE TABLE other AS SELECT generate_series(1, 9) id;
         ALTER TABLE other REPLICA IDENTITY FULL;
         CREATE TABLE doomed (a int, b int);
         CREATE PUBLICATION only_t FOR TABLE t;
         ALTER TABLE t ALTER note SET STORAGE EXTERNAL;
         INSERT INTO t (note) VALUES (repeat('x', 20000))",
    );
    shop.create_format_slots();
    shop.for_every_slot("configure(slot_name, 'hold-deletes', '1', 'hold-truncates', 'on')");
    shop.transaction(&format!(
        "DELETE FROM t; DELETE FROM other; TRUNCATE other; DROP TABLE doomed; {}",
        insert("a")
    ));
    for (slot, options) in FORMATS {
        let filter = if slot == "pgoutput" { "publication_names=only_t" } else { "tables=t" };
        assert!(shop.poll(slot, options).is_empty(), "{slot}");
        assert_eq!(shop.poll(slot, &[options, &[filter]].concat()), ["a"], "{slot}");
    }
}

#[test]
fn hold_after_holds_what_committed_later_until_the_option_changes() {
    let shop = Shop::open();
    shop.create_format_slots();
    shop.insert("before");
    shop.for_every_slot("configure(slot_name, 'hold-after', 'now')");
    let first = shop.insert("first");
    let between = shop.value("SELECT clock_timestamp()");
    let second = shop.insert("second");
    // An approval is for the row limits only.
    shop.for_every_slot(&format!("approve(slot_name, {first})"));
    let mut readers = shop.read_every_format();
    readers
        .iter_mut()
        .for_each(|reader| reader.expect_hold(&shop, &["before"], first, "hold-after"));
    shop.for_every_slot(&format!("configure(slot_name, 'hold-after', '{between}')"));
    readers
        .iter_mut()
        .for_each(|reader| reader.expect_hold(&shop, &["first"], second, "hold-after"));
    shop.for_every_slot("reset(slot_name)");
    readers.iter_mut().for_each(|reader| reader.expect(&shop, &["second"]));
}

#[test]
fn nothing_passes_once_pause_has_returned() {
    let shop = Shop::open();
    shop.create_format_slots();
    let mut readers = shop.read_every_format();
    for round in 0..3 {
        let mark = round.to_string();
        shop.for_every_slot("pause(slot_name)");
        let xid = shop.insert(&mark);
        readers.iter_mut().for_each(|reader| reader.expect_hold(&shop, &[], xid, "paused"));
        shop.for_every_slot("resume(slot_name)");
        readers.iter_mut().for_each(|reader| reader.expect(&shop, &[&mark]));
    }

    // What was held for another reason stays held when that reason goes.
    shop.for_every_slot("configure(slot_name, 'delay', '1h')");
    let xid = shop.insert("delayed");
    readers.iter_mut().for_each(|reader| reader.expect_hold(&shop, &[], xid, "delay"));
    shop.for_every_slot("pause(slot_name), walgate.reset(slot_name)");
    readers.iter_mut().for_each(|reader| reader.expect_hold(&shop, &[], xid, "paused"));
}

#[test]
fn a_pause_holds_a_message_outside_any_transaction() {
    let shop = Shop::with_slot("s");
    let mut reader = shop.read("s", &[]);
    shop.exec("SELECT walgate.pause('s')");
    shop.exec("SELECT pg_logical_emit_message(false, 'p', 'mark:message;')");
    shop.insert("behind");
    shop.wait_until("SELECT held_reason = 'paused' AND held_xid IS NULL FROM walgate.slots");
    assert!(reader.received().is_empty());
    shop.exec("SELECT walgate.resume('s')");
    reader.expect(&shop, &["message", "behind"]);
}

#[test]
fn a_hold_outlives_its_reader_and_a_crash_and_is_logged_once() {
    let mut shop = Shop::open();
    shop.insert("old");
    shop.create_format_slots();
    shop.for_every_slot("configure(slot_name, 'hold-deletes', '0')");
    let xid = shop.transaction("DELETE FROM t");
    let hold_all = |shop: &Shop| {
        let mut readers = shop.read_every_format();
        readers.iter_mut().for_each(|reader| reader.expect_hold(shop, &[], xid, "hold-deletes"));
        readers
    };
    let assert_nothing_shown = |shop: &Shop| {
        for (slot, _) in FORMATS {
            shop.wait_for_free_slot(slot);
            let shown = shop.show(slot, "active, held_xid, held_reason, held_commit_time");
            assert_eq!(shown, "f|NULL|NULL|NULL");
        }
    };
    drop(hold_all(&shop));
    assert_nothing_shown(&shop);
    let _cut_off = hold_all(&shop);
    shop.crash();
    assert_nothing_shown(&shop);
    let mut readers = hold_all(&shop);

    for (slot, _) in FORMATS {
        let entry = format!("holds transaction {xid} of slot \"{slot}\": hold-deletes");
        assert_eq!(shop.times_logged(&entry), 1, "{entry}");
        let release = format!("SELECT walgate.approve('{slot}', {xid});");
        let log = shop.cluster.log();
        let hint = log.split_once(&entry).unwrap().1.lines().nth(1).unwrap();
        assert!(
            hint.contains(&release)
                && hint.contains(&format!("SELECT walgate.skip('{slot}', {xid});"))
        );
        shop.exec(&release);
    }
    readers.iter_mut().for_each(|reader| reader.expect(&shop, &["old"]));
    assert_eq!(shop.value("SELECT count(held_reason) FROM walgate.slots WHERE active"), "0");
}

#[test]
fn a_reader_that_starts_beyond_a_held_transaction_is_warned_once() {
    let shop = Shop::with_slot("s");
    let warning_from = |start: Lsn| {
        shop.wait_for_free_slot("s");
        let logged = shop.cluster.log().len();
        shop.cluster.replication().start("s", start, &[]).unwrap();
        shop.cluster.log()[logged..]
            .lines()
            .find(|line| line.contains("WARNING:"))
            .map(String::from)
    };
    shop.exec("SELECT walgate.pause('s')");
    for is_advanced in [true, false] {
        let xid = shop.insert("passed over");
        shop.read("s", &[]).expect_hold(&shop, &[], xid, "paused");
        assert_eq!(warning_from(Lsn(0)), None);
        let mut start = shop.flush_lsn();
        if is_advanced {
            shop.wait_for_free_slot("s");
            shop.exec(&format!("SELECT pg_replication_slot_advance('s', '{start}')"));
            start = Lsn(0);
        }
        let warning = warning_from(start).expect("no warning");
        assert!(warning.contains(&format!("starts beyond transaction {xid} ")), "{warning}");
        assert_eq!(warning_from(start), None);
    }
}

#[test]
fn the_servers_functions_fail_at_a_hold_with_no_end_and_say_how_far_to_read() {
    let shop = Shop::open();
    shop.create_format_slots();
    shop.for_every_slot("configure(slot_name, 'hold-deletes', '0')");
    shop.insert("before");
    // The commit record then follows a page header.
    let xid = shop.transaction("DELETE FROM t; SELECT pg_switch_wal()");
    shop.insert("behind");
    for (slot, options) in FORMATS {
        let confirmed = shop.confirmed_lsn(slot);
        let refusal = shop.get_error(slot, options);
        assert_report(&refusal, "55000", &format!("transaction {xid} is held"));
        assert_eq!(shop.confirmed_lsn(slot), confirmed);

        let upto_lsn = refusal.hint.split('\'').nth(1).unwrap();
        let sql = format!(
            "SELECT data FROM pg_logical_slot_get_binary_changes('{slot}', '{upto_lsn}', NULL{})",
            option_arguments(options)
        );
        let rows = shop.client().query(&sql, &[]).unwrap();
        assert_eq!(rows.iter().flat_map(|row| marks(row.get(0))).collect::<Vec<_>>(), ["before"]);
        shop.exec(&format!("SELECT walgate.approve('{slot}', {xid})"));
        assert_eq!(shop.poll(slot, options), ["before", "behind"], "{slot}");
    }
}
