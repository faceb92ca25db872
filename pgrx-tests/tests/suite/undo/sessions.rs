//! The script means the same whoever makes and runs it, and however.

use std::process::Output;

use walgate_tests::{Cluster, identifier, literal, major};

use super::{Scene, scene};

impl Scene {
    /// Runs psql on a file, with a client encoding and server options of its own.
    fn psql_with(&self, encoding: &str, options: &str, flags: &[&str], input: &[u8]) -> Output {
        let file = self.database.socket_dir().join("input.sql");
        std::fs::write(&file, input).unwrap();
        let mut psql = self.database.client("psql");
        psql.env("PGCLIENTENCODING", encoding).env("PGOPTIONS", options);
        psql.arg("-XAtq").args(flags).arg("-f").arg(file).output().unwrap()
    }
}

#[test]
fn names_and_values_that_look_like_commands_stay_text() {
    let (_cluster, scene) = scene();
    let texts = [
        "'); DROP TABLE canary; --",
        "\"; DROP TABLE canary; --",
        "\n\\q\n",
        "\r\n\\.\r\n",
        ":DBNAME :'DBNAME' :{?x}",
        "$$ $f$ */ /*",
        "%s %1$I %",
        "\\",
        "\\'",
        " (a,\"b\") ",
        "NULL",
        "undo_plan",
        "t",
        "place",
    ];
    let mut ddl = String::from("CREATE TABLE canary (id int);");
    let mut accident = String::new();
    for (number, text) in texts.into_iter().enumerate() {
        let (name, value) = (identifier(text), literal(text));
        let key = ["PRIMARY KEY DEFERRABLE", "UNIQUE"][number % 2];
        let table = format!("{name}.{name}");
        ddl += &format!(
            "CREATE SCHEMA {name}; CREATE TYPE {name}.label AS ENUM ({value});
             CREATE TABLE {table} ({name} text {key}, p {name}.label, r text UNIQUE REFERENCES {table} (r));
             CREATE TRIGGER {name} BEFORE UPDATE ON {table} FOR EACH ROW
                 EXECUTE FUNCTION suppress_redundant_updates_trigger();
             ALTER TABLE {table} ENABLE ALWAYS TRIGGER {name};
             INSERT INTO {table} VALUES ({value}, {value}, {value}), ('', NULL, '');"
        );
        accident += &format!(
            "DELETE FROM {table} WHERE r = ''; UPDATE {table} SET p = NULL;
             INSERT INTO {table} VALUES ({value} || {value});"
        );
    }
    scene.set(&ddl);
    scene.undoes(&accident);
    for statement in scene.db.column(&scene.call(scene.db.transaction(&accident))) {
        assert!(statement.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{statement}");
        assert!(statement.ends_with(';'), "{statement}");
    }
}

#[test]
fn encodings_and_settings_on_either_side_change_nothing() {
    let odd = "-c DateStyle=SQL,DMY -c TimeZone=Asia/Kolkata -c IntervalStyle=sql_standard \
               -c extra_float_digits=-5 -c bytea_output=escape -c quote_all_identifiers=on \
               -c standard_conforming_strings=off -c backslash_quote=off -c array_nulls=off \
               -c xmloption=document -c transform_null_equals=on -c search_path=trap,pg_catalog,public \
               -c default_transaction_read_only=on -c default_transaction_isolation=serializable";
    let cluster = Cluster::start();
    for (encoding, word, client) in [
        ("UTF8", "表ソ🐘", "SJIS"),
        ("LATIN1", "café\u{a0}", "UTF8"),
        ("EUC_JP", "表ソ", "SJIS"),
        ("SQL_ASCII", "é", "LATIN1"),
    ] {
        let scene =
            Scene::new(&cluster.create_encoded_database(&encoding.to_lowercase(), encoding));
        let columns = "d date, z timestamptz, i interval, f float8, b bytea, a text[], x xml, r regclass, m money";
        scene.set(&format!(
            "CREATE SCHEMA trap; CREATE FUNCTION trap.format(text, text) RETURNS text RETURN 1 / random()::int;
             CREATE DOMAIN trap.text AS int; CREATE DOMAIN trap.name AS int;
             CREATE TABLE \"{word}\" (\"{word}\" text, {columns});
             INSERT INTO \"{word}\" SELECT '{word}\\' || n, '2020-02-03', '2020-02-03 04:05+00', '-1 day -2 hours',
                 0.1::float8 + 0.2, '\\x00ff5c', '{{NULL,\"NULL\"}}', 'a<b/>', '\"{word}\"', 1.5
             FROM generate_series(1, 2) n"
        ));
        let before = scene.contents();
        for (maker, runner) in
            [((client, odd), ("SQL_ASCII", "")), (("SQL_ASCII", ""), (client, odd))]
        {
            let xid = scene.db.transaction(&format!(
                "DELETE FROM \"{word}\" WHERE \"{word}\" LIKE '%1'; UPDATE \"{word}\" SET m = 0"
            ));
            let made =
                scene.psql_with(maker.0, maker.1, &["-vFETCH_COUNT=3"], scene.call(xid).as_bytes());
            let ran = scene.psql_with(runner.0, runner.1, &[], &made.stdout);
            assert_eq!(String::from_utf8_lossy(&[made.stderr, ran.stderr].concat()), "");
            assert_eq!(scene.contents(), before, "{encoding}");
        }
    }
}

#[test]
fn a_tables_functions_get_the_callers_search_path_and_the_script_takes_nothing_from_it() {
    let (_cluster, scene) = scene();
    let traps = [
        "format(text, text)",
        "format(text, text, bigint, numeric)",
        "hashtextextended(text, int)",
        "num_nulls(int)",
        "lower(int4range)",
        "differs(bigint, numeric)",
    ]
    .map(|name| {
        format!(
            "CREATE FUNCTION {name} RETURNS int LANGUAGE plpgsql AS 'BEGIN RAISE ''trap''; END';"
        )
    });
    scene.set(&format!(
        "CREATE FUNCTION norm(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT lower($1)';
         CREATE FUNCTION tidy(text) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT norm($1)';
         CREATE DOMAIN word AS text CHECK (tidy(VALUE) <> '');
         CREATE TABLE keyed (id int PRIMARY KEY, w word, v text CHECK (tidy(v) <> ''), span int4range,
             EXCLUDE (lower(span) WITH =) WHERE (lower(span) > 0) DEFERRABLE);
         CREATE TABLE keyless (id int REFERENCES keyed UNIQUE DEFERRABLE, w word, v text);
         CREATE DOMAIN tables AS regclass[]; CREATE TABLE named (list tables);
         INSERT INTO keyed SELECT n, 'W', 'V', int4range(n, 9) FROM generate_series(1, 3) n;
         INSERT INTO keyless SELECT id, w, v FROM keyed; INSERT INTO named VALUES ('{{keyed}}');
         {} CREATE OPERATOR <> (FUNCTION = differs, LEFTARG = bigint, RIGHTARG = numeric);
         CREATE TABLE undo_plan ()",
        traps.concat()
    ));
    // From PostgreSQL 17, CREATE INDEX itself refuses such a function.
    if major() < 17 {
        scene.db.exec("CREATE INDEX ON keyed (tidy(v)); CREATE INDEX ON keyless (tidy(v))");
    }
    scene.undoes(
        "DELETE FROM keyless WHERE id = 1; DELETE FROM keyed WHERE id = 1;
         UPDATE keyed SET v = 'x'; UPDATE keyless SET v = 'x'; UPDATE named SET list = '{keyless}';
         INSERT INTO keyed VALUES (4, 'w', 'v')",
    );
}

#[test]
fn it_is_all_or_nothing_however_psql_treats_errors() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE a (id int PRIMARY KEY, v text); CREATE TABLE b (id int PRIMARY KEY);
         INSERT INTO a SELECT i, repeat('v', 1000) FROM generate_series(1, 50) i; INSERT INTO b VALUES (1)",
    );
    let before = scene.contents();
    let statements =
        scene.db.column(&scene.call(scene.db.transaction("DELETE FROM a; DELETE FROM b")));
    let script = statements.join("\n");
    let modes: [&[&str]; 4] = [&[], &["-vON_ERROR_ROLLBACK=on"], &["-vAUTOCOMMIT=off"], &["-1"]];
    let changes_nothing = |flags, script: &str| {
        let before = scene.contents();
        scene.psql_with("UTF8", "", flags, script.as_bytes());
        assert_eq!(scene.contents(), before, "{flags:?}");
    };

    scene.db.exec("INSERT INTO b VALUES (1)");
    modes.iter().for_each(|flags| changes_nothing(flags, &script));
    scene.db.exec("DELETE FROM b");
    let loads = statements.iter().filter(|statement| statement.starts_with("INSERT"));
    assert_eq!(loads.clone().count(), 3);
    for lost in loads.chain([&statements[0], statements.last().unwrap()]) {
        changes_nothing(modes[1], &script.replace(lost, "SELECT 1 / 0;"));
    }

    // It leaves nothing in the session, so one session can run several.
    let leftovers = "SELECT 'left', count(*), current_setting('session_replication_role') FROM pg_depend
                     WHERE refobjid = pg_my_temp_schema() AND refclassid = 'pg_namespace'::regclass";
    let output = scene.psql_with("UTF8", "", modes[1], format!("{script}\n{leftovers}").as_bytes());
    assert!(output.stdout.ends_with(b"left|0|origin\n"), "{output:?}");
    assert_eq!(scene.contents(), before);
}

