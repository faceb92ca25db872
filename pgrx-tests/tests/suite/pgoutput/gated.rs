//! The gate in front of pgoutput.

use std::time::{Duration, SystemTime};

use walgate_tests::{Options, XLogData};

use crate::filters::{Source, insert, marks, under_origin};

const PGOUTPUT: Options = &["proto_version=2", "publication_names=everything"];

fn kinds(records: &[XLogData]) -> String {
    records.iter().map(|record| char::from(record.data[0])).collect()
}

#[test]
fn a_delay_holds_the_same_bytes_and_turns_streaming_off() {
    let Source { cluster, db } = Source::start("SELECT pg_replication_origin_create('app')");
    db.create_slot_with("theirs", "pgoutput");
    let written = SystemTime::now();
    // An origin's transaction has no commit time of its own unless its session gives one.
    under_origin(
        &cluster,
        "app",
        "INSERT INTO t SELECT repeat('x', 1000) FROM generate_series(1, 150)",
    );
    db.exec(&insert("last"));

    let delayed = [PGOUTPUT, &["streaming=on", "delay=1s"]].concat();
    let found = cluster.stream("s", &delayed).data_until(db.flush_lsn());
    assert!(found[0].sent_at >= written + Duration::from_secs(1));
    let expected = cluster.stream("theirs", PGOUTPUT).data_until(db.flush_lsn());
    let placed = |records: Vec<XLogData>| -> Vec<_> {
        records.into_iter().map(|record| (record.lsn, record.data)).collect()
    };
    assert_eq!(placed(found), placed(expected));
}

#[test]
fn a_row_limit_counts_what_is_published_and_a_skip_loses_no_relation_message() {
    let Source { cluster, db } = Source::start(
        "CREATE EXTENSION walgate; DROP PUBLICATION everything;
         CREATE TABLE unpublished AS SELECT generate_series(1, 5);
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES ('a'), ('b'), ('c');
         CREATE PUBLICATION everything FOR TABLE t",
    );
    db.exec("DELETE FROM unpublished");
    let mistake = db.transaction("DELETE FROM t");
    db.exec(&insert("after"));

    let mut client = cluster.stream("s", &[PGOUTPUT, &["hold-deletes=2"]].concat());
    db.wait_until(&format!("SELECT held_xid::text = '{mistake}' FROM walgate.slots"));
    db.exec(&format!("SELECT walgate.skip('s', {mistake})"));
    let records = client.data_until(db.flush_lsn());
    // PostgreSQL 14 sends BEGIN and COMMIT for a transaction that has nothing published.
    assert_eq!(kinds(&records).trim_start_matches("BC"), "BRIC");
    assert_eq!(marks(&records.iter().map(XLogData::text).collect::<Vec<_>>()), ["after"]);
}
