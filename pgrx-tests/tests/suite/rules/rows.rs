//! Which changes are sent, and as what.

use super::{Feed, LARGE, assert_has};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, tenant int, note text)";

#[test]
fn an_update_that_enters_is_an_insert_and_one_that_leaves_a_delete() {
    let feed = Feed::start(
        &format!("{TABLE}; ALTER TABLE t REPLICA IDENTITY FULL"),
        &["where=t: tenant = 7; *: id < 9", "exclude-columns=t.note"],
    );
    let sql = "INSERT INTO t VALUES (1, 7), (2, 8), (3, NULL), (9, 7); UPDATE t SET tenant = 15 - tenant WHERE id < 3; DELETE FROM t";
    let expected = [
        "insert new:{id:1,tenant:7}",
        "delete key:{id:1},old:{id:1,tenant:7}",
        "insert new:{id:2,tenant:7}",
        "delete key:{id:2},old:{id:2,tenant:7}",
    ];
    assert_eq!(feed.changes(sql), expected);
}

#[test]
fn under_the_default_identity_nothing_of_a_row_that_does_not_match_is_sent_in_any_format() {
    let feed = Feed::start(TABLE, &["where=t: tenant = 7 AND id < 9"]);
    let sql = "INSERT INTO t VALUES (1, 8, 'hush'), (2, 7, 'a'), (9, 7, 'hush'); UPDATE t SET tenant = tenant; DELETE FROM t";
    let expected = [
        "insert new:{id:2,tenant:7,note:a}",
        "update key:{id:2},new:{id:2,tenant:7,note:a}",
        "delete key:{id:2}",
    ];
    assert_eq!(feed.changes(sql), expected);
    for format in ["format=text", "format=wal2json"] {
        feed.configure(&[format]);
        feed.db.exec(sql);
        let all = feed.read("s", &[]).concat();
        assert!(
            !all.contains("hush") && all.to_lowercase().matches("delete").count() == 1,
            "{all}"
        );
        feed.db.exec("INSERT INTO t VALUES (9, 7); DELETE FROM t");
        assert_eq!(feed.read("s", &[]), [""; 0]);
    }
}

#[test]
fn a_transaction_with_no_row_left_is_not_held() {
    let feed = Feed::start(TABLE, &["where=t: id > 5", "hold-deletes=0", "delay=1h"]);
    assert_eq!(feed.changes("INSERT INTO t VALUES (1); DELETE FROM t"), [""; 0]);
}

#[test]
fn a_toasted_value_that_is_needed_and_is_nowhere_stops_the_stream() {
    for (option, update) in [
        ("where=t: length(note) > 0", "tenant = 2"),
        ("where=t: id = 2", "id = 2"),
        ("replace=t.note: md5(note || tenant)", "tenant = 2"),
    ] {
        let feed =
            Feed::start(&format!("{TABLE}; INSERT INTO t VALUES (1, 1, {LARGE})"), &[option]);
        let changes = feed.changes(&format!("UPDATE t SET {update}"));
        assert!(changes.len() == 1 && !changes.concat().contains("unchanged"), "{option}");
        feed.changes("UPDATE t SET id = 1");
        // The slot leaves the value's insert behind.
        for _ in 0..4 {
            feed.db.exec("SELECT pg_current_xact_id(), pg_switch_wal()");
            feed.changes("CHECKPOINT");
        }
        let xid = feed.db.transaction(&format!("UPDATE t SET {update}"));
        feed.db.exec("TRUNCATE t");
        assert_has(
            &feed.failure(),
            &[
                "55000",
                &format!("table \"public.t\" in transaction {xid}"),
                "TOASTed",
                "walgate.skip",
            ],
        );
        feed.skip(xid);
        feed.changes("INSERT INTO t VALUES (2, 1, 'a')");
    }
}

