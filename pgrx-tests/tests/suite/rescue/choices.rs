//! Choosing what to undo, `merge` and `cascade`.

use super::{protected_scene, scene};
use crate::undo::Scene;

const TABLES: &str = "
    CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t SELECT n, n, 0 FROM generate_series(1, 3) n;
    CREATE TABLE bag (n int); INSERT INTO bag VALUES (1), (2)";

impl Scene {
    fn table(&self, name: &str) -> String {
        self.db.value(&format!(
            "SELECT coalesce(string_agg(t::text, ' ' ORDER BY t), '') FROM {name} t"
        ))
    }

    /// What a table has after a rescue that is rolled back. A script must give the same.
    #[track_caller]
    fn trial(&self, xids: &[u32], arguments: &str, table: &str) -> String {
        self.db.exec("BEGIN");
        self.choose(xids, arguments);
        let rows = self.table(table);
        self.db.exec("ROLLBACK");
        let script = self.chosen_script(xids, arguments);
        self.db.exec(script.strip_suffix("COMMIT;").unwrap());
        assert_eq!(self.table(table), rows, "by a script");
        self.db.exec("ROLLBACK");
        rows
    }

    fn chosen_script(&self, xids: &[u32], arguments: &str) -> String {
        self.db.column(&format!("SELECT {}", Self::choice_call("undo", xids, arguments))).join("\n")
    }
}

