//! Transactions that are sent straight from the WAL have the bytes and positions of those that are not.

use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use walgate_tests::{Cluster, Event, Lsn, Options, Rng, Session, Stop, seeded};

use super::fast_paths::{count_calls, read_both_ways};
use super::{set_up, wait_for_full_socket};

const WRITERS: usize = 3;

const READERS: &[Options] = &[
    &["format=text", "include-timestamp=on"],
    &["format=text", "stream-changes=on"],
    &["format=json", "include-relations=on", "whole-rows=on"],
    &["format=json", "where=own_*: id % 2 = 0", "hold-deletes=100000", "exclude-tables=whole_0"],
    &["format-version=1", "include-lsn=on"],
    &["proto_version=1", "publication_names=everything", "messages=on"],
    &["proto_version=2", "publication_names=everything", "binary=on", "streaming=on"],
];

/// The index of `racy` passes an insert's check and then rejects it, as if another had come between.
const SETUP: &str = "
    CREATE PUBLICATION everything FOR ALL TABLES;
    CREATE SEQUENCE calls;
    CREATE FUNCTION noise(length int) RETURNS text
        RETURN (SELECT string_agg(md5(random()::text), '') FROM generate_series(0, length / 32));
    CREATE FUNCTION flaky(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS $$BEGIN RETURN (nextval('calls') = 1)::int; END$$;
    CREATE TABLE racy (id int, body text);
    CREATE UNIQUE INDEX ON racy (flaky(id));
    SELECT nextval('calls');
    INSERT INTO racy VALUES (0);";

/// Each writer has tables of its own, so none waits for another.
fn statement(rng: &mut Rng, writer: usize) -> String {
    let table = format!("{}_{writer}", rng.choice(["own", "whole"]).unwrap());
    let (id, length) = (rng.u32(1..40), rng.choice([0, 10, 100, 3000, 20_000]).unwrap());
    let body = match rng.bool() {
        true => format!("noise({length})"),
        false => format!("repeat(noise({length} / 4), 8)"),
    };
    match rng.u8(..100) {
        0..25 => format!("INSERT INTO {table} (body) VALUES ({body}), (NULL)"),
        25..40 => format!(
            "INSERT INTO {table} (id, body) VALUES (-{id}, {body}) ON CONFLICT (id) DO UPDATE SET n = {id}"
        ),
        40..55 => format!("UPDATE {table} SET body = {body} WHERE id IN ({id}, -{id})"),
        55..65 => format!("UPDATE {table} SET n = {id}, id = DEFAULT WHERE id = -{id}"),
        65..72 => format!("DELETE FROM {table} WHERE id % 40 = {id}"),
        72..78 => format!("COPY {table} (n) FROM PROGRAM 'seq {}'", rng.u32(1..400)),
        // The TOASTed values of a batch come before its first page, and here belong to a later one.
        78..82 => format!(
            "COPY {table} (body) FROM PROGRAM 'seq 250; for n in 1 2 3; do seq -s, $n 7 30000; done'"
        ),
        82..86 => format!("SELECT FROM {table} WHERE id = {id} FOR UPDATE"),
        86..90 => format!(
            "SELECT setval('calls', 1, false); INSERT INTO racy VALUES (1, {body}) ON CONFLICT DO NOTHING"
        ),
        90..92 => format!("SAVEPOINT s; INSERT INTO {table} (body) VALUES ({body})"),
        92..94 => format!("SAVEPOINT s; DELETE FROM {table} WHERE id % 9 = 0; ROLLBACK TO s"),
        94..96 => format!("SELECT pg_logical_emit_message({}, 'p', 'x')", rng.bool()),
        96 => format!("ALTER TABLE {table} ADD c{} int DEFAULT {id}", rng.u32(..)),
        97 => format!("TRUNCATE {table}"),
        _ => "SELECT pg_current_xact_id()".into(),
    }
}

/// Interleaves the writers' transactions, and leaves some open.
fn write(cluster: &Cluster, rng: &mut Rng, steps: usize) -> Vec<Session> {
    let (db, other) = (cluster.connect(), cluster.database("other").connect());
    let writers = Vec::from_iter((0..WRITERS).map(|_| cluster.connect()));
    writers.iter().for_each(|writer| writer.exec("BEGIN"));
    for _ in 0..steps {
        let at = rng.usize(..WRITERS);
        match rng.u8(..200) {
            0..110 => writers[at].exec(&statement(rng, at)),
            110..180 => writers[at].exec("COMMIT; BEGIN"),
            180..186 => writers[at].exec("ROLLBACK; BEGIN"),
            186..192 => other.exec("INSERT INTO t VALUES (1)"),
            192..194 => {
                writers[at].exec("PREPARE TRANSACTION 'p'");
                db.exec("COMMIT PREPARED 'p'");
                writers[at].exec("BEGIN");
            }
            194..197 => db.exec(
                "SELECT pg_replication_origin_session_setup('afar'); INSERT INTO t VALUES (1); COMMIT;
                 SELECT pg_replication_origin_session_reset()",
            ),
            197 => db.exec("CHECKPOINT"),
            198 => db.exec("VACUUM (SKIP_LOCKED, TRUNCATE off) own_0"),
            _ => db.exec("SELECT pg_switch_wal()"),
        }
    }
    writers
}

#[test]
fn random_transactions_are_sent_alike_from_any_position_and_across_a_crash() {
    let mut rng = seeded(28);
    let compression = ("wal_compression", "on");
    let mut cluster = Cluster::with(&[compression, ("logical_decoding_work_mem", "1MB")]);
    count_calls(&mut cluster);
    cluster.create_database("other").exec("CREATE TABLE t (id int)");
    let db = cluster.connect();
    db.exec(SETUP);
    db.exec("CREATE TABLE t (id int); SELECT pg_replication_origin_create('afar')");
    for writer in 0..WRITERS {
        db.exec(&format!(
            "CREATE TABLE own_{writer} (id serial PRIMARY KEY, n int, body text);
             CREATE TABLE whole_{writer} (LIKE own_{writer} INCLUDING ALL);
             ALTER TABLE whole_{writer} REPLICA IDENTITY FULL"
        ));
    }
    db.exec("CHECKPOINT");
    db.create_slot("s");
    let open = write(&cluster, &mut rng, 500);
    cluster.crash();
    drop(open);
    drop(write(&cluster, &mut rng, 500));
    let end = cluster.connect().flush_lsn();

    for options in READERS {
        let mut from = Lsn(0);
        for _ in 0..2 {
            let [fast, plain] = read_both_ways(&cluster, options, [from, end]);
            let mut pairs = fast.records.iter().zip(&plain.records);
            if let Some((fast, plain)) = pairs.find(|(fast, plain)| fast != plain) {
                let show = |(lsn, data): &(Lsn, Vec<u8>)| {
                    format!("{lsn} {:.300}", data.escape_ascii().to_string())
                };
                panic!("{options:?} from {from}:\n{}\n{}", show(fast), show(plain));
            }
            assert_eq!(fast.records.len(), plain.records.len(), "{options:?} from {from}");
            assert!(from.0 > 0 || fast.calls[2] + 20 < plain.calls[2], "no transaction was simple");
            from = fast.records[rng.usize(..fast.records.len())].0;
        }
    }
}

fn write_small_transactions(db: &Session) {
    db.exec("DO $$BEGIN FOR n IN 1..2000 LOOP INSERT INTO t VALUES (n, 'row ' || n); COMMIT; END LOOP; END$$");
}

#[test]
fn one_that_spans_a_migration_or_is_large_enough_to_stream_is_left_to_the_server() {
    let mut cluster = Cluster::with(&[("logical_decoding_work_mem", "256kB")]);
    count_calls(&mut cluster);
    let (db, writer) = (cluster.connect(), cluster.connect());
    db.exec("CREATE TYPE mood AS ENUM ('early'); CREATE TABLE moods (m mood)");
    db.exec("CREATE TABLE t (id int, note text)");
    db.create_slot("s");
    db.exec("SELECT pg_switch_wal()");
    db.exec("INSERT INTO t VALUES (0)");
    writer.exec("BEGIN; INSERT INTO moods VALUES ('early')");
    db.exec("ALTER TYPE mood RENAME VALUE 'early' TO 'late'");
    writer.exec("COMMIT");
    db.exec("INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 400) n");
    write_small_transactions(&db);

    let [fast, plain] = read_both_ways(&cluster, &["stream-changes=on"], [Lsn(0), db.flush_lsn()]);
    let has = |text| plain.records.iter().any(|it| String::from_utf8_lossy(&it.1).contains(text));
    assert!(has("'early'") && has("opening a streamed block"));
    assert!(fast.records == plain.records);
}

#[test]
fn one_with_the_compressed_image_of_a_page_is_simple() {
    let mut cluster = Cluster::with(&[("wal_compression", "on"), ("full_page_writes", "on")]);
    count_calls(&mut cluster);
    let db = cluster.connect();
    db.exec(
        "CREATE TABLE t (id int, note text) WITH (fillfactor = 10, autovacuum_enabled = off);
         INSERT INTO t SELECT n, repeat('x', 900) FROM generate_series(1, 300) n",
    );
    // With its hint bits set, a page is first logged by its update.
    db.exec("VACUUM t");
    db.exec("CHECKPOINT");
    db.create_slot("s");
    db.exec("DO $$BEGIN FOR n IN 1..300 LOOP UPDATE t SET id = -n WHERE id = n; COMMIT; END LOOP; END$$");
    let [fast, plain] = read_both_ways(&cluster, &[], [Lsn(0), db.flush_lsn()]);
    assert!(fast.records == plain.records && fast.records.len() == 900);
    assert!(fast.calls[2] * 3 < plain.calls[2], "{:?} and {:?}", fast.calls, plain.calls);
}

#[test]
fn they_count_in_the_statistics_of_their_slot() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    write_small_transactions(&db);
    cluster.drain("s", &[]);
    db.wait_until(
        "SELECT total_txns = 2000 AND total_bytes > 2000 * 100 FROM pg_stat_replication_slots",
    );
}

