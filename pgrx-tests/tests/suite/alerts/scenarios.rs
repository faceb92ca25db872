//! Three nights on call, each with a real subscriber.

use walgate_tests::{Database, Options, Subscription};

use super::{Shop, delete};
use crate::replicas::wait_for_rows;

const COUNT: &str = "SELECT count(*) FROM orders";

fn start(options: Options) -> (Shop, Database, Subscription) {
    let shop = Shop::with(
        &[("session_preload_libraries", "walgate"), ("walgate.record_authors", "100")],
        &[],
    );
    let replica = shop.cluster.create_database("replica");
    replica.exec("CREATE TABLE orders (id int PRIMARY KEY, n int)");
    shop.exec("CREATE PUBLICATION p FOR TABLE orders");
    shop.poll();
    let subscription = replica.subscribe(
        "sub",
        &shop.cluster,
        "p",
        "create_slot = false, slot_name = s, synchronous_commit = local",
    );
    subscription.catch_up();
    shop.exec("CHECKPOINT");
    shop.configure(options);
    (shop, replica, subscription)
}

#[test]
fn a_wrong_delete_behind_an_hours_delay_is_reported_attributed_and_rescued() {
    let (shop, replica, subscription) = start(&["delay=1h", "hold-deletes=1000"]);
    shop.exec("UPDATE orders SET n = 1 WHERE id = 1");
    shop.cluster.exec("SET application_name = 'cleanup'; DELETE FROM orders");
    shop.cluster.wait_for_log(
        r#"(role "postgres", application "cleanup", client local, statement "DELETE FROM orders")"#,
    );

    let log = shop.cluster.log();
    let command = log.split("To undo it: ").nth(1).unwrap().split_once(';').unwrap().0;
    shop.exec(command);
    assert_eq!(shop.alerts(), [""; 0]);
    shop.exec("SELECT walgate.reset('s', 'delay')");
    subscription.catch_up();
    assert_eq!(replica.value("SELECT count(*) + sum(n) FROM orders"), "5001");
}

#[test]
fn a_batch_job_is_stopped_at_the_windows_limit() {
    let (shop, replica, subscription) = start(&["hold-deletes=1000", "hold-window=10min"]);
    (0..10).for_each(|_| shop.exec(&delete("orders", 500)));
    wait_for_rows(&replica, COUNT, "4000");
    shop.wait_until("SELECT held_reason = 'hold-deletes' FROM walgate.slots");
    assert_eq!(
        shop.rows("SELECT row_count, cardinality(xids) FROM walgate.alerts"),
        [["4000", "8"]]
    );
    assert_eq!((replica.value(COUNT), shop.warnings_logged()), ("4000".into(), 1));

    shop.exec("SELECT walgate.approve(slot_name, xids) FROM walgate.alerts");
    subscription.catch_up();
    assert_eq!(replica.value(COUNT), "0");
}

#[test]
fn a_purge_that_calls_expect_flows_through_with_no_alert() {
    let (shop, replica, subscription) = start(&["hold-deletes=10", "hold-window=10min"]);
    shop.exec(&format!("SELECT walgate.expect('the nightly purge'); {}", delete("orders", 3000)));
    shop.exec(&delete("orders", 10));
    subscription.catch_up();
    assert_eq!(
        (replica.value(COUNT), shop.alerts(), shop.warnings_logged()),
        ("1990".into(), vec![], 0)
    );
}