#[test]
fn each_argument_takes_back_only_its_part() {
    let (_cluster, scene) = scene(TABLES);
    let xids = [scene.db.transaction(
        "UPDATE t SET a = 0, b = 1; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (4, 4, 4); DELETE FROM bag",
    )];
    for (arguments, t, bag) in [
        ("tables => 'PUBLIC.\"t\"'", "(1,1,0) (2,2,0) (3,3,0)", ""),
        ("tables => 'b*'", "(1,0,1) (2,0,1) (4,4,4)", "(1) (2)"),
        ("'skip', columns => 't.a'", "(1,1,1) (2,2,1) (4,4,4)", "(1) (2)"),
        ("'skip', columns => '*.a'", "(1,1,1) (2,2,1) (4,4,4)", ""),
        ("exclude_columns => '*.b'", "(1,1,1) (2,2,1) (3,3,1)", "(1) (2)"),
        ("condition => $$t: op = 'delete'$$", "(1,0,1) (2,0,1) (3,0,1) (4,4,4)", ""),
        ("condition => 't: old.id = 3; bag: old.n > 1'", "(1,0,1) (2,0,1) (3,3,0) (4,4,4)", "(2)"),
        (
            "condition => 't: old.a = (SELECT min(id) + 1 FROM t)', columns => 't.b'",
            "(1,0,1) (2,0,0) (4,4,4)",
            "",
        ),
        (
            "condition => 'bag: old.n NOT IN (SELECT id FROM t WHERE id > 1)'",
            "(1,0,1) (2,0,1) (4,4,4)",
            "(1)",
        ),
    ] {
        assert_eq!(
            [scene.trial(&xids, arguments, "t"), scene.trial(&xids, arguments, "bag")],
            [t, bag],
            "{arguments}"
        );
    }
    assert!(
        scene.warnings().iter().any(|it| it.message.contains(r#"not name table "public.bag""#))
    );
    assert!(
        scene
            .choice_error(&xids, "condition => 't: old.id = 9'")
            .message
            .contains("none of its changes")
    );
}

#[test]
fn every_call_form_takes_them() {
    let (_cluster, scene) = scene(TABLES);
    let xid = scene.db.transaction("DELETE FROM t; DELETE FROM bag");
    scene.db.exec("INSERT INTO t VALUES (1, 9, 9)");
    let slot = format!("'{}'", scene.slot);
    let xids = [
        format!("{xid}"),
        format!("'{xid}'"),
        format!("'{xid}'::xid"),
        format!("'{{{xid}}}'"),
        format!("ARRAY[{xid}]"),
        format!("'{xid}'::text"),
    ];
    for first in xids
        .iter()
        .flat_map(|it| [it.clone(), format!("{slot}, {it}"), format!("{slot}::name, {it}")])
    {
        for (rest, actions) in [
            ("", "fail insert insert insert insert"),
            (", 'skip'", "skip insert insert insert insert"),
            (", tables => 't'", "fail insert insert"),
            (", 'skip', tables => 't'", "skip insert insert"),
            (", 'skip', condition => 't: old.id < 3'", "skip insert"),
            (
                ", tables => 't', on_conflict => 'overwrite', counters => NULL",
                "update insert insert",
            ),
        ] {
            let call =
                format!("SELECT string_agg(action, ' ') FROM walgate.preview({first}{rest})");
            assert_eq!(scene.db.value(&call), actions, "{call}");
        }
    }
}

#[test]
fn a_wrong_name_or_condition_is_an_error_before_any_lock() {
    let (cluster, scene) = scene(&format!("{TABLES}; ALTER TABLE t ADD f float8"));
    let (xid, other) = (scene.db.transaction("DELETE FROM t"), cluster.connect());
    other.exec("BEGIN; LOCK t");
    scene.db.exec("SET lock_timeout = '5s'");
    for (arguments, cause) in [
        ("tables => 't, tt'", "No table matches tt"),
        ("tables => 't bag'", "comma is missing"),
        ("tables => ''", "empty"),
        ("columns => 'a'", "too few"),
        ("columns => 't.c'", "No column matches t.c"),
        ("exclude_columns => '*.updated'", "No column matches"),
        ("counters => 't.f'", "no exact differences"),
        ("condition => 'old.a = 1'", "needs a name"),
        ("condition => 'tt: true'", "No table matches"),
        ("condition => 't: a = 1'", "write old. or new."),
        ("condition => 't: old.a ='", "syntax error"),
        ("condition => $$t: op = 'remove'$$", "remove"),
        ("condition => 't: old.a > random()'", "not immutable"),
        ("condition => 't: old.a IN (SELECT old.a)'", "A subquery failed"),
        (
            "condition => 't: old.a IN (WITH d AS (DELETE FROM bag RETURNING n) TABLE d)'",
            "A subquery failed",
        ),
    ] {
        for function in ["rescue", "undo", "preview"] {
            let error = scene
                .db
                .error(&format!("SELECT {}", Scene::choice_call(function, &[xid], arguments)));
            assert!(
                error.code == "22023" && error.detail.contains(cause) && !error.hint.is_empty(),
                "{arguments}: {error:?}"
            );
        }
    }
}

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
fn a_part_does_not_count_as_the_whole_and_the_rest_is_exact_or_refused() {
    let (_cluster, scene) = scene(TABLES);
    let rescue = |xid, arguments| {
        scene.db.transaction(&format!("SELECT {}", Scene::choice_call("rescue", &[xid], arguments)))
    };
    let log = |columns, xid| {
        scene.db.value(&format!(
            "SELECT concat({columns}) FROM walgate.log() WHERE xid = '{xid}' LIMIT 1"
        ))
    };
    let (before, xid) = (scene.rows(), scene.db.transaction("DELETE FROM t; DELETE FROM bag"));
    let part = rescue(xid, "tables => 't'");
    assert_eq!([log("undone_by", xid), log("undoes", part)], [String::new(), format!("{{{xid}}}")]);
    let some = rescue(xid, "condition => 'bag: old.n = 1'");
    assert!(
        scene.choice_error(&[xid], "tables => 'bag'").hint.contains(&format!("rescue({some})"))
    );
    rescue(some, "");
    rescue(xid, "tables => 'bag'");
    assert_eq!(scene.rows(), before);
    scene.db.exec("UPDATE bag SET n = -n");
    let whole = rescue(xid, "'skip'");
    assert_eq!(scene.table("bag"), "(-2) (-1)");
    assert!([String::new(), whole.to_string()].contains(&log("undone_by", xid)));
}

#[test]
fn a_part_does_not_approve_the_transaction() {
    let (_cluster, scene) = scene(TABLES);
    scene.db.exec(&format!("SELECT walgate.configure('{}', 'hold-deletes', '1')", scene.slot));
    let xid = scene.db.transaction("DELETE FROM t; DELETE FROM bag");
    let call = |arguments| {
        scene.db.exec(&format!("SELECT walgate.rescue('{}', {xid}, {arguments})", scene.slot))
    };
    let is_approved = format!(
        "SELECT count(*) > 0 FROM walgate.peek_changes('{}') WHERE xid = '{xid}'",
        scene.slot
    );
    call("tables => 't'");
    assert_eq!(scene.db.value(&is_approved), "f");
    call("'skip'");
    assert_eq!(scene.db.value(&is_approved), "t");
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

#[test]
fn a_sequence_is_moved_past_the_restored_values_that_it_would_give() {
    let (_cluster, scene) = scene("");
    for (column, next) in [
        ("serial", "6"),
        ("bigint GENERATED BY DEFAULT AS IDENTITY (INCREMENT 3)", "7"),
        ("int GENERATED BY DEFAULT AS IDENTITY (INCREMENT -1)", "-3"),
        ("int GENERATED BY DEFAULT AS IDENTITY (START 10)", "10"),
    ] {
        scene.set(&format!(
            "CREATE TABLE t (id {column} PRIMARY KEY); INSERT INTO t SELECT generate_series(-2, 5)"
        ));
        let xid = scene.db.transaction("DELETE FROM t");
        assert_eq!(scene.preview("action", &[xid], "").contains(&"advance".into()), next != "10");
        scene.db.exec(&format!("BEGIN; SELECT walgate.rescue({xid}); ROLLBACK"));
        assert_eq!(scene.db.value("SELECT is_called FROM t_id_seq"), "f");
        scene.choose(&[xid], "");
        assert_eq!(scene.db.value("INSERT INTO t DEFAULT VALUES RETURNING id"), next, "{column}");
    }
}

#[test]
fn a_sequence_that_comes_back_is_moved_past_the_values_given_by_hand_meanwhile() {
    let (_cluster, scene) = protected_scene("");
    for (column, accident) in [
        ("serial", "DROP SEQUENCE t_id_seq CASCADE"),
        ("int GENERATED ALWAYS AS IDENTITY", "ALTER TABLE t ALTER id DROP IDENTITY"),
    ] {
        scene.set(&format!(
            "CREATE TABLE t (id {column} PRIMARY KEY); INSERT INTO t DEFAULT VALUES"
        ));
        let xid = scene.db.transaction(accident);
        scene.db.exec("INSERT INTO t VALUES (2), (3)");
        let rescue = scene.db.transaction(&format!("SELECT walgate.rescue({xid})"));
        assert_eq!(scene.db.value("INSERT INTO t DEFAULT VALUES RETURNING id"), "4");
        scene.choose(&[rescue], "");
        assert_eq!(scene.db.value("SELECT to_regclass('t_id_seq') IS NULL"), "t");
    }
}

#[test]
fn a_row_that_has_moved_between_partitions_is_chosen_whole() {
    let (_cluster, scene) = scene(
        "CREATE TABLE t (id int PRIMARY KEY, a int) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1);
         CREATE TABLE two PARTITION OF t FOR VALUES IN (2); INSERT INTO t VALUES (1, 1)",
    );
    let xids = [scene.db.transaction("UPDATE t SET id = 2, a = 2")];
    for (arguments, rows) in
        [("tables => 't'", "(1,1)"), ("columns => 't.a'", "(2,1)"), ("columns => 't.id'", "(1,2)")]
    {
        assert_eq!(scene.trial(&xids, arguments, "t"), rows, "{arguments}");
    }
    for half in ["tables => 'one'", "tables => 'two'", "condition => 't: new.a = 2'"] {
        assert!(scene.choice_error(&xids, half).message.contains("only half"), "{half}");
    }
}

#[test]
fn ddl_goes_with_its_tables_and_stays_under_a_condition() {
    const SCHEMA: &str = "
        CREATE TYPE mood AS ENUM ('calm');
        CREATE TABLE a (id serial PRIMARY KEY, m mood) PARTITION BY HASH (id);
        CREATE TABLE part PARTITION OF a FOR VALUES WITH (MODULUS 1, REMAINDER 0);
        CREATE VIEW v AS SELECT id FROM a; CREATE TABLE b (id int PRIMARY KEY, a int REFERENCES a, x int, y int);
        CREATE TABLE c (id int); INSERT INTO a VALUES (DEFAULT, 'calm'); INSERT INTO b VALUES (1, 1, 1, 1), (2, 1, 2, 2);
        INSERT INTO c VALUES (1), (2)";
    let (_cluster, scene) = protected_scene(SCHEMA);
    let xids = [scene.db.transaction(
        "DELETE FROM b WHERE id = 2; ALTER TABLE b DROP x; ALTER TABLE b ALTER y TYPE bigint USING 0; DROP TABLE a CASCADE; DROP TYPE mood; DROP TABLE c",
    )];
    assert_eq!(scene.preview("relation, action", &xids, "tables => 'c'"), ["c|restore"]);
    scene.choose(&xids, "tables => 'a'");
    assert_eq!(
        [scene.table("v"), scene.table("a"), scene.table("b")],
        ["(1)", "(1,calm)", "(1,1,0)"]
    );
    assert_eq!(scene.db.value("SELECT to_regclass('c') IS NULL"), "t");
    assert_eq!(scene.db.error("DELETE FROM a").code, "23503");
    assert_eq!(scene.db.value("INSERT INTO a DEFAULT VALUES RETURNING id"), "2");
    // The foreign key is back already, so only both together take back the rest.
    let hint = scene.choice_error(&xids, "tables => 'b'").hint;
    scene.db.exec(hint.split_once("as one: ").unwrap().1);
    assert_eq!([scene.table("b"), scene.table("c")], ["(1,1,1,1) (2,1,2,2)", "(1) (2)"]);

    scene.set(SCHEMA);
    let xids = [scene.db.transaction("DROP TABLE a, b CASCADE")];
    assert!(scene.choice_error(&xids, "tables => 'b'").message.contains("cannot be parted"));

    scene.set(SCHEMA);
    let xids = [scene.db.transaction("DELETE FROM b; ALTER TABLE b DROP x; TRUNCATE c")];
    assert_eq!(scene.trial(&xids, "condition => $$b: op = 'delete'$$", "b"), "(1,1,1) (2,1,2)");
    scene.choose(&xids, "condition => 'c: old.id = 2'");
    assert_eq!(scene.rows(), "(1,calm) (2)");

    let (convert, delete) =
        ("ALTER TABLE b ALTER y TYPE numeric USING y * 1.5", "DELETE FROM b WHERE id = 2");
    let deletes = "condition => $$b: op = 'delete'$$";
    scene.set(SCHEMA);
    let xids = [scene.db.transaction(&format!("{convert}; {delete}"))];
    assert_eq!(scene.trial(&xids, deletes, "b"), "(1,1,1,1.5) (2,1,2,3.0)");
    scene.set(SCHEMA);
    let xids = [scene.db.transaction(&format!("{delete}; {convert}"))];
    assert!(scene.choice_error(&xids, deletes).message.contains("was altered"));
}

#[test]
fn a_condition_chooses_the_rows_that_it_does_in_the_callers_own_query() {
    let (_cluster, scene) = scene(
        "SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German, DMY';
         CREATE TABLE t AS SELECT n AS id, n::int8 AS big, n / 2.0::float8 AS half, nullif(n, 3) || '' AS word,
             timestamptz '2026-03-01' + n * interval '1h' AS at, date '2026-01-01' + n * 10 AS day
         FROM generate_series(1, 40) n;
         ALTER TABLE t ADD PRIMARY KEY (id); CREATE TABLE copy AS TABLE t",
    );
    let xids = [scene.db.transaction("DELETE FROM t")];
    // The server hashes a list of nine values or more.
    for condition in [
        "old.at < '2026-03-01 10:00'",
        "old.at < '2026-03-01 10:00+00'",
        "old.at <@ '[2026-03-01 02:00, 2026-03-01 12:00)'::tstzrange",
        "old.day < '05/02/2026'",
        "old.at IN (SELECT at FROM copy WHERE day < '05/06/2026')",
        "old.id IN (SELECT big * big * big * big * big * big FROM copy)",
        "old.big IN (SELECT id * 2 FROM copy)",
        "old.half IN (SELECT id FROM copy)",
        "old.big NOT IN (SELECT (id * 2)::int2 FROM copy)",
        "old.word NOT IN (SELECT word FROM copy WHERE id > 20)",
        "old.id = 1 OR old.word NOT IN (SELECT word FROM copy WHERE id < 20)",
    ] {
        let mut chosen =
            scene.preview("key -> 'id'", &xids, &format!("condition => $$t: {condition}$$"));
        chosen.sort_by_key(|it| it.parse::<u8>().unwrap());
        let query = format!("SELECT id FROM copy AS old WHERE {condition} ORDER BY 1");
        assert_eq!(chosen, scene.db.column(&query), "{condition}");
    }
    assert_eq!(scene.db.value("SELECT min(at) FROM copy"), "01.03.2026 01:00:00 JST");
}

#[test]
fn names_keep_their_meaning_while_a_rename_is_taken_back() {
    let (_cluster, scene) = protected_scene("");
    let (column, table) = ("ALTER TABLE t RENAME a TO c", "ALTER TABLE t RENAME TO u");
    let swap =
        "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b";
    let replace = "ALTER TABLE t RENAME TO u; CREATE TABLE t (id int)";
    let all = "(1,1,0) (2,2,0) (3,3,0)";
    for (rename, arguments, later, rows) in [
        (column, "exclude_columns => 't.c'", None, "(1,501,0) (2,502,0) (3,503,0)"),
        (column, "counters => 't.c'", Some("t SET c = c + 10"), "(1,11,0) (2,12,0) (3,13,0)"),
        (swap, "exclude_columns => 't.a'", None, "(1,1,7) (2,2,7) (3,3,7)"),
        (table, "tables => 'u'", None, all),
        (table, "exclude_columns => 'u.b'", None, "(1,1,7) (2,2,7) (3,3,7)"),
        (table, "counters => 'u.a'", Some("u SET a = a + 10"), "(1,11,0) (2,12,0) (3,13,0)"),
        (replace, "tables => 't'", None, all),
        ("ALTER TABLE t RENAME TO u; DROP TABLE u", "tables => 'u'", None, all),
    ] {
        scene.set(&format!("{TABLES}; ALTER TABLE t ADD old int"));
        let xids = [scene.db.transaction(&format!(
            "UPDATE t SET a = a + 500, b = 7; ALTER TABLE t DROP old; {rename}"
        ))];
        later.inspect(|it| scene.db.exec(&format!("UPDATE {it}")));
        let updates =
            scene.preview("action", &xids, arguments).into_iter().filter(|it| it == "update");
        assert_eq!(
            updates.count(),
            if rename.contains("DROP") { 0 } else { 3 },
            "{rename}: {arguments}"
        );
        scene.choose(&xids, arguments);
        assert_eq!(scene.table("(SELECT id, a, b FROM t)"), rows, "{rename}: {arguments}");
    }
}

#[test]
fn a_table_that_was_dropped_on_purpose_does_not_stop_a_choice_of_rows() {
    let (_cluster, scene) = protected_scene(&format!("{TABLES}; CREATE TABLE idle (a int)"));
    let xids = [scene.db.transaction("UPDATE t SET a = 0; DELETE FROM bag; DROP TABLE bag, idle")];
    for arguments in ["columns => 't.a'", "condition => $$*: op <> 'insert'$$"] {
        assert_eq!(scene.preview("action", &xids, arguments), ["update"; 3]);
        assert_eq!(scene.trial(&xids, arguments, "t"), "(1,1,0) (2,2,0) (3,3,0)");
        assert!(scene.warnings().iter().any(|it| it.message.contains(r#"bag" has been dropped"#)));
    }
}

#[test]
fn the_refusal_for_a_later_conversion_has_the_call_that_undoes_that() {
    let (_cluster, scene) = protected_scene(TABLES);
    let xids = [scene.db.transaction("UPDATE t SET a = 0")];
    scene.db.exec("ALTER TABLE t ALTER b TYPE bigint");
    let hint = scene.choice_error(&xids, "").hint;
    scene.db.exec(&hint[hint.find("SELECT").unwrap()..=hint.find(';').unwrap()]);
    scene.choose(&xids, "");
    assert_eq!(scene.table("t"), "(1,1,0) (2,2,0) (3,3,0)");
}
