//! No row passes to another parent because a key has been used twice.

use super::truncates::SHOP;
use super::{protected_scene, scene};
use crate::undo::Scene;

const FAMILY: &str = "
    CREATE TABLE p (id numeric PRIMARY KEY, name text);
    CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE ON UPDATE CASCADE DEFERRABLE);
    INSERT INTO p VALUES (1, 'ann'), (2, 'bob'); INSERT INTO c VALUES (10, 1), (20, 2)";

/// Checks the rows after `rescue`, and after a script.
#[track_caller]
fn assert_skips(scene: &Scene, xid: u32, report: &[&str], rows: &str) {
    scene.db.exec("BEGIN");
    assert_eq!(scene.rescue(&[xid], "skip"), report);
    assert_eq!(scene.rows(), rows);
    scene.db.exec("ROLLBACK");
    scene.database.psql(scene.db.column(&scene.call(xid).replace(')', ", 'skip')")).join("\n"));
    assert_eq!(scene.rows(), rows);
}

#[test]
fn after_a_restart_new_customers_do_not_get_the_orders_of_old_ones() {
    let (_cluster, scene) = protected_scene(SHOP);
    let xid = scene.db.transaction("TRUNCATE customers RESTART IDENTITY CASCADE");
    let later = scene.db.transaction("SAVEPOINT s; INSERT INTO customers (email) VALUES ('dee')");
    scene
        .db
        .exec("INSERT INTO customers VALUES (9, 'bob'); INSERT INTO orders (customer) VALUES (1)");
    let detail = scene.rescue_error(&[xid], "fail").detail;
    assert!(
        detail.contains("(1) exists again") && detail.ends_with(&format!(" {later}.")),
        "{detail}"
    );
    // The new order is just like Ann's, but it is Dee's.
    assert_eq!(
        scene.rescue(&[xid], "skip"),
        ["customers|1|0|0|2", "orders|1|0|0|2", "lines|1|0|0|3"]
    );
    assert_eq!(scene.rows(), "(1,dee) (3,cy) (9,bob) (-1,1) (-3,3) (-3,rye)");
    assert_eq!(scene.warnings().len(), 7);
}

#[test]
fn a_key_is_compared_by_its_operator_and_an_identical_row_is_the_same_parent() {
    let (_cluster, scene) = scene(FAMILY);
    let xid = scene.db.transaction("DELETE FROM p");
    scene.db.exec("INSERT INTO p VALUES (1.00, 'dee'), (2, 'bob')");
    assert_skips(&scene, xid, &["p|0|0|0|2", "c|1|0|0|1"], "(1.00,dee) (2,bob) (20,2)");
}

#[test]
fn a_reference_that_was_set_to_null_or_cascaded_is_not_restored_to_a_stranger() {
    let (_cluster, scene) = scene(&FAMILY.replace("DELETE CASCADE", "DELETE SET NULL"));
    let xid = scene.db.transaction("DELETE FROM p");
    scene.db.exec("INSERT INTO p VALUES (1, 'dee')");
    assert_skips(&scene, xid, &["p|1|0|0|1", "c|0|1|0|1"], "(1,dee) (2,bob) (10,) (20,2)");

    scene.set(&FAMILY.replace("UPDATE CASCADE", "UPDATE SET NULL"));
    let xid = scene.db.transaction("UPDATE p SET id = id + 5");
    scene.db.exec("UPDATE p SET id = 9 WHERE id = 6; INSERT INTO p VALUES (1, 'dee')");
    assert_skips(&scene, xid, &["p|0|1|0|1", "c|0|1|0|1"], "(1,dee) (2,bob) (9,ann) (10,) (20,2)");
}

