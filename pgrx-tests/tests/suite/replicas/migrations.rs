//! The migrations of docs/delayed-replica.md, run from the page's own text.

use super::pair::{PAGE, Pair};
use crate::runbook::blocks_of;

/// The replica has one order, and another is on its way.
fn with_orders(identity: &str) -> Pair {
    let pair = Pair::start(
        &format!("CREATE TABLE orders (id int, total int); ALTER TABLE orders {identity}"),
        "FOR TABLE orders",
    );
    pair.shop.exec("INSERT INTO orders VALUES (1, 10)");
    pair.drain();
    pair.shop.exec("SELECT walgate.configure('delayed', 'delay', '1 hour', 'hold-updates', '0', 'hold-drops', 'on')");
    pair.shop.exec("INSERT INTO orders VALUES (2, 20)");
    pair
}

#[track_caller]
fn assert_equal_with_no_error(pair: &Pair) {
    pair.drain();
    let rows = "SELECT * FROM orders ORDER BY id";
    assert_eq!(pair.shop.connect().rows(rows), pair.replica.connect().rows(rows));
    assert_eq!(pair.replica.value("SELECT count(*) FROM orders"), "3");
    assert!(!pair.shop.log().contains("ERROR"), "{}", pair.shop.log());
}

#[test]
fn a_rename_runs_at_the_same_point() {
    let pair = with_orders("ADD PRIMARY KEY (id)");
    let [migrate, check, follow, release] = blocks_of(PAGE, "Run it")[..] else {
        panic!("the page has changed")
    };
    pair.run(migrate);
    pair.shop.exec("INSERT INTO orders VALUES (3, 30)");
    assert_eq!(pair.run(check), "f\n");
    pair.delay("0");
    pair.run_until_true(check);
    pair.run(follow);
    pair.run(release);
    assert_equal_with_no_error(&pair);
}

#[test]
fn a_computed_default_gives_both_servers_the_same_values() {
    let pair = with_orders("REPLICA IDENTITY FULL");
    let add = "ALTER TABLE orders ADD created timestamptz";
    let finish = "ALTER TABLE orders ALTER created SET DEFAULT now(), ALTER created SET NOT NULL";
    pair.replica.exec(add);
    pair.shop.exec(&format!(
        "SELECT walgate.expect('filling'); {add}; UPDATE orders SET created = now(); {finish}"
    ));
    pair.shop.exec("INSERT INTO orders VALUES (3, 30)");
    pair.drain();
    pair.replica.exec(finish);
    assert_equal_with_no_error(&pair);
}
