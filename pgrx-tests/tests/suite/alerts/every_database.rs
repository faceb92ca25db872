//! The limits of the physical slot, which holds back no catalog rows and needs no logical decoding.

use walgate_tests::{Cluster, Session};

use super::{TABLES, delete};

fn start(settings: &[(&str, &str)], limits: &str) -> (Cluster, Session) {
    let protected = [
        ("wal_level", "replica"),
        ("walgate.keep", "1 hour"),
        ("shared_preload_libraries", "walgate"),
    ];
    let cluster = Cluster::with(&[&protected, settings].concat());
    let db = cluster.connect();
    db.exec(TABLES);
    db.wait_until("SELECT count(*) = 1 FROM pg_replication_slots WHERE restart_lsn IS NOT NULL");
    db.exec("CHECKPOINT");
    db.exec(&format!("SELECT walgate.configure('walgate', {limits})"));
    (cluster, db)
}

fn alerts(db: &Session) -> Vec<String> {
    db.column("SELECT concat_ws(' ', xid, reason, relation, row_count) FROM walgate.alerts")
}

#[test]
fn each_database_is_judged_by_itself_and_all_are_listed() {
    let (cluster, db) = start(&[], "'hold-deletes', '10'");
    let other = cluster.create_database("other").connect();
    other.exec(TABLES);
    db.exec(
        "ALTER DATABASE other SET walgate.slot_options = '{\"walgate\": {\"hold-updates\": 5}}'",
    );
    let here = db.transaction(&delete("orders", 11));
    db.exec("UPDATE orders SET n = 1");
    let there = other.transaction(&delete("sessions", 12));
    let declared = other.transaction("UPDATE payments SET n = 1");
    let expected = [
        format!("{here} hold-deletes public.orders 11"),
        format!("{there} hold-deletes public.sessions 12"),
        format!("{declared} hold-updates public.payments 5000"),
    ];
    alerts(&other);
    assert_eq!(alerts(&db), expected);
    assert_eq!(alerts(&other), expected);
    assert_eq!(db.column("SELECT DISTINCT role FROM walgate.alerts"), ["postgres"]);
    assert_eq!(other.column("SELECT database FROM walgate.alerts"), ["postgres", "other", "other"]);
    let log = cluster.log();
    assert_eq!(log.matches("walgate alert").count(), 3);
    assert!(log.contains("\"public.sessions\" in database \"other\" (role \"postgres\""), "{log}");

    other.exec(&format!("SELECT walgate.approve('walgate', {there})"));
    assert_eq!(alerts(&db).len(), 2);
    drop(other);
    db.exec("SET walgate.allow_drop_database = on");
    db.exec("DROP DATABASE other WITH (FORCE)");
    assert_eq!(alerts(&db), expected[..1]);
}

#[test]
fn ddl_is_found_after_its_catalog_rows_are_vacuumed_away() {
    let (cluster, db) = start(&[], "'hold-updates', '9999'");
    let xids = [
        &(delete("payments", 11) + "DROP TABLE payments"),
        "TRUNCATE events",
        "ALTER TABLE orders ALTER n TYPE int USING 0",
        &delete("sessions", 11),
    ]
    .map(|sql| db.transaction(sql));
    cluster.psql("VACUUM FULL sessions; ALTER TABLE sessions RENAME TO visits; CHECKPOINT; VACUUM FULL pg_class; VACUUM");
    db.exec("SELECT walgate.configure('walgate', 'hold-deletes', '10', 'hold-truncates', 'on', 'hold-drops', 'on')");
    let deeds = [
        "drops public.payments 1",
        "truncates public.events 2",
        "drops public.orders 1",
        "deletes public.sessions 11",
    ];
    let expected =
        Vec::from_iter(xids.iter().zip(deeds).map(|(xid, deed)| format!("{xid} hold-{deed}")));
    assert_eq!(alerts(&db), expected);
    let truncated = format!(
        "SELECT relation FROM walgate.pending('walgate') WHERE truncated AND xid = '{}'",
        xids[1]
    );
    assert_eq!(db.column(&truncated), ["public.events_0", "public.events_1"]);
}

#[test]
fn a_rule_is_exact_or_catches_what_the_wal_leaves_out() {
    let rules = "orders: op = ''update'' AND old.id = 2000; sessions: new.n < 0; payments: op = ''truncate''";
    let (_cluster, db) = start(&[], &format!("'hold-where', '{rules}'"));
    let known = alerts(&db).len();
    for (sql, is_caught) in [
        // The first is only in its page's image.
        ("INSERT INTO sessions VALUES (0, 1)", false),
        ("INSERT INTO sessions VALUES (-1, 1); DELETE FROM orders WHERE id = 1", false),
        ("INSERT INTO sessions VALUES (-2, -1)", true),
        ("UPDATE sessions SET n = -1 WHERE id = 0", true),
        // A row that moves to another page is logged whole, but its old key is not.
        ("UPDATE orders SET id = -1 WHERE id = 2000", true),
        ("TRUNCATE payments", true),
    ] {
        let xid = db.transaction(sql);
        assert_eq!(
            alerts(&db)[known..].iter().any(|it| it.starts_with(&format!("{xid} "))),
            is_caught,
            "{sql}"
        );
    }
}

#[test]
fn ddl_whose_old_rows_are_lost_counts_as_a_drop() {
    let (cluster, db) = start(&[("full_page_writes", "off")], "'hold-updates', '9999'");
    let xid = db.transaction("DROP SCHEMA public CASCADE");
    db.exec("CREATE SCHEMA public; CREATE TABLE later AS SELECT 1");
    let later = db.transaction("DELETE FROM later");
    cluster.psql("VACUUM");
    db.exec("SELECT walgate.configure('walgate', 'hold-deletes', '0', 'hold-drops', 'on')");
    let found = alerts(&db);
    assert!(found.iter().any(|it| it.starts_with(&format!("{xid} hold-drops"))), "{found:?}");
    assert_eq!(found.last(), Some(&format!("{later} hold-deletes public.later 1")));
}

#[test]
fn a_rescue_with_no_slot_ends_the_alert_and_raises_none() {
    let (_cluster, db) = start(&[], "'hold-updates', '10'");
    db.exec("BEGIN; SELECT walgate.expect('planned'); UPDATE payments SET n = 1; COMMIT");
    let xid = db.transaction("UPDATE orders SET n = 1");
    db.exec(&format!("BEGIN; SELECT walgate.rescue({xid}); ROLLBACK"));
    assert_eq!(alerts(&db), [format!("{xid} hold-updates public.orders 5000")]);
    db.exec(&format!("SELECT walgate.rescue({xid})"));
    assert_eq!(alerts(&db), [""; 0]);
}

#[test]
fn a_database_without_the_extension_has_its_alert_logged_with_nobody_looking() {
    let (cluster, db) = start(&[], "'hold-truncates', 'on'");
    let other = cluster.create_database("other").connect();
    other.exec("CREATE TABLE t ()");
    let xid = other.transaction("TRUNCATE t");
    cluster.wait_for_log(&format!(
        "transaction {xid} exceeds hold-truncates: it truncated table \"public.t\" in database \"other\""
    ));
    let expected = [format!("{xid} hold-truncates public.t 1")];
    walgate_tests::wait_until("the alert", || alerts(&db) == expected);
}
