//! An UPDATE that moves a row to another partition is logged as a delete and an insert, but is one change.

use super::{large, scene};

/// The second partition has its columns in another order.
fn tickets(key: &str) -> String {
    format!(
        "CREATE TABLE t (id int NOT NULL, status text NOT NULL, note text, big text {key}) PARTITION BY LIST (status);
         CREATE TABLE open PARTITION OF t FOR VALUES IN ('open');
         CREATE TABLE closed (big text, note text, status text NOT NULL, id int NOT NULL);
         ALTER TABLE t ATTACH PARTITION closed DEFAULT;
         INSERT INTO t SELECT n, 'open', 'old', {} FROM generate_series(1, 3) n",
        large("n")
    )
}

const KEYS: [&str; 2] = [", PRIMARY KEY (id, status)", ""];

#[test]
fn a_moved_row_goes_back_with_its_later_writes_and_is_never_doubled() {
    let (_cluster, scene) = scene("");
    let rows = format!(
        "SELECT string_agg(concat(id, status, note), ' ' ORDER BY id) FROM t WHERE big = {}",
        large("id")
    );
    for key in KEYS {
        for (accident, later, on_conflict, expected) in [
            (
                "status = 'closed'",
                "UPDATE t SET note = 'new' WHERE id = 2",
                "fail",
                "1openold 2opennew 3openold",
            ),
            ("status = 'closed'", "DELETE FROM t WHERE id = 2", "skip", "1openold 3openold"),
            (
                "status = 'closed'",
                "DELETE FROM t WHERE id = 2",
                "overwrite",
                "1openold 2openold 3openold",
            ),
            (
                "status = 'closed'",
                "UPDATE t SET status = 'x' WHERE id = 2",
                "skip",
                "1openold 2xold 3openold",
            ),
            (
                "status = 'closed'",
                "UPDATE t SET status = 'x' WHERE id = 2",
                "overwrite",
                "1openold 2openold 3openold",
            ),
            (
                "note = 'oops'",
                "UPDATE t SET status = 'x' WHERE id = 2",
                "skip",
                "1openold 2xoops 3openold",
            ),
            (
                "status = 'closed'; UPDATE t SET note = 'oops'; UPDATE t SET status = 'open' WHERE id = 1; DELETE FROM t WHERE id = 3",
                "SELECT",
                "fail",
                "1openold 2openold 3openold",
            ),
        ] {
            scene.set(&tickets(key));
            let xid = scene.db.transaction(&format!("UPDATE t SET {accident}"));
            scene.db.exec(later);
            if on_conflict != "fail" {
                scene.rescue_error(&[xid], "fail");
            }
            scene.rescue(&[xid], on_conflict);
            assert_eq!(scene.db.value(&rows), expected, "{key} {accident}; {later}; {on_conflict}");
        }
    }
}

#[test]
fn a_row_that_has_moved_since_cannot_be_overwritten() {
    let (_cluster, scene) = scene(&tickets(KEYS[0]));
    let xid = scene.db.transaction("UPDATE t SET note = 'oops'");
    let moved = scene.db.transaction("UPDATE t SET status = 'closed' WHERE id = 2");
    assert!(scene.rescue_error(&[xid], "overwrite").message.contains("moved to another partition"));
    scene.rescue(&[xid, moved], "fail");
    assert_eq!(scene.db.value("SELECT count(*) FROM open WHERE note = 'old'"), "3");
}

#[test]
fn a_partition_that_has_been_dropped_is_left_out_only_when_asked() {
    let (_cluster, scene) =
        scene(&format!("{}; INSERT INTO t VALUES (4, 'closed', 'old')", tickets(KEYS[0])));
    let xid = scene.db.transaction("UPDATE t SET note = 'oops'");
    scene.db.exec("DROP TABLE closed");
    assert!(scene.rescue_error(&[xid], "fail").message.contains("was dropped"));
    assert_eq!(
        scene.db.value("SELECT count(*) FROM walgate.history('postgres_slot', NULL::t)"),
        "4"
    );
    assert_eq!(scene.rescue(&[xid], "skip"), ["open|0|3|0|0"]);
    assert!(scene.warnings()[0].message.contains("\"public.closed\" has been dropped"));
}

#[test]
fn a_row_that_has_taken_a_moved_rows_key_stays_where_it_is() {
    let (_cluster, scene) = scene(&tickets(KEYS[0]));
    let xid = scene.db.transaction("UPDATE t SET status = 'closed' WHERE id = 1");
    scene.db.exec("DELETE FROM closed; INSERT INTO t VALUES (1, 'closed', 'other')");
    scene.rescue_error(&[xid], "fail");
    scene.rescue(&[xid], "overwrite");
    assert_eq!(
        scene.db.column("SELECT status || note FROM t WHERE id = 1 ORDER BY 1"),
        ["closedother", "openold"]
    );
}