#[test]
fn a_condition_follows_its_table_through_a_rename_and_into_partitions_and_loads() {
    let tables = "CREATE TABLE p (id int PRIMARY KEY, tenant int) PARTITION BY LIST (id);
        CREATE TABLE p1 (tenant int, id int NOT NULL); ALTER TABLE p ATTACH PARTITION p1 DEFAULT";
    let feed = Feed::start(tables, &["where=p: p.tenant = 7", "partition-root"]);
    assert_eq!(
        feed.changes("ALTER TABLE p RENAME TO q; INSERT INTO q VALUES (1, 7), (2, 8)"),
        ["insert new:{id:1,tenant:7}"]
    );
    assert!(feed.db.notices().iter().any(|it| it.message.contains("still applies")));
    assert_eq!(feed.changes("CALL walgate.backfill('s', 'q')"), ["read new:{id:1,tenant:7}"]);
    assert_eq!(feed.db.column("SELECT walgate.snapshot('s', 'q')").len(), 1);
}

#[test]
fn changed_columns_goes_by_what_is_sent() {
    let tables = format!("{TABLE}; ALTER TABLE t ADD hidden int, ADD ssn int, REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1, 'a');
        CREATE TABLE plain (id int PRIMARY KEY, n int); INSERT INTO plain VALUES (1, 1)");
    let feed = Feed::start(
        &tables,
        &["changed-columns", "exclude-columns=t.hidden", "replace=t.ssn: NULL"],
    );
    assert_eq!(
        feed.changes("UPDATE t SET tenant = NULL, note = 'a'"),
        ["update key:{id:1},old:{id:1,tenant:1,note:a,ssn:null},new:{tenant:null}"]
    );
    assert_eq!(feed.changes(&format!("UPDATE t SET note = {LARGE}")).len(), 1);
    feed.db.exec(&format!("UPDATE t SET hidden = 1, ssn = 1; UPDATE t SET note = {LARGE}"));
    assert_eq!(feed.read("s", &[]), [""; 0]);
    assert_eq!(feed.changes("UPDATE plain SET n = 1"), ["update key:{id:1},new:{id:1,n:1}"]);
}

/// The expected shares were worked out with Python's `zlib.crc32`.
#[test]
fn the_share_of_a_key_never_changes() {
    let tables = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (name text, at timestamptz, PRIMARY KEY (name, at)); CREATE TABLE keyless (n int)";
    let feed = Feed::start(tables, &[]);
    feed.db.exec("SET timezone = 'Asia/Tokyo'; SET datestyle = German; INSERT INTO a SELECT generate_series(1, 12);
        INSERT INTO b SELECT 'é' || n, '2027-01-01 00:00Z' FROM generate_series(1, 6) n; INSERT INTO keyless VALUES (1), (2), (3);
        SELECT pg_logical_emit_message(true, 'm', 'hello'); TRUNCATE keyless");
    let mut shares = String::new();
    let parts = [1, 2, 3, 4].map(|share| feed.db.peek("s", &[&format!("shard= {share} / 4 ")]));
    for record in feed.read("s", &[]) {
        shares
            .extend(('1'..).zip(&parts).filter(|(_, part)| part.contains(&record)).map(|it| it.0));
        shares.push(' ');
    }
    assert_eq!(shares, "1234 1 1 2 1 2 3 1 4 4 1 2 4 4 1 4 3 4 3 1 1 1 1 1234 1234 ");
    for bad in ["0/4", "5/4", "2", "1/0", "a/b", "2 of 4"] {
        assert_eq!(feed.refusal(&format!("shard={bad}")).code, "22023");
    }
}

#[test]
fn limits_count_all_shares() {
    let feed = Feed::start(
        &format!("{TABLE}; INSERT INTO t SELECT generate_series(1, 100)"),
        &["shard=2/4", "hold-deletes=50"],
    );
    let xid = feed.db.transaction("DELETE FROM t WHERE id <= 51");
    let _reader = feed.cluster.stream("s", &[]);
    feed.db.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots"));
}
