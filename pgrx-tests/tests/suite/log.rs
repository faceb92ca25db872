//! `walgate.log`.

use walgate_tests::{Cluster, Session};

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t SELECT generate_series(1, 9);
    CREATE TABLE p (id int) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)";
const REPLICA: (&str, &str) = ("wal_level", "replica");

fn start(settings: &[(&str, &str)]) -> (Cluster, Session) {
    let cluster = Cluster::with(settings);
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate");
    db.exec(TABLES);
    (cluster, db)
}

/// One transaction's rows, each as its relation, its counts unless those are 0, and its DDL.
fn summary(db: &Session, xid: u32) -> String {
    db.value(&format!(
        "SELECT coalesce(string_agg(concat_ws(' ', coalesce(replace(relation, 'public.', ''), '?'),
                nullif(concat_ws('/', inserts, updates, deletes), '0/0/0'), ddl), ', '), '')
         FROM walgate.log() WHERE xid = '{xid}'"
    ))
}

#[test]
fn each_object_is_listed_with_what_was_done_to_it_whatever_came_later() {
    let cases = [
        (
            "INSERT INTO p VALUES (1); UPDATE t SET n = 1 WHERE id < 3; DELETE FROM t WHERE id > 6",
            "p1 1/0/0, t 0/2/3",
        ),
        (
            "SAVEPOINT s; DELETE FROM t; DROP TABLE p; ROLLBACK TO s; INSERT INTO t VALUES (1), (7) ON CONFLICT DO NOTHING",
            "t 1/0/0",
        ),
        (
            "UPDATE t SET body = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) n) WHERE id = 1",
            "t 0/1/0",
        ),
        (
            "CREATE TABLE u (id int PRIMARY KEY, note text DEFAULT ''); INSERT INTO u VALUES (1)",
            "u 1/0/0 create",
        ),
        ("ALTER TABLE t ADD c int", "t alter"),
        ("ALTER TABLE t ALTER c TYPE bigint", "t rewrite"),
        ("CLUSTER t USING t_pkey", "t rewrite"),
        ("ALTER TABLE t DROP c", "t drop column"),
        ("TRUNCATE u, p; INSERT INTO u VALUES (2)", "u 1/0/0 truncate, p1 truncate"),
        ("ALTER TABLE u RENAME TO \"U\"", "u alter"),
        ("DROP TABLE \"U\"", "\"U\" drop"),
        ("CREATE INDEX i ON t (n)", "i create"),
        ("REINDEX INDEX i", "i rewrite"),
        ("DROP INDEX i", "i drop"),
        (
            "CREATE SCHEMA app; CREATE SEQUENCE app.s; CREATE VIEW app.v AS SELECT 1 a",
            "schema app create, app.s create, app.v create",
        ),
        (
            "CREATE OR REPLACE VIEW app.v AS SELECT 2 a; ALTER SEQUENCE app.s OWNER TO pg_monitor",
            "app.v alter, app.s alter",
        ),
        (
            "CREATE TYPE app.mood AS ENUM ('sad'); CREATE TYPE pair AS (a int, b int)",
            "type app.mood create, type pair create",
        ),
        (
            "ALTER TYPE app.mood ADD VALUE 'glad'; ALTER TYPE pair DROP ATTRIBUTE b",
            "type app.mood alter, type pair drop column",
        ),
        (
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN END'",
            "function f create",
        ),
        ("CREATE TRIGGER g AFTER TRUNCATE ON t EXECUTE FUNCTION f()", "t alter"),
        ("DROP FUNCTION f CASCADE", "t alter, function f drop"),
        (
            "DROP VIEW app.v; DROP SEQUENCE app.s; DROP SCHEMA app CASCADE",
            "app.v drop, app.s drop, type app.mood drop, schema app drop",
        ),
        ("CREATE MATERIALIZED VIEW m AS SELECT 1 WITH NO DATA", "m create"),
        ("REFRESH MATERIALIZED VIEW m", "m rewrite"),
        ("CREATE EXTENSION citext", "extension citext create"),
        ("CREATE TEMP TABLE x (id serial PRIMARY KEY, note text); DROP TABLE x; ANALYZE t", ""),
    ];
    for level in ["replica", "logical"] {
        let (cluster, db) = start(&[("wal_level", level)]);
        let xids = cases.map(|(sql, _)| db.transaction(sql));
        let foreign = cluster.create_database("other").connect().transaction(TABLES);
        cluster.psql(
            "CHECKPOINT; VACUUM FULL pg_proc, pg_class, pg_namespace, t; DROP TABLE t, p; VACUUM",
        );
        let found =
            Vec::from_iter(cases.iter().zip(xids).map(|((sql, _), xid)| (*sql, summary(&db, xid))));
        let wrong =
            Vec::from_iter(found.iter().zip(cases).filter(|(found, case)| found.1 != case.1));
        assert!(wrong.is_empty(), "at {level}: {wrong:#?}");
        assert_eq!(summary(&db, foreign), "");
    }
}

