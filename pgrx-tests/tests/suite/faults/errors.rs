//! Each failure gives a clear error, loses nothing, and leaves the connection usable.

use std::fs;
use std::os::unix::fs::symlink;

use walgate_tests::{Cluster, Event, Lsn, Options, Replication, Report, Session, XLogData};

/// With the publication that [`start`] creates.
pub const FORMATS: [Options; 5] = [
    &["format=text"],
    &["format=json"],
    &["format-version=1"],
    &["format-version=2"],
    &["proto_version=1", "publication_names=everything"],
];

/// A type whose output function always raises an error, since no value is an enum's label.
pub const BROKEN_TYPE: &str = "
    CREATE TYPE broken;
    CREATE FUNCTION broken_in(cstring) RETURNS broken LANGUAGE internal STRICT IMMUTABLE AS 'oidin';
    CREATE FUNCTION broken_out(broken) RETURNS cstring LANGUAGE internal STRICT IMMUTABLE AS 'enum_out';
    CREATE TYPE broken (INPUT = broken_in, OUTPUT = broken_out, LIKE = oid)";

/// More output than a spool keeps in memory.
pub const SPOOLED_ROWS: &str =
    "INSERT INTO t SELECT n, repeat('x', 100000) FROM generate_series(1, 100) n";

/// A cluster with the extension, a table `t` and a slot `s`.
pub fn start(settings: &[(&str, &str)]) -> (Cluster, Session) {
    let cluster = Cluster::with(settings);
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate;
         CREATE TABLE t (id int PRIMARY KEY, v text);
         CREATE PUBLICATION everything FOR ALL TABLES",
    );
    db.create_slot("s");
    (cluster, db)
}

/// Streams until the server raises an error, and reads on until it is ready for a command.
pub fn stream_to_error(
    client: &mut Replication,
    slot: &str,
    options: Options,
) -> (Vec<XLogData>, Report) {
    let mut records = vec![];
    if let Err(report) = client.start(slot, Lsn(0), options) {
        return (records, report);
    }
    loop {
        match client.significant_event() {
            Event::Data(record) => records.push(record),
            Event::Error(report) => {
                client.results().unwrap();
                return (records, report);
            }
            other => panic!("expected an error, got {other:?}"),
        }
    }
}

fn count(records: impl IntoIterator<Item = impl AsRef<[u8]>>, text: &str) -> usize {
    records.into_iter().map(|it| String::from_utf8_lossy(it.as_ref()).matches(text).count()).sum()
}

#[test]
fn a_full_disk_leaves_the_stored_state_as_it_was() {
    let (cluster, db) = start(&[]);
    db.exec("SELECT walgate.configure('s', 'delay', '1 hour')");
    let xid = db.transaction("INSERT INTO t VALUES (1)");
    let directory = cluster.data_dir().join("pg_replslot/s");
    let before = fs::read(directory.join("walgate.state")).unwrap();
    let (approve, skip) = (format!("approve('s', {xid})"), format!("skip('s', {xid})"));
    for call in ["configure('s', 'delay', '0')", "reset('s')", "pause('s')", &approve, &skip] {
        symlink("/dev/full", directory.join("walgate.state.new")).unwrap();
        let error = db.error(&format!("SELECT walgate.{call}"));
        assert_eq!(error.code, "53100", "{call}: {error:?}");
        assert!(error.message.contains("pg_replslot/s/walgate.state"), "{error:?}");
        assert!(error.hint.contains("free space"), "{error:?}");
        assert_eq!(fs::read(directory.join("walgate.state")).unwrap(), before);
        assert_eq!(db.value("SELECT count(*) FROM walgate.get_changes('s')"), "0");
    }
    db.exec("SELECT walgate.reset('s')");
    assert_eq!(count(db.get("s", &[]), "INSERT"), 1);
}

