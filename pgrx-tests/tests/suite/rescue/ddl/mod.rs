//! `rescue` takes back DDL that has dropped or converted something. The oracle is `pg_dump`.

mod later;
mod refusals;
mod restores;
mod sessions;

use walgate_tests::{Cluster, Report};

use super::protected_scene;
use crate::undo::Scene;

const SHOP: &str = "
    CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE DOMAIN price AS numeric(8, 2) CONSTRAINT positive CHECK (VALUE > 0);
    CREATE TYPE spot AS (x int, y int);
    CREATE TABLE users (id serial PRIMARY KEY, email varchar(20) UNIQUE NOT NULL, mood mood, home spot, bio text);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int CONSTRAINT buyer REFERENCES users, total price,
                         items int CONSTRAINT few CHECK (items < 10));
    CREATE INDEX by_user ON orders (user_id);
    CREATE TABLE events (day int, what text) PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF events FOR VALUES FROM (0) TO (10);
    CREATE TABLE rest PARTITION OF events DEFAULT;
    CREATE INDEX ON events (day);
    CREATE VIEW spenders AS SELECT email, sum(total) FROM users JOIN orders ON user_id = users.id GROUP BY email;
    CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE TRIGGER kept BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION keep();
    COMMENT ON COLUMN users.bio IS 'free text';
    GRANT SELECT ON users, spenders TO pg_monitor;
    INSERT INTO users (email, mood, home, bio)
    SELECT 'user' || n, 'glad', ROW(n, n)::spot, (SELECT string_agg(md5(n || '.' || i), '') FROM generate_series(1, 150) i)
    FROM generate_series(1, 3) n;
    INSERT INTO orders VALUES (1, 1, 9.99, 1), (2, 2, 0.25, 2), (3, 2, 100, 3);
    INSERT INTO events VALUES (1, 'opened'), (50, 'closed');
    ANALYZE users, orders";

const AMCHECK: &str = "
    SELECT checks.bt_index_check(indexrelid, true) FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid
    WHERE relkind = 'i' AND indisvalid AND relpersistence <> 't' AND indrelid >= 16384";

fn shop() -> (Cluster, Scene) {
    let (cluster, scene) = protected_scene(SHOP);
    scene.db.exec("CREATE SCHEMA checks; CREATE EXTENSION amcheck SCHEMA checks");
    (cluster, scene)
}

fn call(xids: &[u32], on_conflict: &str) -> String {
    format!("SELECT * FROM walgate.rescue(ARRAY{xids:?}, '{on_conflict}')")
}

impl Scene {
    /// Returns the rescue's own transaction.
    #[track_caller]
    fn take_back(&self, xids: &[u32], on_conflict: &str) -> u32 {
        let rescue = self.db.transaction(&call(xids, on_conflict));
        self.db.exec(AMCHECK);
        rescue
    }

    /// Checks that nothing has changed.
    #[track_caller]
    fn ddl_refusal(&self, xids: &[u32], on_conflict: &str) -> Report {
        let (before, error) = (self.dumped(), self.db.error(&call(xids, on_conflict)));
        self.assert_dump(&before, &error.message);
        error
    }

    #[track_caller]
    fn assert_dump(&self, expected: &[String], case: &str) {
        let found = self.dumped();
        let only_in = |a: &[String], b: &[String]| {
            Vec::from_iter(a.iter().filter(|it| !b.contains(it)).map(|it| format!("{it:.150}")))
        };
        assert!(
            found == expected,
            "{case}\nmissing {:#?}\nextra {:#?}",
            only_in(expected, &found),
            only_in(&found, expected)
        );
    }

    /// Runs each as a transaction.
    fn transactions(&self, all: &[&str]) -> Vec<u32> {
        all.iter().map(|sql| self.db.transaction(sql)).collect()
    }
}
