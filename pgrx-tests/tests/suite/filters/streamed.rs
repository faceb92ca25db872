//! The filters on large transactions that are sent while in progress.

use walgate_tests::{Options, major};

use super::{EVERY_FORMAT, FILLER, Source, insert, marks, under_origin};

const TEXT: Options = &["stream-changes"];
const JSON: Options = &["format=json", "stream-changes"];
const PGOUTPUT: Options = &["proto_version=2", "publication_names=everything", "streaming=on"];

fn large(mark: &str) -> String {
    format!("{}; {FILLER}; {}", insert(&format!("{mark}_first")), insert(&format!("{mark}_last")))
}

#[test]
fn a_streamed_transaction_goes_by_its_origin() {
    let source = Source::start("");
    under_origin(&source.cluster, "former", &large("former"));
    source.db.exec("SELECT pg_replication_origin_drop('former')");
    source.db.exec(&format!(
        "SELECT pg_replication_origin_create('app');
         SELECT pg_replication_origin_session_setup('app'); {}",
        large("app")
    ));
    source.db.exec("SELECT pg_replication_origin_session_reset()");
    let local = source.db.transaction(&large("here"));

    source.expect(&[PGOUTPUT, JSON], &["origins=app"], "app_first app_last");
    source.expect(&[PGOUTPUT, JSON], &["origins=form*"], "former_first former_last");
    for filter in ["only-local", "origins=local"] {
        source.expect(&[PGOUTPUT, JSON], &[filter], "here_first here_last");
        assert_eq!(source.records(PGOUTPUT, &[filter]).last().unwrap()[0], b'c', "not streamed");
        let mut blocks = source.db.peek("s", &[TEXT, &[filter, "skip-empty-xacts"]].concat());
        blocks.retain(|record| !record.ends_with(&format!("TXN {local}")));
        assert_eq!(blocks, [""; 0]);
    }
}

#[test]
fn nothing_is_heard_of_a_dropped_transaction_however_it_ends() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    source.db.drop_slot("s");
    source.db.create_two_phase_slot("s", "walgate");
    let run = |sql: &str| under_origin(&source.cluster, "app", sql);
    run(&format!("BEGIN; {FILLER}; SAVEPOINT a; {FILLER}; ROLLBACK TO a; {FILLER}; COMMIT"));
    run(&format!("BEGIN; {FILLER}; ROLLBACK"));
    for outcome in ["COMMIT", "ROLLBACK"] {
        run(&format!("BEGIN; {FILLER}; PREPARE TRANSACTION 'g'"));
        source.db.exec(&format!("{outcome} PREPARED 'g'"));
    }
    let two_phase = [PGOUTPUT, &["proto_version=3", "two_phase=on"]].concat();
    for format in [TEXT, if major() >= 15 { &two_phase } else { PGOUTPUT }, JSON] {
        assert!(source.records(format, &["origins=app"]).len() > 300, "{format:?}");
        for filter in ["only-local", "exclude-origins=app"] {
            let records = source.records(format, &[filter]);
            let records: Vec<_> = records.iter().map(|it| String::from_utf8_lossy(it)).collect();
            assert_eq!(records, [""; 0], "{format:?} with {filter}");
        }
    }
}

/// PostgreSQL 18 discards a large transaction that it knows has aborted, and then reports the
/// subtransactions as streamed, to any reader.
#[test]
fn nothing_is_heard_of_an_aborted_transaction_that_was_never_streamed() {
    let source = Source::start("");
    source.db.exec(&insert("kept"));
    let before: Vec<_> = EVERY_FORMAT.iter().map(|format| source.records(format, &[])).collect();
    source.db.exec(&format!("BEGIN; SAVEPOINT a; {}; RELEASE a; {FILLER}; ROLLBACK", insert("a")));
    source.db.exec(&format!("BEGIN; SAVEPOINT a; {}; {FILLER}; ROLLBACK", insert("b")));
    // A rollback flushes nothing.
    source.db.exec("CHECKPOINT");
    for (format, before) in EVERY_FORMAT.iter().zip(before) {
        assert_eq!(source.records(format, &[]), before, "{format:?}");
    }
}

#[test]
fn a_transaction_that_takes_an_origin_midway_is_judged_again_at_its_commit() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    source.db.exec(&format!(
        "{}; SELECT pg_replication_origin_session_setup('app'); {}",
        large("local"),
        insert("app")
    ));
    source.db.exec("SELECT pg_replication_origin_session_reset()");
    let options = [PGOUTPUT, &["origins=app"]].concat();
    let error = source.db.get_error("s", &options);
    assert!(error.message.contains("changed its replication origin"), "{error:?}");
    source.expect(&[PGOUTPUT], &["origins=app"], "local_first local_last app");
}

#[test]
fn under_only_local_a_transaction_that_takes_an_origin_midway_is_not_left_open() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    source
        .db
        .exec(&format!("{}; SELECT pg_replication_origin_session_setup('app')", large("local")));
    source.db.exec("SELECT pg_replication_origin_session_reset()");
    if major() < 16 {
        assert_eq!(source.records(PGOUTPUT, &["only-local"]).last().unwrap()[0], b'A');
    } else {
        let error = source.db.get_error("s", &[PGOUTPUT, &["only-local"]].concat());
        assert!(error.message.contains("changed its replication origin"), "{error:?}");
        source.expect(&[PGOUTPUT], &["only-local"], "");
    }
}

#[test]
fn a_first_block_that_an_abort_cuts_short_is_still_marked_as_the_first() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    let sql = format!("BEGIN; SAVEPOINT a; {FILLER}; ROLLBACK TO a; {}; COMMIT", large("kept"));
    under_origin(&source.cluster, "app", &sql);
    let records = source.records(PGOUTPUT, &["origins=app"]);
    let starts = records.iter().filter(|record| record[0] == b'S');
    let is_first: Vec<_> = starts.map(|start| start[5] == 1).collect();
    assert!(is_first[0] && !is_first[1..].contains(&true), "{is_first:?}");
    assert_eq!(records, source.records(PGOUTPUT, &[]));
}

#[test]
fn tables_and_columns_are_filtered_inside_blocks() {
    let source = Source::start("CREATE TABLE people (name text, secret text)");
    source
        .db
        .exec(&format!("INSERT INTO people VALUES ('<<name>>', '<<secret>>'); {}", large("t")));
    let records = source.records(JSON, &["exclude-tables=t", "exclude-columns=people.secret"]);
    assert_eq!(marks(&records), ["name"]);
    assert!(String::from_utf8_lossy(records.last().unwrap()).contains("stream_commit"));
}
