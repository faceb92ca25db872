//! `walgate.snapshot`, and what it and `backfill` refuse.

use walgate_tests::seeded;

use super::{parsed, start};
use crate::generate::{Identity, Schema};

#[test]
fn a_read_is_what_the_stream_gave_for_the_insert_of_any_type() {
    let mut rng = seeded(17);
    let mut schema = Schema::new(&mut rng, 6, &Identity::ALL);
    let (_cluster, db) = start(&[], &schema.ddl(), &[]);
    for table in &mut schema.tables {
        db.exec(&table.insert(&mut rng, 10));
        let inserts = db
            .get("s", &[])
            .into_iter()
            .filter_map(|it| Some(it.strip_prefix("{\"op\":\"insert\"")?.to_owned()));
        let mut expected = Vec::from_iter(inserts.map(|rest| format!("{{\"op\":\"read\"{rest}")));
        let mut found = db.column(&format!(
            "SELECT walgate.snapshot('s', {})",
            walgate_tests::literal(&table.name)
        ));
        [&mut expected, &mut found].into_iter().for_each(|records| records.sort());
        assert!(!found.is_empty() && found == expected, "{found:?}");
    }
}

#[test]
fn it_goes_by_the_exported_snapshot_and_the_stored_filters() {
    let tables = "CREATE TABLE p (id int, secret text) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
        INSERT INTO p VALUES (1, 'hush'); CREATE TABLE t AS SELECT 1 id";
    let (cluster, db) =
        start(&[], tables, &["partition-root", "exclude-columns=*.secret", "include-relations"]);
    let mut replication = cluster.replication();
    let name = replication
        .query("CREATE_REPLICATION_SLOT e LOGICAL walgate EXPORT_SNAPSHOT")
        .unwrap()[0][2]
        .clone()
        .unwrap();
    db.exec("UPDATE p SET id = 2; TRUNCATE t; CREATE TABLE p3 PARTITION OF p FOR VALUES IN (3); INSERT INTO p VALUES (3)");
    db.exec(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{name}'"));
    let records = db.column("SELECT walgate.snapshot('s', 'p')");
    assert_eq!(parsed(records.clone())[0]["op"], "relation");
    assert_eq!(records[1..], [r#"{"op":"read","schema":"public","table":"p","new":{"id":1}}"#]);
    assert_eq!(db.error("SELECT walgate.snapshot('s', 't')").code, "40001");

    db.exec("ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    cluster.connect().exec("ALTER TABLE p DETACH PARTITION p3");
    assert_eq!(db.error("SELECT walgate.snapshot('s', 'p')").code, "40001");

    // No reader has met this column under its first name.
    db.exec("ROLLBACK; CREATE TABLE late AS SELECT 1 id, 'hush' secret");
    db.exec("ALTER TABLE late RENAME secret TO open");
    assert!(!db.column("SELECT walgate.snapshot('s', 'late')").concat().contains("hush"));
}

#[test]
fn both_need_select_on_every_row_of_a_logged_table() {
    let tables = "CREATE TABLE t (id int PRIMARY KEY); CREATE VIEW v AS TABLE t; CREATE UNLOGGED TABLE u (id int PRIMARY KEY);
        CREATE ROLE loader LOGIN REPLICATION; CREATE ROLE plain LOGIN; GRANT SELECT ON t TO plain";
    let (cluster, db) = start(&[], tables, &[]);
    let loader = cluster.as_user("loader").connect();
    for call in ["SELECT walgate.snapshot", "CALL walgate.backfill"] {
        let on = |table| format!("{call}('s', {table})");
        db.exec("REVOKE ALL ON t FROM loader; ALTER TABLE t DISABLE ROW LEVEL SECURITY");
        assert_eq!(
            [loader.error(&on("'t'")).code, cluster.as_user("plain").error(&on("'t'")).code],
            ["42501"; 2]
        );
        db.exec("GRANT SELECT ON t TO loader");
        loader.exec(&on("'t'"));
        db.exec("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
        assert!(loader.error(&on("'t'")).message.contains("row-level security"));
        for table in ["'v'", "'u'", "'pg_class'", "0"] {
            assert_eq!(db.error(&on(table)).code, "22023", "{table}");
        }
    }
}
