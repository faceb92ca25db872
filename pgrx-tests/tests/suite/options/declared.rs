//! `walgate.slot_options`.

use walgate_tests::{Cluster, Database, literal};

use crate::filters::{Source, insert, marks};
use crate::replicas::{wait_for_holds, wait_for_rows};

fn declare(database: &Database, json: &str) {
    database.exec(&format!(
        "ALTER DATABASE {} SET walgate.slot_options = {}",
        database.name(),
        literal(json)
    ));
}

fn options(database: &Database) -> Vec<String> {
    database
        .connect()
        .column("SELECT concat_ws(' ', slot_name, name, value, source, entry) FROM walgate.options")
}

#[test]
fn stored_options_override_declared_ones_which_override_the_clients() {
    let Source { cluster, db } = Source::start("CREATE EXTENSION walgate");
    declare(
        &cluster,
        r#"{" S ": {"Hide-Xids": true, "delay": 0}, "s*": {"hide-xids": false, "format": "text"},
                         "*": {"format": "json", "only-local": "on", "delay": "1h"}, "other": {"unknown": 1}}"#,
    );
    db.exec("SELECT walgate.configure('s', 'only-local', 'off')");
    db.exec(&insert("a"));
    let mut reader = cluster.stream("s", &["format=json", "include-timestamp=off"]);
    assert_eq!(reader.data().text(), "BEGIN");
    let expected = [
        "s delay 0 walgate.slot_options s",
        "s format text walgate.slot_options s*",
        "s hide-xids true walgate.slot_options s",
        "s include-timestamp off client",
        "s only-local off stored",
    ];
    assert_eq!(options(&cluster), expected);
    assert_eq!(db.value("SELECT options FROM walgate.slots"), r#"{"only-local": "off"}"#);
    // A peek at a slot that is in use reads a copy, which has another name.
    assert_eq!(db.column("SELECT data FROM walgate.peek_changes('s')")[0], "BEGIN");

    declare(&cluster, r#"{"s": {"delay": "1h"}}"#);
    assert_eq!(options(&cluster), expected, "the reader goes by the value that it started with");
    drop(reader);
    db.wait_for_free_slot("s");
    let elsewhere = cluster.create_database("elsewhere");
    elsewhere.exec("CREATE EXTENSION walgate");
    assert_eq!(options(&elsewhere)[0], "s delay 1h walgate.slot_options s");
}

#[test]
fn a_value_that_cannot_be_read_stops_the_stream_and_consumes_nothing() {
    let Source { cluster, db } = Source::start("CREATE EXTENSION walgate");
    db.exec(&insert("kept"));
    let cases = [
        (r#"{"s": {"delay": "1h"}"#, "not JSON"),
        (r#"{"s": "delay"}"#, "not JSON"),
        (r#"[{"s": {}}]"#, "not JSON"),
        (r#"{"s%": {}}"#, "No slot can be named"),
        (r#"{"a, s": {}}"#, "No slot can be named"),
        (r#"{"s": {"dealy": "1h"}}"#, "\"dealy\""),
        (r#"{"s": {"delay": "soon"}}"#, "\"soon\""),
        (r#"{"s": {"delay": null}}"#, "not a string"),
        (r#"{"s": {"tables": ["t"]}}"#, "not a string"),
        (r#"{"s": {"delay": "1h", "DELAY": "0"}}"#, "twice"),
        (r#"{"s": {"hold-after": "now"}}"#, "another moment"),
        (r#"{"s": {"hold-after": "2027-01-15 09:00"}}"#, "another moment"),
        (r#"{"s*": {"keep": "1h"}}"#, "a pattern cannot"),
    ];
    for (json, words) in cases {
        db.notices();
        db.exec(&format!("ALTER DATABASE postgres SET walgate.slot_options = {}", literal(json)));
        assert!(db.notices()[0].message.contains(words), "{json}");
        for session in [&cluster.connect(), &db] {
            let error = session.get_error("s", &[]);
            db.wait_for_free_slot("s");
            assert!(
                error.code == "22023" && error.detail.contains(words) && !error.hint.is_empty(),
                "{json}: {error:?}"
            );
        }
        assert!(cluster.replication().start("s", Default::default(), &[]).is_err());
        db.wait_for_free_slot("s");
    }
    db.exec("SELECT walgate.pause('s'); SELECT walgate.resume('s')");
    assert_eq!(db.value("SELECT alerts FROM walgate.metrics"), "NULL");
    for moment in [
        "2099-01-15 09:00+01",
        "2099-01-15T09:00:00Z",
        "2099-01-15 09:00 Europe/Paris",
        "Jan 15 2099 9:00 AM EST",
        "infinity",
    ] {
        declare(&cluster, &format!(r#"{{"s": {{"hold-after": "{moment}"}}}}"#));
        assert_eq!(marks(&db.peek("s", &[])), ["kept"]);
    }
    declare(&cluster, " ");
    assert_eq!(marks(&cluster.connect().get("s", &[])), ["kept"]);
}

#[test]
fn a_running_reader_follows_the_gate_through_a_reload() {
    let Source { cluster, db } = Source::start("CREATE EXTENSION walgate");
    cluster.set("walgate.slot_options", r#"{"s": {"delay": "1h"}}"#);
    db.exec(&insert("held"));
    let mut reader = cluster.stream("s", &[]);
    wait_for_holds(&cluster, 1);
    cluster.set("walgate.slot_options", r#"{"s": {"hold-deletes": 0, "keep": "1s"}}"#);
    reader.data_through("<<held>>");
    reader.data_through("COMMIT");
    let accident = db.transaction("ALTER TABLE t REPLICA IDENTITY FULL; DELETE FROM t");
    wait_for_rows(&cluster, "SELECT held_xid FROM walgate.slots", &accident.to_string());
    assert_eq!(options(&cluster), ["s hold-deletes 0 walgate.slot_options s"]);
    cluster.set("walgate.slot_options", "{");
    assert_eq!(reader.error().code, "22023");
}

#[test]
fn declared_filters_apply_to_a_snapshot() {
    let Source { cluster, db } = Source::start(
        "CREATE EXTENSION walgate; ALTER TABLE t ADD secret text DEFAULT '<<secret>>'",
    );
    declare(&cluster, r#"{"s": {"exclude-columns": "t.secret"}}"#);
    db.exec(&insert("a"));
    assert_eq!(marks(&db.column("SELECT walgate.snapshot('s', 't')")), ["a"]);
    assert_eq!(marks(&db.peek("s", &[])), ["a"]);
}

#[test]
fn the_background_worker_follows_a_declared_keep_and_limit() {
    let cluster = Cluster::with(&[("shared_preload_libraries", "walgate")]);
    declare(&cluster, r#"{"safety": {"keep": "1s", "hold-truncates": true}}"#);
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t (id int)");
    db.create_slot("safety");
    assert!(db.get_error("safety", &[]).message.contains("\"keep\""));
    let accident = db.transaction("TRUNCATE t");
    cluster.wait_for_log(&format!("transaction {accident} exceeds hold-truncates"));
    let written = db.flush_lsn();
    walgate_tests::wait_until("the slot to advance", || {
        db.exec("INSERT INTO t VALUES (1); CHECKPOINT");
        db.confirmed_lsn("safety") > written
    });

    declare(&cluster, "{}");
    let db = cluster.connect();
    db.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'walgate tend'");
    db.exec("SELECT walgate.tend(); INSERT INTO t VALUES (2)");
    assert!(db.get("safety", &[]).iter().any(|line| line.ends_with(":2")));
}

#[test]
fn neither_a_client_nor_an_old_session_gets_round_the_value_in_force() {
    let Source { cluster, db } = Source::start(
        "CREATE ROLE reader LOGIN REPLICATION; ALTER TABLE t ADD secret text DEFAULT '<<secret>>'",
    );
    cluster.set("walgate.slot_options", r#"{"*": {"exclude-columns": "t.secret"}}"#);
    db.exec(&insert("a"));
    for value in ["{}", ""] {
        let mut psql = cluster.as_user("reader").client("psql");
        psql.env("PGOPTIONS", format!("-c walgate.slot_options={value}"));
        let output = psql
            .args(["-XAtc", "SELECT data FROM pg_logical_slot_peek_changes('s', NULL, NULL)"])
            .output()
            .unwrap();
        assert_eq!(marks(&[output.stdout]), ["a"]);
    }
    declare(&cluster, "{}");
    let old = cluster.connect();
    declare(
        &cluster,
        r#"{"*": {"exclude-columns": "t.mark"}, "s": {"exclude-columns": "t.secret"}}"#,
    );
    assert!(old.get_error("s", &[]).message.contains("no longer mask column \"mark\""));
}

#[test]
fn a_declared_keep_takes_nothing_from_a_consumer_that_is_away() {
    let Source { cluster, db } = Source::start("CREATE EXTENSION walgate");
    db.create_slot_with("real", "pgoutput");
    drop(cluster.stream("s", &[]));
    db.wait_for_free_slot("s");
    declare(&cluster, r#"{"s": {"keep": "1us"}, "real": {"keep": "1us"}}"#);
    let positions = || ["s", "real"].map(|slot| db.confirmed_lsn(slot));
    let before = positions();
    for _ in 0..3 {
        db.exec(&insert("kept"));
        db.exec("CHECKPOINT; SELECT walgate.tend()");
    }
    assert_eq!(positions(), before);
    assert_eq!(
        db.notices().iter().filter(|it| it.message.contains("may have a consumer")).count(),
        6
    );
}

#[test]
fn a_clients_moment_stays_fixed_when_the_time_zone_and_the_stored_state_change() {
    let Source { cluster, db } = Source::start("CREATE EXTENSION walgate");
    cluster.set("timezone", "UTC");
    let moment = db.value("SELECT now() AT TIME ZONE 'UTC'");
    let _reader = cluster.stream("s", &[&format!("hold-after={moment}")]);
    let xid = db.transaction(&insert("late"));
    let is_held_for = |reason: &str| {
        db.wait_until(&format!(
            "SELECT held_xid = '{xid}' AND held_reason = '{reason}' FROM walgate.slots"
        ));
    };
    is_held_for("hold-after");
    // In this zone the same words would mean twelve hours later.
    cluster.set("timezone", "Etc/GMT+12");
    db.exec("SELECT walgate.pause('s')");
    is_held_for("paused");
    db.exec("SELECT walgate.resume('s')");
    is_held_for("hold-after");
}
