//! `rescue`, `undo`, `history` and `as_of` with no slot.

use walgate_tests::Cluster;

use super::{ACCIDENT, ROWS, rescue, start};

#[test]
fn the_extension_can_come_after_the_accident() {
    let (_cluster, db) = start(&[]);
    db.exec("UPDATE t SET n = n + 1; UPDATE t SET body = body || 'y' WHERE id % 3 = 0");
    let (before, moment) = (db.value(ROWS), db.value("SELECT clock_timestamp()"));
    let xid = db.transaction(ACCIDENT);
    db.exec("VACUUM t");
    db.exec("ALTER TABLE t RENAME body TO note; CREATE EXTENSION walgate");

    let then = format!("FROM walgate.as_of(NULL::t, '{moment}') t");
    assert_eq!(db.value(&ROWS.replace("FROM t", &then)), before);
    let counts = format!(
        "SELECT op, count(*), sum((old).n) FROM walgate.history(NULL::t, since => '{moment}')
         GROUP BY 1 ORDER BY 1"
    );
    assert_eq!(db.rows(&counts), [["delete", "100", "25150"], ["update", "100", "5150"]]);
    assert_eq!(db.rows(&rescue(xid)), [["public.t", "100", "100", "0", "0"]]);
    assert_eq!(db.value(ROWS), before);
}

#[test]
fn a_script_needs_no_slot_either() {
    let (cluster, db) = start(&[]);
    let before = db.value(ROWS);
    let xid = db.transaction(ACCIDENT);
    db.exec("CREATE EXTENSION walgate");
    cluster.psql(db.column(&format!("SELECT walgate.undo({xid})")).join("\n"));
    assert_eq!(db.value(ROWS), before);
}

#[test]
fn history_keeps_to_its_times_with_a_slot_or_without() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t (id int)");
    db.create_slot("s");
    (1..=4).for_each(|id| db.exec(&format!("INSERT INTO t VALUES ({id})")));
    let times = db.column("SELECT commit_time FROM walgate.history(NULL::t)");
    let [_, second, third, _] = &times[..] else { panic!("{times:?}") };
    for slot in ["", "'s', "] {
        let ids = |times: &str| {
            db.column(&format!("SELECT (new).id FROM walgate.history({slot}NULL::t, {times})"))
        };
        assert_eq!(ids(&format!("'{second}', '{third}'")), ["2", "3"]);
        assert_eq!(ids(&format!("since => '{third}'")), ["3", "4"]);
        assert_eq!(ids(&format!("NULL, until => '{second}'")), ["1", "2"]);
        assert_eq!(ids("'-infinity', 'infinity'").len(), 4);
    }
}

#[test]
fn every_way_to_write_the_arguments_finds_its_form() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate; CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)",
    );
    db.create_slot("s");
    let xid = db.transaction("DELETE FROM t").to_string();
    for arguments in [
        "N",
        "'N'",
        "' N '",
        "'{N}'",
        "'N'::xid",
        "'N'::xid8",
        "ARRAY[N]",
        "N, 'skip'",
        "'N', ' SKIP '",
        "xid => N, on_conflict => 'skip'",
        "'s', N",
        "'s', 'N'",
        "'s', '{N}'",
        "'s'::text, 'N'::text",
        "'s'::name, 'N'::varchar",
        "'s', 'N', 'skip'",
        "slot => 's', xid => 'N'",
    ] {
        let arguments = arguments.replace('N', &xid);
        let rows = db.rows(&format!("BEGIN; SELECT * FROM walgate.rescue({arguments})"));
        assert_eq!(rows, [["public.t", "1", "0", "0", "0"]], "{arguments}");
        db.exec("ROLLBACK");
        assert!(db.column(&format!("SELECT walgate.undo({arguments})")).len() > 3, "{arguments}");
    }
    let error = db.error(&format!("SELECT walgate.rescue('{xid}', 'skipp')"));
    assert!(error.message.contains("on_conflict"), "{error:?}");
    assert_eq!(db.error(&format!("SELECT walgate.rescue('absent', '{xid}')")).code, "42704");
}