#[test]
fn a_hold_that_could_not_be_recorded_stands_and_shows_once_it_can_be() {
    let (cluster, db) = start(&[]);
    let status = cluster.data_dir().join("pg_replslot/s/walgate.status");
    symlink("nowhere/file", &status).unwrap();
    let xid = db.transaction("TRUNCATE t");
    let mut client = cluster.stream("s", &["hold-truncates"]);
    cluster.wait_for_log(&format!("holds transaction {xid}"));
    fs::remove_file(status).unwrap();
    db.wait_until(&format!("SELECT held_xid = '{xid}' FROM walgate.slots"));
    db.exec(&format!("SELECT walgate.skip('s', {xid})"));
    let next = db.transaction("INSERT INTO t VALUES (1)");
    assert_eq!(client.data().text(), format!("BEGIN {next}"));
}

#[test]
fn a_spool_that_cannot_grow_sends_nothing_and_loses_nothing() {
    let (cluster, db) = start(&[("temp_file_limit", "64kB")]);
    db.exec(SPOOLED_ROWS);
    let (start, end) = (db.confirmed_lsn("s"), db.flush_lsn());
    let row = "x".repeat(100_000);
    for format in FORMATS.into_iter().filter(|format| format[0] != "format-version=1") {
        let options = &[format, &["hold-deletes=0"]].concat();
        let mut client = cluster.replication();
        let (sent, streamed_error) = stream_to_error(&mut client, "s", options);
        assert!(sent.is_empty(), "{format:?}");
        for error in [streamed_error, db.get_error("s", options)] {
            assert_eq!(error.code, "53400", "{error:?}");
            assert!(error.message.contains("temp_file_limit"), "{error:?}");
        }
        assert_eq!(db.confirmed_lsn("s"), start);
        // Some releases free a failed replication command's memory only at the next one.
        client.query("IDENTIFY_SYSTEM").unwrap();
        assert_eq!(db.value("SELECT count(*) FROM pg_ls_tmpdir()"), "0");

        client.query("SET temp_file_limit = -1").unwrap();
        client.start("s", Lsn(0), options).unwrap();
        assert_eq!(count(client.data_until(end).iter().map(|it| &it.data), &row), 100);
        drop(client);
        db.wait_for_free_slot("s");
    }
    db.exec("SET temp_file_limit = -1");
    assert_eq!(count(db.get("s", &["hold-deletes=0"]), &row), 100);
}

#[test]
fn a_full_disk_under_the_spool_sends_nothing_and_loses_nothing() {
    let (cluster, db) = start(&[]);
    db.exec(SPOOLED_ROWS);
    let (start, end) = (db.confirmed_lsn("s"), db.flush_lsn());
    let options = &["format=json", "hold-deletes=0"];
    // The server creates the folder for temporary files when it first needs one.
    cluster.exec("SET work_mem = 64; SELECT count(*) FROM generate_series(1, 10000)");
    let fill_first_temporary_file = |pid: &str| {
        symlink("/dev/full", cluster.data_dir().join(format!("base/pgsql_tmp/pgsql_tmp{pid}.0")))
    };
    let mut client = cluster.replication();
    let walsender = client.query("SELECT pg_backend_pid()").unwrap()[0][0].clone().unwrap();
    fill_first_temporary_file(&walsender).unwrap();
    fill_first_temporary_file(&db.value("SELECT pg_backend_pid()")).unwrap();

    let (sent, streamed_error) = stream_to_error(&mut client, "s", options);
    assert!(sent.is_empty());
    for error in [streamed_error, db.get_error("s", options)] {
        assert_eq!(error.code, "53100", "{error:?}");
        assert!(error.message.contains("spool") && error.hint.contains("free space"), "{error:?}");
    }
    assert_eq!(db.confirmed_lsn("s"), start);

    let row = "x".repeat(100_000);
    assert_eq!(count(db.peek("s", options), &row), 100);
    client.start("s", Lsn(0), options).unwrap();
    assert_eq!(count(client.data_until(end).iter().map(|it| &it.data), &row), 100);
}

