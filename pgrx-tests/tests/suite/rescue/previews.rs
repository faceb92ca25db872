//! What `preview` shows, and where it can run.

use super::{protected_scene, scene};
use crate::undo::Scene;

const ALL: &str = "relation, action, key, old, new, now, conflict, conflict_xid";
const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, a int, b text UNIQUE);
    INSERT INTO t SELECT n, n, 'b' || n FROM generate_series(1, 4) n";

#[test]
fn each_row_has_its_action_values_and_conflict() {
    let (_cluster, scene) = scene(TABLE);
    let xid = scene.db.transaction(
        "UPDATE t SET a = 0 WHERE id < 3; DELETE FROM t WHERE id > 2; INSERT INTO t VALUES (5, 5, NULL)",
    );
    let edit = scene.db.transaction("UPDATE t SET a = 9 WHERE id = 2");
    scene.db.exec("UPDATE t SET b = 'later' WHERE id = 2");
    let rival = scene.db.transaction("SAVEPOINT s; INSERT INTO t VALUES (8, 8, 'b4')");
    assert_eq!(
        scene.preview(ALL, &[xid], "'skip'"),
        [
            "t|delete|{id: 5}|{a: 5, b: null, id: 5}|{a: 5, b: null, id: 5}".into(),
            "t|update|{id: 1}|{a: 1}|{a: 0}|{a: 0}".into(),
            format!("t|skip|{{id: 2}}|{{a: 2}}|{{a: 0}}|{{a: 9}}|changed since: a|{edit}"),
            "t|insert|{id: 3}|{a: 3, b: b3, id: 3}".into(),
            format!("t|skip|{{id: 4}}|{{a: 4, b: b4, id: 4}}|value taken: b|{rival}"),
        ]
    );
    assert_eq!(scene.preview("action", &[xid], ""), ["delete", "update", "fail", "insert", "fail"]);
    let first = scene.preview("action, conflict_xid", &[xid], "'cascade'");
    assert_eq!(first[..3], [format!("undo|{edit}"), format!("undo|{rival}"), "delete".into()]);
}

