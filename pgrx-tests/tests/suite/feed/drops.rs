//! `hold-drops`.

use super::start;

const TABLES: &str = "
    CREATE TABLE t (a int, b int); CREATE TABLE other (); CREATE UNLOGGED TABLE scratch (a int); CREATE TYPE mood AS ENUM ();
    CREATE TABLE p (id int, m mood) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
    CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); CREATE PUBLICATION everything FOR ALL TABLES";

#[test]
fn it_holds_in_every_format_and_is_in_pending_and_alerts() {
    let (_cluster, db) = start(&[], TABLES, &["hold-drops"]);
    db.exec("SELECT walgate.reset('s', 'format')");
    let formats = [
        "'format', 'text'",
        "'format', 'json'",
        "'format-version', '2'",
        "'proto_version', '1', 'publication_names', 'everything'",
    ];
    for (sql, table) in [
        ("ALTER TABLE t DROP b", Some("t")),
        ("ALTER TABLE p DETACH PARTITION p1", Some("p1")),
        ("DROP TABLE p2", Some("p2")),
        ("DROP TABLE p1; CREATE TABLE p1 ()", Some("p1")),
        ("DROP TYPE mood CASCADE", Some("p")),
        (
            "ALTER TABLE scratch DROP a; DROP TABLE scratch; CREATE TEMP TABLE x (); DROP TABLE x",
            None,
        ),
        ("CREATE TABLE y (); DROP TABLE y; ALTER TABLE t ADD c int; ALTER TABLE t DROP c", None),
        (
            "SAVEPOINT s; DROP TABLE t; ROLLBACK TO s; ALTER TABLE t ADD r float DEFAULT random(); ALTER TABLE t RENAME TO u",
            None,
        ),
        ("CREATE INDEX i ON u (a); CLUSTER u USING i; DROP INDEX i; TRUNCATE other", None),
    ] {
        let xid = db.transaction(sql);
        db.exec("INSERT INTO other DEFAULT VALUES");
        let expected = Vec::from_iter(table.map(|table| format!("{xid} public.{table}")));
        assert_eq!(
            db.column(
                "SELECT concat(xid, ' ', relation) FROM walgate.alerts WHERE reason = 'hold-drops'"
            ),
            expected,
            "{sql}"
        );
        assert_eq!(db.column("SELECT concat(xid, ' ', relation) FROM walgate.pending('s') WHERE relation <> 'public.other'"), expected, "{sql}");
        for format in formats {
            let is_held = db.value(&format!(
                "SELECT count(*) = 0 FROM walgate.peek_binary_changes('s', {format})"
            ));
            assert_eq!(is_held == "t", table.is_some(), "{sql} in {format}");
        }
        table.inspect(|_| db.exec(&format!("SELECT walgate.approve('s', {xid})")));
        assert!(db.get("s", &[]).iter().any(|line| line.contains("other: INSERT")));
    }
}

#[test]
fn it_does_not_hold_for_a_table_that_the_filter_drops() {
    let (_cluster, db) = start(&[], TABLES, &["hold-drops", "exclude-tables=t, p"]);
    db.exec("DROP TABLE t, p1; INSERT INTO other DEFAULT VALUES");
    assert_eq!(db.get("s", &[]).len(), 3);
    db.exec("DROP TABLE other");
    assert!(db.get_error("s", &[]).message.contains("hold-drops"));
}

#[test]
fn whatever_may_destroy_values_counts_as_a_drop() {
    let tables = "
        CREATE TYPE address AS (street text, city text, zip text); CREATE DOMAIN addresses AS address[]; CREATE TYPE unused AS (a int);
        CREATE TABLE t (id int PRIMARY KEY, note text, code varchar(5)); CREATE TABLE people (homes addresses);
        INSERT INTO t VALUES (1, 'a', 'b'); CREATE UNLOGGED TABLE scratch (a int, home address); CREATE TABLE other ()";
    let (_cluster, db) = start(&[], tables, &["hold-drops"]);
    for (sql, table) in [
        ("ALTER TABLE t ALTER note TYPE text USING NULL", Some("t")),
        ("ALTER TABLE t RENAME note TO n; ALTER TABLE t ALTER n TYPE text USING ''", Some("t")),
        ("ALTER TABLE t ALTER id TYPE bigint", Some("t")),
        ("ALTER TABLE t SET UNLOGGED; DELETE FROM t; ALTER TABLE t SET LOGGED", Some("t")),
        ("ALTER TYPE address DROP ATTRIBUTE zip", Some("people")),
        ("ALTER TABLE t ALTER code TYPE varchar(9), ALTER n SET DEFAULT ''", None),
        ("ALTER TABLE t ADD c int; ALTER TABLE t ALTER c TYPE text", None),
        (
            "ALTER TYPE unused DROP ATTRIBUTE a; ALTER TYPE address RENAME ATTRIBUTE city TO town",
            None,
        ),
        ("ALTER TYPE address ADD ATTRIBUTE x int; ALTER TYPE address DROP ATTRIBUTE x", None),
        ("ALTER TABLE scratch ALTER a TYPE text; ALTER TABLE scratch SET LOGGED", None),
        ("CLUSTER t USING t_pkey; TRUNCATE other", None),
        ("ALTER TABLE other ADD a int", None),
        ("ALTER TABLE other ALTER a SET STATISTICS 5; TRUNCATE other", None),
        ("ALTER TABLE t ALTER n SET STATISTICS 5, ADD r float DEFAULT random()", None),
        ("ALTER TABLE t SET UNLOGGED", Some("t")),
    ] {
        let xid = db.transaction(sql);
        db.exec("INSERT INTO other DEFAULT VALUES");
        let expected = Vec::from_iter(table.map(|table| format!("{xid} public.{table}")));
        let rows =
            |from: &str| db.column(&format!("SELECT concat(xid, ' ', relation) FROM {from}"));
        assert_eq!(rows("walgate.alerts"), expected, "{sql}");
        assert_eq!(
            rows("walgate.pending('s') WHERE relation <> 'public.other'"),
            expected,
            "{sql}"
        );
        let is_held = db.value("SELECT count(*) = 0 FROM walgate.peek_changes('s')");
        assert_eq!(is_held == "t", table.is_some(), "{sql}");
        table.inspect(|_| db.exec(&format!("SELECT walgate.approve('s', {xid})")));
        db.get("s", &[]);
    }

    // The tables that had the values count, though they are gone by the time that anyone looks.
    let xid = db.transaction("ALTER TYPE address DROP ATTRIBUTE town");
    db.exec("DROP TABLE people; DROP DOMAIN addresses; CREATE TABLE later (home address)");
    let relations =
        format!("SELECT relation FROM walgate.pending('s') WHERE xid = '{xid}' ORDER BY 1");
    assert_eq!(db.column(&relations), ["public.people", "public.scratch"]);
}
