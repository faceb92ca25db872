//! Live tables: later writes are kept, and a conflict fails, is skipped or is overwritten.

use super::scene;

const TABLE: &str = "CREATE TABLE t (id int KEY, a int, b int); INSERT INTO t SELECT n, n, 0 FROM generate_series(1, 3) n";

#[test]
fn a_later_write_to_another_column_or_to_the_key_is_kept() {
    let (_cluster, scene) = scene("");
    for key in ["PRIMARY KEY", ""] {
        for identity in ["DEFAULT", "FULL", "NOTHING"] {
            scene.set(&format!(
                "{}; ALTER TABLE t REPLICA IDENTITY {identity}",
                TABLE.replace("KEY", key)
            ));
            let xid = scene.db.transaction("UPDATE t SET a = 0");
            scene.db.exec("UPDATE t SET b = 7 WHERE id = 1; UPDATE t SET id = 9 WHERE id = 2; INSERT INTO t VALUES (2, 0, 0)");
            assert_eq!(scene.rescue(&[xid], "fail"), ["t|0|3|0|0"]);
            assert_eq!(scene.rows(), "(1,1,7) (2,0,0) (3,3,0) (9,2,0)", "{key} {identity}");
        }
    }
}

#[test]
fn each_kind_of_conflict_fails_is_skipped_or_is_overwritten() {
    let (_cluster, scene) = scene("");
    let cases = [
        (
            "UPDATE t SET a = 0",
            "UPDATE t SET a = 5, b = 5 WHERE id = 1",
            "(1,5,5) (2,2,0) (3,3,0)",
            "(1,1,5) (2,2,0) (3,3,0)",
        ),
        (
            "UPDATE t SET a = 0",
            "UPDATE t SET b = 5; DELETE FROM t WHERE id = 1",
            "(2,2,5) (3,3,5)",
            "(1,1,5) (2,2,5) (3,3,5)",
        ),
        (
            "INSERT INTO t VALUES (4, 4, 4), (5, 5, 5)",
            "UPDATE t SET b = 6 WHERE id = 4",
            "(1,1,0) (2,2,0) (3,3,0) (4,4,6)",
            "(1,1,0) (2,2,0) (3,3,0)",
        ),
        (
            "INSERT INTO t VALUES (4, 4, 4), (5, 5, 5)",
            "DELETE FROM t WHERE id = 4",
            "(1,1,0) (2,2,0) (3,3,0)",
            "(1,1,0) (2,2,0) (3,3,0)",
        ),
        (
            "DELETE FROM t",
            "INSERT INTO t VALUES (1, 8, 8)",
            "(1,8,8) (2,2,0) (3,3,0)",
            "(1,1,0) (2,2,0) (3,3,0)",
        ),
    ];
    for (accident, later, skipped, overwritten) in cases {
        // With no key, a new row is not the deleted one.
        for key in
            ["PRIMARY KEY", ""].into_iter().take(if accident.starts_with("DELETE") { 1 } else { 2 })
        {
            scene.set(&TABLE.replace("KEY", key));
            let xid = scene.db.transaction(accident);
            scene.db.exec(later);
            let error = scene.rescue_error(&[xid], "fail");
            assert!(
                error.code == "55000" && error.detail.contains("Rows in conflict: 1."),
                "{error:?}"
            );
            for (on_conflict, expected) in [(" Skip ", skipped), ("OVERWRITE", overwritten)] {
                scene.db.exec("BEGIN");
                scene.db.notices();
                assert!(scene.rescue(&[xid], on_conflict)[0].ends_with("|1"));
                assert_eq!(scene.rows(), expected, "{accident}; {later}; {key} {on_conflict}");
                assert_eq!(scene.warnings().len(), 1);
                scene.db.exec("ROLLBACK");
            }
            let report = scene
                .database
                .psql(scene.db.column(&scene.call(xid).replace(')', ", 'skip')")).join("\n"));
            assert!(report.trim().ends_with("|1"), "{report}");
            assert_eq!(scene.rows(), skipped);
        }
    }
}

#[test]
fn batches_are_undone_as_one_around_the_writes_between_them() {
    let (_cluster, scene) = scene(&TABLE.replace("KEY", "PRIMARY KEY"));
    let first = scene.db.transaction("UPDATE t SET a = a + 10");
    scene.db.exec("UPDATE t SET b = 5 WHERE id < 3");
    let second = scene.db.transaction("UPDATE t SET a = a + 10; DELETE FROM t WHERE id = 2");
    assert_eq!(scene.rescue(&[second, first], "fail"), ["t|1|2|0|0"]);
    assert_eq!(scene.rows(), "(1,1,5) (2,2,5) (3,3,0)");
    scene.rescue_error(&[first, second], "fail");

    let first = scene.db.transaction("UPDATE t SET a = 0 WHERE id = 1; DELETE FROM t WHERE id = 2");
    scene.db.exec("UPDATE t SET a = 7 WHERE id = 1; INSERT INTO t VALUES (2, 7, 7)");
    let second =
        scene.db.transaction("UPDATE t SET a = 0 WHERE id = 1; DELETE FROM t WHERE id = 2");
    assert!(scene.rescue_error(&[first, second], "fail").detail.contains("between two"));
    scene.db.exec("BEGIN");
    assert_eq!(scene.rescue(&[first, second], "skip"), ["t|1|0|0|2"]);
    assert_eq!(scene.rows(), "(1,0,5) (2,7,7) (3,3,0)");
    scene.db.exec("ROLLBACK");
    scene.rescue(&[first, second], "overwrite");
    assert_eq!(scene.rows(), "(1,1,5) (2,2,5) (3,3,0)");
}

#[test]
fn identical_rows_that_came_or_went_later_are_left_alone() {
    let (_cluster, scene) =
        scene("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1), (1), (2)");
    let update = scene.db.transaction("UPDATE t SET n = 2 WHERE ctid = '(0,1)'");
    let delete = scene.db.transaction("DELETE FROM t WHERE ctid = '(0,2)'");
    scene.db.exec("INSERT INTO t VALUES (2); DELETE FROM t WHERE ctid = '(0,3)'");
    scene.db.exec("BEGIN");
    assert_eq!(scene.rescue(&[delete], "fail"), ["t|1|0|0|0"]);
    assert_eq!(scene.rescue(&[update], "fail"), ["t|0|1|0|0"]);
    scene.db.exec("COMMIT");
    assert_eq!(scene.rows(), "(1) (1) (2) (2)");
    scene.rescue_error(&[delete], "fail");
}

#[test]
fn a_key_that_exists_again_is_found_at_the_end_of_a_large_delete() {
    let (_cluster, scene) = scene("");
    for (on_conflict, report, last) in
        [("skip", "t|2999|0|0|1", "new"), ("overwrite", "t|2999|1|0|1", "old")]
    {
        scene.set(
            "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE child (id int REFERENCES t);
             INSERT INTO t SELECT generate_series(1, 3000), 'old'",
        );
        let xid = scene.db.transaction("DELETE FROM t");
        scene.db.exec("INSERT INTO t VALUES (3000, 'new')");
        assert!(scene.rescue_error(&[xid], "fail").detail.contains("(3000) exists again"));
        assert_eq!(scene.rescue(&[xid], on_conflict), [report]);
        let rows = "SELECT count(*), min(v) FILTER (WHERE id = 3000) FROM t";
        assert_eq!(scene.db.rows(rows), [["3000", last]]);
    }
}
