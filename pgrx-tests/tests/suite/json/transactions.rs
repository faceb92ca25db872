//! The records around changes: ordinary, prepared and streamed transactions, and their origins.

use serde_json::{Value, json};
use walgate_tests::{Lsn, XLogData};

use super::{Feed, on_t, op, ops, parse, validated};

/// More than the test clusters decode in memory.
pub const MANY_ROWS: &str = "INSERT INTO t SELECT generate_series(1, 600)";

fn with_table(feed: Feed) -> Feed {
    feed.exec("CREATE TABLE t (id int)");
    feed
}

fn text<'a>(record: &'a Value, field: &str) -> &'a str {
    record[field].as_str().unwrap()
}

fn lsn(record: &Value, field: &str) -> Lsn {
    text(record, field).parse().unwrap()
}

#[test]
fn begin_and_commit_have_the_servers_xid_time_and_positions() {
    let feed = with_table(Feed::start());
    feed.cluster.configure("track_commit_timestamp", "on");
    feed.cluster.restart();
    let feed = Feed { db: feed.cluster.connect(), cluster: feed.cluster };
    let xid = feed.value("BEGIN; INSERT INTO t VALUES (1); SELECT pg_current_xact_id()");
    let before: Lsn = feed.value("SELECT pg_current_wal_insert_lsn(); COMMIT").parse().unwrap();
    let time = feed.value(&format!("SELECT to_json(pg_xact_commit_timestamp('{xid}'))"));
    let end = feed.peek_changes("s", &["format=json"])[2].lsn;

    let records = feed.pending(&[]);
    let commit_lsn = lsn(&parse(&records[0]), "commit_lsn");
    assert!(before <= commit_lsn && commit_lsn < end);
    let expected = [
        format!(r#"{{"op":"begin","xid":{xid},"commit_lsn":"{commit_lsn}","commit_time":{time}}}"#),
        on_t("insert", r#""new":{"id":1}"#),
        format!(r#"{{"op":"commit","xid":{xid},"end_lsn":"{end}"}}"#),
    ];
    assert_eq!(records, expected);
    let hidden = expected.each_ref().map(|record| record.replace(&format!(r#""xid":{xid},"#), ""));
    assert_eq!(feed.pending(&["hide-xids"]), hidden);
    assert_eq!(feed.cluster.drain("s", &["format=json"]), expected);
}

#[test]
fn a_stream_restarted_at_end_lsn_repeats_and_misses_nothing() {
    let feed = with_table(Feed::start());
    feed.exec("BEGIN; INSERT INTO t VALUES (2)");
    feed.cluster.exec("INSERT INTO t VALUES (1)");
    feed.exec("COMMIT");
    let records = feed.pending(&[]);
    let mut stream = feed.cluster.replication();
    stream.start("s", lsn(&parse(&records[2]), "end_lsn"), &["format=json"]).unwrap();
    let rest: Vec<_> = stream.data_until(feed.flush_lsn()).iter().map(XLogData::text).collect();
    assert_eq!((rest.len(), &rest[..]), (3, &records[3..]));
}

#[test]
fn empty_transactions_are_skipped_unless_asked_for() {
    let feed = with_table(Feed::start());
    assert_eq!(feed.pending(&[]), [""; 0]);
    assert_eq!(ops(&feed.pending(&["skip-empty-xacts=off"])), ["begin", "commit"]);
}

#[test]
fn an_origin_is_named_with_what_it_said_but_does_not_set_the_commit_time() {
    let feed = with_table(Feed::start());
    feed.exec(r#"SELECT pg_replication_origin_create('up"stream')"#);
    feed.exec(r#"SELECT pg_replication_origin_session_setup('up"stream')"#);
    feed.exec("INSERT INTO t VALUES (1)");
    feed.exec(
        "SELECT pg_replication_origin_xact_setup('A/B', '2001-02-03 04:05:06.7+00');
         INSERT INTO t VALUES (2)",
    );
    let records = feed.pending(&[]);
    let [unset, set] = [&records[0], &records[3]].map(|record| parse(record));
    assert_eq!(unset["origin"], json!({"name": "up\"stream", "lsn": null, "time": null}));
    assert_eq!(
        set["origin"],
        json!({"name": "up\"stream", "lsn": "A/B", "time": "2001-02-03T04:05:06.7+00:00"})
    );
    for begin in [&unset, &set] {
        let time = text(begin, "commit_time");
        let is_local = format!("SELECT '{time}' BETWEEN pg_postmaster_start_time() AND now()");
        assert_eq!(feed.value(&is_local), "t");
    }
    assert_eq!(parse(&feed.pending(&["include-transaction=false"])[1])["origin"], set["origin"]);
}

#[test]
fn without_begin_and_commit_each_change_has_its_transaction_and_number() {
    let feed = with_table(Feed::start());
    feed.exec(
        "INSERT INTO t VALUES (1); SELECT pg_logical_emit_message(true, 'p', ''); TRUNCATE t",
    );
    feed.exec("BEGIN; SAVEPOINT s; INSERT INTO t VALUES (2), (3); COMMIT");
    let (mut expected, mut fields, mut seq) = (Vec::new(), String::new(), 0);
    for record in feed.pending(&[]) {
        let (head, rest) = record.split_once(',').unwrap();
        match op(&record) {
            "begin" => (fields, seq) = (rest.trim_end_matches('}').into(), 0),
            "commit" => {}
            _ => {
                seq += 1;
                expected.push(format!(r#"{head},{fields},"seq":{seq},{rest}"#));
            }
        }
    }
    assert_eq!(expected.len(), 5);
    assert_eq!(feed.pending(&["include-transaction=false"]), expected);
}

#[test]
fn without_begin_and_commit_no_change_is_sent_before_it_has_committed() {
    let feed = with_table(Feed::two_phase());
    let options = ["include-transaction=false"];
    feed.exec("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'kept'");
    feed.exec("BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'dropped'");
    assert_eq!(feed.take(&options), [""; 0]);
    feed.exec("ROLLBACK PREPARED 'dropped'");
    feed.exec("COMMIT PREPARED 'kept'");
    let rows: Vec<_> =
        feed.take(&options).iter().map(|record| parse(record)["new"].take()).collect();
    assert_eq!(rows, [json!({"id": 1})]);

    let error = feed.get_error("s", &["format=json", options[0], "stream-changes"]);
    assert_eq!(error.code, "22023");
    assert!(error.hint.contains("stream-changes"), "{error:?}");
}

#[test]
fn a_prepared_transaction_and_its_outcome_have_its_gid() {
    let feed = with_table(Feed::two_phase());
    for (outcome, last) in [("COMMIT", "commit_prepared"), ("ROLLBACK", "rollback_prepared")] {
        let xid = feed.value("BEGIN; INSERT INTO t VALUES (1); SELECT pg_current_xact_id()");
        feed.exec(r#"PREPARE TRANSACTION 'g"1'"#);
        let time = feed.value("SELECT to_json(prepared) FROM pg_prepared_xacts");
        let mut rows = feed.get_changes("s", &["format=json"]);
        feed.exec(&format!(r#"{outcome} PREPARED 'g"1'"#));
        rows.extend(feed.get_changes("s", &["format=json"]));

        let records = validated(rows.iter().map(|row| row.data.clone()).collect());
        assert_eq!(ops(&records), ["begin_prepare", "insert", "prepare", last]);
        for index in [0, 2, 3] {
            assert!(records[index].contains(&format!(r#","xid":{xid},"gid":"g\"1","#)));
        }
        assert_eq!(parse(&records[0])["prepare_time"], parse(&time));
        for index in [2, 3] {
            assert_eq!(lsn(&parse(&records[index]), "end_lsn"), rows[index].lsn);
        }
    }
}

#[test]
fn streamed_changes_and_messages_carry_their_subtransaction() {
    let feed = with_table(Feed::start());
    let mut stream = feed.cluster.stream("s", &["format=json", "stream-changes"]);
    let top: u32 = feed.value("BEGIN; SELECT pg_current_xact_id()").parse().unwrap();
    feed.exec(&format!(
        "INSERT INTO t VALUES (0); SAVEPOINT s; SELECT pg_logical_emit_message(true, 'p', '');
         {MANY_ROWS}"
    ));
    let sub: u32 = feed.value("SELECT xmin FROM t WHERE id = 1").parse().unwrap();
    // A commit flushes the WAL.
    feed.cluster.exec("CREATE TABLE u ()");
    let mut data = stream.data_through("stream_stop");
    feed.exec("ROLLBACK TO s; COMMIT");
    data.extend(stream.data_through("stream_commit"));

    let records = validated(data.iter().map(XLogData::text).collect());
    let insert = |xid, id| {
        format!(
            r#"{{"op":"insert","xid":{xid},"schema":"public","table":"t","new":{{"id":{id}}}}}"#
        )
    };
    let message = r#""transactional":true,"prefix":"p","content":"""#;
    assert_eq!(
        records[..4],
        [
            format!(r#"{{"op":"stream_start","xid":{top}}}"#),
            insert(top, 0),
            format!(r#"{{"op":"message","xid":{sub},{message}}}"#),
            insert(sub, 1),
        ]
    );
    let [.., stop, abort, commit] = &records[..] else { panic!() };
    assert_eq!(*stop, format!(r#"{{"op":"stream_stop","xid":{top}}}"#));
    assert_eq!(*abort, format!(r#"{{"op":"stream_abort","xid":{sub},"top_xid":{top}}}"#));
    assert_eq!(parse(commit)["xid"], top);
    assert_eq!(lsn(&parse(commit), "end_lsn"), data.last().unwrap().lsn);
}
