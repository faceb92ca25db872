//! docs/guides/migrations.md, run from the page's own text.

use super::pair::Pair;
use crate::runbook::blocks_of;

pub const PAGE: &str = include_str!("../../../../docs/guides/migrations.md");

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
fn a_rename_and_a_filled_column_run_at_the_same_point() {
    let pair = with_orders("ADD PRIMARY KEY (id)");
    let [migrate, check, follow, release] = blocks_of(PAGE, "Run it")[..] else {
        panic!("the page has changed")
    };
    pair.run(migrate);
    pair.shop.exec("INSERT INTO orders VALUES (3, 30, 'new')");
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
    let [add, fill, finish] = blocks_of(PAGE, "Send a new")[..] else {
        panic!("the page has changed")
    };
    pair.run(add);
    pair.run(fill);
    pair.shop.exec("INSERT INTO orders VALUES (3, 30)");
    pair.drain();
    pair.run(finish);
    assert_equal_with_no_error(&pair);
}
