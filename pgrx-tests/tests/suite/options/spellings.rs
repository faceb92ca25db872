//! A value as people type it means what the clean one does.

use walgate_tests::{Cluster, Lsn, Options, Session, XLogData};

use super::{SLOT, slot_with_a_row};

#[test]
fn booleans_take_every_spelling_that_the_server_does() {
    let cluster = Cluster::start();
    let (db, xid) = slot_with_a_row(&cluster);
    let begin = |option: String| db.peek(SLOT, &[&option]).remove(0);
    let (with_xid, without) = (format!("BEGIN {xid}"), "BEGIN".to_string());
    for yes in ["true", "TRUE", "True", "t", "tr", "yes", "Y", "on", "ON", "1", " on ", "on\r\n"] {
        assert_eq!(begin(format!("include-xids={yes}")), with_xid, "{yes:?}");
        assert_eq!(begin(format!("hide-xids={yes}")), without, "{yes:?}");
    }
    for no in ["false", "False", "f", "no", "N", "off", "of", "0", "\t0"] {
        assert_eq!(begin(format!("include-xids={no}")), without, "{no:?}");
        assert_eq!(begin(format!("hide-xids={no}")), with_xid, "{no:?}");
    }
    assert_eq!(db.peek(SLOT, &["hide-xids", "include-xids"])[0], with_xid, "the last one wins");
}

#[test]
fn a_boolean_with_no_value_is_true_in_every_format() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    db.exec("CREATE TABLE u (); SELECT pg_logical_emit_message(true, 'p', 'm')");
    db.exec("ALTER TABLE t ALTER c TYPE text");
    let stream = |options: Options| {
        let records = cluster.stream(SLOT, options).data_until(db.flush_lsn());
        db.wait_for_free_slot(SLOT);
        records.iter().map(XLogData::text).collect::<Vec<_>>()
    };
    let cases: &[(Options, &str)] = &[
        (&[], "hide-xids"),
        (&[], "include-timestamp"),
        (&[], "skip-empty-xacts"),
        (&[], "include-rewrites"),
        (&["format=json"], "hide-xids"),
        (&["format=wal2json"], "include-xids"),
        (&["proto_version=1", "publication_names=p"], "messages"),
    ];
    for &(format, name) in cases {
        let with = |option: &str| stream(&[format, &[option]].concat());
        let bare = with(name);
        assert_eq!(bare, with(&format!("{name}=true")), "{format:?} {name}");
        assert_ne!(bare, with(&format!("{name}=false")), "{format:?} {name}");
    }
}

#[test]
fn names_keywords_and_lists_ignore_case_and_spaces() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    db.exec("CREATE TABLE u AS SELECT 1 AS c; UPDATE t SET c = 2; DELETE FROM t");
    let everything = db.peek(SLOT, &[]);
    let cases: &[(&str, Options)] = &[
        ("format=json", &["format=JSON", "format= Json ", "FORMAT=json", " format =json\r"]),
        ("actions=insert,delete", &["actions=INSERT, Delete", "actions= delete ,\tinsert,insert"]),
        ("tables=public.u", &["tables=U", "tables= PUBLIC . u ", r#"tables="public"."u", u"#]),
    ];
    for &(clean, typed) in cases {
        let expected = db.peek(SLOT, &[clean]);
        assert_ne!(expected, everything);
        for option in typed {
            assert_eq!(db.peek(SLOT, &[option]), expected, "{option:?}");
        }
    }
}

#[test]
fn the_format_follows_from_the_other_options_when_it_is_not_given() {
    let cluster = Cluster::start();
    let (db, _) = slot_with_a_row(&cluster);
    let cases: &[(Options, &str, &str)] = &[
        (&[], "text", "BEGIN "),
        (&["format-version=1"], "wal2json", r#"{"change":["#),
        (&["format-version=2"], "wal2json", r#"{"action":"B""#),
        (&["proto_version=1", "publication_names=p"], "pgoutput", "B\0"),
    ];
    for &(options, format, start) in cases {
        let implied = db.peek_binary(SLOT, options);
        assert!(implied[0].data.starts_with(start.as_bytes()), "{options:?}");
        assert_eq!(
            implied,
            db.peek_binary(SLOT, &[options, &[&format!("format={format}")]].concat())
        );
    }
}

#[test]
fn only_json_skips_empty_transactions_by_default() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.create_slot(SLOT);
    db.exec("CREATE TABLE t ()");
    let records = |options| db.peek(SLOT, options).len();
    assert_eq!([records(&[]), records(&["skip-empty-xacts"])], [2, 0]);
    assert_eq!(
        [records(&["format=json"]), records(&["format=json", "skip-empty-xacts=no"])],
        [0, 2]
    );
    assert_eq!(
        [records(&["format-version=2"]), records(&["format-version=2", "skip-empty-xacts"])],
        [2, 0]
    );
}

/// When a reader with this option is due to get the slot's transaction, as `expression` of the view.
fn release(cluster: &Cluster, db: &Session, option: &str, expression: &str) -> String {
    let mut reader = cluster.replication_with(&[("TimeZone", "Asia/Tokyo")]);
    reader.start(SLOT, Lsn(0), &[option]).expect(option);
    db.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots");
    let value = db.value(&format!("SELECT {expression} FROM walgate.slots"));
    db.exec("SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots");
    db.wait_for_free_slot(SLOT);
    value
}

#[test]
fn durations_and_moments_take_every_spelling_that_the_server_does() {
    let cluster = Cluster::start();
    cluster.exec("CREATE EXTENSION walgate");
    let (db, _) = slot_with_a_row(&cluster);
    let lag = |option: String| release(&cluster, &db, &option, "release_at - held_commit_time");
    let with_units = ["90min", "90 MINUTES", " 1.5h ", "1 hour 30 mins", "PT1H30M", "5400000ms"];
    for duration in with_units.iter().chain(&["5400", "5400.0", "+5400"]) {
        assert_eq!(lag(format!("delay={duration}")), "01:30:00", "{duration:?}");
    }
    for duration in with_units.iter().chain(&["5400"]) {
        assert_eq!(lag(format!("delay-until={duration}")), "01:30:00", "{duration:?}");
    }
    assert_eq!(lag("delay=01:30:00".into()), "01:30:00");
    assert_eq!(lag("delay=1:30".into()), "01:30:00");

    let moments = [
        "2127-01-15 09:00+01",
        "2127-01-15T08:00:00Z",
        " 2127-01-15 09:00 europe/paris ",
        "Jan 15, 2127 8:00 AM UTC",
        "21270115T080000Z",
        // In the reader's time zone.
        "2127-01-15 17:00",
    ];
    for moment in moments {
        let due = release(&cluster, &db, &format!("delay-until={moment}"), "release_at");
        assert_eq!(due, "2127-01-15 08:00:00+00", "{moment:?}");
    }
}
