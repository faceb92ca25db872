//! The records in each format, and for each kind of transaction.

use walgate_tests::{Cluster, Options, seeded};

use super::{JSON, TABLES, Twins, assert_same, comparable};

/// It leaves no TOASTed value unchanged, which the twin would mark as such.
const WRITES: &str = "
    UPDATE t SET n = 1 WHERE id BETWEEN 7 AND 50;
    UPDATE t SET id = -id WHERE id = 8;
    UPDATE t SET body = large(77), packed = NULL WHERE id = 1;
    INSERT INTO t VALUES (9, 5), (400, 5) ON CONFLICT (id) DO UPDATE SET n = t.n + 5;
    COPY t (id) FROM PROGRAM 'seq 500 900';
    ALTER TABLE t ADD later int DEFAULT 4;
    DELETE FROM t WHERE id IN (2, 9, 60, 400, 700);
    UPDATE keyless SET body = 'short' WHERE n = 1;
    DELETE FROM keyless WHERE n < 3;";

const PGOUTPUT: Options = &["proto_version=1", "publication_names=p"];
const FORMATS: [Options; 5] = [
    &["format=text", "hide-xids", "skip-empty-xacts"],
    &["format-version=1", "include-pk", "skip-empty-xacts"],
    &["format-version=2", "skip-empty-xacts"],
    PGOUTPUT,
    &["proto_version=1", "publication_names=p", "binary"],
];

/// pgoutput's messages come without their relation's oid, and without Begin and Commit.
fn records(twins: &Twins, format: Options) -> [Vec<Vec<u8>>; 2] {
    twins.both().map(|db| {
        let all = db.connect().peek_binary(db.name(), format).into_iter().map(|it| it.data);
        match format[0].starts_with("proto") {
            true => all
                .filter(|it| !b"BC".contains(&it[0]))
                .map(|it| [&it[..1], &it[5..]].concat())
                .collect(),
            false => all.collect(),
        }
    })
}

#[test]
fn every_format_gives_the_records_of_the_twin() {
    let twins = Twins::start(&[]);
    twins.run(WRITES);
    for format in FORMATS {
        let [found, expected] = records(&twins, format);
        assert_same(&found, &expected);
        assert!(found.len() > 5, "{format:?}");
    }
    let described =
        &["format=json", "include-relations", "include-schema-changes", "changed-columns"];
    let [found, expected] =
        twins.both().map(|db| comparable(db.connect().peek(db.name(), described)));
    assert_same(&found, &expected);
    assert_eq!(twins.assert_equal(), 55);
}

#[test]
fn no_format_marks_a_value_as_unchanged() {
    let twins = Twins::start(&[]);
    twins.run("UPDATE t SET n = 1 WHERE id = 3; VACUUM t");
    let body = twins.plain().value("SELECT large(3)");
    let count =
        |records: &[Vec<u8>]| String::from_utf8_lossy(&records.concat()).matches(&body).count();
    for format in FORMATS {
        assert_eq!(records(&twins, format).map(|it| count(&it)), [2, 1], "{format:?}");
    }
    twins.twin().exec("SELECT walgate.configure('twin', 'whole-rows', 'on')");
    for format in FORMATS {
        let [found, expected] = records(&twins, format);
        assert_same(&found, &expected);
    }
}

#[test]
fn interleaved_transactions_get_their_own_versions_however_late_they_are_read() {
    let twins = Twins::start(&[("wal_compression", "on")]);
    let mut rng = seeded(26);
    let sessions = twins.both().map(|db| [(); 3].map(|()| db.connect()));
    let exec = |lane: usize, sql: &str| sessions.iter().for_each(|of_twin| of_twin[lane].exec(sql));
    let mut changes = 0;
    for round in 0..4 {
        for step in 0..60 {
            // Each session has rows of its own, so none waits.
            let (lane, seed) = (rng.usize(..3), round * 100 + step);
            let id = 3 * rng.usize(..4) + lane;
            let sql = match rng.u8(..14) {
                0 | 1 => "COMMIT; BEGIN".into(),
                2 => "ROLLBACK; BEGIN".into(),
                3 => format!("DELETE FROM t WHERE id = {id}"),
                4 | 5 => {
                    format!("INSERT INTO t VALUES ({id}, 0, large({seed})) ON CONFLICT DO NOTHING")
                }
                6 | 7 => format!("UPDATE t SET body = large({seed}) WHERE id = {id}"),
                8 => {
                    twins.run(["CHECKPOINT", "VACUUM t"][rng.usize(..2)]);
                    continue;
                }
                _ => format!("UPDATE t SET n = {seed} WHERE id = {id}"),
            };
            exec(lane, &sql);
        }
        (0..3).for_each(|lane| exec(lane, "COMMIT"));
        twins.run(
            ["VACUUM FULL t", "VACUUM FREEZE t", "CLUSTER t USING t_pkey", "REINDEX TABLE t"]
                [round],
        );
        twins.run(&format!("UPDATE t SET body = large({round}) WHERE id < 5; VACUUM t"));
        changes += twins.assert_equal();
    }
    assert!(changes > 80, "{changes}");
}

