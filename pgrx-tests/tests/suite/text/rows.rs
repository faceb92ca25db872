//! Rows: their types, names and old versions, and the definitions that change under them.

use walgate_tests::{Cluster, major, seeded};

use super::oracle::{Oracle, Route};
use crate::generate::{Identity, Schema};

#[test]
fn generated_changes_to_every_built_in_type_match() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    let mut rng = seeded(2);
    let mut schema = Schema::new(&mut rng, 12, &Identity::ALL);
    oracle.db.exec(&schema.ddl());
    for table in &mut schema.tables {
        oracle.db.exec(&table.insert(&mut rng, 20));
    }
    for _ in 0..30 {
        oracle.db.exec(&schema.transaction(&mut rng, 10));
    }
    oracle.compare(&[]).has(&["INSERT:", "UPDATE: old-key:", "DELETE:", "[tsvector]:"]);
}

#[test]
fn awkward_values_and_names_match() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    oracle
        .case(
            r#"CREATE TABLE numbers (f float8 PRIMARY KEY, r real, n numeric, o oid, b varbit);
               INSERT INTO numbers VALUES ('NaN', '-0', 'NaN', 4294967295, ''),
                   ('Infinity', 1e-45, '-Infinity', 0, '101');
               DELETE FROM numbers;"#,
        )
        .has(&["DELETE: f[double precision]:NaN", "o[oid]:4294967295", "B'101'"]);
    oracle
        .case(
            r#"CREATE SCHEMA "App"; CREATE TYPE "App"."Status" AS ENUM ('it''s');
               CREATE TYPE "ty""pe" AS ENUM ('a');
               CREATE TABLE "App"."select" (s "App"."Status", "%s" "ty""pe", "user" "char",
                   U&"a\000Ab" text DEFAULT 'a"b\c', v varchar(5), c char(3), bits bit(2));
               INSERT INTO "App"."select" VALUES ('it''s', 'a', '''', E'x\nCOMMIT 1\ny', '\', '', '10');
               INSERT INTO "App"."select" DEFAULT VALUES;"#,
        )
        .has(&[r#"table "App"."select": INSERT: s["App"."Status"]:'it''s'"#, "x\nCOMMIT 1\ny"]);
    oracle
        .case(
            r"CREATE DOMAIN di AS int; CREATE DOMAIN db AS bool; CREATE DOMAIN dy AS bytea;
              CREATE DOMAIN dv AS varbit;
              CREATE TABLE domains (i di, b db, y dy, v dv, a di[]);
              INSERT INTO domains VALUES (1, true, '\x00ff', '1', '{1}');",
        )
        .has(&["i[di]:'1' b[db]:'t'"]);
    oracle
        .case("CREATE TABLE nothing (); INSERT INTO nothing DEFAULT VALUES; DELETE FROM nothing;")
        .has(&["table public.nothing: INSERT:\n"]);
    let columns: Vec<_> = (0..1600).map(|i| format!("c{i} int2 DEFAULT {i}")).collect();
    oracle
        .case(&format!(
            "CREATE TABLE wide ({}); INSERT INTO wide VALUES (NULL);",
            columns.join(",")
        ))
        .has(&["c1599[smallint]:1599"]);
}

#[test]
fn old_rows_and_toasted_values_match_under_each_replica_identity() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    let identities = [
        ("", "DEFAULT", "DELETE: (no-tuple-data)"),
        (", PRIMARY KEY (id) DEFERRABLE", "DEFAULT", "DELETE: (no-tuple-data)"),
        (", PRIMARY KEY (id)", "NOTHING", "DELETE: (no-tuple-data)"),
        (", PRIMARY KEY (id)", "DEFAULT", "DELETE: id[integer]:2\n"),
        (", PRIMARY KEY (long_key, id)", "DEFAULT", "DELETE: id[integer]:2 long_key[text]:'kkk"),
        (", CONSTRAINT i UNIQUE (long_key)", "USING INDEX i", "DELETE: long_key[text]:'kkk"),
        ("", "FULL", "DELETE: id[integer]:2 long_key[text]:'kkk"),
    ];
    for (key, identity, delete) in identities {
        let script = format!(
            "CREATE TABLE t (id int, long_key text NOT NULL, packed text, big text, n int{key});
             ALTER TABLE t ALTER long_key SET STORAGE EXTERNAL, REPLICA IDENTITY {identity};
             INSERT INTO t SELECT 1, repeat('k', 2500), repeat('a''', 3000),
                 repeat(string_agg(md5(i::text), ''), 20) FROM generate_series(1, 20) i;
             UPDATE t SET n = 1;
             UPDATE t SET id = 2, n = NULL;
             UPDATE t SET long_key = long_key || 'z', big = repeat(big, 20);
             DELETE FROM t;
             DROP TABLE t;"
        );
        oracle.case(&script).has(&["unchanged-toast-datum", delete]);
    }
    oracle
        .case(
            "CREATE TABLE t (a int, b int); ALTER TABLE t REPLICA IDENTITY FULL;
             INSERT INTO t VALUES (1, NULL), (NULL, NULL);
             UPDATE t SET b = NULL; DELETE FROM t;",
        )
        .has(&["UPDATE: old-key: new-tuple:", "DELETE:\n"]);
}

