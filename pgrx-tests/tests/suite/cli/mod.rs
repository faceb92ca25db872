//! The `walgate` command, against real servers, with pipes and in a terminal.

mod connecting;
mod log;
mod manual;
mod rescue;
mod scenarios;
mod status;
mod terminal;
mod times;

use walgate_tests::{Cluster, Session};

const SHOP: &str = "
    CREATE EXTENSION walgate; CREATE ROLE app LOGIN SUPERUSER;
    CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE, name text);
    CREATE TABLE orders (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE, total numeric);
    INSERT INTO users SELECT n, format('user%s@example.com', n), 'name ' || n FROM generate_series(1, 200) n;
    INSERT INTO orders SELECT n, n, n * 1.25 FROM generate_series(1, 100) n";

/// A protected server that records large statements.
fn shop() -> (Cluster, Session) {
    let cluster = Cluster::with(&[
        ("shared_preload_libraries", "walgate"),
        ("walgate.keep", "1 hour"),
        ("walgate.record_authors", "50"),
    ]);
    let db = cluster.connect();
    db.exec(SHOP);
    db.wait_until("SELECT bool_and(protected) FROM walgate.protection");
    (cluster, db)
}

/// Runs the statement for each `i` in a transaction of its own, as the role `app`.
fn job(cluster: &Cluster, application: &str, range: &str, statement: &str) {
    let app = cluster.as_user("app").connect();
    app.exec(&format!("SET application_name = {application}"));
    app.exec(&format!("DO $$ BEGIN FOR i IN {range} LOOP {statement}; COMMIT; END LOOP; END $$"));
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