#[test]
fn a_damaged_record_is_an_error_after_all_that_came_before() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    let name = db.value("SELECT pg_walfile_name(pg_current_wal_lsn())");
    write_small_transactions(&db);
    cluster.stop(Stop::Fast);
    let path = cluster.data_dir().join("pg_wal").join(name);
    let at = fs::read(&path).unwrap().windows(8).position(|it| it == b"row 1000").unwrap();
    fs::File::options().write(true).open(path).unwrap().write_all_at(b"R", at as u64).unwrap();
    cluster.start_again();

    let (mut stream, mut commits) = (cluster.stream("s", &[]), 0);
    let error = loop {
        match stream.significant_event() {
            Event::Data(data) => commits += usize::from(super::is_commit(&data)),
            Event::Error(error) => break error,
            other => panic!("{other:?}"),
        }
    };
    assert!(error.message.contains("checksum") && commits == 999, "{commits}: {error:?}");
}

/// The server keeps a session after an error, and it must then see the present catalog.
#[test]
fn an_error_in_one_leaves_a_session_that_works() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    write_small_transactions(&db);
    db.exec("CREATE TABLE later AS SELECT 7");
    let mut stream = cluster.stream("s", &["where=t: 1 / (id - 1000) < 5"]);
    stream.data_through("'row 999'");
    assert!(stream.data().text().starts_with("COMMIT"));
    assert_eq!(stream.error().code, "22012");
    stream.results().unwrap();
    assert_eq!(stream.query("SELECT * FROM later").unwrap(), [[Some("7".into())]]);
}

