//! No script is made when the WAL lacks what it needs.

use super::scene;

const TABLES: &str = "
    CREATE TYPE mood AS ENUM ('low', 'high'); CREATE TYPE pair AS (a int, b mood[]);
    CREATE TABLE fine (id int PRIMARY KEY); INSERT INTO fine VALUES (1);
    CREATE TABLE root (id int, n int, p pair) PARTITION BY LIST (id);
    CREATE TABLE t PARTITION OF root (PRIMARY KEY (id)) DEFAULT; INSERT INTO t VALUES (1, 1, '(1,{low})');
    CREATE TABLE bag (n int); INSERT INTO bag VALUES (1)";

#[test]
fn a_refusal_names_the_table_and_points_to_the_replica() {
    let (_cluster, scene) = scene();
    let delete = "DELETE FROM t";
    let cases = [
        ("TRUNCATE t", "", "truncated table \"public.t\""),
        (delete, "DROP TABLE t; CREATE TABLE t (LIKE root)", "\"public.t\" was dropped"),
        (delete, "ALTER TABLE root ALTER n TYPE bigint", "\"public.t\" was altered"),
        (delete, "ALTER TABLE root ALTER n TYPE int USING n * 100", "\"public.t\" was altered"),
        (
            delete,
            "ALTER TABLE root ALTER n TYPE bigint; ALTER TABLE root DROP n",
            "\"public.t\" was altered",
        ),
        (delete, "ALTER TABLE root DETACH PARTITION t", "\"public.t\" was altered"),
        (
            "ALTER TABLE bag ADD m int DEFAULT 1; DELETE FROM bag",
            "ALTER TABLE bag ALTER m TYPE int USING m * 9",
            "\"public.bag\" was altered",
        ),
    ];
    for (accident, later, reason) in cases {
        scene.set(TABLES);
        let xid = scene.db.transaction(&format!("DELETE FROM fine; {accident}"));
        scene.db.exec(later);
        let refusal = scene.refusal(xid);
        assert!(refusal.message.contains(reason), "{accident}; {later}: {refusal:?}");
        assert_eq!(refusal.code, "55000");
        assert!(refusal.hint.contains("delayed replica"));
    }
    assert_eq!(scene.db.value("SELECT count(*) FROM pg_replication_slots"), "1");
    let warnings = scene.db.notices().into_iter().filter(|notice| notice.severity == "WARNING");
    assert_eq!(warnings.collect::<Vec<_>>(), []);
}

#[test]
fn harmless_ddl_is_no_obstacle_but_the_transaction_must_be_pending() {
    let (_cluster, scene) = scene();
    scene.set(&format!(
        "{TABLES}; CREATE MATERIALIZED VIEW m AS TABLE fine; CREATE UNIQUE INDEX ON m (id)"
    ));
    let before = scene.contents();
    let xid = scene.db.transaction(
        "CREATE TEMP TABLE scratch AS TABLE t; ALTER TABLE t DISABLE TRIGGER ALL; DELETE FROM t;
         DELETE FROM fine; REFRESH MATERIALIZED VIEW CONCURRENTLY m; DELETE FROM bag; DROP TABLE scratch",
    );
    scene.db.exec(
        "CREATE INDEX ON t (n); GRANT SELECT ON t TO PUBLIC; ALTER TABLE t ALTER n SET DEFAULT 5;
         ALTER TYPE mood ADD VALUE 'new'; ALTER TYPE pair RENAME TO couple",
    );
    scene.db.exec("VACUUM FULL bag, fine");
    scene.database.psql(scene.script(xid));
    assert_eq!(scene.contents(), before);

    let empty = scene.db.transaction("CREATE TABLE new (id int)");
    assert!(scene.refusal(empty).message.contains("changed no rows"));
    let aborted = scene.db.value("BEGIN; DELETE FROM t; SELECT pg_current_xact_id()::xid");
    scene.db.exec("ROLLBACK");
    scene.forget();
    for xid in [xid, aborted.parse().unwrap(), xid + 1000] {
        let refusal = scene.refusal(xid);
        assert!(refusal.message.contains("not pending"), "{refusal:?}");
    }
}
