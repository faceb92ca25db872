//! Path 3, for the accidents that reuse keys or drop something.

use walgate_tests::wait_until;

use super::{Night, blocks, blocks_of};

const OPERATIONS: &str = include_str!("../../../../docs/operations.md");
const ADVANCE: usize = 0;
const CHECK: usize = 1;
const ROWS: usize = 2;
const TABLE: usize = 3;
const COLUMN: usize = 4;
const CARRY_ON: usize = 5;

impl Night {
    fn step(&self, nth: usize) -> Result<String, String> {
        self.try_run(blocks("Path 3")[nth])
    }

    fn stop_before_the_accident(&self) {
        self.pause_and_find();
        self.step(ADVANCE).unwrap();
        let next = format!("{}|", self.accident);
        wait_until("the replica", || self.step(CHECK).unwrap().starts_with(&next));
    }

    fn move_sequences_forward(&self) {
        self.cluster.psql(blocks_of(OPERATIONS, "Move the sequences")[0].1);
    }

    #[track_caller]
    fn ends_with(&self, query: &str, expected: &str) {
        self.step(CARRY_ON).unwrap();
        self.primary.exec("SELECT walgate.reset('delayed', 'delay')");
        self.subscription.catch_up();
        assert_eq!([self.primary.value(query), self.replica.value(query)], [expected; 2]);
    }
}

#[test]
fn a_new_row_with_an_old_key_never_gets_the_old_rows_children() {
    let night = Night::begin(false, "TRUNCATE customers, orders RESTART IDENTITY");
    night.primary.exec("DELETE FROM orders; INSERT INTO customers (name) VALUES ('new')");
    night.stop_before_the_accident();
    assert!(night.step(ROWS).unwrap_err().contains("customers_pkey"));
    assert_eq!(night.primary.value("SELECT count(*) FROM orders"), "0");

    night.primary.exec("UPDATE customers SET id = 7");
    night.step(ROWS).unwrap();
    night.move_sequences_forward();
    night.primary.exec("INSERT INTO customers (name) VALUES ('next')");
    night.order();
    night.ends_with(
        "SELECT string_agg(id || name || (SELECT count(*) FROM orders WHERE customer = c.id), ' ' ORDER BY id) FROM customers c",
        "1old500 7new0 8next0",
    );
}

#[test]
fn a_dropped_table_and_column_come_back() {
    let night = Night::begin(false, "DROP TABLE refunds; ALTER TABLE orders DROP total");
    night.stop_before_the_accident();
    night.step(TABLE).unwrap();
    night.step(COLUMN).unwrap();
    night.move_sequences_forward();
    night.primary.exec("INSERT INTO refunds DEFAULT VALUES");
    night.ends_with(
        "SELECT sum(total) || ' ' || (SELECT sum(id) FROM refunds) FROM orders",
        "125258 3",
    );
}
