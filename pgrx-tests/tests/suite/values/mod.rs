//! The direct writers, against the server's own output functions and `to_json`.

use walgate_tests::{Rng, Session, literal, seeded};

use crate::generate::{Type, Types};
use crate::json::{Feed, members};

/// The built-in types that are written without their output function.
const DIRECT: &[&str] = &[
    "bool",
    "int2",
    "int4",
    "int8",
    "oid",
    "float4",
    "float8",
    "numeric",
    "money",
    "text",
    "char(12)",
    "\"char\"",
    "bytea",
    "uuid",
    "date",
    "time",
    "timestamp",
    "timestamptz",
    "interval",
    "json",
    "jsonb",
    "inet",
    "int4range",
    "numrange",
    "tstzrange",
];

/// The types with a direct writer, an enum, and a domain over `base`.
fn direct_types(db: &Session, rng: &mut Rng, base: Type) -> Vec<Type> {
    let mut types = Types::default();
    let made_up = [types.enumeration(rng), types.domain(rng, base)];
    db.exec(&types.ddl());
    DIRECT.iter().map(|name| Type::built_in(name)).chain(made_up).collect()
}

/// Creates a table with one column, `v`, and fills it.
fn fill(db: &Session, rng: &mut Rng, table: &str, ty: &Type, rows: usize) {
    let values: Vec<_> = (0..rows).map(|_| format!("({})", ty.value(rng))).collect();
    db.exec(&format!("CREATE TABLE {table} (id serial, v {})", ty.name));
    db.exec(&format!("INSERT INTO {table} (v) VALUES {}", values.join(",")));
}

fn with_oracle() -> Feed {
    let feed = Feed::start();
    feed.create_slot_with("oracle", "test_decoding");
    feed
}

#[track_caller]
fn assert_same_as_test_decoding(db: &Session, settings: &str) {
    db.exec(&format!("RESET ALL; {settings}"));
    let [ours, theirs] = ["s", "oracle"].map(|slot| db.peek_binary(slot, &["skip-empty-xacts"]));
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let [ours, theirs] = [&ours.data, &theirs.data];
        assert!(ours == theirs, "{settings}\n{}\n{}", ours.escape_ascii(), theirs.escape_ascii());
    }
    assert_eq!(ours.len(), theirs.len());
    assert!(!ours.is_empty());
}

#[test]
fn text_is_what_the_output_functions_give_under_any_settings() {
    let (feed, mut rng) = (with_oracle(), seeded(6));
    for (number, ty) in
        direct_types(&feed, &mut rng, Type::built_in("timestamptz").array()).iter().enumerate()
    {
        fill(&feed, &mut rng, &format!("one_{number}"), ty, 400);
        fill(&feed, &mut rng, &format!("many_{number}"), &ty.array(), 60);
    }
    for settings in [
        "",
        "SET extra_float_digits = 3; SET DateStyle = 'ISO, DMY'; SET TimeZone = 'America/St_Johns'",
        "SET extra_float_digits = 0; SET DateStyle = SQL; SET IntervalStyle = iso_8601;
         SET bytea_output = escape; SET TimeZone = '<it''s>-2'",
        "SET extra_float_digits = -9; SET DateStyle = Postgres; SET IntervalStyle = sql_standard",
        "SET DateStyle = German; SET IntervalStyle = postgres_verbose",
    ] {
        assert_same_as_test_decoding(&feed, settings);
    }
}

#[test]
fn nested_types_are_quoted_as_the_output_functions_quote_them() {
    let (feed, mut rng) = (with_oracle(), seeded(10));
    let mut types = Types::default();
    let nested: Vec<_> = (0..60).map(|_| types.any(&mut rng, 3)).collect();
    feed.exec(&types.ddl());
    for (number, ty) in nested.iter().enumerate() {
        fill(&feed, &mut rng, &format!("t{number}"), ty, 10);
    }
    // Bounds of every size, so that the upper one has each header and each amount of padding.
    feed.exec(
        "CREATE TYPE pair AS (t text, f float8); CREATE TYPE pairs AS RANGE (subtype = pair);
         CREATE TYPE words AS RANGE (subtype = text); CREATE TYPE times AS RANGE (subtype = timetz);
         CREATE TABLE bounds AS SELECT words(a, b, '(]'), pairs((a, 1)::pair, (b, 2)::pair),
           times('01:00+01', '02:00+01'), words('[', ']') AS brackets, ('[à]', 1)::pair
         FROM generate_series(0, 140) n, unnest('{1, 188, 200}'::int[]) m,
           LATERAL (SELECT repeat('a', n), repeat('b', m)) ends (a, b)",
    );
    for settings in
        ["", "SET DateStyle = Postgres; SET extra_float_digits = 0; SET search_path = ''"]
    {
        assert_same_as_test_decoding(&feed, settings);
    }
}