#[test]
fn a_file_that_is_emptied_in_place_does_not_lend_its_later_rows() {
    let twins = Twins::start(&[]);
    for db in twins.both() {
        let slow = db.connect();
        slow.exec(
            "BEGIN; TRUNCATE keyless; INSERT INTO keyless VALUES (1, 'first'); DELETE FROM keyless;
             TRUNCATE keyless; INSERT INTO keyless VALUES (2, 'second'); DELETE FROM keyless",
        );
        db.exec("DELETE FROM t WHERE id = 7");
        slow.exec("COMMIT");
    }
    assert_eq!(twins.assert_equal(), 3);
}

#[test]
fn streamed_and_prepared_transactions_are_whole_while_they_hold_their_tables_locked() {
    let twins = Twins::without_slots(&[("logical_decoding_work_mem", "64kB")]);
    twins.both().iter().for_each(|db| db.connect().create_two_phase_slot(db.name(), "walgate"));
    let read = || {
        let options = |db: &str| {
            [
                "format=json",
                "stream-changes",
                if db == "plain" { "whole-rows" } else { "whole-rows=off" },
            ]
        };
        let [found, expected] =
            twins.both().map(|db| db.connect().get(db.name(), &options(db.name())));
        let is_streamed = found.iter().any(|it| it.contains("stream_start"));
        let found = comparable(found);
        assert_same(&found, &comparable(expected));
        (found.len(), is_streamed)
    };
    let sessions = twins.both().map(|db| db.connect());
    let update = "UPDATE t SET n = n + 1;";
    for (nth, db) in sessions.iter().enumerate() {
        db.exec(&format!(
            "BEGIN; ALTER TABLE t ADD more int; {} PREPARE TRANSACTION '{nth}'",
            update.repeat(3)
        ));
    }
    assert_eq!(read(), (900, true));
    for (nth, db) in sessions.iter().enumerate() {
        db.exec(&format!("COMMIT PREPARED '{nth}'"));
        db.exec("DELETE FROM t WHERE id < 4");
    }
    assert_eq!(read().0, 3);

    // Neither these rows nor their table are anywhere after the rollback.
    twins.plain().psql(format!(
        "BEGIN; {} SAVEPOINT s; TRUNCATE t; ROLLBACK; TRUNCATE t; INSERT INTO t VALUES (1); DELETE FROM t",
        update.repeat(3)
    ));
    let last =
        comparable(sessions[0].get("plain", &["format=json", "stream-changes", "whole-rows"]))
            .pop();
    assert!(last.unwrap().contains(r#""old":{"#));
}

#[test]
fn a_subscription_applies_as_it_did() {
    let (publisher, subscriber) = (Cluster::start(), Cluster::start());
    publisher.psql(TABLES);
    subscriber.psql(TABLES);
    publisher.connect().create_slot("s");
    publisher.exec("SELECT walgate.configure('s', 'whole-rows', 'on')");
    subscriber.exec("ALTER TABLE t ADD later int DEFAULT 4");
    let subscription =
        subscriber.subscribe("s", &publisher, "p", "create_slot = false, copy_data = false");
    publisher
        .psql(format!("UPDATE t SET n = 2; {WRITES} UPDATE t SET id = id + 1000 WHERE id < 6"));
    subscription.catch_up();
    let digest = "SELECT md5(string_agg(t::text, '' ORDER BY id)) FROM t";
    assert_eq!(subscriber.value(digest), publisher.value(digest));
}

#[test]
fn a_transaction_whose_rows_exceed_memory_is_whole() {
    let twins = Twins::without_slots(&[]);
    let db = twins.plain().connect();
    db.exec(
        "CREATE TABLE wide (id int, n int, filler text); ALTER TABLE wide ALTER filler SET STORAGE PLAIN;
         INSERT INTO wide SELECT g, -g, repeat('filler ', 1000) FROM generate_series(1, 16000) g",
    );
    db.exec("CHECKPOINT");
    db.create_slot("plain");
    db.exec("UPDATE wide SET n = 0, filler = NULL");
    let reader = twins.plain().connect();
    let options = &[JSON[0], "whole-rows", "exclude-columns=wide.filler"];
    let mut stream = twins.plain().stream("plain", options);
    let rows = stream.data_until(db.flush_lsn());
    let is_whole =
        |(id, row): &(usize, String)| row.contains(&format!(r#""old":{{"id":{id},"n":-{id}}}"#));
    assert_eq!(rows.iter().map(|it| it.text()).enumerate().filter(is_whole).count(), 16000);
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", reader.wait_for_reader("plain")))
            .unwrap();
    let kilobytes = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
    assert!(kilobytes.parse::<u32>().unwrap() < 100_000, "{kilobytes}");
}