#[test]
fn its_documents_have_the_bytes_that_the_server_makes_of_the_rows() {
    let wide = String::from_iter((0..40).map(|nth| format!(", {} AS c{nth}", nth * 2500 - 20_000)));
    let (_cluster, scene) = scene(&format!(
        r#"CREATE DOMAIN amount AS numeric;
           CREATE TABLE t AS SELECT n, n > 0 AS "é", (n / 7.0)::amount AS part, n::float8 / 3 AS f, NULL::int2 AS nothing,
               'NaN'::numeric AS nan, repeat('"\', (n % 3)::int) AS text, repeat('"', (n % 2)::int)::name AS quoted,
               ARRAY[n, 1] AS list, '{{}}'::int[] AS empty, '{{"a": [1, {{}}]}}'::jsonb AS doc, 'null'::json AS j,
               date '2020-02-02' AS day {wide}
           FROM unnest('{{0, 1, -1, 9999, 10000, 100000001, 1200000000, 9223372036854775807, -9223372036854775808}}'::int8[]) n;
           CREATE TABLE expected AS SELECT to_jsonb(t) AS old FROM t"#
    ));
    let xid = scene.db.transaction("DELETE FROM t");
    for fast_paths in ["on", "off"] {
        scene.db.exec(&format!("SET walgate.fast_paths = {fast_paths}"));
        let rows = |from: &str| scene.db.column(&format!("SELECT old FROM {from} ORDER BY 1"));
        assert_eq!(rows(&format!("walgate.preview({xid})")), rows("expected"));
        let same = format!(
            "SELECT count(*) FROM (SELECT old FROM walgate.preview({xid})) p JOIN (SELECT old || '{{}}' FROM expected) e ON p *= e"
        );
        assert_eq!(scene.db.value(&same), "9");
    }
}

#[test]
fn it_waits_for_no_writer_and_blocks_none_and_runs_on_a_standby() {
    let (cluster, scene) =
        scene(&format!("{TABLE}; CREATE TABLE child (id serial, t int REFERENCES t)"));
    scene.db.exec("INSERT INTO child (t) VALUES (1)");
    let standby = cluster.standby();
    let xid = scene
        .db
        .transaction("DELETE FROM child; DELETE FROM t WHERE id < 3; UPDATE t SET b = b || b");
    let call = format!("SELECT count(*) FROM {}", Scene::choice_call("preview", &[xid], "'merge'"));
    let writer = cluster.connect();
    writer.exec(
        "SET lock_timeout = '1s'; BEGIN; INSERT INTO t VALUES (1, 1, 'b3'); UPDATE t SET a = 7",
    );
    scene
        .db
        .exec("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY; SET LOCAL lock_timeout = '1s'");
    assert_eq!(scene.db.value(&call), "5");
    writer.exec("INSERT INTO child (t) VALUES (3); DELETE FROM t WHERE id = 4; ROLLBACK");
    assert_eq!(scene.db.value("SELECT pg_current_xact_id_if_assigned() IS NULL"), "t");
    scene.db.exec("COMMIT");
    standby.catch_up_with(&cluster);
    assert_eq!(standby.value(&call), "5");
}

#[test]
fn it_needs_select_and_does_not_read_past_row_security() {
    let (cluster, scene) = scene(&format!(
        "{TABLE}; CREATE TABLE other (id int); INSERT INTO other VALUES (1);
         CREATE ROLE plain LOGIN; CREATE ROLE dba LOGIN REPLICATION; GRANT USAGE ON SCHEMA public TO dba"
    ));
    let xid = scene.db.transaction("DELETE FROM t; DELETE FROM other");
    let call = |arguments| {
        format!("SELECT count(*) FROM {}", Scene::choice_call("preview", &[xid], arguments))
    };
    let dba = cluster.as_user("dba").connect();
    assert_eq!(cluster.as_user("plain").error(&call("")).code, "42501");
    scene.db.exec("GRANT SELECT ON t TO dba");
    assert_eq!(dba.error(&call("")).message, "permission denied for table \"public.other\"");
    assert_eq!(dba.value(&call("tables => 't'")), "4");
    scene.db.exec("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert!(dba.error(&call("tables => 't'")).message.contains("row-level security"));
}

#[test]
fn it_raises_the_error_that_a_check_has_for_a_row() {
    let (_cluster, scene) = scene(TABLE);
    let xid = scene.db.transaction("DELETE FROM t");
    scene.db.exec("ALTER TABLE t ADD CHECK (a > 1)");
    let error = scene.db.error(&format!("SELECT * FROM walgate.preview({xid})"));
    assert_eq!((&error.code[..], error.message), ("23514", scene.choice_error(&[xid], "").message));
}

#[test]
fn objects_are_listed_with_what_is_in_their_way() {
    let (cluster, scene) = protected_scene(&format!(
        "{TABLE}; CREATE VIEW v AS SELECT id FROM t; CREATE TABLE u (id int PRIMARY KEY, x int); INSERT INTO u VALUES (1, 1), (2, 2)"
    ));
    let before = scene.contents();
    let xid = scene.db.transaction(
        "DROP TABLE t CASCADE; CREATE TABLE extra (); DELETE FROM u WHERE id = 1; ALTER TABLE u DROP x",
    );
    let writer = cluster.connect();
    writer.exec("BEGIN; UPDATE u SET id = id");
    scene.db.exec("BEGIN READ ONLY; SET LOCAL lock_timeout = '1s'");
    let expected = ["t|restore", "v|restore", "u|alter", "extra|remove", "u|insert|{id: 1}"];
    assert_eq!(scene.preview("relation, action, key", &[xid], ""), expected);
    scene.db.exec("COMMIT");
    writer.exec("ROLLBACK");

    let again = scene.db.transaction("CREATE TABLE t (id int)");
    let rows = scene.db.transaction("INSERT INTO t VALUES (1)");
    let listed = scene.preview("action, conflict, conflict_xid", &[xid], "");
    assert!(
        listed.contains(&format!("fail|the name or place of table t has been taken|{again}")),
        "{listed:?}"
    );
    let listed = scene.preview("action, conflict_xid", &[xid], "'cascade'");
    assert_eq!(listed[..2], [format!("undo|{again}"), format!("undo|{rows}")]);
    assert!(!listed.iter().any(|it| it.starts_with("fail")), "{listed:?}");
    scene.choose(&[xid], "'cascade'");
    assert_eq!(scene.contents(), before);
}

#[test]
fn it_raises_the_error_of_an_added_column_that_has_no_default() {
    let (_cluster, scene) = scene(TABLE);
    let xid = scene.db.transaction("DELETE FROM t");
    for column in ["c int NOT NULL", "d serial"] {
        scene.db.exec(&format!("ALTER TABLE t ADD {column}"));
        let error = scene.db.error(&format!("SELECT * FROM walgate.preview({xid})"));
        assert_eq!(
            (&error.code[..], error.message),
            ("23502", scene.choice_error(&[xid], "").message)
        );
    }
    scene.db.exec("ALTER TABLE t DROP c");
    assert_eq!(scene.preview("action", &[xid], ""), ["insert"; 4]);
}

#[test]
fn an_update_does_not_show_a_generated_value_that_it_may_not_get() {
    let (_cluster, scene) = scene(&format!(
        "{TABLE}; ALTER TABLE t ADD g int GENERATED ALWAYS AS (a * length(b)) STORED"
    ));
    let xid = scene.db.transaction("UPDATE t SET a = 0 WHERE id = 1");
    scene.db.exec("UPDATE t SET b = 'longer' WHERE id = 1");
    assert_eq!(scene.preview("old, new, now", &[xid], ""), ["{a: 1}|{a: 0}|{a: 0}"]);
}

#[test]
fn a_row_that_has_moved_to_another_partition_is_not_called_deleted() {
    let (_cluster, scene) = scene(
        "CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE two PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1)",
    );
    let xid = scene.db.transaction("UPDATE t SET a = 0");
    let later = scene.db.transaction("UPDATE t SET id = 2");
    assert_eq!(
        scene.preview("action, conflict, conflict_xid", &[xid], "'merge'"),
        [format!("skip|moved to another partition since|{later}")]
    );
    scene.choose(&[xid], "'cascade'");
    assert_eq!(scene.rows(), "(1,1)");
}

#[test]
fn it_warns_that_overwrite_loses_writes_to_a_table_that_it_does_not_list() {
    let (_cluster, scene) = protected_scene(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric); INSERT INTO t VALUES (1, 2.5)",
    );
    let xid = scene.db.transaction("ALTER TABLE t ALTER price TYPE int USING price * 100");
    scene.db.exec("UPDATE t SET price = 300");
    for (choice, warns) in [("'fail'", false), ("'overwrite'", true)] {
        scene.preview("action", &[xid], choice);
        let notices = scene.db.notices();
        assert_eq!(
            notices.iter().any(|it| it.message.contains("would be lost")),
            warns,
            "{notices:?}"
        );
    }
}
