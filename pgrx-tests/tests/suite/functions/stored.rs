//! Stored options.

use std::thread;

use super::{NOTHING, Shop, assert_report, configure};

#[test]
fn options_are_stored_replaced_and_removed_by_name() {
    let shop = Shop::with_slot("s");
    assert_eq!(shop.show("s", "active, paused, held_xid, options"), "f|f|NULL|{}");
    shop.configure("s", &["delay=1h", " Only-Local ", "hold-deletes=5", "hold-deletes=6"]);
    shop.configure("s", &["DELAY=2h", r#"add-msg-prefixes=a"b\\"#]);
    assert_eq!(
        shop.show("s", "options"),
        r#"{"delay": "2h", "only-local": "on", "hold-deletes": "6", "add-msg-prefixes": "a\"b\\\\"}"#
    );
    shop.exec("SELECT walgate.reset('s', 'Delay', 'add-msg-prefixes', 'hold-updates')");
    assert_eq!(shop.show("s", "options"), r#"{"only-local": "on", "hold-deletes": "6"}"#);
    assert_report(&shop.error("SELECT walgate.reset('s', 'only_local')"), "22023", "is unknown");

    shop.exec("SELECT walgate.pause('s'), walgate.reset('s')");
    assert_eq!(shop.show("s", "paused, options"), "t|{}");

    shop.exec("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'SQL, DMY'");
    shop.configure("s", &["hold-after=02/01/2040 09:00", "delay-until=10min"]);
    assert_eq!(
        shop.show("s", "options->>'hold-after', options->>'delay-until'"),
        "2040-01-02 00:00:00+00|10min"
    );
}

#[test]
fn a_bad_value_is_refused_and_nothing_of_the_call_is_stored() {
    let shop = Shop::with_slot("s");
    shop.configure("s", &["include-relations"]);
    let cases: [(&[&str], &str); 8] = [
        (&["dealy=5"], "\"dealy\" = \"5\" is unknown"),
        (&["delay=-5min"], "invalid value \"-5min\" for option \"delay\""),
        (&["delay-until=10:00"], "invalid value \"10:00\""),
        (&["hold-deletes=many"], "invalid value \"many\""),
        (&["origins=nowhere"], "invalid value \"nowhere\""),
        (&["exclude-columns=t.nothing"], "invalid value \"t.nothing\""),
        (&["format=text"], "cannot be used with format \"text\""),
        (&["proto_version=1"], "cannot be used with format \"pgoutput\""),
    ];
    for (options, words) in cases {
        let options = [&["hold-truncates"], options].concat();
        assert_report(&shop.error(&configure("s", &options)), "22023", words);
    }
    assert_eq!(shop.show("s", "options"), r#"{"include-relations": "on"}"#);

    shop.configure("s", &["tables=later"]);
    assert_report(&shop.notices()[0], "01000", "there is no table \"later\"");

    // A stored name that has since gone is not in the way of other options.
    shop.exec("SELECT pg_replication_origin_create('gone')");
    shop.configure("s", &["origins=gone", "exclude-columns=t.note"]);
    shop.exec("SELECT pg_replication_origin_drop('gone'); ALTER TABLE t DROP note");
    shop.configure("s", &["delay=1h"]);
}

#[test]
fn stored_options_override_the_clients_from_its_next_connection() {
    let shop = Shop::with_slot("s");
    let client = ["format=text", "actions=insert"];
    let mut reader = shop.read("s", &client);
    shop.configure("s", &["format=json", "actions=delete"]);
    shop.insert("a");
    shop.exec("DELETE FROM t");
    assert!(reader.stream.data_through("mark:a").pop().unwrap().text().contains("INSERT"));
    drop(reader);

    let records = shop.read("s", &client).stream.data_through("mark:a");
    assert!(records.last().unwrap().text().starts_with(r#"{"op":"delete""#));
}

#[test]
fn gate_options_reach_a_running_stream() {
    let shop = Shop::open();
    shop.create_format_slots();
    let mut readers = shop.read_every_format();
    shop.for_every_slot("configure(slot_name, 'delay', '1 hour')");
    let xid = shop.insert("a");
    for reader in &mut readers {
        reader.expect_hold(&shop, &[], xid, "delay");
        assert_eq!(shop.show(reader.slot, "active, release_at - held_commit_time"), "t|01:00:00");
    }
    shop.for_every_slot("configure(slot_name, 'delay', '1 day')");
    shop.wait_until("SELECT bool_and(release_at - held_commit_time = '24h') FROM walgate.slots");
    shop.for_every_slot("reset(slot_name, 'delay')");
    readers.iter_mut().for_each(|reader| reader.expect(&shop, &["a"]));
}

#[test]
fn what_is_stored_survives_a_crash_and_stays_with_its_slot() {
    let mut shop = Shop::with_slot("s");
    shop.configure("s", &["delay=1h"]);
    shop.exec("SELECT walgate.pause('s')");
    shop.insert("a");
    shop.crash();
    assert_eq!(shop.show("s", "paused, options"), r#"t|{"delay": "1h"}"#);
    assert_eq!(shop.poll("s", &[]), NOTHING);

    shop.exec("SELECT pg_copy_logical_replication_slot('s', 'copy')");
    assert_eq!(shop.poll("copy", &[]), ["a"]);
    shop.drop_slot("s");
    shop.create_slot("s");
    assert_eq!(shop.show("s", "paused, options"), "f|{}");
}

#[test]
fn concurrent_callers_lose_no_update_and_a_reader_sees_no_torn_state() {
    const ROUNDS: u32 = 12;
    let shop = Shop::with_slot("s");
    shop.exec("SELECT walgate.pause('s')");
    let xid = shop.insert("a");
    let mut reader = shop.read("s", &[]);
    thread::scope(|scope| {
        for option in ["delay", "delay-until", "hold-deletes", "hold-updates"] {
            let db = shop.cluster.connect();
            scope.spawn(move || {
                for round in 1..=ROUNDS {
                    db.exec(&configure("s", &[&format!("{option}={round}")]));
                    let stored =
                        db.value(&format!("SELECT options->>'{option}' FROM walgate.slots"));
                    assert_eq!(stored, round.to_string());
                }
            });
        }
    });
    let values = shop.column("SELECT value FROM walgate.slots, jsonb_each_text(options)");
    assert_eq!(values, vec![ROUNDS.to_string(); 4]);
    reader.expect_hold(&shop, &[], xid, "paused");
}

#[test]
fn the_view_shows_the_wal_that_a_slot_retains() {
    let shop = Shop::with(&[("max_slot_wal_keep_size", "32MB")]);
    shop.create_slot("s");
    shop.exec("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 1000000))");
    let sizes = "retained_bytes BETWEEN 1e6 AND 2e6, safe_wal_size BETWEEN 3e7 AND 5e7";
    assert_eq!(shop.show("s", sizes), "t|t");

    for _ in 0..4 {
        shop.insert("a");
        shop.exec("SELECT pg_switch_wal()");
    }
    shop.exec("CHECKPOINT");
    assert_eq!(shop.show("s", sizes), "NULL|NULL");
    for function in ["pending", "get_changes"] {
        let refusal = shop.error(&format!("SELECT walgate.{function}('s')"));
        assert_report(&refusal, "55000", "has been invalidated");
    }
}
