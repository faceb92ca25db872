//! The reader's settings shape the text, as they do `test_decoding`'s.

use walgate_tests::{Cluster, literal, seeded};

use super::oracle::{Oracle, Route, Settings};
use crate::generate::{Identity, Schema};

/// Settings, and a piece of output that shows them at work.
const CASES: &[(Settings, &str)] = &[
    (&[("quote_all_identifiers", "on")], r#"table "public"."t": INSERT: "e"["e"]"#),
    (&[("search_path", "")], "e[public.e]:'a' r[regclass]:'public.t'"),
    (&[("search_path", "app, pg_catalog")], "s[status]:'a' x[pg_catalog.text]"),
    (&[("DateStyle", "SQL, DMY"), ("TimeZone", "Asia/Kolkata")], "'03/02/2020 09:35:06 IST'"),
    (&[("DateStyle", "German"), ("TimeZone", "-03:30")], "'03.02.2020 07:35:06"),
    (&[("DateStyle", "Postgres, MDY")], "'Mon Feb 03 04:05:06 2020 UTC'"),
    (&[("TimeZone", "America/St_Johns")], "'2020-02-03 00:35:06-03:30'"),
    (&[("TimeZone", "Europe/Amsterdam")], "'2020-02-03 05:05:06+01'"),
    (&[("IntervalStyle", "sql_standard")], "'-1 2:00:00'"),
    (&[("IntervalStyle", "iso_8601")], "'P-1DT-2H'"),
    (&[("bytea_output", "escape")], r"'AB''\\\000'"),
    (&[("extra_float_digits", "-3")], "f[double precision]:0.3 "),
    (&[("extra_float_digits", "0")], "f[double precision]:0.3 "),
    (&[("extra_float_digits", "3")], "f[double precision]:0.30000000000000004 "),
    (&[("standard_conforming_strings", "off"), ("array_nulls", "off")], r"'back\slash'"),
];

#[test]
fn output_follows_the_readers_settings() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    oracle.db.exec(
        r"CREATE TYPE e AS ENUM ('a'); CREATE SCHEMA app; CREATE TYPE app.status AS ENUM ('a');
          CREATE DOMAIN app.text AS int;
          CREATE TABLE t (e e, r regclass, s app.status, x text, at timestamptz, f float8,
              i interval, b bytea);
          INSERT INTO t VALUES ('a', 't', 'a', 'back\slash', '2020-02-03 04:05:06+00',
              0.1::float8 + 0.2::float8, '-1 day -2 hours', '\x4142275c00');
          TRUNCATE t",
    );
    let mut rng = seeded(3);
    let mut schema = Schema::new(&mut rng, 6, &Identity::ALL);
    oracle.db.exec(&schema.ddl());
    for table in &mut schema.tables {
        oracle.db.exec(&table.insert(&mut rng, 4));
    }

    let options = &["include-timestamp"];
    for (settings, effect) in CASES {
        oracle.compare_by(Route::BYTES, options, settings).has(&[effect]);

        // One connection that decodes again must not keep anything from its earlier settings.
        for (name, value) in *settings {
            oracle.db.exec(&format!("SELECT set_config('{name}', {}, false)", literal(value)));
        }
        oracle.compare_in_session(options).has(&[effect]);
        oracle.db.exec("RESET ALL");
    }
}
