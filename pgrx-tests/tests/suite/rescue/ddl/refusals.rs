//! What is not known to be safe is refused by name, and DDL that has destroyed nothing stays.

use super::{SHOP, call, shop};

#[test]
fn other_kinds_of_ddl_beside_a_drop_are_refused_by_name() {
    let (cluster, scene) = shop();
    cluster.create_tablespace("spare");
    for (ddl, reason) in [
        ("ALTER TYPE mood ADD VALUE 'calm'", "it added label \"calm\" of type \"mood\""),
        ("ALTER TYPE spot DROP ATTRIBUTE y", "column \"y\" of type \"spot\""),
        ("ALTER TABLE rest SET UNLOGGED", "logged or unlogged"),
        ("ALTER TABLE rest SET TABLESPACE spare", "it changed the tablespace of table \"rest\""),
        ("CREATE ROLE newcomer", "it changed role \"newcomer\", in pg_authid"),
        ("ALTER DOMAIN price SET NOT NULL", "pg_type.typnotnull"),
    ] {
        scene.set(SHOP);
        let xid = scene.db.transaction(&format!("DROP VIEW spenders; {ddl}"));
        let error = scene.ddl_refusal(&[xid], "overwrite");
        assert!(error.code == "55000" && error.message.contains(reason), "{ddl}: {error:?}");
    }
}

#[test]
fn ddl_that_has_destroyed_nothing_stays() {
    let (_cluster, scene) = shop();
    scene.db.exec("DROP VIEW spenders");
    let migration = "ALTER TABLE users ALTER email TYPE text, ALTER id SET DEFAULT 0, ALTER email DROP NOT NULL, ADD age int;
                     CREATE INDEX ON orders (items); DELETE FROM events";
    scene.take_back(&[scene.db.transaction(migration)], "fail");
    assert_eq!(scene.db.value("SELECT count(*) FROM events"), "2");
    assert_eq!(
        scene.db.value("SELECT pg_typeof(email) || ' ' || (age IS NULL) FROM users LIMIT 1"),
        "text true"
    );
}

#[test]
fn a_script_undoes_only_rows_and_says_so() {
    let (_cluster, scene) = shop();
    let xids = scene.transactions(&[
        "DROP VIEW spenders",
        "DELETE FROM rest; DROP TABLE early",
        "DELETE FROM rest; ALTER TABLE users DROP bio",
        "DELETE FROM rest; SAVEPOINT s; ALTER TABLE users ALTER email TYPE text USING email || '!'",
        "DROP INDEX by_user; DELETE FROM orders",
    ]);
    for xid in &xids[..4] {
        let error = scene.db.error(&format!("SELECT walgate.undo({xid})"));
        assert_eq!(
            (&*error.detail, &*error.hint),
            ("The undo of DDL has no script form.", "Use walgate.rescue.")
        );
    }
    scene.db.notices();
    assert!(
        scene.db.column(&format!("SELECT walgate.undo({})", xids[4]))[0].contains("deletes: 3")
    );
    assert!(scene.warnings()[0].message.contains("dropped index \"by_user\" of table \"orders\""));
}

#[test]
fn since_15_only_a_superuser_undoes_ddl() {
    let (_cluster, scene) = shop();
    scene.db.exec(
        "CREATE ROLE helper REPLICATION; GRANT SET ON PARAMETER session_replication_role TO helper",
    );
    let xid = scene.db.transaction("DROP VIEW spenders");
    let error = scene.db.error(&format!("SET ROLE helper; {}", call(&[xid], "fail")));
    assert_eq!((&*error.code, &*error.hint), ("42501", "Only a superuser can."));
}

#[test]
fn with_skip_the_rows_are_undone_past_ddl_that_cannot_be_and_has_lost_no_data() {
    let (_cluster, scene) = shop();
    let xids = scene.transactions(&[
        "DROP INDEX by_user; DELETE FROM orders",
        "CREATE INDEX by_user ON orders (items)",
    ]);
    assert!(
        scene
            .ddl_refusal(&xids[..1], "fail")
            .hint
            .ends_with("With skip or overwrite, only the rows are undone.")
    );
    scene.db.notices();
    scene.take_back(&xids[..1], "skip");
    assert_eq!(scene.db.value("SELECT count(*) FROM orders"), "3");
    assert!(scene.warnings()[0].detail.contains("has been taken"));
}
