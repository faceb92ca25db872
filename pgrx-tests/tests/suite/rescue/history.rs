//! `history` and `as_of`.

use super::{large, scene};
use crate::undo::Scene;

impl Scene {
    pub(super) fn history(&self, table: &str, columns: &str) -> Vec<String> {
        self.db.column(&format!(
            "SELECT concat_ws(' ', {columns}) FROM walgate.history('{}', NULL::{table})",
            self.slot
        ))
    }

    pub(super) fn rows_at(&self, table: &str, moment: &str) -> String {
        self.db
            .column(&format!("SELECT t::text FROM {} t ORDER BY 1", self.as_of(table, moment)))
            .join(" ")
    }
}

const PARTITIONS: &str = "
    CREATE TABLE t (id int, v text) PARTITION BY RANGE (id); CREATE TABLE other (id int);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (gone int, v text, id int); ALTER TABLE high DROP gone;
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 'a'), (11, 'b')";

#[test]
fn history_has_each_pending_change_to_a_table_and_its_partitions() {
    let (_cluster, scene) = scene(PARTITIONS);
    let xid = scene.db.transaction(
        "UPDATE t SET v = v || v; INSERT INTO other VALUES (1); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s;
         SAVEPOINT s; DELETE FROM t WHERE id = 11",
    );
    scene.db.exec("TRUNCATE high");
    scene.db.exec("CREATE TABLE new PARTITION OF t DEFAULT; INSERT INTO t VALUES (30, 'c')");
    scene.db.exec("BEGIN; INSERT INTO t VALUES (2, 'mine')");
    assert_eq!(
        scene.history("t", "op, old, new"),
        [
            "update (1,a) (1,aa)",
            "update (11,b) (11,bb)",
            "delete (11,bb)",
            "truncate",
            "insert (30,c)"
        ]
    );
    assert_eq!(scene.history("high", "op, old"), ["update (b,11)", "delete (bb,11)", "truncate"]);
    let pending = "SELECT concat_ws(' ', xid, commit_lsn, commit_time) FROM walgate.pending('postgres_slot') LIMIT 1";
    assert_eq!(scene.history("low", "xid, commit_lsn, commit_time"), [scene.db.value(pending)]);
    assert!(scene.db.value(pending).starts_with(&xid.to_string()));
}

#[test]
fn both_rows_are_whole_wherever_their_toasted_values_are_now() {
    let (_cluster, scene) = scene("");
    for identity in ["DEFAULT", "FULL"] {
        scene.set(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, n int, big text); ALTER TABLE t REPLICA IDENTITY {identity};
             INSERT INTO t SELECT n, 0, {} FROM generate_series(1, 2) n",
            large("n")
        ));
        let expected = scene.db.column("SELECT md5(big) || ' ' || md5(big) FROM t ORDER BY id");
        scene
            .database
            .psql("UPDATE t SET n = 1; CHECKPOINT; DELETE FROM t WHERE id = 2; VACUUM FULL t");
        assert_eq!(scene.history("t", "md5((old).big), md5((new).big)")[..2], expected);
    }
}

#[test]
fn as_of_gives_each_moment_and_leaves_out_what_has_not_committed() {
    let (cluster, scene) = scene(PARTITIONS);
    let first = scene.now();
    let slow = cluster.connect();
    slow.exec("BEGIN; UPDATE t SET v = 'slow' WHERE id = 11");
    scene.db.exec("UPDATE t SET id = 12 WHERE id = 1");
    let second = scene.now();
    slow.exec("COMMIT");
    scene.db.exec("CREATE TABLE new PARTITION OF t DEFAULT; INSERT INTO t VALUES (30, 'c')");
    slow.exec("BEGIN; DELETE FROM t WHERE id < 20");
    scene.db.exec("BEGIN; INSERT INTO t VALUES (2, 'mine'); DELETE FROM new");
    assert_eq!(scene.rows_at("t", &first), "(1,a) (11,b)");
    assert_eq!(scene.rows_at("t", &second), "(11,b) (12,a)");
    assert_eq!(scene.rows_at("t", "infinity"), "(11,slow) (12,a) (30,c)");
    assert_eq!(scene.rows_at("other", &first), "");
}

#[test]
fn as_of_is_refused_across_whatever_changes_rows_unseen() {
    let (_cluster, scene) = scene("");
    for (between, reason) in [
        ("TRUNCATE low", "was truncated"),
        ("ALTER TABLE t ALTER v TYPE text USING 'x'", "was altered"),
        ("ALTER TABLE t ADD n serial", "was altered"),
        ("DROP TABLE low", "was dropped"),
        ("ALTER TABLE t DETACH PARTITION low", "was altered"),
        (
            "ALTER TABLE other ADD v text; ALTER TABLE t ATTACH PARTITION other DEFAULT",
            "was altered",
        ),
        (
            "ALTER TABLE low SET UNLOGGED; DELETE FROM low; ALTER TABLE low SET LOGGED",
            "was altered",
        ),
        (
            "SELECT pg_replication_slot_advance('postgres_slot', pg_current_wal_lsn())",
            "does not reach back",
        ),
    ] {
        scene.set(PARTITIONS);
        let before = scene.now();
        scene.db.exec("INSERT INTO t VALUES (2, 'x')");
        scene.database.psql(between);
        let refusal = scene.db.error(&format!("SELECT * FROM {}", scene.as_of("t", &before)));
        assert!(
            refusal.code == "55000" && refusal.message.contains(reason),
            "{between}: {refusal:?}"
        );
        let (after, rows) =
            (scene.now(), scene.db.column("SELECT t::text FROM t ORDER BY 1").join(" "));
        scene.db.exec("DELETE FROM t");
        assert_eq!(scene.rows_at("t", &after), rows, "{between}");
    }
    scene.db.exec("BEGIN; TRUNCATE t");
    assert!(
        scene
            .db
            .error(&format!("SELECT * FROM {}", scene.as_of("t", "now")))
            .message
            .contains("truncated")
    );
}

#[test]
fn both_need_a_table_and_the_right_to_read_all_of_it() {
    let (_cluster, scene) = scene(
        "CREATE ROLE reader LOGIN REPLICATION; GRANT USAGE ON SCHEMA public TO reader;
         CREATE TABLE t (n int); CREATE VIEW v AS TABLE t; CREATE TYPE c AS (n int); CREATE UNLOGGED TABLE u (n int)",
    );
    let reader = scene.database.as_user("reader");
    for call in ["history('postgres_slot', NULL::T)", "as_of('postgres_slot', NULL::T, now())"] {
        let call = |table| format!("SELECT * FROM walgate.{}", call.replace('T', table));
        for other in ["v", "c", "int", "pg_class"] {
            assert_eq!(scene.db.error(&call(other)).code, "22023", "{other}");
        }
        assert_eq!(reader.error(&call("t")).code, "42501");
        scene.db.exec("GRANT SELECT ON t TO reader");
        reader.exec(&call("t"));
        scene.db.exec("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
        assert!(reader.error(&call("t")).message.contains("row-level security"));
        scene.db.exec("ALTER TABLE t DISABLE ROW LEVEL SECURITY; REVOKE SELECT ON t FROM reader");
    }
    assert!(
        scene
            .db
            .error(&format!("SELECT * FROM {}", scene.as_of("u", "now")))
            .message
            .contains("not logged")
    );
}
