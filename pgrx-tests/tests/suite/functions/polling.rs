//! `walgate.get_changes` and its kin.

use std::thread;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use walgate_tests::{Signal, option_arguments, patience, wait_until};

use super::{FORMATS, NOTHING, Shop, assert_report, insert};

#[test]
fn the_rows_are_those_of_the_servers_functions() {
    let shop = Shop::open();
    shop.create_format_slots();
    shop.exec("INSERT INTO t (note) SELECT 'é' || n FROM generate_series(1, 2000) n");
    shop.exec("SELECT pg_logical_emit_message(false, 'p', 'm'); UPDATE t SET id = 0 WHERE id = 1");
    shop.exec("SET work_mem = '64kB'");
    for (slot, options) in FORMATS {
        let arguments = option_arguments(options);
        let kind = if slot == "pgoutput" { "binary_changes" } else { "changes" };
        let expected = shop.rows(&format!(
            "SELECT * FROM pg_logical_slot_peek_{kind}('{slot}', NULL, NULL{arguments})"
        ));
        let ours =
            |verb| shop.rows(&format!("SELECT * FROM walgate.{verb}_{kind}('{slot}'{arguments})"));
        assert!(expected.len() > 1);
        assert!(ours("peek") == expected && ours("get") == expected, "{slot}");
        assert!(ours("get").is_empty(), "{slot}");
    }
}

#[test]
fn what_is_due_is_returned_and_the_rest_stays_in_the_slot() {
    let shop = Shop::open();
    shop.create_format_slots();
    shop.insert("due");
    let moment = format!("hold-after={}", shop.value("SELECT clock_timestamp()"));
    // The commit record then follows a page header.
    shop.transaction(&format!("{}; SELECT pg_switch_wal()", insert("later")));
    shop.exec("DELETE FROM t WHERE id = 1");
    shop.insert("last");
    for (slot, options) in FORMATS {
        let poll = |gate: &str| shop.poll(slot, &[options, &[gate]].concat());
        assert_eq!(poll("delay=1h"), NOTHING);
        assert_eq!(poll(&moment), ["due"]);
        assert_eq!(poll(&moment), NOTHING);
        assert_eq!(poll("hold-deletes=0"), ["later"]);
        assert_eq!(poll("hold-deletes=0"), NOTHING);
        assert_eq!(shop.show(slot, "active, held_xid"), "f|NULL");
        assert_eq!(poll("delay=0"), ["due", "last"]);
    }
}

#[test]
fn a_refused_call_consumes_nothing() {
    let shop = Shop::with_slot("s");
    shop.insert("a");
    let pgoutput = option_arguments(FORMATS[4].1);
    let refusal = shop.error(&format!("SELECT walgate.get_changes('s'{pgoutput})"));
    assert_report(&refusal, "0A000", "gives binary output");
    assert_report(&shop.error("SELECT walgate.get_changes('s', 'dealy', '1')"), "22023", "unknown");
    let reader = shop.read("s", &[]);
    assert_report(&shop.error("SELECT walgate.get_changes('s')"), "55006", "is active for PID");
    drop(reader);
    shop.wait_for_free_slot("s");
    assert_eq!(shop.poll("s", FORMATS[4].1), ["a"]);
}

#[test]
fn peek_works_on_a_slot_that_is_in_use() {
    let shop = Shop::with_slot("s");
    shop.insert("due");
    shop.configure("s", &["hold-deletes=0", "format=json"]);
    let xid = shop.transaction("DELETE FROM t");
    let skipped = shop.insert("skipped");
    let mut reader = shop.read("s", &[]);
    reader.expect_hold(&shop, &["due"], xid, "hold-deletes");
    let ops =
        "SELECT data::json->>'op' FROM walgate.peek_changes('s', 'include-transaction', 'off')";
    assert_eq!(shop.column(ops), ["insert"]);
    reader.expect_hold(&shop, &[], xid, "hold-deletes");

    shop.exec(&format!("SELECT walgate.skip('s', {skipped}), walgate.approve('s', {xid})"));
    assert_eq!(shop.column(ops), ["insert", "delete"]);
    reader.expect(&shop, &["due"]);
    assert_eq!((shop.times_logged("walgate holds"), shop.times_logged("walgate skipped")), (1, 1));
}

#[test]
fn a_record_that_is_only_partly_flushed_is_not_waited_for() {
    let shop = Shop::with(&[("wal_writer_delay", "10ms"), ("wal_writer_flush_after", "0")]);
    shop.create_slot("s");
    shop.insert("a");
    // The WAL writer flushes whole pages, and nothing asks for the end of this message.
    let writer = shop.cluster.connect();
    let end = writer.value("BEGIN; SELECT pg_logical_emit_message(true, 'p', repeat('x', 50000))");
    shop.wait_until(&format!("SELECT '{end}'::pg_lsn - pg_current_wal_flush_lsn() < 40000"));
    // With the WAL writer stopped, a wait would have no end.
    let wal_writer =
        shop.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'");
    let wal_writer = Pid::from_raw(wal_writer.parse().unwrap());
    kill(wal_writer, Signal::SIGSTOP).unwrap();
    shop.exec(&format!("SET statement_timeout = {}", patience().as_millis()));
    let polled = shop.try_rows("SELECT xid FROM walgate.get_changes('s')");
    kill(wal_writer, Signal::SIGCONT).unwrap();
    assert_eq!(polled.unwrap().len(), 3);
    writer.exec("COMMIT");
    assert_eq!(
        shop.value("SELECT count(*) FROM walgate.get_changes('s') WHERE length(data) > 50000"),
        "1"
    );
}

#[test]
fn a_polling_loop_gets_every_transaction_exactly_once_under_concurrent_writers() {
    const WRITERS: usize = 3;
    const TRANSACTIONS: usize = 80;
    let shop = Shop::open();
    shop.create_format_slots();
    shop.create_slot_with("oracle", "test_decoding");
    shop.for_every_slot("configure(slot_name, 'delay', '30ms', 'hold-deletes', '5')");
    let mut received = vec![vec![]; FORMATS.len()];
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            let db = shop.cluster.connect();
            scope.spawn(move || {
                for number in 0..TRANSACTIONS {
                    let mark = |part| insert(&format!("{writer}.{number}{part}"));
                    db.exec(&format!("BEGIN; {}; ROLLBACK", mark("x")));
                    db.transaction(&format!(
                        "{}; SELECT pg_sleep(0.005); {}",
                        mark("a"),
                        mark("b")
                    ));
                    if number % 20 == 0 {
                        // Lets the slots' restart positions move.
                        db.exec("CHECKPOINT");
                    }
                }
            });
        }
        wait_until("every transaction", || {
            for ((slot, options), received) in FORMATS.iter().zip(&mut received) {
                received.extend(shop.poll(slot, options));
            }
            received.iter().all(|received| received.len() >= 2 * WRITERS * TRANSACTIONS)
        });
    });
    let oracle = super::marks(shop.get("oracle", &[]).concat().as_bytes());
    for ((slot, options), received) in FORMATS.iter().zip(received) {
        assert_eq!(received, oracle, "{slot}");
        assert_eq!(shop.poll(slot, options), NOTHING);
    }
}
