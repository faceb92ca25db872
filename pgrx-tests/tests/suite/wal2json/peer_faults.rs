//! Cases that wal2json gets wrong or leaves unclear. Invalid JSON and wrong bytes are put right;
//! a shape that consumers parse stays as it is.

use walgate_tests::{Cluster, Options, Session, major};

use super::{NO_TRANSACTIONS, V1, V2, members, record, recorded, v1, v2};

/// Checks that both versions write valid JSON that has these pieces, in this order.
#[track_caller]
fn assert_written(db: &Session, options: Options, in_v1: &[&str], in_v2: &[&str]) {
    for (records, pieces) in [(v1(db, options), in_v1), (v2(db, options), in_v2)] {
        assert_eq!(members(&records, "no such key").len(), records.len());
        let text = records.join("\n");
        let find = |rest: &'_ str, piece| rest.find(piece).map(|at| at + str::len(piece));
        pieces.iter().fold(0, |at, &piece| match find(&text[at..], piece) {
            Some(length) => at + length,
            None => panic!("no {piece} in\n{text}"),
        });
    }
}

/// Runs a case's statements on a slot that holds nothing else.
fn fresh(cluster: &Cluster, statements: &str) -> Session {
    let db = cluster.connect();
    db.exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots");
    record(cluster, "DROP SCHEMA public CASCADE; CREATE SCHEMA public;", statements)
}