#[test]
fn rows_keep_the_names_and_types_that_they_were_written_under() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    let changes = "
        CREATE SCHEMA s; CREATE SCHEMA kinds; CREATE TYPE kinds.e AS ENUM ('a');
        CREATE TYPE kinds.pair AS (x int);
        CREATE TABLE s.t (id int, gone text, e kinds.e DEFAULT 'a', es kinds.e[] DEFAULT '{a}',
            p kinds.pair);
        ALTER TABLE s.t REPLICA IDENTITY FULL;
        INSERT INTO s.t VALUES (1, 'x', 'a', '{a}', ROW(1));
        ALTER TABLE s.t DROP gone;                    UPDATE s.t SET id = 2;
        ALTER TABLE s.t ADD added int DEFAULT 42;     UPDATE s.t SET id = 3;
        ALTER TABLE s.t RENAME id TO \"Id\";          UPDATE s.t SET added = 4;
        ALTER SCHEMA s RENAME TO s2;                  UPDATE s2.t SET added = 5;
        ALTER TYPE kinds.e RENAME TO e2;              UPDATE s2.t SET added = 6;
        ALTER SCHEMA kinds RENAME TO sorts;           UPDATE s2.t SET added = 7;
        ALTER TYPE sorts.e2 RENAME VALUE 'a' TO 'b';  UPDATE s2.t SET added = 8;
        ALTER TYPE sorts.pair ADD ATTRIBUTE y int;    UPDATE s2.t SET added = 9;
        ALTER TYPE sorts.e2 SET SCHEMA public;        UPDATE s2.t SET added = 10;
        CREATE DOMAIN pg_catalog.e2 AS int;           UPDATE s2.t SET added = 11;
        ALTER TABLE s2.t RENAME TO u;                 UPDATE s2.u SET added = 12;
        ALTER TABLE s2.u SET SCHEMA public;           UPDATE u SET added = 13;
        ALTER TABLE u ALTER added TYPE text;          DELETE FROM u;
        DROP TABLE u; DROP SCHEMA s2, sorts CASCADE; DROP TYPE public.e2;
        ALTER DOMAIN pg_catalog.e2 SET SCHEMA public; DROP DOMAIN e2;";
    let seen =
        ["table s.t:", "table s2.u:", "[kinds.e2]:'a'", "[sorts.e2]:'b'", "[e2]", "[public.e2]"];
    oracle.case(changes).has(&seen);
    oracle.case(&format!("BEGIN; {changes} COMMIT;")).has(&seen);
    oracle
        .case(
            "CREATE TABLE t (a int);
             BEGIN; INSERT INTO t VALUES (1);
             SAVEPOINT s; ALTER TABLE t RENAME a TO b; INSERT INTO t VALUES (2); ROLLBACK TO s;
             INSERT INTO t VALUES (3); COMMIT;",
        )
        .has(&["a[integer]:3"]);
}

