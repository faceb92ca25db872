//! The records of rows, truncations and messages, byte for byte.

use super::{Feed, on_t, without_boundaries};

#[test]
fn rows_have_their_key_and_nested_values() {
    let feed = Feed::start();
    let sql = "CREATE TABLE t (id int PRIMARY KEY, total numeric(8,2), tags text[], note text);
               INSERT INTO t VALUES (1, 12.5, '{a}', NULL);
               UPDATE t SET total = 13, tags = '{}';
               UPDATE t SET id = 2;
               DELETE FROM t";
    assert_eq!(
        feed.changes(sql, &[]),
        [
            on_t("insert", r#""new":{"id":1,"total":12.50,"tags":["a"],"note":null}"#),
            on_t("update", r#""key":{"id":1},"new":{"id":1,"total":13.00,"tags":[],"note":null}"#),
            on_t("update", r#""key":{"id":1},"new":{"id":2,"total":13.00,"tags":[],"note":null}"#),
            on_t("delete", r#""key":{"id":2}"#),
        ]
    );
    let sql = "DROP TABLE t; CREATE TABLE t (); INSERT INTO t DEFAULT VALUES";
    assert_eq!(feed.changes(sql, &[]), [on_t("insert", r#""new":{}"#)]);
}

#[test]
fn the_key_follows_the_replica_identity() {
    let feed = Feed::start();
    feed.exec(
        "CREATE TABLE t (id int, a int NOT NULL, b int, PRIMARY KEY (id) INCLUDE (b));
         CREATE UNIQUE INDEX by_a ON t (a)",
    );
    for (identity, before) in [
        ("DEFAULT", r#""key":{"id":1}"#),
        ("USING INDEX by_a", r#""key":{"a":2}"#),
        ("FULL", r#""key":{"id":1},"old":{"id":1,"a":2,"b":null}"#),
        ("NOTHING", r#""key":null"#),
    ] {
        let sql = format!(
            "ALTER TABLE t REPLICA IDENTITY {identity}; INSERT INTO t VALUES (1, 2, NULL);
             UPDATE t SET b = NULL; DELETE FROM t"
        );
        let update = on_t("update", &format!(r#"{before},"new":{{"id":1,"a":2,"b":null}}"#));
        assert_eq!(feed.changes(&sql, &[])[1..], [update, on_t("delete", before)]);
    }
    // An empty key would match every row.
    let sql = "ALTER TABLE t REPLICA IDENTITY DEFAULT; INSERT INTO t VALUES (1, 2); DELETE FROM t";
    assert_eq!(feed.changes(sql, &["exclude-columns=t.id"])[1], on_t("delete", r#""key":null"#));
}

#[test]
fn json_null_is_told_from_sql_null() {
    let feed = Feed::start();
    let sql = "CREATE DOMAIN document AS jsonb;
               CREATE TABLE t (a json, b document, c jsonb); ALTER TABLE t REPLICA IDENTITY FULL;
               INSERT INTO t VALUES (' null', NULL, '\"null\"');
               UPDATE t SET a = NULL, b = 'null';
               DELETE FROM t";
    let (first, second) =
        (r#"{"a": null,"b":null,"c":"null"}"#, r#"{"a":null,"b":null,"c":"null"}"#);
    let nulls = |new, old| format!(r#""json_nulls":{{"new":[{new}],"old":[{old}]}}"#);
    let (a, b) = (r#""a""#, r#""b""#);
    assert_eq!(
        feed.changes(sql, &[]),
        [
            on_t("insert", &format!(r#""new":{first},{}"#, nulls(a, ""))),
            on_t("update", &format!(r#""key":null,"old":{first},"new":{second},{}"#, nulls(b, a))),
            on_t("delete", &format!(r#""key":null,"old":{second},{}"#, nulls("", b))),
        ]
    );
}

#[test]
fn values_depart_from_to_json_only_to_stay_on_one_line_and_to_read_back() {
    let feed = Feed::start();
    feed.exec(
        "CREATE TYPE pair AS (j jsonb, a int[]); CREATE DOMAIN list AS int[];
         CREATE TYPE mood AS ENUM ('ok');
         CREATE FUNCTION mood_json(mood) RETURNS json LANGUAGE sql RETURN '1'::json;
         CREATE CAST (mood AS json) WITH FUNCTION mood_json",
    );
    for (value, expected) in [
        (r#"E'{"a":\r\n"\\n"}'::json"#, r#"{"a":  "\n"}"#),
        (r#"'"\u0000\ud800"'::json"#, r#""\u0000\ud800""#),
        ("'ok'::mood", r#""ok""#),
        ("'[0:1]={1,2}'::int[]", r#""[0:1]={1,2}""#),
        ("'1 2'::int2vector", r#""1 2""#),
        ("ARRAY['{1}', '{2,3}']::list[]", r#""{\"{1}\",\"{2,3}\"}""#),
        ("ARRAY['[1]'::jsonb]", r#""{[1]}""#),
        ("ARRAY['1'::jsonb, '[1]', NULL]", "[1,[1],null]"),
        ("ARRAY['null'::jsonb]", r#""{\"null\"}""#),
        (r#"ARRAY['"\u0041"'::json]"#, r#""{\"\\\"\\\\u0041\\\"\"}""#),
        ("ARRAY[' 1'::json]", r#""{\" 1\"}""#),
        ("ROW('null', '{1}')::pair", r#""(null,{1})""#),
        ("ROW(NULL, '[2:2]={1}')::pair", r#"{"j":null,"a":"[2:2]={1}"}"#),
        (r#"(-23)::"char""#, r#""\\351""#),
    ] {
        let sql = format!("CREATE TABLE t AS SELECT {value} AS v; DROP TABLE t");
        let expected = on_t("insert", &format!(r#""new":{{"v":{expected}}}"#));
        assert_eq!(feed.changes(&sql, &[]), [expected], "{value}");
    }
}

#[test]
fn numbers_become_strings_at_any_depth_but_not_inside_documents() {
    let feed = Feed::start();
    let sql = "CREATE TYPE pair AS (n numeric, b bool); CREATE DOMAIN amount AS int2;
               CREATE TABLE t (id int8 PRIMARY KEY, d amount, f float8[], p pair, j jsonb);
               INSERT INTO t VALUES (9007199254740993, 1, '{0.5,NaN}', '(1.10,t)', '[1]');
               DELETE FROM t";
    let new = r#""new":{"id":"9007199254740993","d":"1","f":["0.5","NaN"],"p":{"n":"1.10","b":true},"j":[1]}"#;
    assert_eq!(
        feed.changes(sql, &["numeric-data-types-as-string"]),
        [on_t("insert", new), on_t("delete", r#""key":{"id":"9007199254740993"}"#)]
    );
}

#[test]
fn large_values_are_omitted_by_their_uncompressed_size_except_in_the_key() {
    let feed = Feed::start();
    let sql = "CREATE TABLE t (k text PRIMARY KEY, a text, b text);
               ALTER TABLE t REPLICA IDENTITY FULL;
               INSERT INTO t VALUES (repeat('k', 101), repeat('a', 100), repeat('b', 5000));
               UPDATE t SET a = a || 'a';
               UPDATE t SET b = 'b'";
    let (k, a) = (format!(r#""k":"{}""#, "k".repeat(101)), format!(r#""a":"{}""#, "a".repeat(100)));
    let both = r#""omitted":["a","b"]"#;
    assert_eq!(
        feed.changes(sql, &["max-value-size=100"]),
        [
            on_t("insert", &format!(r#""new":{{{k},{a}}},"omitted":["b"]"#)),
            on_t("update", &format!(r#""key":{{{k}}},"old":{{{k},{a}}},"new":{{{k}}},{both}"#)),
            on_t("update", &format!(r#""key":{{{k}}},"old":{{{k}}},"new":{{{k},"b":"b"}},{both}"#)),
        ]
    );
}

#[test]
fn a_truncated_partition_never_reads_as_its_whole_table() {
    let feed = Feed::start();
    feed.exec(
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1); TRUNCATE t1; TRUNCATE t RESTART IDENTITY CASCADE",
    );
    assert_eq!(
        without_boundaries(feed.take(&["partition-root"])),
        [
            &on_t("insert", r#""new":{"id":1}"#),
            r#"{"op":"truncate","tables":[{"schema":"public","table":"t1","root":{"schema":"public","table":"t"}}],"cascade":false,"restart_identity":false}"#,
            r#"{"op":"truncate","tables":[{"schema":"public","table":"t"}],"cascade":true,"restart_identity":true}"#,
        ]
    );
}

#[test]
fn only_a_transactional_message_is_inside_its_transaction() {
    let feed = Feed::start();
    feed.exec(
        r#"SELECT pg_logical_emit_message(true, 'outbox', 'hello'),
                  pg_logical_emit_message(false, 'a"b', E'é\n')"#,
    );
    let records = feed.take(&[]);
    assert_eq!(super::ops(&records), ["message", "begin", "message", "commit"]);
    assert_eq!(
        without_boundaries(records),
        [
            r#"{"op":"message","transactional":false,"prefix":"a\"b","content":"é\n"}"#,
            r#"{"op":"message","transactional":true,"prefix":"outbox","content":"hello"}"#,
        ]
    );
}

#[test]
fn values_follow_changes_to_their_types() {
    let feed = Feed::start();
    let sql = "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (m mood);
               CREATE TABLE t (p pair[]); INSERT INTO t VALUES ('{(ok)}');
               ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'; INSERT INTO t VALUES ('{(fine)}');
               ALTER TYPE pair RENAME ATTRIBUTE m TO n; INSERT INTO t VALUES ('{(fine)}');
               ALTER TYPE pair ADD ATTRIBUTE o int; INSERT INTO t SELECT p FROM t LIMIT 1";
    let expected = [r#""m":"ok""#, r#""m":"fine""#, r#""n":"fine""#, r#""n":"fine","o":null"#]
        .map(|fields| on_t("insert", &format!(r#""new":{{"p":[{{{fields}}}]}}"#)));
    assert_eq!(feed.changes(sql, &[]), expected);
}
