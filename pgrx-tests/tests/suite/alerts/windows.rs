//! `hold-window`: the counts add up, and are the same for every reader.

use walgate_tests::Lsn;

use super::{Shop, delete};

const LIMITS: &[&str] = &["hold-deletes=25", "hold-window=1 hour"];

#[test]
fn the_verdict_outlasts_a_reconnection_a_restart_and_a_crash() {
    let mut shop = Shop::start(LIMITS);
    for interruption in 0..3 {
        shop.exec(&delete("orders", 8));
        let mut reader = shop.cluster.stream("s", &[]);
        let end = reader.data_until(shop.flush_lsn()).last().unwrap().lsn;
        reader.status(end, false);
        walgate_tests::wait_until("the confirmation", || shop.confirmed_lsn("s") >= end);
        drop(reader);
        match interruption {
            0 => shop.wait_for_free_slot("s"),
            1 => shop.cluster.restart(),
            _ => shop.cluster.crash(),
        }
        shop.reconnect();
    }
    // What the crash has made pending again passes again, and is not counted twice.
    let [_, held] = [1, 1].map(|rows| shop.transaction(&delete("orders", rows)));
    assert_eq!(shop.poll(), Some(held));
    assert_eq!(shop.alerts(), [format!("{held} hold-deletes public.orders 1")]);

    // A client that starts beyond what the slot remembers is sent none of the earlier ones.
    let start: Lsn = shop.confirmed_lsn("s");
    shop.cluster.crash();
    shop.reconnect();
    let mut reader = shop.cluster.replication();
    reader.start("s", start, &[]).unwrap();
    shop.wait_until(&format!("SELECT held_xid = '{held}' FROM walgate.slots"));
}

#[test]
fn a_peek_counts_nothing_and_decided_transactions_do_not_count() {
    let shop = Shop::start(LIMITS);
    let [approved, skipped] = [20, 5].map(|rows| shop.transaction(&delete("orders", rows)));
    shop.exec("SELECT count(*) FROM walgate.peek_changes('s')");
    shop.peek("s", &[]);
    shop.transaction(&format!("SELECT walgate.expect(''); {}", delete("orders", 20)));
    let last = shop.transaction(&delete("orders", 25));
    assert_eq!(shop.alerts(), [format!("{last} hold-deletes public.orders 50")]);
    shop.decide("approve", approved);
    shop.decide("skip", skipped);
    assert_eq!((shop.alerts(), shop.poll()), (vec![], None));
    let over = shop.transaction(&delete("sessions", 1));
    assert_eq!(shop.poll(), Some(over));
}

#[test]
fn rows_leave_the_window_by_commit_time_and_not_by_when_they_are_read() {
    let shop = Shop::start(&["hold-updates=orders: 5", "hold-window=2s"]);
    let update = "UPDATE orders SET n = n + 1 WHERE id <= 5";
    let wait = || {
        let later = shop.value("SELECT now() + '2.1s'");
        shop.wait_until(&format!("SELECT now() > '{later}'"));
    };
    shop.exec(update);
    wait();
    shop.exec(&format!("DO $$BEGIN {update}; COMMIT; {update} AND id = 1; END$$"));
    let held = shop.value("SELECT xmin FROM orders WHERE id = 1").parse().unwrap();
    wait();
    assert_eq!(shop.poll(), Some(held));
}

#[test]
fn a_run_of_batches_is_one_alert_and_is_decided_as_one() {
    for function in ["approve", "skip", "rescue"] {
        let shop = Shop::start(LIMITS);
        shop.exec("CHECKPOINT");
        let job = |batches| {
            format!(
                "DO $$BEGIN FOR n IN 1..{batches} LOOP {} COMMIT; END LOOP; END$$",
                delete("orders", 10)
            )
        };
        shop.exec(&job(5));
        let first = shop.alerts();
        shop.exec(&job(195));
        assert_eq!(shop.alerts(), [first[0].replace("orders 50", "orders 2000")]);
        assert_eq!(
            (shop.value("SELECT alerts FROM walgate.metrics"), shop.warnings_logged()),
            ("1".into(), 1)
        );

        shop.decide(function, "(SELECT xids FROM walgate.alerts)");
        assert_eq!(shop.alerts(), [""; 0]);
        let sent = shop
            .value("SELECT count(*) FROM walgate.get_changes('s') WHERE data LIKE '%: DELETE:%'");
        let expected = match function {
            "approve" => ("2000", "3000"),
            "skip" => ("0", "3000"),
            _ => ("2000", "5000"),
        };
        assert_eq!((&*sent, &*shop.value("SELECT count(*) FROM orders")), expected);
    }
}

#[test]
fn a_damaged_window_stops_the_stream_until_it_is_reset() {
    let shop = Shop::start(LIMITS);
    shop.exec(&delete("orders", 1));
    shop.poll();
    let file = shop.cluster.data_dir().join("pg_replslot/s/walgate.window");
    let stored = std::fs::read_to_string(&file).unwrap();
    assert!(stored.starts_with("walgate 2 "));
    std::fs::write(&file, stored.replace("deletes", "updates")).unwrap();
    assert_eq!(shop.get_error("s", &[]).code, "XX001");
    shop.exec("SELECT walgate.reset('s')");
    assert_eq!(shop.poll(), None);
}

#[test]
fn a_client_that_peeks_and_advances_is_held_too() {
    let shop = Shop::start(LIMITS);
    let batch = || {
        shop.exec(&delete("orders", 10));
        shop.exec("SELECT pg_replication_slot_advance('s', max(lsn)) FROM walgate.peek_changes('s') HAVING count(*) > 0");
        shop.value("SELECT count(*) FROM walgate.pending('s')")
    };
    assert_eq!([batch(), batch(), batch()], ["0", "0", "1"]);
}

#[test]
fn an_accident_does_not_hide_in_a_run() {
    let shop = Shop::start(LIMITS);
    let [.., small, large] = [25, 1, 3000].map(|rows| shop.transaction(&delete("orders", rows)));
    assert_eq!(
        shop.alerts(),
        [
            format!("{small} hold-deletes public.orders 26"),
            format!("{large} hold-deletes public.orders 3000")
        ]
    );
    assert!(shop.cluster.log().contains("which with the others in hold-window is more than 25"));
}

#[test]
fn rows_that_a_filter_drops_do_not_hide_a_later_hold() {
    let shop = Shop::start(&["hold-deletes=25", "hold-window=2s", "tables=orders"]);
    let mut xids = vec![];
    for (table, rows, pause) in
        [("sessions", 25, "1.5s"), ("orders", 20, "0.7s"), ("orders", 20, "0s")]
    {
        xids.push(shop.transaction(&delete(table, rows)).to_string());
        let later = shop.value(&format!("SELECT now() + '{pause}'"));
        shop.wait_until(&format!("SELECT now() > '{later}'"));
    }
    let listed = shop.column("SELECT unnest(xids) FROM walgate.alerts");
    assert!(
        shop.poll().is_none_or(|held| listed.contains(&held.to_string())),
        "{listed:?} of {xids:?}"
    );
}