#[test]
fn only_commits_between_the_times_are_listed_and_each_whole() {
    let (cluster, db) = start(&[REPLICA]);
    let (slow, open) = (cluster.connect(), cluster.connect());
    db.exec("DELETE FROM t WHERE id = 1");
    let first =
        slow.value("BEGIN; DELETE FROM t WHERE id IN (2, 3); SELECT pg_current_xact_id()::xid");
    open.exec("BEGIN; DELETE FROM t WHERE id = 4; PREPARE TRANSACTION 'p'; BEGIN; DELETE FROM t WHERE id = 5");
    db.exec("SELECT pg_switch_wal(); CHECKPOINT");
    let since = db.value("SELECT clock_timestamp()");
    slow.exec("DELETE FROM t WHERE id = 6; COMMIT");
    let second = db.transaction("DELETE FROM t WHERE id = 7");
    let until = db.value(&format!("SELECT commit_time FROM walgate.log() WHERE xid = '{second}'"));
    db.exec("COMMIT PREPARED 'p'");
    let rows = |times: &str| {
        db.column(&format!("SELECT concat(xid, ' ', deletes) FROM walgate.log({times})"))
    };
    assert_eq!(
        rows(&format!("'{since}', '{until}'")),
        [format!("{first} 3"), format!("{second} 1")]
    );
    assert_eq!(rows(&format!("'{until}', '{until}'")), [format!("{second} 1")]);
    assert_eq!(rows(&format!("'{since}'")).len(), 3);
    assert_eq!(rows(&format!("'{until}', '{since}'")), [""; 0]);
    assert_eq!(rows("'infinity'"), [""; 0]);
}

#[test]
fn it_says_how_far_a_short_wal_reaches() {
    let (cluster, db) = start(&[REPLICA, ("min_wal_size", "32MB"), ("wal_recycle", "off")]);
    let gone = db.transaction("DELETE FROM t WHERE id = 1");
    let moment = db.value("SELECT clock_timestamp() - interval '1 s'");
    cluster.psql("SELECT pg_switch_wal(); CHECKPOINT; INSERT INTO p VALUES (1); SELECT pg_switch_wal(); CHECKPOINT");
    let xid = db.transaction("DELETE FROM t; DROP TABLE t");
    db.notices();
    assert_eq!(summary(&db, xid), "t 0/0/8 drop");
    assert!(db.notices()[0].message.contains("It reaches back to"));
    assert_eq!(summary(&db, gone), "");
    let error = db.error(&format!("SELECT walgate.log('{moment}')"));
    assert!(
        error.detail.contains("It reaches back to") && error.hint.contains("walgate.keep"),
        "{error:?}"
    );
}

#[test]
fn it_lists_what_it_can_where_the_catalogs_past_is_lost() {
    let cluster = Cluster::with(&[REPLICA, ("full_page_writes", "off"), ("wal_recycle", "off")]);
    let db = cluster.connect();
    db.exec(TABLES);
    cluster.psql("CREATE EXTENSION walgate; SELECT pg_switch_wal(); CHECKPOINT");
    let deleted = db.transaction("DELETE FROM t");
    let dropped = db.transaction("DROP TABLE t");
    let inserted = db.transaction("INSERT INTO p VALUES (1)");
    cluster.psql("VACUUM");
    assert_eq!([deleted, inserted].map(|xid| summary(&db, xid)), ["? 0/0/9", "p1 1/0/0"]);
    assert!(summary(&db, dropped).starts_with("? drop"));
    let notice = format!("only a part of the DDL of these transactions: {dropped}");
    assert!(db.notices().iter().any(|it| it.message.ends_with(&notice)));
}

#[test]
fn it_names_authors_and_undos() {
    let (_cluster, db) = start(&[
        REPLICA,
        ("shared_preload_libraries", "walgate"),
        ("walgate.keep", "1 hour"),
        ("walgate.record_authors", "3"),
    ]);
    let rows = |columns: &str, xid: u32| {
        db.column(&format!(
            "SELECT concat_ws(' ', {columns}) FROM walgate.log() WHERE xid = '{xid}'"
        ))
    };
    db.exec("SET application_name = 'job'");
    let small = db.transaction("INSERT INTO p VALUES (1)");
    assert_eq!(rows("role, application_name, client_addr, statement", small), ["postgres job"]);
    let statements =
        ["UPDATE t SET n = 1 WHERE id < 4", "DROP TABLE p1", "DELETE FROM t WHERE id > 3"];
    let several = db.value("BEGIN; SELECT pg_current_xact_id()::xid").parse().unwrap();
    statements.into_iter().chain(["COMMIT"]).for_each(|sql| db.exec(sql));
    assert_eq!(rows("statement", several), [statements[2], statements[1]]);

    let accident = db.transaction("DELETE FROM t");
    let undo = db.transaction(&format!("SELECT walgate.rescue({accident})"));
    let links = |xid| rows("inserts, undoes, undone_by", xid);
    assert_eq!(
        [links(accident), links(undo)],
        [[format!("0 {undo}")], [format!("3 {{{accident}}}")]]
    );
    let redo = db.transaction(&format!("SELECT walgate.rescue({undo})"));
    assert_eq!(
        [links(accident), links(undo)],
        [["0".into()], [format!("3 {{{accident}}} {redo}")]]
    );
}