#[test]
fn a_slot_that_is_invalidated_during_a_hold_ends_its_reader() {
    let (cluster, db) = start(&[("max_slot_wal_keep_size", "1MB")]);
    db.create_slot("by_sql");
    db.exec("INSERT INTO t VALUES (1)");
    let mut client = cluster.stream("s", &["delay=1 hour"]);
    let session = cluster.connect();
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| session.get_error("by_sql", &["delay=1 hour"]));
        db.wait_until("SELECT count(held_xid) = 2 FROM walgate.slots");
        for _ in 0..2 {
            db.exec("SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal()");
        }
        db.exec("CHECKPOINT");
        assert_eq!(client.error().code, "57P01");
        // This client can notice the closed connection before it has read the error.
        let error = waiting.join().unwrap();
        assert!(["57P01", ""].contains(&&*error.code), "{error:?}");
    });
    cluster.wait_for_log("to release replication slot \"s\"");
    assert_eq!(db.column("SELECT wal_status FROM pg_replication_slots"), ["lost", "lost"]);
    assert_eq!(db.value("SELECT count(held_xid) FROM walgate.slots"), "0");

    let (_, streamed_error) = stream_to_error(&mut cluster.replication(), "s", &[]);
    let by_function =
        ["get_changes('s')", "pending('s')"].map(|it| db.error(&format!("SELECT walgate.{it}")));
    for error in by_function.into_iter().chain([streamed_error]) {
        assert_eq!(error.code, "55000", "{error:?}");
        assert!(format!("{error:?}").contains("invalidated"), "{error:?}");
    }
    db.drop_slot("s");
    assert!(!cluster.data_dir().join("pg_replslot/s").exists());
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (2)");
    assert_eq!(count(db.get("s", &[]), "INSERT"), 1);
}

#[test]
fn an_error_in_the_middle_of_a_transaction_is_never_followed_by_its_commit() {
    let (cluster, db) = start(&[]);
    db.exec(&format!("{BROKEN_TYPE}; CREATE TABLE bad (v broken)"));
    db.exec("INSERT INTO t VALUES (1, 'before')");
    let xid = db.transaction("INSERT INTO t VALUES (2, 'inside'); INSERT INTO bad VALUES ('1')");
    let failing_end = db.flush_lsn();
    db.exec("INSERT INTO t VALUES (3, 'after')");
    let (start, end) = (db.confirmed_lsn("s"), db.flush_lsn());

    for gate in [&[][..], &["hold-deletes=0"]] {
        for format in FORMATS {
            let options = &[format, gate].concat();
            db.exec("SELECT pg_copy_logical_replication_slot('s', 'copy')");
            let mut client = cluster.replication();
            let (sent, streamed_error) = stream_to_error(&mut client, "copy", options);
            assert_eq!(count(sent.iter().map(|it| &it.data), "before"), 1, "{options:?}");
            assert!(sent.iter().all(|record| record.lsn < failing_end), "{options:?}");
            for error in [streamed_error, db.get_error("copy", options)] {
                assert_eq!(error.code, "22P03", "{options:?}: {error:?}");
                assert_eq!(error.message, "invalid internal value for enum: 1");
            }
            assert_eq!(db.confirmed_lsn("copy"), start);

            db.exec(&format!("SELECT walgate.skip('copy', {xid})"));
            let by_sql = db.peek_binary("copy", options).into_iter().map(|it| it.data).collect();
            client.start("copy", Lsn(0), options).unwrap();
            let streamed: Vec<_> = client.data_until(end).into_iter().map(|it| it.data).collect();
            for records in [by_sql, streamed] {
                let counts = ["before", "inside", "after"].map(|text| count(&records, text));
                assert_eq!(counts, [1, 0, 1], "{options:?}");
            }
            drop(client);
            db.drop_slot("copy");
        }
    }
}
