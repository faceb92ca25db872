//! `approve` and `skip`.

use std::fs;
use std::thread;

use walgate_tests::{Cluster, wait_until};

use super::{FORMATS, NOTHING, Shop, assert_report, insert};

fn skip(slot: &str, xid: u32) -> String {
    format!("SELECT walgate.skip('{slot}', {xid})")
}

fn approve(slot: &str, xid: u32) -> String {
    format!("SELECT walgate.approve('{slot}', {xid})")
}

#[test]
fn a_skipped_transaction_is_left_out_whether_it_is_held_or_waits_behind() {
    let shop = Shop::open();
    shop.insert("deleted");
    shop.create_format_slots();
    shop.for_every_slot("configure(slot_name, 'hold-deletes', '0')");
    let held = shop.transaction("DELETE FROM t");
    shop.insert("kept");
    let behind = shop.insert("unwanted");
    shop.insert("last");
    for reader in &mut shop.read_every_format() {
        reader.expect_hold(&shop, &[], held, "hold-deletes");
        for xid in [behind, held, held] {
            shop.exec(&skip(reader.slot, xid));
        }
        reader.expect(&shop, &["kept", "last"]);
        for xid in [held, behind] {
            let entry = format!("skipped transaction {xid} of slot \"{}\"", reader.slot);
            assert_eq!(shop.times_logged(&entry), 1, "{entry}");
        }
    }
}

#[test]
fn an_xid_that_is_not_pending_is_refused() {
    let shop = Shop::open();
    let earlier = shop.insert("earlier");
    shop.create_slot("s");
    let consumed = shop.insert("consumed");
    shop.poll("s", &["delay=1h"]);
    shop.poll("s", &[]);
    let start = |db: &walgate_tests::Session| {
        let sql = format!("BEGIN; {} RETURNING pg_current_xact_id()::xid", insert("open"));
        db.value(&sql).parse().unwrap()
    };
    let aborted = start(&shop);
    shop.exec("ROLLBACK");
    let open_session = shop.cluster.connect();
    let open = start(&open_session);
    let elsewhere =
        shop.cluster.create_database("other").connect().transaction("CREATE TABLE u ()");
    let last = shop.insert("pending");
    for xid in [0, earlier, consumed, aborted, open, elsewhere, last + 100] {
        for call in [skip("s", xid), approve("s", xid)] {
            assert_report(
                &shop.error(&call),
                "55000",
                &format!("transaction {xid} is not pending"),
            );
        }
    }
}

#[test]
fn skip_refuses_what_the_running_stream_has_sent_or_is_sending() {
    let shop = Shop::with_slot("s");
    let mut reader = shop.read("s", &[]);
    let sent = shop.insert("sent");
    reader.expect(&shop, &["sent"]);
    assert_report(&shop.error(&skip("s", sent)), "55000", "has already been sent");

    // The client does not read, so the server stalls inside this transaction.
    let large = shop
        .transaction("INSERT INTO t (note) SELECT repeat('x', 1000) FROM generate_series(1, 3000)");
    let behind = shop.insert("behind");
    shop.insert("last");
    reader.stream.data();
    assert_report(&shop.error(&skip("s", large)), "55000", "may be being sent");
    shop.exec(&skip("s", behind));
    reader.expect(&shop, &["last"]);

    shop.exec("SELECT walgate.pause('s')");
    let held = shop.insert("held");
    reader.expect_hold(&shop, &[], held, "paused");
    assert_report(&shop.error(&skip("s", large)), "55000", "has already been sent");
}

#[test]
fn a_skip_that_races_with_the_stream_either_fails_or_works() {
    let shop = Shop::with_slot("s");
    let mut reader = shop.read("s", &[]);
    let mut expected = vec![];
    for round in 0..20 {
        shop.configure("s", &[&format!("delay={}ms", round * 4)]);
        let xid = shop.insert(&round.to_string());
        if let Err(refusal) = shop.try_rows(&skip("s", xid)) {
            assert_report(&refusal, "55000", "sent");
            expected.push(round.to_string());
        }
    }
    assert_eq!(reader.marks_until(shop.flush_lsn()), expected);
}

#[test]
fn the_later_of_approve_and_skip_counts_until_the_stream_has_acted() {
    let shop = Shop::with_slot("s");
    shop.exec("SELECT walgate.pause('s')");
    let (wanted, unwanted) = (shop.insert("wanted"), shop.insert("unwanted"));
    for call in
        [skip("s", wanted), approve("s", wanted), approve("s", unwanted), skip("s", unwanted)]
    {
        shop.exec(&call);
    }
    let mut reader = shop.read("s", &[]);
    shop.exec("SELECT walgate.resume('s')");
    reader.expect(&shop, &["wanted"]);
    assert_report(&shop.error(&approve("s", unwanted)), "55000", "has already been skipped");
}