#[test]
fn every_kind_of_table_and_statement_matches() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    oracle
        .case(
            "CREATE TABLE t (id serial PRIMARY KEY, v text) PARTITION BY LIST (id);
             CREATE TABLE t1 (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t1 FOR VALUES IN (1);
             CREATE TABLE t2 PARTITION OF t DEFAULT;
             CREATE TABLE child (id int REFERENCES t); CREATE TABLE heir () INHERITS (child);
             COPY t FROM STDIN;\n1\ta\n2\tb\n\\.
             INSERT INTO t VALUES (2, 'c'), (3, 'd') ON CONFLICT (id) DO UPDATE SET v = 'e';
             UPDATE t SET id = 4 WHERE id = 1;
             INSERT INTO heir VALUES (9);
             TRUNCATE child; TRUNCATE t CASCADE; TRUNCATE t, child RESTART IDENTITY;
             TRUNCATE t RESTART IDENTITY CASCADE;",
        )
        .has(&["table public.t1: DELETE:", "(no-flags)", "TRUNCATE: restart_seqs cascade"]);
    oracle
        .case(
            "CREATE TABLE source (id int PRIMARY KEY, v text); INSERT INTO source VALUES (1, 'a');
             CREATE TABLE copied AS TABLE source;
             CREATE MATERIALIZED VIEW m AS TABLE source; CREATE UNIQUE INDEX ON m (id);
             UPDATE source SET v = 'b';
             REFRESH MATERIALIZED VIEW CONCURRENTLY m; REFRESH MATERIALIZED VIEW m;
             CREATE UNLOGGED TABLE unlogged AS SELECT 1; CREATE TEMP TABLE temporary AS SELECT 1;
             CREATE TABLE listed (a int) WITH (user_catalog_table); INSERT INTO listed VALUES (1);",
        )
        .has(&["table public.m: DELETE: (no-tuple-data)", "table public.listed:"]);
    let kind = if major() >= 18 { "VIRTUAL NOT NULL" } else { "STORED" };
    oracle
        .case(&format!(
            "CREATE TABLE generated (a int, v int GENERATED ALWAYS AS (a * 3) {kind});
             ALTER TABLE generated REPLICA IDENTITY FULL;
             INSERT INTO generated VALUES (5); UPDATE generated SET a = 6;"
        ))
        .has(&["a[integer]:5 v[integer]:"]);
}

#[test]
fn rewritten_rows_appear_only_with_include_rewrites() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    cluster.psql(
        "CREATE TABLE t (v text, big text); ALTER TABLE t ALTER big SET STORAGE EXTERNAL;
         INSERT INTO t VALUES ('5', repeat('x', 3000));
         ALTER TABLE t ALTER v TYPE int USING v::int + 1;
         ALTER TABLE t ADD id serial;
         CREATE SCHEMA s; CREATE MATERIALIZED VIEW s.m AS TABLE t; REFRESH MATERIALIZED VIEW s.m;
         VACUUM FULL t; VACUUM FULL pg_class;
         INSERT INTO t VALUES (7);",
    );
    oracle.compare(&[]).lacks("table public.t: INSERT: v[integer]:6");
    oracle.compare(&["include-rewrites=on"]).has(&["table public.t: INSERT: v[integer]:6"]);
}

#[test]
fn text_keeps_the_encoding_of_its_database() {
    let cluster = Cluster::start();
    for encoding in ["LATIN1", "SQL_ASCII"] {
        let database = cluster.create_encoded_database(&encoding.to_lowercase(), encoding);
        let oracle = Oracle::new(&database);
        database.psql("CREATE TABLE café (é text); INSERT INTO café VALUES ('l''été');");
        oracle.compare_by(&[Route::Text], &[], &[]).has(&[r#""café": INSERT: "é"[text]:'l''été'"#]);
        database.psql(r"INSERT INTO café VALUES (E'caf\xe9\xff');");
        oracle.compare_by(Route::BYTES, &[], &[]).has(&["'caf\u{fffd}\u{fffd}'"]);
        oracle.drop_slots();
    }
}