/// A parallel apply worker would keep the locks of the streamed transaction for as long as the hold lasts.
#[test]
fn none_is_held_while_another_transaction_is_partly_streamed() {
    let (cluster, db) = set_up();
    db.exec("CREATE EXTENSION walgate");
    db.create_slot("s");
    let writer = cluster.connect();
    writer.exec("BEGIN; INSERT INTO t SELECT n, repeat('x', 1000) FROM generate_series(1, 1000) n");
    db.exec(
        "DO $$BEGIN FOR n IN 1..2000 LOOP INSERT INTO t VALUES (n, repeat('y', 1000)); COMMIT; END LOOP; END$$",
    );
    let mut stream = cluster.replication_with(&[("logical_decoding_work_mem", "1MB")]);
    stream.start("s", Lsn(0), &["format=text", "stream-changes=on"]).unwrap();
    stream.data_through("yyy");
    wait_for_full_socket(&db, db.flush_lsn());
    db.exec("SELECT walgate.configure('s', 'delay', '1h')");
    let error = loop {
        if let Event::Error(error) = stream.significant_event() {
            break error;
        }
    };
    assert!(error.message.contains("was being streamed"), "{error:?}");
}

#[test]
fn since_17_they_wait_for_the_synchronized_standbys_outside_a_transaction() {
    let (cluster, db) = set_up();
    db.exec("CREATE EXTENSION walgate");
    db.exec("SELECT pg_create_physical_replication_slot('standby', true)");
    db.exec("SELECT pg_create_logical_replication_slot('s', 'walgate', failover => true)");
    cluster.set("synchronized_standby_slots", "standby");
    db.wait_until("SELECT current_setting('synchronized_standby_slots') = 'standby'");
    let advance = "pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())";
    write_small_transactions(&db);
    db.exec("SELECT walgate.pause('s')");

    // The reader has seen the standby's position, and has yet to scan the stretch that goes beyond it.
    let mut stream = cluster.stream("s", &[]);
    db.wait_until(&format!("SELECT held_xid IS NOT NULL FROM walgate.slots, {advance}"));
    db.exec(
        "DO $$BEGIN FOR n IN 1..2000 LOOP INSERT INTO t VALUES (n, 'ahead'); COMMIT; END LOOP; END$$",
    );
    db.exec("SELECT walgate.resume('s')");
    for _ in 0..2000 {
        stream.data_through("COMMIT");
    }
    db.wait_until(
        "SELECT wait_event = 'WaitForStandbyConfirmation' AND NOT EXISTS (SELECT FROM pg_locks l WHERE l.pid = r.pid)
         FROM pg_stat_activity JOIN pg_stat_replication r USING (pid)",
    );
    let mut arrived = std::iter::from_fn(|| stream.poll(Duration::ZERO));
    assert!(!arrived.any(|it| matches!(it, Event::Data(_))));
    let end = db.flush_lsn();
    cluster.set("synchronized_standby_slots", "");
    assert_eq!(stream.data_until(end).len(), 3 * 2000);
}