#[test]
fn what_wal2json_writes_as_invalid_json_is_escaped() {
    let cluster = Cluster::start();
    let db = fresh(
        &cluster,
        r#"CREATE SCHEMA "App"; CREATE TYPE "App"."Status" AS ENUM ('a');
           CREATE TYPE "ty""pe" AS ENUM ('a'); CREATE TYPE U&"a\000Ab" AS ENUM ('a');
           CREATE TYPE "Plain" AS ENUM ('a');
           CREATE TABLE t (s "App"."Status", q "ty""pe", n U&"a\000Ab", c "char",
                           k "Plain"[] PRIMARY KEY);
           INSERT INTO t VALUES ('a', 'a', 'a', 'a', '{a}');"#,
    );
    let types = [
        r#""\"App\".\"Status\"""#,
        r#""\"ty\"\"pe\"""#,
        r#""\"a\nb\"""#,
        r#""char""#,
        r#""\"Plain\"[]""#,
        r#""pk""#,
        r#""\"Plain\"[]""#,
    ];
    assert_written(&db, &["include-pk"], &types, &types);

    let db =
        fresh(&cluster, r#"CREATE TABLE t (v text DEFAULT 'a"b\c'); INSERT INTO t VALUES ('x');"#);
    let default = [r#""'a\"b\\c'::text""#];
    assert_written(&db, &["include-default"], &default, &default);

    let db = fresh(
        &cluster,
        r#"CREATE TABLE t (U&"a\000Ab" text); INSERT INTO t VALUES (E'x\nCOMMIT 1\ny');"#,
    );
    let lines = [r#""a\nb""#, r#""x\nCOMMIT 1\ny""#];
    assert_written(&db, &[], &lines, &lines);
}

#[test]
fn no_byte_of_a_value_or_a_message_is_lost() {
    let cluster = Cluster::start();
    let db =
        fresh(&cluster, "CREATE TABLE t (a bytea, b bytea); INSERT INTO t VALUES ('ABcafe', 'A');");
    db.exec("SET bytea_output = escape");
    let bytes = [r#""414263616665""#, r#""41""#];
    assert_written(&db, &[], &bytes, &bytes);

    let db = fresh(
        &cluster,
        r"SELECT pg_logical_emit_message(true, 'p', '\x610062'::bytea);
          SELECT pg_logical_emit_message(true, 'p', '\x61fffe62'::bytea);",
    );
    let contents =
        [r#""content":"a","content_hex":"610062"}"#, r#""content":null,"content_hex":"61fffe62"}"#];
    assert_written(&db, &[], &contents, &contents);
}

#[test]
fn values_keep_the_shapes_that_consumers_parse() {
    let cluster = Cluster::start();
    let db = fresh(
        &cluster,
        "CREATE TABLE t (f float8 PRIMARY KEY, n numeric);
         INSERT INTO t VALUES ('NaN', 'NaN'), ('Infinity', 1); DELETE FROM t;",
    );
    let nulls = ["[null,null]", "[null,1]", r#""keyvalues":[null]"#];
    assert_written(&db, &[], &nulls, &[r#""double precision","value":null"#; 4]);

    let db = fresh(
        &cluster,
        r"CREATE DOMAIN di AS int; CREATE DOMAIN db AS bool; CREATE DOMAIN dy AS bytea;
          CREATE TABLE t (i di, b db, y dy, plain bytea);
          INSERT INTO t VALUES (1, true, '\x00ff', '\x00ff');",
    );
    let as_text = [r#""1""#, r#""t""#, r#""\\x00ff""#, r#""00ff""#];
    assert_written(&db, &[], &as_text, &as_text);
    assert_written(&db, &["include-domain-data-type"], &[r#"[1,true,"00ff","00ff"]"#], &as_text);

    let db = fresh(
        &cluster,
        "CREATE TYPE e AS ENUM ('a');
         CREATE TABLE t (ts timestamptz, f float8, i interval, e e, r regclass);
         INSERT INTO t VALUES
             ('2020-02-03 04:05:06+00', 0.1::float8 + 0.2, '-1 day -2 hours', 'a', 't');",
    );
    let by_default =
        [r#""2020-02-03 04:05:06+00""#, "0.30000000000000004", r#""-1 days -02:00:00""#];
    assert_written(&db, &[], &by_default, &by_default);
    db.exec(
        "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -3;
         SET IntervalStyle = sql_standard; SET search_path = ''",
    );
    assert_written(
        &db,
        &[],
        &[r#""public.e""#, r#"["03/02/2020 09:35:06 IST",0.3,"-1 2:00:00","a","public.t"]"#],
        &[r#""03/02/2020 09:35:06 IST""#, ":0.3}", r#""-1 2:00:00""#, "public.e", "public.t"],
    );
}

#[test]
fn a_change_with_no_identity_is_left_out_with_a_warning() {
    let (_cluster, db) = recorded(
        "CREATE TABLE t (id int); CREATE TABLE d (id int PRIMARY KEY DEFERRABLE);",
        "INSERT INTO t VALUES (1); INSERT INTO d VALUES (1);
         UPDATE t SET id = 2; DELETE FROM t; UPDATE d SET id = 2; DELETE FROM d;",
    );
    for read in [v1, v2] {
        assert_eq!(read(&db, &[]).len(), 2);
        let warnings = db.notices();
        assert_eq!(warnings.len(), 4);
        assert_eq!(warnings[3].severity, "WARNING");
        assert_eq!(
            warnings[3].message,
            r#"DELETE on table "public.d" is left out because the table has no replica identity"#
        );
    }
    assert_eq!(members(&v2(&db, &["include-pk"]), "pk"), ["[]", "[]"]);
}

#[test]
fn rows_keep_the_shapes_that_consumers_parse() {
    let cluster = Cluster::start();
    let db = fresh(
        &cluster,
        "CREATE TABLE t (a int, b int); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, NULL), (NULL, NULL); DELETE FROM t;",
    );
    assert_written(
        &db,
        &["include-types=off"],
        &[r#"{"keynames":["a"],"keyvalues":[1]}"#, r#"{"keynames":[],"keyvalues":[]}"#],
        &[r#""identity":[{"name":"a","value":null},{"name":"b","value":null}]"#],
    );

    let db = fresh(
        &cluster,
        "CREATE TABLE t (k text PRIMARY KEY, n int); ALTER TABLE t ALTER k SET STORAGE EXTERNAL;
         INSERT INTO t VALUES (repeat('x', 2500), 0); UPDATE t SET n = 1;",
    );
    let key = &"x".repeat(2500);
    assert_written(
        &db,
        &["include-types=off", "actions=update"],
        &[r#""columnnames":["n"],"columnvalues":[1],"oldkeys":{"keynames":["k"]"#, key],
        &[r#""columns":[{"name":"n","value":1}],"identity":[{"name":"k""#, key],
    );

    if major() >= 18 {
        let db = fresh(
            &cluster,
            "CREATE TABLE t (a int, v int GENERATED ALWAYS AS (a * 3) VIRTUAL NOT NULL);
             INSERT INTO t VALUES (5);",
        );
        let without_v = (r#"["a"],"columnvalues":[5]"#, r#"[{"name":"a","value":5}]"#);
        assert_written(&db, &["include-types=off"], &[without_v.0], &[without_v.1]);
    }
}

#[test]
fn statements_that_are_not_row_changes_read_as_in_wal2json() {
    let cluster = Cluster::start();
    let events = |db: &Session| {
        let records = v2(db, &[]);
        let pairs = members(&records, "action").into_iter().zip(members(&records, "table"));
        pairs.map(|pair| format!("{} {}", pair.0, pair.1).replace('"', "")).collect::<Vec<_>>()
    };
    let db = fresh(
        &cluster,
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
         TRUNCATE t;",
    );
    assert_eq!(events(&db), ["T t", "T t1"]);
    assert_eq!(v1(&db, &[]), [""; 0]);

    let db = fresh(
        &cluster,
        "CREATE TABLE t (v text); INSERT INTO t VALUES ('5');
         ALTER TABLE t ALTER v TYPE int USING v::int + 1;",
    );
    assert_eq!(events(&db), ["I t"]);

    let db = fresh(
        &cluster,
        "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a');
         CREATE MATERIALIZED VIEW m AS TABLE t; CREATE UNIQUE INDEX ON m (id);
         UPDATE t SET v = 'b'; REFRESH MATERIALIZED VIEW CONCURRENTLY m;",
    );
    assert!(events(&db).ends_with(&["U t".into(), "I m".into()]), "{:?}", events(&db));

    let db = fresh(
        &cluster,
        "CREATE SCHEMA s; CREATE TABLE s.t (id int); INSERT INTO s.t VALUES (1);
         ALTER SCHEMA s RENAME TO s2; INSERT INTO s2.t VALUES (2);",
    );
    assert_eq!(members(&v2(&db, &[]), "schema"), [r#""s""#, r#""s2""#]);
    assert_eq!(members(&v2(&db, &["add-tables=s2.*"]), "schema"), [r#""s2""#]);

    let db = fresh(
        &cluster,
        "CREATE TABLE t (id int); SELECT pg_replication_origin_create('old');
         SELECT pg_replication_origin_session_setup('old'); INSERT INTO t VALUES (1);
         SELECT pg_replication_origin_session_reset(); SELECT pg_replication_origin_drop('old');",
    );
    assert_eq!(members(&v2(&db, &["include-origin"]), "origin"), ["1"]);
}

#[test]
fn a_long_list_that_drops_a_whole_transaction_does_not_time_the_client_out() {
    let (cluster, db) = recorded(
        "CREATE TABLE t (v text); CREATE TABLE kept (v text);",
        "INSERT INTO t SELECT 'a' FROM generate_series(1, 100000); INSERT INTO kept VALUES ('b');",
    );
    let others: String = (0..4000).map(|number| format!("public.z{number},")).collect();
    let list = format!("filter-tables={others}public.t");
    let mut client = cluster.replication_with(&[("wal_sender_timeout", "4s")]);
    client.start("s", db.confirmed_lsn("s"), &[V2, NO_TRANSACTIONS, &list]).unwrap();
    assert_eq!(members(&[client.data().text()], "table"), [r#""kept""#]);
}

#[test]
fn a_stream_is_utf_8_or_an_error_that_names_the_column() {
    let cluster = Cluster::start();
    let latin = cluster.create_encoded_database("latin", "LATIN1");
    let db = record(&latin, "CREATE TABLE t (v text)", r"INSERT INTO t VALUES (E'caf\xe9')");
    for options in [&[V1][..], &[V1, "write-in-chunks"], &[V2]] {
        let record = latin.stream("s", options).data_through("caf").pop().unwrap();
        assert!(String::from_utf8(record.data).unwrap().contains(r#""café""#));
        db.wait_for_free_slot("s");
        assert!(db.peek("s", options).concat().contains(r#""café""#));
    }
    db.drop_slot("s");

    let raw = cluster.create_encoded_database("raw", "SQL_ASCII");
    let db = record(&raw, "CREATE TABLE t (v text)", r"INSERT INTO t VALUES (E'caf\xe9\xff')");
    for options in [&[V1][..], &[V2, NO_TRANSACTIONS]] {
        let error = raw.stream("s", options).error();
        assert_eq!(error.code, "22021");
        assert!(error.message.contains(r#"column "v" of table "public.t""#), "{error:?}");
        db.wait_for_free_slot("s");
    }
}
