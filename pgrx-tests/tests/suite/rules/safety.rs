//! What an expression cannot do, and what happens when it fails.

use super::{Feed, assert_has, text};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, note text, at timestamptz); CREATE TABLE other (n int); CREATE SEQUENCE serial";

fn function(body: &str) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION f(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN {body}; END $$"
    )
}

#[test]
fn a_bad_rule_is_refused_with_the_place_of_its_mistake() {
    let feed =
        Feed::start(&format!("{TABLES}; CREATE FUNCTION loose() RETURNS bool RETURN true"), &[]);
    for (expression, position, cause) in [
        ("'é' = nope", 7, "\"nope\" does not exist"),
        ("id = = 1", 6, "syntax error"),
        ("id = 1) OR (true", 7, "syntax error"),
        ("id + 1", 1, "boolean"),
        ("id = 'x'", 6, "invalid input"),
        ("id > random()", 6, "\"random\" is not immutable"),
        ("at > now()", 6, "\"now\" is not immutable"),
        ("loose()", 1, "\"loose\" is not immutable"),
        ("id IN (SELECT n FROM other)", 1, "subquery"),
        ("true FROM other", 11, "one expression"),
        ("true, false", 7, "one expression"),
        ("count(*) > 0", 1, "aggregate"),
        ("id = $1", 6, "no parameter"),
        ("xmin::text = ''", 1, "does not exist"),
        ("at > 'Now'", 6, "another moment"),
        ("at <@ '[yesterday,)'::tstzrange", 7, "another moment"),
        ("at = ANY ('{today 10:00}')", 11, "another moment"),
    ] {
        assert_has(
            &text(&feed.refusal(&format!("where=t: {expression}"))),
            &["22023", &format!("At character {position} of"), cause],
        );
    }
    for option in [
        "where=t: true; DROP TABLE other",
        "where=tt: true",
        "where=tt_*: true",
        "replace=tt*.note: NULL",
        "hold-where=tt: true",
        "replace=t.id: NULL",
        "replace=*.i*: 0",
        "hold-where=t: op = 'deleted'",
        "hold-where=t: op NOT IN ('insert', 'updates')",
        "hold-where=t: old.id = 1 OR op LIKE 'DEL%'",
        "hold-where=t: op = 'insert' AND op = 'delete'",
        "keep=0",
        "keep=0 hours",
        "where=*: note = ''",
        "where=t:",
        "replace=t.nope: 1",
        "replace=t.note: 1; t.note: 2",
        "replace=t.note: ROW(1)",
        "hold-where=t: id = 1",
        "hold-where=later: ((",
    ] {
        assert_eq!(feed.refusal(option).code, "22023", "{option}");
    }
    feed.configure(&[
        "WHERE= T : Note IS NULL OR note = 'now' -- a; b\n; ",
        "exclude-tables=other",
        "hold-where=*: old.id = 1",
    ]);
    assert_eq!(feed.changes("INSERT INTO t VALUES (1, NULL), (2, '')").len(), 1);
}

#[test]
fn a_function_that_only_claims_to_be_immutable_is_stopped() {
    let helpers = "CREATE FUNCTION writes() RETURNS bool LANGUAGE sql AS 'INSERT INTO other VALUES (1) RETURNING true'";
    let force =
        if walgate_tests::major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    let helpers = format!(
        "{helpers}; CREATE FUNCTION reads() RETURNS bool STABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN EXISTS (TABLE other); END';
         CREATE FUNCTION in_a_worker() RETURNS bool STABLE SET {force} = on SET max_parallel_workers_per_gather = 1
         LANGUAGE sql AS 'SELECT reads() FROM generate_series(1, 1)'"
    );
    let feed = Feed::start(
        &format!("{TABLES}; {helpers}; {}", function("RETURN true")),
        &["where=t: f(id)"],
    );
    for (body, cause) in [
        ("RETURN EXISTS (TABLE other)", "table \"other\""),
        ("RETURN EXISTS (TABLE other); EXCEPTION WHEN OTHERS THEN RETURN false", "table \"other\""),
        ("RETURN table_to_xml('other', true, true, '') IS NULL", "table \"other\""),
        ("RETURN in_a_worker()", "parallel query"),
        ("RETURN writes()", "volatile function \"writes\""),
        ("RETURN nextval('serial') > 0", "volatile function \"nextval\""),
        ("RETURN set_config('work_mem', '77MB', false) > ''", "volatile function \"set_config\""),
        ("SET work_mem = '77MB'; RETURN true", "SET is not allowed"),
        ("DELETE FROM other; RETURN true", "DELETE is not allowed"),
    ] {
        feed.db.exec(&function(body));
        let xid = feed.db.transaction("INSERT INTO t SELECT count(*) FROM t");
        assert_has(&feed.failure(), &[cause, &format!("transaction {xid}")]);
        feed.skip(xid);
        assert_eq!(feed.read("s", &[]), [""; 0]);
    }
    assert_eq!(
        feed.db
            .value("SELECT concat(current_setting('work_mem'), nextval('serial'), (TABLE other))"),
        "4MB1"
    );
}