#[test]
fn it_needs_the_documented_privileges_and_never_works_on_part_of_a_table() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE ROLE reader LOGIN REPLICATION; CREATE ROLE dba LOGIN; GRANT USAGE ON SCHEMA public TO dba;
         CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1), (2);
         GRANT SELECT, INSERT, UPDATE, DELETE ON t TO dba;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (n = 2)",
    );
    let before = scene.contents();
    let xid =
        scene.db.transaction("DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET n = 3 WHERE n = 2");
    let (reader, dba) = (scene.database.as_user("reader"), scene.database.as_user("dba"));
    assert_eq!(dba.error(&scene.call(xid)).code, "42501");
    let script = reader.psql(scene.call(xid));
    let errors = || String::from_utf8(dba.try_psql(&script).stderr).unwrap();
    assert!(errors().contains("permission denied to set parameter \"session_replication_role\""));
    if major() >= 15 {
        scene.db.exec("GRANT SET ON PARAMETER session_replication_role TO dba");
        assert!(errors().contains("row-level security"));
        scene.db.exec("ALTER ROLE dba BYPASSRLS");
    } else {
        scene.db.exec("ALTER ROLE dba SUPERUSER");
    }
    assert_eq!(errors(), "");
    assert_eq!(scene.contents(), before);
}
