//! A choice beside DDL, in the same transaction or a later one.

use super::{TABLES, protected_scene};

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
