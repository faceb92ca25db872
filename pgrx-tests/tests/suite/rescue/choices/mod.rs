//! Choosing what to undo.

mod conflicts;
mod migrations;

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
