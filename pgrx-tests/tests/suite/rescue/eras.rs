//! `as_of` and `history` across a `TRUNCATE`, a rewrite and a drop, from the files that are kept.

use super::{large, protected_scene};
use crate::undo::Scene;

impl Scene {
    fn copy_of(&self, columns: &str) -> String {
        self.db.column(&format!("SELECT ROW({columns})::text FROM t ORDER BY 1")).join(" ")
    }

    fn refusal_at(&self, moment: &str) -> String {
        let error = self.db.error(&format!("SELECT * FROM {}", self.as_of("t", moment)));
        assert_eq!(error.code, "55000", "{error:?}");
        error.message
    }
}

fn table(key: &str, partitions: &str) -> String {
    format!(
        "CREATE TABLE t (id int {key}, price numeric(8,2), big text) {partitions};
         INSERT INTO t SELECT n, n * 2, CASE WHEN n < 4 THEN {} END FROM generate_series(1, 12) n",
        large("n")
    )
}

const PARTITIONS: &str = "PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (3); CREATE TABLE high PARTITION OF t DEFAULT";
const WRITES: &str = "UPDATE t SET price = 77 WHERE id IN (1, 5); DELETE FROM t WHERE id IN (2, 6);
    INSERT INTO t (id, price) VALUES (40, 1)";

/// The oracle is the table at the moment, with the casts that the migration calls for.
#[test]
fn as_of_gives_the_rows_from_before_each_migration() {
    let (_cluster, scene) = protected_scene("");
    for (migration, columns) in [
        ("TRUNCATE t", "id, price, big"),
        ("DELETE FROM t; VACUUM t; TRUNCATE t", "id, price, big"),
        (
            "VACUUM FULL t; BEGIN; DELETE FROM t WHERE id = 3; TRUNCATE t; TRUNCATE t; COMMIT",
            "id, price, big",
        ),
        ("ALTER TABLE t ALTER price TYPE numeric(8,2) USING price * 100", "id, price, big"),
        ("ALTER TABLE t ALTER price TYPE bigint USING price * 100", "id, price::int, big"),
        ("ALTER TABLE t ALTER price TYPE numeric(9,3)", "id, price::numeric(9,3), big"),
        (
            "TRUNCATE t; ALTER TABLE t ALTER price TYPE text, DROP big; ALTER TABLE t ADD n int DEFAULT 7",
            "id, price::text, 7",
        ),
        ("ALTER TABLE t ADD n serial", "id, price, big, NULL"),
        (
            "BEGIN; ALTER TABLE t ADD n smallint; UPDATE t SET n = id;
             ALTER TABLE t ALTER n TYPE text, ALTER price TYPE float8; COMMIT",
            "id, price::float8, big, NULL",
        ),
        (
            "DROP TABLE t; CREATE TABLE t (big text, new int, id bigint, price int)",
            "big, NULL, id, price::int",
        ),
        (
            "ALTER TABLE t DROP big; ALTER TABLE t RENAME price TO big; UPDATE t SET big = 0;
             ALTER TABLE t ALTER big TYPE int; DROP SCHEMA public CASCADE; CREATE SCHEMA public;
             CREATE TABLE t (id int, price numeric, big text)",
            "id, price, big",
        ),
    ] {
        for (key, partitions) in [("PRIMARY KEY", ""), ("", PARTITIONS)] {
            scene.set(&table(key, partitions));
            let (moment, expected) = (scene.now(), scene.copy_of(columns));
            scene.database.psql(format!("{WRITES}; {migration}; INSERT INTO t (id) VALUES (2)"));
            assert!(scene.rows_at("t", &moment) == expected, "{migration} {partitions}");
        }
    }
    scene.set(&table("", PARTITIONS));
    let (moment, expected) = (scene.now(), scene.copy_of("id, price, big"));
    scene.database.psql(format!("{WRITES}; DROP TABLE low; UPDATE t SET price = 0"));
    assert!(scene.rows_at("t", &moment) == expected);
}

