//! Functions that run beside a reader, beside each other, and while their slot comes and goes.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;

use super::{Shop, assert_report, configure};

#[test]
fn a_call_that_waited_for_a_dropped_slot_does_not_reach_its_successor() {
    let shop = Shop::with_slot("s");
    let folder = File::open(shop.cluster.data_dir().join("pg_replslot/s")).unwrap();
    folder.lock().unwrap();
    let late = shop.cluster.connect();
    let pid = late.pid();
    thread::scope(|threads| {
        let call = threads.spawn(|| late.error(&configure("s", &["only-local"])));
        shop.wait_until(&format!(
            "SELECT wait_event_type = 'Extension' FROM pg_stat_activity WHERE pid = {pid}"
        ));
        shop.drop_slot("s");
        shop.create_slot("s");
        shop.exec("SELECT walgate.pause('s')");
        drop(folder);
        assert_report(&call.join().unwrap(), "42704", "was dropped");
    });
    assert_eq!(shop.show("s", "paused, options"), "t|{}");
}

#[test]
fn several_peeks_at_once_all_work() {
    let shop = Shop::with_slot("s");
    shop.insert("a");
    let has_failed = AtomicBool::new(false);
    thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| {
                let db = shop.cluster.connect();
                for _ in (0..400).take_while(|_| !has_failed.load(SeqCst)) {
                    let rows = db.try_rows("SELECT * FROM walgate.peek_changes('s')");
                    has_failed.fetch_or(rows.is_err(), SeqCst);
                    assert_eq!(rows.unwrap().len(), 3);
                }
            });
        }
    });
}

#[test]
fn changing_an_option_that_a_running_reader_has_fixed_says_how_to_reconnect() {
    let shop = Shop::with_slot("s");
    let hint = |call: &str| {
        shop.exec(call);
        let mut notices = shop.notices();
        notices.retain(|notice| notice.message.contains("reconnects"));
        notices.pop()
    };
    assert_eq!(hint(&configure("s", &["tables=t"])), None);
    let _reader = shop.read("s", &[]);
    assert_eq!(hint(&configure("s", &["tables=t", "delay=1s"])), None);
    let notice = hint(&configure("s", &["only-local"])).unwrap();
    assert!(notice.message.contains("\"only-local\""), "{notice:?}");
    assert!(hint("SELECT walgate.reset('s', 'tables')").is_some());
    assert!(hint("SELECT walgate.reset('s')").is_some());
    shop.exec(&notice.hint[notice.hint.find("SELECT").unwrap()..]);
    shop.wait_for_free_slot("s");
}

/// A slot becomes consistent in steps, each of which waits for the transactions that were open.
#[test]
fn a_slot_is_created_whatever_is_rolled_back_meanwhile() {
    let shop = Shop::open();
    let [first, second, creator] = [(); 3].map(|()| shop.cluster.connect());
    let begin = "BEGIN; SELECT pg_current_xact_id()::xid";
    let wait_behind = |xid: String| {
        shop.wait_until(&format!(
            "SELECT count(*) = 1 FROM pg_locks WHERE transactionid = '{xid}' AND NOT granted"
        ));
    };
    let first_xid = first.value(begin);
    thread::scope(|threads| {
        threads.spawn(|| creator.create_two_phase_slot("s", "walgate"));
        wait_behind(first_xid);
        let second_xid = second.value(begin);
        first.exec("COMMIT");
        wait_behind(second_xid);
        let rows = "INSERT INTO t (note) SELECT repeat('x', 100) FROM generate_series(1, 2000)";
        shop.exec(&format!("BEGIN; {rows}; PREPARE TRANSACTION 'p'"));
        shop.exec("ROLLBACK PREPARED 'p'");
        shop.exec(&format!("BEGIN; {rows}; SAVEPOINT a; {rows}; ROLLBACK"));
        second.exec("COMMIT");
    });
    shop.insert("a");
    assert_eq!(shop.poll("s", &[]), ["a"]);
}