#[test]
fn a_transaction_that_cannot_be_undone_is_refused_with_the_reason() {
    let (cluster, db) = start(&[]);
    db.exec("CREATE EXTENSION walgate");
    let elsewhere = cluster.create_database("other").connect();
    elsewhere.exec("CREATE TABLE t (id int)");
    let foreign = elsewhere.transaction("INSERT INTO t VALUES (1)");
    let rolled_back: u32 =
        db.value("BEGIN; DELETE FROM t; SELECT pg_current_xact_id()").parse().unwrap();
    db.exec("ROLLBACK");
    let truncate = db.transaction("TRUNCATE t");
    for (xid, reason) in [
        (rolled_back, "no commit of it"),
        (truncate + 1000, "no commit of it"),
        (2, "no commit of it"),
        (3_000_000_000, "no commit of it"),
        (foreign, "another database"),
        (truncate, "it truncated table"),
    ] {
        let error = db.error(&rescue(xid));
        assert_eq!(error.code, "55000");
        assert!(format!("{error:?}").contains(reason), "{error:?}");
    }
}

#[test]
fn wal_that_was_written_at_the_minimal_level_is_refused() {
    let (cluster, db) = start(&[("max_wal_senders", "0"), ("wal_keep_size", "1GB")]);
    db.exec("CREATE EXTENSION walgate");
    let earlier = db.transaction("DELETE FROM t WHERE id = 1");
    let restart_at = |level| {
        cluster.configure("wal_level", level);
        cluster.restart();
        cluster.connect()
    };
    let is_refused = |xid| cluster.error(&rescue(xid)).message.contains("minimal");
    let during = restart_at("minimal").transaction("DELETE FROM t WHERE id = 2");
    assert!(is_refused(earlier) && is_refused(during));
    let later = restart_at("replica").transaction("DELETE FROM t WHERE id = 3");
    assert!(is_refused(earlier) && is_refused(during));
    assert_eq!(cluster.value("SELECT xid FROM walgate.log()"), later.to_string());
    assert_eq!(restart_at("logical").rows(&rescue(later)), [["public.t", "1", "0", "0", "0"]]);
}

#[test]
fn a_standby_shows_the_past_and_rescues_once_it_is_promoted() {
    let (primary, db) = start(&[("max_replication_slots", "1")]);
    db.exec("CREATE EXTENSION walgate");
    let standby = primary.standby();
    db.exec("INSERT INTO filler VALUES (1)");
    let (before, moment) = (db.value(ROWS), db.value("SELECT clock_timestamp()"));
    let xid = db.transaction(ACCIDENT);
    standby.catch_up_with(&primary);
    let then = format!("FROM walgate.as_of(NULL::t, '{moment}') t");
    assert_eq!(standby.value(&ROWS.replace("FROM t", &then)), before);
    standby.promote();
    standby.exec(&rescue(xid));
    assert_eq!(standby.value(ROWS), before);
}

#[test]
fn as_of_knows_what_the_caller_did_before_the_moment() {
    let (cluster, db) = start(&[]);
    db.exec("CREATE EXTENSION walgate");
    db.exec("BEGIN; TRUNCATE t");
    let moment = cluster.value("SELECT clock_timestamp()");
    let error = db.error(&format!("SELECT walgate.as_of(NULL::t, '{moment}')"));
    assert!(error.detail.contains("The calling transaction truncated it"), "{error:?}");
}

#[test]
fn as_of_refuses_a_moment_before_the_database_was_cloned() {
    let (cluster, db) = start(&[]);
    let original = cluster.create_database("original");
    original.exec("CREATE EXTENSION walgate; CREATE TABLE t (id int); INSERT INTO t VALUES (1)");
    let as_of = || {
        format!("SELECT id FROM walgate.as_of(NULL::t, '{}')", db.value("SELECT clock_timestamp()"))
    };
    let before = as_of();
    original.exec("UPDATE t SET id = 2");
    db.exec("CREATE DATABASE clone TEMPLATE original");
    let after = as_of();
    let output = cluster.try_psql(format!("\\c clone\nDELETE FROM t; {after}; {before}"));
    assert_eq!(output.stdout, b"2\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("database did not exist then"));
}