#[test]
fn as_of_names_the_column_whose_old_value_does_not_fit() {
    let (_cluster, scene) = protected_scene("");
    for (ty, value, migration) in [
        ("numeric", "1.5", "ALTER TABLE t ALTER v TYPE int"),
        ("text", "'too long'", "ALTER TABLE t ALTER v TYPE varchar(3) USING left(v, 3)"),
        ("text", "'x'", "ALTER TABLE t ALTER v TYPE int USING 0"),
        ("text", "'007'", "DROP TABLE t; CREATE TABLE t (v int)"),
        ("mood", "'glad'", "ALTER TABLE t ALTER v TYPE text; DROP TYPE mood"),
        (
            "pair",
            "ROW(1, 2)",
            "ALTER TABLE t ALTER v TYPE text; ALTER TYPE pair ALTER ATTRIBUTE a TYPE text",
        ),
    ] {
        scene.set(&format!(
            "CREATE TYPE mood AS ENUM ('glad'); CREATE TYPE pair AS (a int, b int);
             CREATE TABLE t (v {ty}); INSERT INTO t VALUES ({value})"
        ));
        let moment = scene.now();
        scene.database.psql(migration);
        assert!(scene.refusal_at(&moment).contains("column \"v\""), "{migration}");
    }
    scene.set("CREATE TABLE t (id int, v int); INSERT INTO t VALUES (1, 2)");
    let moment = scene.now();
    scene
        .database
        .psql("ALTER TABLE t DROP v; VACUUM FULL t; DROP TABLE t; CREATE TABLE t (id int, v int)");
    assert!(scene.refusal_at(&moment).contains("column \"v\""));
}

#[test]
fn history_has_each_change_in_the_values_of_its_time() {
    let (_cluster, scene) = protected_scene("");
    scene.set(&table("PRIMARY KEY", ""));
    let big = scene.db.value("SELECT md5(big) FROM t WHERE id = 1");
    scene.database.psql(
        "UPDATE t SET price = 3 WHERE id = 1; ALTER TABLE t ALTER price TYPE int USING price * 100;
         UPDATE t SET price = 301 WHERE id = 1; TRUNCATE t; INSERT INTO t VALUES (2, 5);
         DROP TABLE t; CREATE TABLE t (price bigint, big text); INSERT INTO t VALUES (6)",
    );
    assert_eq!(
        scene.history("t", "op, (old).price, (new).price, md5((new).big)"),
        [
            &format!("update 2 3 {big}"),
            &format!("update 300 301 {big}"),
            "truncate",
            "insert 5",
            "truncate",
            "insert 6"
        ]
    );
}

#[test]
fn a_role_reads_no_other_roles_table_through_its_name() {
    let (_cluster, scene) = protected_scene("CREATE ROLE other LOGIN REPLICATION");
    let other = scene.database.as_user("other").connect();
    for (owner, is_readable) in [("postgres", false), ("other", true)] {
        scene.set(&format!(
            "GRANT ALL ON SCHEMA public TO other; CREATE TABLE t (secret text); ALTER TABLE t OWNER TO {owner};
             INSERT INTO t VALUES ('a')"
        ));
        let as_of = format!("SELECT * FROM {}", scene.as_of("t", &scene.now()));
        scene.database.psql("INSERT INTO t VALUES ('b'); DROP TABLE t");
        other.exec("CREATE TABLE t (secret text)");
        let history =
            other.column(&format!("SELECT op FROM walgate.history('{}', NULL::t)", scene.slot));
        if is_readable {
            assert_eq!(
                (other.value(&as_of), history.join(" ")),
                ("a".into(), "insert truncate".into())
            );
        } else {
            assert_eq!((other.error(&as_of).code, history.len()), ("42501".into(), 0));
        }
    }
}

#[test]
fn a_cast_runs_no_function_that_a_role_has_written() {
    let (_cluster, scene) = protected_scene(
        "CREATE TYPE old AS ENUM ('a'); CREATE TYPE new AS ENUM ('b', 'a');
         CREATE TABLE t (v old, n int); INSERT INTO t VALUES ('a', 1)",
    );
    let moment = scene.now();
    scene.database.psql(
        "CREATE FUNCTION trap(old) RETURNS new LANGUAGE plpgsql AS $$BEGIN RAISE 'it ran'; END$$;
         CREATE CAST (old AS new) WITH FUNCTION trap(old); CREATE DOMAIN checked AS bigint;
         ALTER TABLE t ALTER v TYPE new USING 'b', ALTER n TYPE checked;
         ALTER DOMAIN checked ADD CHECK (trap('a') IS NULL) NOT VALID",
    );
    assert_eq!(scene.rows_at("t", &moment), "(a,1)");
}