#[test]
fn decisions_survive_a_crash_and_are_forgotten_only_behind_restart_lsn() {
    let mut shop = Shop::open();
    shop.insert("approved");
    shop.create_slot("s");
    shop.configure("s", &["hold-deletes=0"]);
    // An open transaction keeps restart_lsn back.
    shop.exec(&format!("BEGIN; {}; PREPARE TRANSACTION 'open'", insert("open")));
    let (approved, skipped) = (shop.transaction("DELETE FROM t"), shop.insert("skipped"));
    shop.exec(&format!("{}; {}", approve("s", approved), skip("s", skipped)));
    let stored_decisions = |shop: &Shop| {
        shop.configure("s", &[]);
        let path = shop.cluster.data_dir().join("pg_replslot/s/walgate.state");
        fs::read_to_string(path).unwrap().matches("\"xid\"").count()
    };

    // The slot's position is saved lazily, so the crash makes both pending again.
    for _ in 0..2 {
        assert_eq!(shop.poll("s", &[]), ["approved"]);
        assert_eq!(stored_decisions(&shop), 2);
        shop.crash();
        if shop.value("SELECT count(*) FROM walgate.pending('s')") == "0" {
            break;
        }
    }

    shop.exec("ROLLBACK PREPARED 'open'");
    wait_until("the decisions to be forgotten", || {
        shop.exec("CHECKPOINT");
        shop.poll("s", &[]);
        stored_decisions(&shop) == 0
    });
}

#[test]
fn json_describes_a_table_whose_new_shape_was_first_seen_in_a_skipped_transaction() {
    let shop = Shop::with_slot("s");
    shop.configure("s", &["hold-deletes=0"]);
    let mut reader = shop.read("s", &["format=json", "include-relations"]);
    shop.insert("before");
    shop.exec("ALTER TABLE t ADD added int");
    let xid = shop.transaction("DELETE FROM t");
    shop.insert("after");
    reader.expect_hold(&shop, &["before"], xid, "hold-deletes");
    shop.exec(&skip("s", xid));
    let records = reader.stream.data_through("mark:after");
    let relation = records[records.len() - 2].text();
    assert!(relation.contains(r#""op":"relation""#) && relation.contains("added"), "{relation}");
}

#[test]
fn a_subscriber_gets_the_right_columns_after_a_skipped_transaction() {
    let (shop, replica) = thread::scope(|scope| {
        let replica = scope.spawn(Cluster::start);
        (Shop::open(), replica.join().unwrap())
    });
    let table = "CREATE TABLE pair (id int PRIMARY KEY, a text, b text)";
    shop.exec(table);
    shop.exec("CREATE PUBLICATION pairs FOR TABLE pair");
    replica.exec(table);
    shop.create_slot("s");
    shop.configure("s", &["hold-deletes=0"]);
    let with = "create_slot = false, slot_name = s, copy_data = false";
    let subscription = replica.subscribe("sub", &shop.cluster, "pairs", with);

    shop.exec("INSERT INTO pair VALUES (1, 'a', 'b')");
    shop.exec("ALTER TABLE pair DROP a, ADD a text");
    let xid = shop.transaction("DELETE FROM pair");
    shop.exec("INSERT INTO pair (id, a, b) VALUES (2, 'a', 'b')");
    shop.wait_for_hold("s", xid, "hold-deletes");
    shop.exec(&skip("s", xid));
    subscription.catch_up();
    assert_eq!(replica.connect().rows("TABLE pair ORDER BY 1"), [["1", "a", "b"], ["2", "a", "b"]]);
}

#[test]
fn any_pending_transaction_can_be_decided_with_no_spare_slot() {
    let shop = Shop::with(&[("max_replication_slots", "5")]);
    shop.create_format_slots();
    shop.for_every_slot("configure(slot_name, 'hold-after', 'now')");
    let (held, behind) = (shop.insert("held"), shop.insert("behind"));
    shop.insert("last");
    for (slot, options) in FORMATS {
        assert_eq!(shop.poll(slot, options), NOTHING);
        shop.exec(&skip(slot, behind));
        shop.exec(&format!("{}; SELECT walgate.reset('{slot}')", skip(slot, held)));
        assert_eq!(shop.poll(slot, options), ["last"]);
    }
}
