//! `merge`, `cascade` and counters, where other transactions have written the same rows.

use super::{TABLES, scene};
use crate::undo::Scene;

#[test]
fn merge_restores_what_is_as_it_was_left_and_keeps_a_write_in_between() {
    let (_cluster, scene) = scene(TABLES);
    let first = scene.db.transaction("UPDATE t SET a = 0, b = 1");
    scene.db.exec("UPDATE t SET b = 2 WHERE id = 1; UPDATE t SET a = 7 WHERE id = 2; UPDATE t SET a = 8, b = 8 WHERE id = 3");
    let second = scene.db.transaction("UPDATE t SET a = 0 WHERE id = 2");
    assert_eq!(scene.trial(&[first, second], "'merge'", "t"), "(1,1,2) (2,7,0) (3,8,8)");
    scene.db.notices();
    assert_eq!(scene.choose(&[first, second], "'merge'"), ["t|0|2|0|3"]);
    let fates =
        scene.warnings().into_iter().map(|it| it.message.rsplit(' ').next().unwrap().to_owned());
    assert_eq!(Vec::from_iter(fates), ["merged", "merged", "skipped"]);
}

#[test]
fn changes_that_are_not_chosen_count_as_later_writes_within_one_transaction_too() {
    let (_cluster, scene) = scene(TABLES);
    let xids = [scene.db.transaction(
        "UPDATE t SET a = -1; UPDATE t SET b = 5; UPDATE t SET a = 6 WHERE id > 1; UPDATE t SET a = -2 WHERE id < 3",
    )];
    let bad = "condition => 't: new.a < 0 AND new.a <> old.a'";
    assert!(scene.choice_error(&xids, bad).detail.contains("Rows in conflict: 2"));
    assert_eq!(scene.trial(&xids, &format!("'merge', {bad}"), "t"), "(1,1,5) (2,6,5) (3,6,5)");
    assert_eq!(scene.trial(&xids, &format!("'overwrite', {bad}"), "t"), "(1,1,5) (2,2,5) (3,3,5)");
}

#[test]
fn a_counter_loses_the_difference_once() {
    let (_cluster, scene) = scene("");
    let counters = "counters => 's.n'";
    for ty in ["smallint", "bigint", "numeric(6, 1)", "money"] {
        scene.set(&format!(
            "CREATE TABLE s (id int PRIMARY KEY, n {ty}); INSERT INTO s SELECT generate_series(1, 3), 10;
             CREATE VIEW shown AS SELECT id, n::numeric::int FROM s"
        ));
        let add = |amount, rows| {
            scene.db.transaction(&format!("UPDATE s SET n = n + {amount}::{ty} WHERE {rows}"))
        };
        let first = add(500, "true");
        add(1, "true");
        let xids = [first, add(50, "id > 1"), scene.db.transaction("DELETE FROM s WHERE id = 3")];
        add(2, "true");
        assert_eq!(scene.trial(&xids, counters, "shown"), "(1,13) (2,13) (3,11)");
        let script = scene.chosen_script(&xids, counters);
        add(4, "true");
        scene.database.psql(&script);
        assert_eq!(scene.table("shown"), "(1,17) (2,17) (3,11)");
        let again = scene.database.try_psql(&script);
        assert!(String::from_utf8_lossy(&again.stderr).contains("effect twice"));
        assert!(scene.choice_error(&xids, counters).detail.contains("earlier undo"));
        scene.choose(&xids, &format!("'overwrite', {counters}"));
        assert_eq!(scene.table("shown"), "(1,17) (2,17) (3,11)");
    }
}

#[test]
fn a_counter_is_subtracted_only_in_the_rows_that_an_earlier_undo_left() {
    let (_cluster, scene) = scene(TABLES);
    let xids = [scene.db.transaction("UPDATE t SET a = a + 500")];
    scene.db.exec("UPDATE t SET a = a + 10 WHERE id = 1; UPDATE t SET a = NULL WHERE id = 2");
    scene.choose(&xids, "'skip'");
    assert_eq!(scene.choose(&xids, "'skip', counters => 't.a'"), ["t|0|1|0|2"]);
    assert_eq!(scene.table("t"), "(1,11,0) (2,,0) (3,3,0)");
}

#[test]
fn two_sessions_do_not_both_subtract() {
    let (cluster, scene) = scene(TABLES);
    let xid = scene.db.transaction("UPDATE t SET a = a + 500");
    let (other, arguments) = (cluster.connect(), "counters => 't.a', columns => 't.a'");
    other.exec(&format!("BEGIN; SELECT {}", Scene::choice_call("rescue", &[xid], arguments)));
    std::thread::scope(|threads| {
        let second = threads.spawn(|| scene.choose(&[xid], &format!("'skip', {arguments}")));
        other.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
        other.exec("COMMIT");
        assert_eq!(second.join().unwrap(), ["t|0|0|0|3"]);
    });
    assert_eq!(scene.table("t"), "(1,1,0) (2,2,0) (3,3,0)");
}

