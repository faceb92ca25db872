//! `walgate.changes`.

use walgate_tests::{Cluster, Session};

fn start() -> (Cluster, Session, String) {
    let (cluster, db) = super::start(&[]);
    db.exec(
        "CREATE EXTENSION walgate; CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b text);
         CREATE TABLE \"Odd\" (id int, \"a\"\"b\" pair, mood mood, tags text[], doc jsonb, price numeric);
         CREATE TABLE root (id int) PARTITION BY LIST (id); CREATE TABLE leaf PARTITION OF root DEFAULT",
    );
    let since = db.value("SELECT clock_timestamp()");
    (cluster, db, since)
}

#[test]
fn it_has_each_changed_row_as_to_jsonb_would_give_it() {
    let (_cluster, db, since) = start();
    let mut expected = vec![];
    let mut run = |table: &str, op: &str, statement: &str, old: Option<&str>| {
        let row = db.value(&format!("{statement} RETURNING to_jsonb(r)"));
        let [old, new] = match op {
            "delete" => [&*row, "-"],
            _ => [old.unwrap_or("-"), &*row],
        };
        expected.push([table, op, old, new].map(String::from));
        row
    };
    let odd = "public.\"Odd\"";
    let first = run(
        odd,
        "insert",
        "INSERT INTO \"Odd\" AS r VALUES (1, (2, 'x\"y'), 'calm', '{a,NULL}', '{\"k\": [1]}', 1.50)",
        None,
    );
    run(odd, "update", "UPDATE \"Odd\" r SET mood = NULL", Some(&first));
    run("public.t", "delete", "DELETE FROM t r WHERE id = 7", None);
    run("public.leaf", "insert", "INSERT INTO root AS r VALUES (5)", None);
    db.exec("BEGIN; DELETE FROM t; ROLLBACK");
    db.exec("TRUNCATE filler");
    expected.push(["public.filler", "truncate", "-", "-"].map(String::from));
    db.exec("ALTER TABLE t ADD later int DEFAULT 3");
    let found = db.rows(&format!(
        "SELECT relation, op, coalesce(old::text, '-'), coalesce(new::text, '-') FROM walgate.changes('{since}')"
    ));
    assert_eq!(found, expected);

    let tables = |list: &str| {
        let call = format!("walgate.changes('{since}', tables => $${list}$$)");
        db.column(&format!("SELECT DISTINCT relation COLLATE \"C\" FROM {call} ORDER BY 1"))
    };
    assert_eq!(tables(" ROOT , public.t"), ["public.leaf", "public.t"]);
    assert_eq!(tables("\"O\"*"), [odd]);
    assert_eq!(db.error("SELECT walgate.changes(tables => 'a.b.c.d')").code, "22023");
    assert_eq!(
        db.value(&format!("SELECT count(*) FROM walgate.changes('{since}', '{since}')")),
        "0"
    );
}

#[test]
fn a_dropped_table_is_there_for_a_superuser() {
    let (cluster, db, since) = start();
    db.exec("INSERT INTO \"Odd\" VALUES (1, (2, 'x'), 'calm'); DELETE FROM t WHERE id = 7");
    db.exec("DROP TABLE \"Odd\", t; ALTER TYPE pair ALTER ATTRIBUTE a TYPE text");
    let call = format!("walgate.changes('{since}')");
    let values = "relation, coalesce(old ->> 'n', new ->> 'mood'), coalesce(new -> 'a\"b' ? 'stored', false)";
    assert_eq!(
        db.rows(&format!("SELECT {values} FROM {call}")),
        [["public.\"Odd\"", "calm", "t"], ["public.t", "7", "f"]]
    );
    db.exec("CREATE ROLE reader LOGIN REPLICATION IN ROLE pg_read_all_data");
    assert_eq!(cluster.as_user("reader").error(&format!("SELECT {call}")).code, "42501");
}

#[test]
fn it_needs_the_right_to_read_each_table_that_it_shows() {
    let (cluster, db, since) = start();
    db.exec("CREATE ROLE reader LOGIN REPLICATION; GRANT SELECT ON filler TO reader");
    db.exec("DELETE FROM t WHERE id = 7; INSERT INTO filler VALUES (1)");
    let reader = cluster.as_user("reader").connect();
    let count = |tables| format!("SELECT count(*) FROM walgate.changes('{since}', NULL, {tables})");
    assert_eq!(reader.error(&count("NULL")).code, "42501");
    assert_eq!(reader.value(&count("'filler'")), "1");
    db.exec("ALTER TABLE filler ENABLE ROW LEVEL SECURITY");
    assert_eq!(reader.error(&count("'filler'")).code, "42501");
}