#[test]
fn every_day_of_a_leap_cycle_has_the_servers_date() {
    let feed = with_oracle();
    feed.exec(
        "CREATE TABLE t AS SELECT array_agg(make_date(y, 1, 1) + d)
         FROM unnest('{-3, 1898, 1998, 9998}'::int[]) y, generate_series(0, 1461) d GROUP BY y, d / 50",
    );
    assert_same_as_test_decoding(&feed, "");
}

#[test]
fn floats_have_the_servers_digits_at_every_magnitude() {
    let feed = with_oracle();
    feed.exec(&format!(
        "SELECT setseed({});
         CREATE TABLE t AS SELECT array_agg(x) AS doubles, array_agg(x::float4) AS singles
         FROM generate_series(-20, 60) power, generate_series(1, 250) n,
           LATERAL (SELECT 2::float8 ^ power * CASE n % 3 WHEN 0 THEN 1 + random()
             WHEN 1 THEN 1 + (n / 3 - 40) * 2::float8 ^ -53 ELSE 1 + (n / 3 - 40) * 2::float8 ^ -24 END) f (x)
         GROUP BY power, n / 10",
        seeded(7).f64()
    ));
    assert_same_as_test_decoding(&feed, "");
}

#[test]
fn timestamps_have_the_zones_offset_on_both_sides_of_its_transitions() {
    let (feed, mut rng) = (with_oracle(), seeded(8));
    fill(&feed, &mut rng, "scattered", &Type::built_in("timestamptz"), 500);
    // Half hours around the spring and autumn changes: listed in the zone's file, and past its end.
    feed.exec(
        "CREATE TABLE t AS SELECT array_agg(moment - step ORDER BY moment, step DESC)
         FROM unnest('{1916, 2011, 2037, 2038, 2437, 2438}'::int[]) y, unnest('{3, 10, 11}'::int[]) m,
           generate_series(make_date(y, m, 1), make_date(y, m, 30) + 1, '1 day') d,
           unnest('{1:00, 6:00, 7:00, 15:30}'::interval[]) h, LATERAL (SELECT d + h) t (moment),
           unnest('{0, 0.000001}'::interval[]) step
         GROUP BY d ORDER BY d",
    );
    for zone in [
        "America/New_York",
        "Europe/Dublin",
        "Australia/Lord_Howe",
        "Africa/Casablanca",
        "Pacific/Apia",
        "Asia/Kolkata",
        "AAA3BBB,M3.2.0,M11.1.0",
        "<+0330>-3:30",
        "-13.5",
        "XXX-120",
    ] {
        assert_same_as_test_decoding(&feed, &format!("SET TimeZone = {}", literal(zone)));
    }
}

#[test]
fn json_is_what_to_json_gives_unless_that_would_not_read_back() {
    let (feed, mut rng) = (Feed::start(), seeded(9));
    feed.exec(
        "CREATE FUNCTION reads_back(r anyelement, blank anyelement) RETURNS bool LANGUAGE plpgsql AS $$
         BEGIN RETURN json_populate_record(blank, to_json(r))::text = r::text;
         EXCEPTION WHEN data_exception OR datatype_mismatch THEN RETURN false; END $$",
    );
    let direct =
        direct_types(&feed, &mut rng, Type::built_in("numeric")).into_iter().map(|ty| (ty, 150));
    // The oracle compares texts, and a vector's does not show that it starts at 0.
    let is_other = |ty: &Type| {
        !DIRECT.contains(&&*ty.name) && !matches!(&*ty.name, "int2vector" | "oidvector")
    };
    let others = Type::all_built_in().filter(is_other).map(|ty| (ty, 10));
    let mut expected = Vec::new();
    for (ty, rows) in direct.chain(others) {
        for (ty, rows) in [(ty.array(), rows / 3), (ty, rows)] {
            let table = format!("t{}", expected.len());
            fill(&feed, &mut rng, &table, &ty, rows);
            let is_document = matches!(&*ty.name, "json" | "jsonb");
            let values = feed.column(&format!(
                "SELECT CASE WHEN v IS NULL THEN 'null'
                   WHEN {is_document} OR reads_back(t, NULL) THEN to_json(v)::text
                   ELSE to_json(format('%s', v))::text END
                 FROM {table} t ORDER BY id"
            ));
            expected.extend(values.into_iter().map(|value| (ty.name.clone(), value)));
        }
    }
    let records = feed.take(&["include-transaction=false"]);
    assert_eq!(records.len(), expected.len());
    for (record, (ty, expected)) in records.iter().zip(&expected) {
        assert_eq!(members(members(record)["new"].get())["v"].get(), expected, "{ty}");
    }
}

#[test]
fn a_jsonb_value_of_any_depth_needs_little_stack() {
    let feed = Feed::start();
    feed.exec(
        "CREATE TABLE t (v jsonb);
         INSERT INTO t VALUES ((repeat('{\"a\":[', 500) || repeat(']}', 500))::jsonb)",
    );
    for format in ["format=text", "format=json"] {
        feed.exec("SET max_stack_depth = '100kB'");
        assert!(feed.peek("s", &[format])[1].contains(&"]}".repeat(500)));
    }
}
