//! An undo does not report success while something that the accident destroyed stays lost.

use super::scene;

const DOCUMENTS: &str = "
    CREATE EXTENSION lo;
    CREATE TABLE t (id int PRIMARY KEY, n int, body lo);
    INSERT INTO t VALUES (1, 1, lo_from_bytea(0, 'text')), (2, 2, lo_create(0))";

const MANAGE: &str = "CREATE TRIGGER tidy BEFORE UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION lo_manage(body)";

/// Each is what the table needs first, and an accident that removes or changes a large object.
const LOSSES: [(&str, &str); 5] = [
    (MANAGE, "DELETE FROM t WHERE id = 1"),
    (MANAGE, "UPDATE t SET body = NULL WHERE id = 1"),
    // An empty large object has no data rows, only a row of metadata.
    (MANAGE, "DELETE FROM t WHERE id = 2"),
    ("", "SELECT lo_unlink(body) FROM t; DELETE FROM t"),
    ("", "SELECT lo_put(body, 0, 'next') FROM t WHERE id = 1; UPDATE t SET n = 0"),
];

#[test]
fn an_accident_that_removed_or_changed_a_large_object_is_refused() {
    let (_cluster, scene) = scene("");
    for (trigger, accident) in LOSSES {
        scene.set(&format!("{DOCUMENTS}; {trigger}"));
        let xid = scene.db.transaction(accident);
        for error in [scene.rescue_error(&[xid], "fail"), scene.db.error(&scene.call(xid))] {
            assert_eq!(error.code, "55000", "{accident}: {error:?}");
            assert!(format!("{error:?}").contains("large object"), "{accident}: {error:?}");
        }
    }
}

#[test]
fn skip_and_overwrite_restore_the_rows_and_warn_of_the_large_object() {
    let (_cluster, scene) = scene("");
    for (trigger, accident) in LOSSES {
        for on_conflict in ["skip", "overwrite"] {
            scene.set(&format!("{DOCUMENTS}; {trigger}"));
            let before = scene.rows();
            scene.rescue(&[scene.db.transaction(accident)], on_conflict);
            assert_eq!(scene.rows(), before, "{accident}");
            let warnings = format!("{:?}", scene.warnings());
            assert!(warnings.contains("large object"), "{accident}: {warnings}");
        }
    }
}

#[test]
fn a_large_object_that_the_accident_did_not_lose_is_no_obstacle() {
    let (_cluster, scene) = scene(DOCUMENTS);
    let before = scene.rows();
    let xid = scene
        .db
        .transaction("SAVEPOINT s; SELECT lo_unlink(body) FROM t; ROLLBACK TO s; DELETE FROM t");
    scene.db.exec("SELECT lo_unlink(lo_from_bytea(0, 'other'))");
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.rows(), before);
    assert_eq!(scene.warnings(), []);
}

#[test]
fn an_accident_that_dropped_an_attribute_is_refused() {
    let (_cluster, scene) = scene("");
    let drop = "ALTER TYPE pair DROP ATTRIBUTE b";
    for (column, value) in [("pair", "(1, 2)::pair"), ("pair[]", "ARRAY[(1, 2)::pair]")] {
        for accident in [
            format!("DELETE FROM t; {drop}"),
            format!("{drop}; DELETE FROM t"),
            format!("{drop}; DELETE FROM other"),
        ] {
            scene.set(&format!(
                "CREATE TYPE pair AS (a int, b int); CREATE TABLE t (id int PRIMARY KEY, v {column});
                 INSERT INTO t VALUES (1, {value}); CREATE TABLE other AS SELECT 1 AS id"
            ));
            let xid = scene.db.transaction(&accident);
            assert_eq!(scene.rescue_error(&[xid], "fail").code, "55000", "{accident}");
            assert_eq!(scene.db.error(&scene.call(xid)).code, "55000", "{accident}");
        }
    }
}