#[test]
fn a_function_cannot_fetch_from_its_callers_cursor() {
    let fetch =
        function("DECLARE open refcursor := 'rows'; BEGIN FETCH open INTO n; RETURN true; END");
    let feed = Feed::start(
        &format!("{TABLES}; {fetch}; INSERT INTO other VALUES (7)"),
        &["where=t: f(id)"],
    );
    let db = &feed.db;
    db.exec("INSERT INTO t VALUES (1)");
    db.exec("BEGIN; DECLARE rows CURSOR WITH HOLD FOR TABLE other; SAVEPOINT s");
    assert_eq!(db.get_error("s", &[]).code, "55000");
    db.exec("ROLLBACK TO s; COMMIT");
    assert_eq!(db.get_error("s", &[]).code, "55000");
    assert_eq!(db.value("FETCH rows"), "7");
}

#[test]
fn a_types_own_operators_are_used_or_the_rule_is_refused() {
    let tables = "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions; CREATE DOMAIN label AS extensions.citext;
        CREATE TABLE t (id int PRIMARY KEY, org label); CREATE ROLE reader LOGIN REPLICATION;
        CREATE FUNCTION is_other(org label) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN RETURN org <> 'own'; END $$";
    let feed = Feed::start(tables, &["where=t: org::text <> md5(org)"]);
    for rule in [
        "org <> 'x'",
        "org IN ('x', 'y')",
        "CASE org WHEN 'x' THEN true END",
        "strpos(org, 'x') > 0",
    ] {
        assert_has(
            &text(&feed.refusal(&format!("where=t: {rule}"))),
            &["\"extensions\"", "search_path"],
        );
    }
    feed.db.exec("INSERT INTO t VALUES (1, 'acme'), (2, 'Internal'), (3, 'Own')");
    feed.db.exec("ALTER DATABASE postgres SET search_path = \"$user\", extensions");
    feed.configure(&["where=t: org <> 'internal' AND is_other(org)"]);
    assert_has(&text(&feed.cluster.as_user("reader").connect().get_error("s", &[])), &["USAGE"]);
    assert_eq!(feed.changes("SELECT"), ["insert new:{id:1,org:acme}"]);
}

#[test]
fn it_has_fixed_settings_and_sees_functions_as_the_transaction_did() {
    let functions = "CREATE FUNCTION hour(t) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT max(to_char($1.at, ''HH24'')) FROM generate_series(1, 2)';
        CREATE FUNCTION outer_hour(t) RETURNS text IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN hour($1); END'";
    let feed = Feed::start(
        &format!("{TABLES}; {functions}"),
        &[
            "where=t: at = '2027-01-01 05:00' AND hour(t) > ''",
            "replace=t.note: outer_hour(t); t.at: NULL",
        ],
    );
    feed.db.exec("SET timezone = 'Asia/Tokyo'; SET search_path = ''; INSERT INTO public.t VALUES (1, '', '2027-01-01 05:00Z')");
    feed.db.exec(
        "CREATE OR REPLACE FUNCTION public.hour(public.t) RETURNS text IMMUTABLE RETURN 'later'",
    );
    assert_eq!(
        feed.changes("INSERT INTO public.t VALUES (2, '', '2027-01-01 05:00Z')"),
        ["insert new:{id:1,note:05,at:null}", "insert new:{id:2,note:later,at:null}"]
    );
    assert_eq!(
        feed.db.value("SELECT concat(current_setting('timezone'), current_setting('search_path'))"),
        "Asia/Tokyo\"\""
    );
}

#[test]
fn a_failure_names_the_table_and_the_transaction_and_not_the_row() {
    for (setup, rule, cause) in [
        ("", "where=t: 1 / (id - 1) = 0", "division by zero"),
        ("", "replace=t.note: note::int", "22P02"),
        ("ALTER TABLE t ADD later int", "where=t: later IS NULL", "\"later\" does not exist"),
        (&function("RETURN true"), "where=t: f(id)", "f(integer) does not exist"),
    ] {
        let feed = Feed::start(TABLES, &[]);
        let xid = feed.db.transaction("SAVEPOINT s; INSERT INTO t VALUES (1, 'hush'); RELEASE s");
        feed.db.exec(setup);
        feed.configure(&[rule]);
        let failure = feed.failure();
        assert_has(
            &failure,
            &[
                cause,
                &format!("table \"public.t\" in transaction {xid}"),
                "walgate.configure",
                "walgate.skip",
            ],
        );
        assert!(!failure.contains("hush"));
        feed.skip(xid);
        assert_eq!(feed.changes("INSERT INTO t VALUES (3, '3')").len(), 1);
    }
}

#[test]
fn it_has_the_readers_rights_and_can_be_cancelled() {
    let setup = format!(
        "{TABLES}; {}; REVOKE ALL ON FUNCTION f FROM PUBLIC; CREATE ROLE reader LOGIN REPLICATION",
        function("LOOP END LOOP")
    );
    let feed = Feed::start(&setup, &["where=t: f(id)"]);
    feed.db.exec("INSERT INTO t VALUES (1)");
    let reader = feed.cluster.as_user("reader");
    assert_eq!(reader.stream("s", &[]).error().code, "42501");
    feed.db.wait_for_free_slot("s");
    assert_eq!(reader.connect().get_error("s", &[]).code, "42501");

    let mut stream = feed.cluster.stream("s", &[]);
    feed.db.exec(&format!("SELECT pg_cancel_backend({})", feed.db.wait_for_reader("s")));
    assert_eq!(stream.error().code, "57014");
    feed.db.wait_for_free_slot("s");
    feed.db.exec("SET statement_timeout = 200");
    assert_eq!(feed.db.get_error("s", &[]).code, "57014");
    assert_has(&text(&feed.cluster.stream("s", &[]).error()), &["over 10 seconds"]);
}