#[test]
fn rows_that_would_break_a_key_are_set_aside_with_those_that_need_them() {
    let (_cluster, scene) = scene(
        "CREATE TABLE p (id int PRIMARY KEY, name text, during int4range, EXCLUDE USING gist (during WITH &&));
         CREATE UNIQUE INDEX ON p (lower(name));
         CREATE TABLE c (id int PRIMARY KEY, p int REFERENCES p ON DELETE CASCADE);
         INSERT INTO p SELECT n, 'n' || n, int4range(n, n + 1) FROM generate_series(1, 7) n;
         INSERT INTO c VALUES (4, 4), (5, 5), (6, 6), (7, 7)",
    );
    let xids = [scene.db.transaction(
        "UPDATE p SET name = 'x' WHERE id = 1; UPDATE p SET name = 'n1' WHERE id = 2; UPDATE p SET name = 'y' WHERE id = 3;
         UPDATE p SET name = 'z' WHERE id = 1; DELETE FROM p WHERE id IN (4, 5, 7); DELETE FROM c; INSERT INTO p VALUES (8), (9)",
    )];
    scene.db.exec("INSERT INTO p VALUES (20, 'N2'), (21, 'N4'); INSERT INTO p VALUES (22, NULL, '[5,6)'); DELETE FROM p WHERE id = 6; INSERT INTO c VALUES (8, 8)");
    let conflicts = scene.preview("relation, key, conflict", &xids, "'skip'");
    assert_eq!(
        conflicts,
        [
            "p|{id: 8}|still referenced: id",
            "p|{id: 9}",
            "p|{id: 1}|value taken: name",
            "p|{id: 2}|value taken: name",
            "p|{id: 3}",
            "p|{id: 4}|value taken: name",
            "p|{id: 5}|value taken: during",
            "p|{id: 7}",
            "c|{id: 4}|parent not restored: p",
            "c|{id: 5}|parent not restored: p",
            "c|{id: 7}",
            "c|{id: 6}|parent gone: p",
        ]
    );
    scene.db.exec("CREATE VIEW names AS SELECT id, name FROM p");
    for on_conflict in ["'skip'", "'merge'"] {
        assert_eq!(
            scene.trial(&xids, on_conflict, "names"),
            "(1,z) (2,n1) (3,n3) (7,n7) (8,) (20,N2) (21,N4) (22,)"
        );
        assert_eq!(scene.trial(&xids, on_conflict, "c"), "(7,7) (8,8)");
    }
}

#[test]
fn cascade_undoes_those_in_the_way_and_no_others() {
    let (_cluster, scene) = scene(
        "CREATE TABLE p (id int PRIMARY KEY, name text UNIQUE, a int, b int); CREATE TABLE c (p int REFERENCES p);
         INSERT INTO p SELECT n, 'n' || n, 0, 0 FROM generate_series(1, 5) n; INSERT INTO c VALUES (5)",
    );
    let run = |sql| scene.db.transaction(sql);
    let xid = run(
        "UPDATE p SET a = 1 WHERE id = 1; DELETE FROM p WHERE id = 2; INSERT INTO p VALUES (6); DELETE FROM c",
    );
    let mut expected = vec![run("UPDATE p SET a = a + 1 WHERE id IN (1, 3)")];
    run("UPDATE p SET b = 7 WHERE id IN (1, 3)");
    expected.push(run("UPDATE p SET a = a + 1 WHERE id = 3"));
    run("UPDATE p SET name = 'n2' WHERE id = 4");
    run("UPDATE p SET name = 'free' WHERE id = 4");
    expected.push(run("UPDATE p SET name = 'n2' WHERE id = 3"));
    run("UPDATE p SET b = 8 WHERE id = 3");
    expected.extend([
        run("INSERT INTO c VALUES (6)"),
        run("INSERT INTO c VALUES (6)"),
        run("DELETE FROM p WHERE id = 5"),
    ]);
    let added = scene.db.column(&format!(
        "SELECT conflict_xid FROM walgate.preview({xid}, 'cascade') WHERE action = 'undo'"
    ));
    assert_eq!(added, Vec::from_iter(expected.iter().map(u32::to_string)));
    let rows = "(1,n1,0,7) (2,n2,0,0) (3,n3,0,8) (4,free,0,0) (5,n5,0,0)";
    assert_eq!(scene.trial(&[xid], "'cascade'", "p"), rows);
    let rescue = run(&format!("SELECT walgate.rescue({xid}, 'cascade')"));
    assert_eq!(scene.table("c"), "(5)");
    let undone =
        format!("SELECT count(DISTINCT xid::text) FROM walgate.log() WHERE undone_by = '{rescue}'");
    assert_eq!(scene.db.value(&undone), "7");
}
