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
            "SAVEPOINT s; DROP TABLE t; ROLLBACK TO s; ALTER TABLE t ALTER a TYPE bigint; ALTER TABLE t RENAME TO u",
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
