//! How far the WAL on the server reaches, and what is said where it does not.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use super::{ACCIDENT, ROWS, current_segment, is_in_pg_wal, move_on, rescue, start};

const REMOVES: [(&str, &str); 1] = [("wal_recycle", "off")];

#[test]
fn a_recycled_segment_is_read_under_its_new_name() {
    let (cluster, db) = start(&[]);
    let before = db.value(ROWS);
    let xid = db.transaction(ACCIDENT);
    let segment = current_segment(&db);
    move_on(&db, 3);
    assert!(!is_in_pg_wal(&cluster, &segment));
    db.exec("CREATE EXTENSION walgate");
    db.exec(&rescue(xid));
    assert_eq!(db.value(ROWS), before);
}

#[test]
fn the_first_call_saves_its_wal_for_an_hour() {
    let (cluster, db) = start(&REMOVES);
    let before = db.value(ROWS);
    let xid = db.transaction(ACCIDENT);
    let segment = current_segment(&db);
    db.exec("CREATE EXTENSION walgate; SELECT pg_switch_wal()");
    db.exec("INSERT INTO filler VALUES (1)");
    db.exec("SELECT count(*) FROM walgate.history(NULL::t)");
    db.exec("CHECKPOINT");
    assert!(!is_in_pg_wal(&cluster, &segment));
    db.exec(&format!("BEGIN; {}", rescue(xid)));
    assert_eq!(db.value(ROWS), before);
    db.exec("ROLLBACK");

    let saved = || fs::read_dir(cluster.data_dir().join("walgate/wal")).unwrap().flatten();
    db.exec("SELECT walgate.tend()");
    assert!(saved().any(|entry| entry.file_name() == *segment));
    let long_ago = SystemTime::now() - Duration::from_secs(3700);
    saved().for_each(|it| File::open(it.path()).unwrap().set_modified(long_ago).unwrap());
    db.exec("SELECT walgate.tend()");
    assert_eq!(saved().count(), 0);
}

#[test]
fn a_refusal_says_how_far_the_wal_reaches_and_that_is_true() {
    let (_cluster, db) = start(&REMOVES);
    let moment = db.value("CREATE EXTENSION walgate; SELECT clock_timestamp()");
    let lost = db.transaction("DELETE FROM t WHERE id = 150");
    move_on(&db, 2);
    let mut reach = String::new();
    for call in [
        rescue(lost),
        format!("SELECT walgate.as_of(NULL::t, '{moment}')"),
        format!("SELECT walgate.history(NULL::t, '{moment}')"),
        format!("SELECT walgate.changes('{moment}')"),
    ] {
        let error = db.error(&call);
        assert_eq!(error.code, "55000");
        assert!(error.hint.contains("restore_command"), "{error:?}");
        let told =
            error.detail.strip_prefix("It reaches back to ").and_then(|it| it.split_once(". "));
        reach = told.unwrap_or_else(|| panic!("{error:?}")).0.into();
    }
    db.wait_until(&format!("SELECT clock_timestamp() > '{reach}'"));
    let before = db.value(ROWS);
    let xid = db.transaction(ACCIDENT);
    let then = format!("FROM walgate.as_of(NULL::t, '{reach}') t");
    assert_eq!(db.value(&ROWS.replace("FROM t", &then)), before);

    assert_eq!(db.value(&format!("SELECT xid FROM walgate.log('{reach}')")), xid.to_string());

    db.notices();
    assert_eq!(db.value("SELECT count(*) FROM walgate.history(NULL::t)"), "200");
    assert!(db.notices()[0].message.contains(&reach));
    db.exec(&rescue(xid));
    assert_eq!(db.value(ROWS), before);
}

#[test]
fn a_transaction_whose_start_is_lost_is_never_shown_in_part_and_hinders_no_other() {
    let (cluster, db) = start(&REMOVES);
    db.exec("CREATE EXTENSION walgate");
    let long = cluster.connect();
    long.exec("BEGIN; DELETE FROM t WHERE id = 150");
    let long_xid = long.value("SELECT pg_current_xact_id()").parse().unwrap();
    move_on(&db, 2);
    db.exec("INSERT INTO filler VALUES (1)");
    let moment = db.value("SELECT clock_timestamp()");
    let short = db.transaction("DELETE FROM t WHERE id = 1");
    long.exec("DELETE FROM t WHERE id = 151; COMMIT");
    db.exec("DELETE FROM t WHERE id = 2");

    assert!(db.error(&rescue(long_xid)).message.contains("does not reach back to its start"));
    let as_of = db.error(&format!("SELECT walgate.as_of(NULL::t, '{moment}')"));
    assert!(as_of.message.contains("began before the WAL does"), "{as_of:?}");
    assert_eq!(db.column("SELECT (old).id FROM walgate.history(NULL::t)"), ["2"]);
    assert_eq!(db.rows(&rescue(short)), [["public.t", "1", "0", "0", "0"]]);
}

#[test]
fn a_switch_record_may_end_in_the_next_segment() {
    let (_cluster, db) = start(&[]);
    db.exec("CREATE EXTENSION walgate");
    let before = db.value(ROWS);
    let xid = db.transaction(ACCIDENT);
    // The record has 24 bytes, so it does not fit into what this leaves of the segment.
    db.exec(
        "DO $$DECLARE
             size bigint := pg_size_bytes(current_setting('wal_segment_size'));
             rest bigint;
         BEGIN
             LOOP
                 rest := size - (pg_current_wal_insert_lsn() - '0/0') % size;
                 EXIT WHEN rest <= 16;
                 PERFORM pg_logical_emit_message(false, 'p', repeat('x', CASE
                     WHEN rest > 20000 THEN 8000 WHEN rest > 250 THEN 0 ELSE rest - 60 END::int));
             END LOOP;
             PERFORM pg_switch_wal();
         END$$",
    );
    db.exec("INSERT INTO filler VALUES (1)");
    db.exec(&rescue(xid));
    assert_eq!(db.value(ROWS), before);
}
