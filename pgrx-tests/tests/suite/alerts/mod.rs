//! Limits for single tables, windows and `expect`; the look-ahead, its views, and who did it.

mod authors;
mod every_database;
mod generated;
mod limits;
mod lookahead;
mod metrics;
mod property;
mod scenarios;
mod windows;

use std::ops::Deref;

use walgate_tests::{Cluster, Options, Session, option_arguments};

const TABLES: &str = "
    CREATE EXTENSION walgate;
    CREATE TABLE orders (id int PRIMARY KEY, n int); CREATE TABLE sessions (LIKE orders); CREATE TABLE payments (LIKE orders);
    CREATE TABLE events (LIKE orders) PARTITION BY HASH (id);
    CREATE TABLE events_0 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO orders SELECT generate_series(1, 5000), 0;
    INSERT INTO sessions TABLE orders; INSERT INTO payments TABLE orders; INSERT INTO events TABLE orders";

/// A cluster with [`TABLES`] and the slot `s`.
struct Shop {
    db: Session,
    cluster: Cluster,
}

impl Deref for Shop {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.db
    }
}

/// SQL that deletes so many rows.
fn delete(table: &str, rows: u32) -> String {
    format!("DELETE FROM {table} WHERE id IN (SELECT id FROM {table} ORDER BY id LIMIT {rows});")
}

impl Shop {
    fn with(settings: &[(&str, &str)], options: Options) -> Self {
        let cluster = Cluster::with(settings);
        let shop = Self { db: cluster.connect(), cluster };
        shop.exec(TABLES);
        shop.create_slot("s");
        shop.configure(options);
        shop
    }

    fn start(options: Options) -> Self {
        Self::with(&[], options)
    }

    #[track_caller]
    fn configure(&self, options: Options) {
        self.exec(&format!("SELECT walgate.configure('s'{})", option_arguments(options)));
    }

    /// Consumes what is due, and returns the transaction at which the gate stopped.
    fn poll(&self) -> Option<u32> {
        self.exec("SELECT count(*) FROM walgate.get_changes('s')");
        self.column("SELECT xid FROM walgate.pending('s') LIMIT 1")
            .pop()
            .map(|xid| xid.parse().unwrap())
    }

    /// Each as `xid reason relation row_count`.
    fn alerts(&self) -> Vec<String> {
        self.column("SELECT concat_ws(' ', xid, reason, relation, row_count) FROM walgate.alerts")
    }

    fn decide(&self, function: &str, xid: impl std::fmt::Display) {
        self.exec(&format!("SELECT walgate.{function}('s', {xid})"));
    }

    fn warnings_logged(&self) -> usize {
        self.cluster.log().matches("WARNING:  walgate alert").count()
    }

    fn reconnect(&mut self) {
        self.db = self.cluster.connect();
    }
}
