//! `hold-where`, at the gate and in `alerts`.

use super::{Feed, assert_has};

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY, vip bool, n int); ALTER TABLE a REPLICA IDENTITY FULL;
    CREATE TABLE b (LIKE a INCLUDING ALL); CREATE PUBLICATION everything FOR ALL TABLES;
    INSERT INTO a VALUES (1, true, 1), (2, false, 1), (3, NULL, 1), (4, true, 1); INSERT INTO b TABLE a";

#[test]
fn it_holds_what_is_true_or_undecided_in_every_format() {
    let feed = Feed::start(
        TABLES,
        &[
            "hold-where=a, b: old.vip AND op = 'DELETE'; a: new.n < 0; b: op = ANY ('{Update}') AND old.id <> new.id; b: CASE op WHEN ' Truncate' THEN true END",
        ],
    );
    let db = &feed.db;
    db.exec("SELECT walgate.reset('s', 'format')");
    let formats = [
        "'format', 'text'",
        "'format', 'json', 'exclude-columns', 'a.vip'",
        "'format-version', '2'",
        "'proto_version', '1', 'publication_names', 'everything'",
    ];
    for (sql, is_held) in [
        ("DELETE FROM a WHERE id IN (2, 3); UPDATE a SET n = 2; UPDATE b SET n = -1", false),
        ("DELETE FROM a WHERE id = 1", true),
        ("DELETE FROM b WHERE id = 2", false),
        ("DELETE FROM b WHERE id = 4", true),
        ("UPDATE b SET id = 9 WHERE id = 1", true),
        ("INSERT INTO a VALUES (7, true, -1)", true),
        ("COPY a FROM PROGRAM 'echo 8,t,-1' (FORMAT csv)", true),
        ("SAVEPOINT s; DELETE FROM a; ROLLBACK TO s; INSERT INTO a VALUES (5)", false),
        ("DELETE FROM a WHERE id = 4; SELECT walgate.expect('planned')", false),
        ("TRUNCATE a", false),
        ("TRUNCATE b", true),
    ] {
        let xid = db.transaction(sql);
        let alerts = db.column("SELECT xid FROM walgate.alerts WHERE reason = 'hold-where'");
        assert_eq!(alerts, Vec::from_iter(is_held.then(|| xid.to_string())), "{sql}");
        for format in
            formats.iter().filter(|it| !(sql.starts_with("TRUNCATE") && it.contains("version")))
        {
            let count = db
                .value(&format!("SELECT count(*) FROM walgate.peek_binary_changes('s', {format})"));
            assert_eq!(count == "0", is_held, "{sql} in {format}");
        }
        if is_held {
            let mut stream = feed.cluster.stream("s", &[]);
            db.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots WHERE active"));
            db.exec(&format!("SELECT walgate.approve('s', {xid})"));
            stream.data_through("COMMIT");
        }
        db.wait_for_free_slot("s");
        assert!(!feed.read("s", &[]).is_empty());
    }
}

#[test]
fn a_failure_is_an_alert_and_an_approval_gets_past_it() {
    let feed = Feed::start(TABLES, &["hold-where=a: 1 / new.n = 5"]);
    let xid = feed.db.transaction("UPDATE a SET n = 0");
    assert_eq!(feed.db.value("SELECT xid FROM walgate.alerts"), xid.to_string());
    assert_has(
        &feed.failure(),
        &["division by zero", &format!("transaction {xid}"), "walgate.approve"],
    );
    assert_eq!(feed.changes(&format!("SELECT walgate.approve('s', {xid})")).len(), 4);
}

#[test]
fn a_rule_that_is_stored_while_a_transaction_waits_is_not_passed() {
    let feed = Feed::start(TABLES, &["hold-deletes=100", "delay=1h"]);
    let xid = feed.db.transaction("INSERT INTO a VALUES (9, true, -1)");
    let _reader = feed.cluster.stream("s", &[]);
    feed.db.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots"));
    feed.configure(&["hold-where=a: new.n < 0", "delay=0"]);
    feed.db.wait_until("SELECT held_reason = 'hold-where' FROM walgate.slots");
}

#[test]
fn neither_a_mask_nor_a_later_migration_hides_a_change() {
    let feed = Feed::start(
        TABLES,
        &["hold-where=a: old.n <> new.n", "replace=a.n: NULL", "changed-columns"],
    );
    let xid = feed.db.transaction("UPDATE a SET n = 2; INSERT INTO b VALUES (9)");
    feed.db.exec("ALTER TABLE a RENAME n TO was; ALTER TABLE a ADD n int");
    assert_eq!(feed.db.value("SELECT xid FROM walgate.alerts"), xid.to_string());
    assert_eq!(feed.db.value("SELECT count(*) FROM walgate.peek_changes('s')"), "0");
    let _reader = feed.cluster.stream("s", &[]);
    feed.db.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots WHERE active"));
}

#[test]
fn a_drop_is_not_a_change_of_rows() {
    let feed = Feed::start(TABLES, &["hold-where=a: true", "format=text"]);
    feed.db.exec("ALTER TABLE a DROP n");
    assert_eq!(feed.read("s", &[]).len(), 2);
}
