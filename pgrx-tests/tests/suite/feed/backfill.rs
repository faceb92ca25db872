//! `walgate.backfill`: what it sends, what it refuses, and how it goes on after an interruption.

use walgate_tests::Session;

use super::{Copy, parsed, start};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, 'row ' || n FROM generate_series(1, 3000) n";
const CALL: &str = "CALL walgate.backfill('s', 't')";

/// Each record's `op` and table, with runs as one.
fn outline(db: &Session, options: &[&str]) -> String {
    let records = parsed(db.peek("s", options));
    let mut brief = Vec::from_iter(
        records
            .iter()
            .filter_map(|it| Some(format!("{} {}", it["op"].as_str()?, it["table"].as_str()?))),
    );
    brief.dedup();
    brief.join(", ").replace("backfill_", "")
}

#[test]
fn only_its_own_slot_gets_the_rows_behind_the_gate_and_under_the_filter() {
    let (cluster, db) = start(&[], TABLE, &["exclude-columns=t.v"]);
    db.create_slot("other");
    db.create_slot_with("oracle", "test_decoding");
    db.exec("SELECT walgate.pause('s')");
    let before = db.flush_lsn();
    db.exec(CALL);
    assert!(
        db.notices().last().unwrap().message.ends_with("3000 rows")
            && db.flush_lsn().0 - before.0 < 20_000
    );
    assert_eq!(db.value("SELECT count(*) FROM walgate.peek_changes('s')"), "0");
    assert!(
        db.get("other", &["format=json"]).is_empty()
            && !db.get("oracle", &[]).concat().contains("row 1")
    );

    // A peek at a slot that is in use reads a copy of it.
    db.exec("SELECT walgate.resume('s')");
    let mut reader = cluster.stream("s", &[]);
    let streamed = Vec::from_iter(reader.data_through("backfill_end").iter().map(|it| it.text()));
    assert_eq!(db.column("SELECT data FROM walgate.peek_changes('s')")[..streamed.len()], streamed);
    let mut copy = Copy::default();
    copy.apply(streamed);
    copy.assert_equals(&db, "(SELECT id FROM t)");

    drop(reader);
    db.wait_for_free_slot("s");
    walgate_tests::wait_until("the parts to be removed", || {
        cluster.psql("CHECKPOINT; INSERT INTO t SELECT max(id) + 1 FROM t");
        db.get("s", &[]);
        let mut files = std::fs::read_dir(cluster.data_dir().join("pg_replslot/s")).unwrap();
        !files.any(|file| file.unwrap().file_name().to_string_lossy().contains(".part."))
    });
}

#[test]
fn a_partitioned_table_has_marks_for_each_name_that_its_rows_go_by() {
    let tables = "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF t FOR VALUES IN (1);
        CREATE TABLE b PARTITION OF t DEFAULT; INSERT INTO t VALUES (1), (2)";
    let (_cluster, db) = start(&[], tables, &[]);
    db.exec(CALL);
    assert_eq!(outline(&db, &[]), "start a, start b, read a, read b, end a, end b");
    assert_eq!(outline(&db, &["exclude-tables=a"]), "start b, read b, end b");
    assert_eq!(outline(&db, &["partition-root"]), "start t, read t, end t");
    db.get("s", &[]);
    db.exec("CALL walgate.backfill('s', 'a')");
    assert_eq!(outline(&db, &["partition-root"]), "");
}