#[test]
fn a_long_chain_and_a_cycle_are_set_aside_across_partitions() {
    let (_cluster, scene) = scene(
        "CREATE TABLE t (id int PRIMARY KEY, up int REFERENCES t) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (1000);
         CREATE TABLE high (up int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high DEFAULT;
         CREATE INDEX ON t (up);
         INSERT INTO t SELECT n, n % 2000 + 1 FROM generate_series(1, 2000) n;
         INSERT INTO t VALUES (3000, 3001), (3001, 3000)",
    );
    let xid = scene.db.transaction("DELETE FROM t");
    scene.db.exec("INSERT INTO t VALUES (7, NULL)");
    assert_eq!(scene.rescue(&[xid], "skip"), ["low|0|0|0|999", "high|2|0|0|1001"]);
    assert_eq!(scene.rows(), "(7,) (3000,3001) (3001,3000)");
}

#[test]
fn a_key_that_the_undo_frees_is_not_taken() {
    let (_cluster, scene) = scene(FAMILY);
    let xid = scene.db.transaction("DELETE FROM p; INSERT INTO p VALUES (1, 'seed'), (2, 'seed')");
    scene.db.exec("UPDATE p SET name = 'dee' WHERE id = 2");
    assert_skips(&scene, xid, &["p|1|0|1|2", "c|1|0|0|1"], "(1,ann) (2,dee) (10,1)");
}

#[test]
fn of_two_rows_that_had_one_key_only_one_comes_back_with_its_own_children() {
    let (_cluster, scene) = scene(FAMILY);
    let first = scene.db.transaction("DELETE FROM p");
    scene.db.exec("INSERT INTO p VALUES (1, 'dee'); INSERT INTO c VALUES (30, 1)");
    let second = scene.db.transaction("DELETE FROM p");
    for (on_conflict, rows) in
        [("skip", "(1,dee) (2,bob) (20,2) (30,1)"), ("overwrite", "(1,ann) (2,bob) (10,1) (20,2)")]
    {
        scene.db.exec("BEGIN");
        scene.rescue(&[first, second], on_conflict);
        assert_eq!(scene.rows(), rows);
        scene.db.exec("ROLLBACK");
    }
}

#[test]
fn a_later_child_does_not_pass_to_an_old_parent() {
    let (_cluster, scene) = scene("");
    let swap = "UPDATE p SET id = 3 WHERE id = 1; UPDATE p SET id = 1 WHERE id = 2";
    for (accident, parent, on_conflict) in [
        ("DELETE FROM p", "INSERT INTO p VALUES (1, 'dee');", "overwrite"),
        ("DELETE FROM p; INSERT INTO p VALUES (1, 'seed')", "", "fail"),
        (swap, "", "fail"),
    ] {
        scene.set(FAMILY);
        let (before, xid) = (scene.rows(), scene.db.transaction(accident));
        let later = scene.db.transaction(&format!("{parent} INSERT INTO c VALUES (30, 1)"));
        let error = scene.rescue_error(&[xid], on_conflict);
        assert!(error.message.contains("another parent"), "{error:?}");
        assert!(error.detail.ends_with(&format!(" {later}.")), "{error:?}");
        let script = scene.db.column(&scene.call(xid).replace(')', &format!(", '{on_conflict}')")));
        assert!(!scene.database.try_psql(script.join("\n")).status.success());
        scene.rescue(&[xid, later], "fail");
        assert_eq!(scene.rows(), before);
    }
}

#[test]
fn a_child_stays_with_a_parent_that_is_identical_or_that_it_had_before() {
    let (_cluster, scene) = scene(FAMILY);
    let xid = scene.db.transaction("DELETE FROM p; INSERT INTO p VALUES (1, 'ann')");
    scene.db.exec("INSERT INTO c VALUES (30, 1)");
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.rows(), "(1,ann) (2,bob) (10,1) (20,2) (30,1)");

    scene.set(&FAMILY.replace("ON DELETE CASCADE", ""));
    let before = scene.rows();
    let xid = scene.db.transaction(
        "SET CONSTRAINTS ALL DEFERRED; DELETE FROM p; INSERT INTO p VALUES (1, 'x'), (2, 'y')",
    );
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.rows(), before);
}

#[test]
fn a_child_that_went_first_does_not_come_back_under_a_row_that_has_taken_its_parent_s_key() {
    let (_cluster, scene) = protected_scene(FAMILY);
    let replacements = [
        "DELETE FROM p WHERE id = 1; INSERT INTO p VALUES (1, 'eve')",
        "UPDATE p SET id = id + 2; UPDATE p SET id = id - 2, name = 'eve'",
        "UPDATE p SET id = 3 WHERE id = 1; ALTER TABLE p ADD z float DEFAULT random(); INSERT INTO p VALUES (1, 'eve')",
    ];
    for accident in ["DELETE FROM c", "TRUNCATE c", "UPDATE c SET p = NULL", "DROP TABLE c"] {
        for replacement in replacements {
            scene.set(FAMILY);
            let xid = scene.db.transaction(accident);
            scene.db.exec(replacement);
            let later = scene.db.transaction("UPDATE p SET name = upper(name)");
            for xids in [&[xid][..], &[xid, later]] {
                let message = scene.rescue_error(xids, "fail").message;
                assert!(message.contains("another parent"), "{accident}, {replacement}: {message}");
            }
            if !accident.starts_with("DROP") {
                scene.rescue(&[xid], "skip");
                assert_eq!(scene.db.value("SELECT count(*) FROM c WHERE p = 1"), "0");
            }
        }
    }
    scene.set(FAMILY);
    let xid = scene.db.transaction("DELETE FROM c");
    scene.db.exec(replacements[0]);
    assert_eq!(scene.rescue(&[xid], "overwrite"), ["c|2|0|0|0"]);
    assert!(scene.warnings().iter().any(|it| it.message.contains("has another parent")));
}

#[test]
fn only_the_old_parent_counts_as_back() {
    let (_cluster, scene) = protected_scene(FAMILY);
    for accident in ["DELETE FROM c", "DROP TABLE c"] {
        scene.set(FAMILY);
        let xid = scene.db.transaction(accident);
        let ann = scene.db.transaction("DELETE FROM p WHERE id = 1");
        scene.db.exec("INSERT INTO p VALUES (1, 'eve'), (3, 'cy')");
        let eve = scene.db.transaction("DELETE FROM p WHERE id IN (1, 3)");
        let rescue = scene.db.transaction(&scene.rescue_call(&[eve], "fail"));
        assert!(scene.rescue_error(&[xid], "fail").message.contains("another parent"));

        scene.rescue(&[rescue], "fail");
        scene.rescue(&[ann], "fail");
        // An identical row is the same parent, and a key that no child has does not matter.
        scene.db.exec("DELETE FROM p WHERE id = 2; INSERT INTO p VALUES (2, 'bob'), (3, 'dee')");
        scene.rescue(&[xid], "fail");
        let owners = "SELECT name FROM c JOIN p ON c.p = p.id ORDER BY c.id";
        assert_eq!(scene.db.column(owners), ["ann", "bob"]);
    }
}
