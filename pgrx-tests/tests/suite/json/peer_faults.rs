//! Cases in which another output plugin loses or garbles a value, and the right value for each.
//!
//! Oversized records are under `limits`, and a long filtered transaction under `filters::liveness`.

use walgate_tests::{Event, major};

use super::{Feed, on_t, parse, validated, without_boundaries};

/// What the case is about, its SQL, and the fields of each record that follow the table's name.
type Case = (&'static str, &'static str, &'static [(&'static str, &'static str)]);

const ROW_CASES: &[Case] = &[
    (
        "numbers that are not finite, in a key too",
        "CREATE TABLE t (f float8 PRIMARY KEY, n numeric);
         INSERT INTO t VALUES ('NaN', 'NaN'), ('Infinity', '-Infinity'); DELETE FROM t",
        &[
            ("insert", r#""new":{"f":"NaN","n":"NaN"}"#),
            ("insert", r#""new":{"f":"Infinity","n":"-Infinity"}"#),
            ("delete", r#""key":{"f":"NaN"}"#),
            ("delete", r#""key":{"f":"Infinity"}"#),
        ],
    ),
    (
        "bytea under bytea_output=escape",
        "CREATE TABLE t (a bytea, b bytea); INSERT INTO t VALUES ('ABcafe', 'A');
         SET bytea_output = escape",
        &[("insert", r#""new":{"a":"\\x414263616665","b":"\\x41"}"#)],
    ),
    (
        "the session's styles",
        "CREATE TABLE t (ts timestamptz, f float8, i interval);
         INSERT INTO t VALUES ('2020-02-03 04:05:06+00', 0.1::float8 + 0.2, '-1 day -2 hours');
         SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kolkata'; SET extra_float_digits = -3;
         SET IntervalStyle = sql_standard; SET quote_all_identifiers = on",
        &[(
            "insert",
            r#""new":{"ts":"2020-02-03T04:05:06+00:00","f":0.30000000000000004,"i":"-1 days -02:00:00"}"#,
        )],
    ),
    (
        "line breaks in names and values",
        r#"CREATE TABLE t (U&"a\000Ab" text); INSERT INTO t VALUES (E'x\nCOMMIT 1\ny')"#,
        &[("insert", r#""new":{"a\nb":"x\nCOMMIT 1\ny"}"#)],
    ),
    (
        "no replica identity",
        "CREATE TABLE t (id int); INSERT INTO t VALUES (1); UPDATE t SET id = 2; DELETE FROM t",
        KEYLESS,
    ),
    (
        "a deferrable primary key, which is no replica identity",
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE);
         INSERT INTO t VALUES (1); UPDATE t SET id = 2; DELETE FROM t",
        KEYLESS,
    ),
    (
        "a deferrable primary key under FULL",
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1); DELETE FROM t",
        &[("insert", r#""new":{"id":1}"#), ("delete", r#""key":null,"old":{"id":1}"#)],
    ),
    (
        "nulls in the old row",
        "CREATE TABLE t (a int, b int); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t VALUES (1, NULL), (NULL, NULL); DELETE FROM t",
        &[
            ("insert", r#""new":{"a":1,"b":null}"#),
            ("insert", r#""new":{"a":null,"b":null}"#),
            ("delete", r#""key":null,"old":{"a":1,"b":null}"#),
            ("delete", r#""key":null,"old":{"a":null,"b":null}"#),
        ],
    ),
    (
        "a materialized view",
        "CREATE TABLE t (id int PRIMARY KEY); CREATE MATERIALIZED VIEW m AS TABLE t;
         CREATE UNIQUE INDEX ON m (id); INSERT INTO t VALUES (1);
         REFRESH MATERIALIZED VIEW CONCURRENTLY m",
        &[("insert", r#""new":{"id":1}"#)],
    ),
    (
        "a rewrite",
        "CREATE TABLE t (v text); INSERT INTO t VALUES ('5');
         ALTER TABLE t ALTER v TYPE int USING v::int + 1",
        &[("insert", r#""new":{"v":"5"}"#)],
    ),
    (
        "domains",
        r"CREATE DOMAIN di AS int; CREATE DOMAIN db AS bool; CREATE DOMAIN dy AS bytea;
          CREATE TABLE t (i di, b db, y dy); INSERT INTO t VALUES (1, true, '\x00ff')",
        &[("insert", r#""new":{"i":1,"b":true,"y":"\\x00ff"}"#)],
    ),
];

const KEYLESS: &[(&str, &str)] = &[
    ("insert", r#""new":{"id":1}"#),
    ("update", r#""key":null,"new":{"id":2}"#),
    ("delete", r#""key":null"#),
];

#[test]
fn rows_that_peers_get_wrong_have_the_right_values() {
    let feed = Feed::start();
    for (case, sql, records) in ROW_CASES {
        let expected: Vec<_> = records.iter().map(|(op, fields)| on_t(op, fields)).collect();
        assert_eq!(feed.changes(sql, &[]), expected, "{case}");
        feed.exec("RESET ALL; DROP TABLE t CASCADE");
    }
    let virtual_column =
        "CREATE TABLE t (a int, v int GENERATED ALWAYS AS (a * 3) VIRTUAL NOT NULL);
                          INSERT INTO t VALUES (5)";
    if major() >= 18 {
        let records = feed.changes(virtual_column, &["include-relations"]);
        assert_eq!(parse(&records[0])["columns"].as_array().unwrap().len(), 1);
        assert_eq!(records[1], on_t("insert", r#""new":{"a":5}"#));
    }
}

#[test]
fn names_are_escaped_and_the_same_on_every_route() {
    let feed = Feed::start();
    feed.exec(
        r#"CREATE SCHEMA "App"; CREATE TYPE "App"."Status" AS ENUM ('a'); CREATE TYPE "ty""pe" AS ENUM ();
           CREATE TABLE t (s "App"."Status", q "ty""pe", c "char", r regclass, v text DEFAULT 'a"b\c');
           INSERT INTO t VALUES ('a', NULL, 'a', 't')"#,
    );
    let records = feed.pending(&["include-relations"]);
    let columns = parse(&records[1])["columns"].take();
    let types: Vec<_> = columns.as_array().unwrap().iter().map(|column| &column["type"]).collect();
    assert_eq!(types, [r#""App"."Status""#, r#"public."ty""pe""#, r#""char""#, "regclass", "text"]);
    assert_eq!(
        records[2],
        on_t("insert", r#""new":{"s":"a","q":null,"c":"a","r":"t","v":"a\"b\\c"}"#)
    );
    // pg_recvlogical empties the search path.
    assert_eq!(feed.cluster.drain("s", &["format=json", "include-relations"]), records);
}

#[test]
fn a_message_that_is_not_text_is_sent_whole_in_hex() {
    let feed = Feed::start();
    for hex in ["610062", "61fffe62"] {
        let sql = format!(r"SELECT pg_logical_emit_message(true, 'p', '\x{hex}'::bytea)");
        let expected = format!(
            r#"{{"op":"message","transactional":true,"prefix":"p","content_hex":"{hex}"}}"#
        );
        assert_eq!(feed.changes(&sql, &[]), [expected]);
    }
}

#[test]
fn an_unchanged_toasted_value_is_filled_in_or_else_listed() {
    let feed = Feed::start();
    let sql = "CREATE TABLE t (k text PRIMARY KEY, v text, n int);
               ALTER TABLE t ALTER k SET STORAGE EXTERNAL, ALTER v SET STORAGE EXTERNAL;
               INSERT INTO t VALUES (repeat('x', 2500), repeat('x', 2500), 0); UPDATE t SET n = 1;
               ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 2";
    let shorten = |record: &String| record.replace(&"x".repeat(2500), "X");
    assert_eq!(
        feed.changes(sql, &[])[1..].iter().map(shorten).collect::<Vec<_>>(),
        [
            on_t("update", r#""key":{"k":"X"},"new":{"k":"X","n":1},"unchanged":["v"]"#),
            on_t(
                "update",
                r#""key":{"k":"X"},"old":{"k":"X","v":"X","n":1},"new":{"k":"X","v":"X","n":2}"#
            ),
        ]
    );
}

#[test]
fn one_truncate_is_one_record() {
    let sql =
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
               TRUNCATE t";
    assert_eq!(
        Feed::start().changes(sql, &[]),
        [
            r#"{"op":"truncate","tables":[{"schema":"public","table":"t"},{"schema":"public","table":"t1"}],"cascade":false,"restart_identity":false}"#
        ]
    );
}

#[test]
fn an_origin_and_a_schema_have_the_names_that_they_had_at_the_time() {
    let feed = Feed::start();
    for sql in [
        "CREATE SCHEMA s; CREATE TABLE s.t (id int); SELECT pg_replication_origin_create('old')",
        "SELECT pg_replication_origin_session_setup('old'); INSERT INTO s.t VALUES (1)",
        "SELECT pg_replication_origin_session_reset(); SELECT pg_replication_origin_drop('old')",
        "SELECT pg_replication_origin_create('new'); ALTER SCHEMA s RENAME TO s2",
        "SELECT pg_replication_origin_session_setup('new'); INSERT INTO s2.t VALUES (2)",
    ] {
        feed.exec(sql);
    }
    let names = |record: &String| {
        let record = parse(record);
        format!("{} {}", record["origin"]["name"], record["schema"])
    };
    let records = feed.take(&["include-transaction=false"]);
    assert_eq!(records.iter().map(names).collect::<Vec<_>>(), [r#""old" "s""#, r#""new" "s2""#]);
}

#[test]
fn other_encodings_become_utf8_or_an_error_that_names_the_column() {
    let feed = Feed::start();
    let expected = [on_t("insert", r#""new":{"v":"café"}"#)];
    let latin1 = feed.cluster.create_encoded_database("latin1", "LATIN1");
    let db = latin1.connect();
    db.create_slot("latin1");
    db.exec("CREATE TABLE t (v text); INSERT INTO t VALUES ('café')");
    let binary = db.peek_binary("latin1", &["format=json"]).into_iter();
    let binary = binary.map(|row| String::from_utf8(row.data).unwrap()).collect();
    for records in
        [binary, db.peek("latin1", &["format=json"]), latin1.drain("latin1", &["format=json"])]
    {
        assert_eq!(without_boundaries(validated(records)), expected);
    }

    let ascii = feed.cluster.create_encoded_database("ascii", "SQL_ASCII");
    let db = ascii.connect();
    db.create_slot("ascii");
    db.exec(r"CREATE TABLE t (v text); INSERT INTO t VALUES (E'caf\xe9\xff')");
    let by_function = db.get_error("ascii", &["format=json"]);
    let mut stream = ascii.stream("ascii", &["format=json"]);
    let by_stream = loop {
        if let Event::Error(error) = stream.significant_event() {
            break error;
        }
    };
    for error in [by_function, by_stream] {
        assert_eq!(error.code, "22021");
        assert!(error.message.contains(r#"column "v" of table "public.t""#), "{error:?}");
    }
}