#[test]
fn a_key_that_two_rows_of_one_name_can_share_is_none() {
    let tables = "CREATE TABLE t (id int NOT NULL, part int NOT NULL) PARTITION BY LIST (part);
        CREATE TABLE a PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN (1); CREATE TABLE b PARTITION OF t (PRIMARY KEY (id)) DEFAULT;
        CREATE TABLE d (id int PRIMARY KEY DEFERRABLE); ALTER TABLE d REPLICA IDENTITY FULL; INSERT INTO d VALUES (1);
        INSERT INTO t VALUES (1, 1), (1, 2), (1, 3) ON CONFLICT DO NOTHING";
    let (_cluster, db) = start(&[], tables, &["partition-root", "include-relations"]);
    assert!(db.error(CALL).message.contains("can have the same key"));
    db.create_slot("w");
    let key = |sql: &str| {
        db.exec(sql);
        let records = parsed(db.get("s", &[]));
        let [.., relation, change, _] = &records[..] else { panic!("{records:?}") };
        assert_eq!(relation["columns"][0]["key"], !change["key"].is_null());
        change["key"].to_string()
    };
    assert_eq!(key("DELETE FROM t WHERE part = 2"), "null");
    assert!(
        db.get_error("w", &["format=wal2json", "partition-root"])
            .detail
            .contains("other partitions")
    );
    assert!(db.get_error("w", &["partition-root"]).detail.contains("other partitions"));
    assert_eq!(key("UPDATE d SET id = 2"), "null");
    db.exec("ALTER TABLE d REPLICA IDENTITY DEFAULT; UPDATE d SET id = 3");
    assert!(db.get("s", &["whole-rows"]).concat().contains(r#""key":null,"old":{"id":2}"#));
    let whole = "ALTER TABLE a DROP CONSTRAINT a_pkey; ALTER TABLE b DROP CONSTRAINT b_pkey; ALTER TABLE t ADD PRIMARY KEY (id, part)";
    assert_eq!(key(&format!("{whole}; DELETE FROM t")), r#"{"id":1,"part":1}"#);
    db.exec("DROP TABLE a, b");
    db.exec(CALL);
    assert_eq!(outline(&db, &[]), "relation t, start t, end t");
}

#[test]
fn it_sends_the_rows_whose_changes_the_filter_drops() {
    let tables = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id); CREATE TABLE a PARTITION OF t FOR VALUES FROM (0) TO (100);
        CREATE TABLE b PARTITION OF t DEFAULT; INSERT INTO t SELECT generate_series(1, 50), 0; SELECT pg_replication_origin_create('peer')";
    for (option, is_stored) in
        [("actions=insert,delete", true), ("only-local", true), ("only-local", false)]
    {
        let (stored, given) =
            if is_stored { (vec![option], vec![]) } else { (vec![], vec![option]) };
        let (cluster, db) = start(&[], tables, &[&stored[..], &["partition-root"]].concat());
        let (writer, caller) = (cluster.connect(), cluster.connect());
        writer.exec("SELECT pg_replication_origin_session_setup('peer'); BEGIN; UPDATE t SET n = 1 WHERE id < 3");
        std::thread::scope(|threads| {
            threads.spawn(|| caller.exec(CALL));
            db.wait_until(
                "SELECT count(*) = 48 FROM walgate.peek_changes('s') WHERE data LIKE '%\"read\"%'",
            );
            writer.exec(
                "UPDATE t SET n = 2 WHERE id = 1; UPDATE t SET id = 200 WHERE id = 2; COMMIT",
            );
        });
        let mut copy = Copy::default();
        copy.apply(db.get("s", &given));
        assert_eq!(copy.ends, usize::from(is_stored), "{option}");
        if !is_stored {
            assert!(db.notices().iter().any(|it| it.message.contains("does not end")));
            db.exec(CALL);
            copy.apply(db.get("s", &given));
            assert_eq!(copy.ends, 1);
        }
        copy.assert_equals(&db, "t");
    }
}

#[test]
fn it_refuses_what_the_reader_would_not_send() {
    let (cluster, db) = start(&[], &format!("{TABLE}; CREATE TABLE keyless (id int)"), &[]);
    assert!(db.error("CALL walgate.backfill('s', 'keyless')").message.contains("no key"));
    assert_eq!(db.error(&format!("SELECT 1; {CALL}")).code, "25001");
    db.exec("SELECT walgate.reset('s')");
    for (options, reason) in [
        (&[][..], "format is text"),
        (&["format=json", "tables=keyless"], "leaves it out"),
        (&["format=json", "exclude-columns=t.id"], "a column of its key"),
        (&["format=json", "exclude-origins=local"], "drops local"),
    ] {
        let _reader = cluster.stream("s", options);
        db.wait_until("SELECT count(*) = 1 FROM pg_stat_replication WHERE state = 'streaming'");
        let error = db.error(CALL);
        assert!(error.code == "55000" && error.message.contains(reason), "{error:?}");
        drop(_reader);
        db.wait_until("SELECT count(*) = 0 FROM pg_stat_replication");
    }
}

#[test]
fn it_does_not_end_if_a_part_was_not_sent() {
    let (cluster, db) = start(&[], TABLE, &[]);
    for is_skipped in [true, false] {
        db.exec(CALL);
        let records = db.peek_changes("s", &[]);
        let part = records.iter().find(|it| it.data.contains("\"read\"")).unwrap();
        if is_skipped {
            db.exec(&format!("SELECT walgate.skip('s', {})", part.xid));
        } else {
            let folder = cluster.data_dir().join("pg_replslot/s");
            std::fs::write(folder.join(format!("walgate.part.{:016X}", part.lsn.0)), "?").unwrap();
        }
        let mut copy = Copy::default();
        copy.apply(db.get("s", &[]));
        assert_eq!((copy.starts, copy.ends), (1, 0));
        assert!(db.notices().iter().any(|it| it.message.contains("does not end")));
    }
}

#[test]
fn the_next_call_carries_on_after_a_cancel_or_a_crash_unless_the_table_has_changed() {
    for (interruption, starts) in [
        ("cancel", 1),
        ("crash", 1),
        ("ALTER TABLE t ALTER v TYPE text USING v || '!'", 2),
        ("SELECT walgate.configure('s', 'include-relations', 'on')", 2),
        (
            "CREATE TYPE e AS ENUM ('a'); ALTER TABLE t ADD c e DEFAULT 'a'; ALTER TYPE e RENAME VALUE 'a' TO 'z'",
            2,
        ),
    ] {
        let (cluster, mut db) = start(&[], TABLE, &[]);
        let (writer, caller, mut copy) = (cluster.connect(), cluster.connect(), Copy::default());
        writer.exec("BEGIN; DELETE FROM t WHERE id = 1500");
        let pid = caller.pid();
        std::thread::scope(|threads| {
            threads.spawn(|| caller.error(CALL));
            db.wait_until("SELECT count(*) = 2999 FROM walgate.peek_changes('s') WHERE data LIKE '%\"read\"%'");
            db.wait_until(&format!(
                "SELECT wait_event = 'Extension' FROM pg_stat_activity WHERE pid = {pid}"
            ));
            assert_eq!(db.error(CALL).code, "55006");
            match interruption {
                "crash" => cluster.crash(),
                _ => db.exec(&format!("SELECT pg_cancel_backend({pid})")),
            }
        });
        drop(writer);
        db = cluster.connect();
        copy.apply(db.get("s", &[]));
        assert_eq!(copy.ends, 0);
        if starts == 2 {
            db.exec(interruption);
        }
        db.exec(CALL);
        copy.apply(db.get("s", &[]));
        assert_eq!(
            (copy.starts, copy.ends, copy.reads),
            (starts, 1, if starts == 1 { 3000 } else { 5999 })
        );
        copy.assert_equals(&db, "t");
    }
}
