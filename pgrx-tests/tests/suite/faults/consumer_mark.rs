//! The mark that a slot has had a consumer, which keeps a declared `keep` from taking its changes.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use walgate_tests::{Cluster, Session, compile_library};

use super::errors::start;

/// The file as version 0.2.0 wrote it.
const OLD_MARK: &str = "walgate 2 fdfc4c8d true\n";

fn mark_file(cluster: &Cluster, slot: &str) -> PathBuf {
    cluster.data_dir().join(format!("pg_replslot/{slot}/walgate.consumed"))
}

/// Whether a declared `keep` is refused for the slot, as it may have a consumer.
fn refuses_keep(cluster: &Cluster, slot: &str) -> bool {
    let db = cluster.connect();
    db.exec(&format!(r#"SET walgate.slot_options = '{{"{slot}": {{"keep": "1h"}}}}'"#));
    db.exec("SELECT walgate.tend()");
    db.notices().iter().any(|it| it.message.contains("may have a consumer"))
}

/// Each kind of consumer. It returns once its reader has started and ended.
const CONSUMERS: [fn(&Cluster, &Session, &str); 3] = [
    |cluster, db, slot| {
        let mut reader = cluster.stream(slot, &[]);
        db.exec("INSERT INTO t SELECT count(*) FROM t");
        reader.data();
        drop(reader);
        db.wait_for_free_slot(slot);
    },
    |_, db, slot| drop(db.get(slot, &[])),
    |_, db, slot| db.exec(&format!("SELECT walgate.get_changes('{slot}')")),
];

#[test]
fn every_consumer_leaves_the_mark_but_a_look_or_a_refused_call_does_not() {
    let (cluster, db) = start(&[]);
    for (number, consume) in CONSUMERS.iter().enumerate() {
        let slot = format!("consumed_{number}");
        db.create_slot(&slot);
        consume(&cluster, &db, &slot);
        assert!(refuses_keep(&cluster, &slot), "{slot}");
    }
    db.exec("SELECT walgate.peek_changes('s'); SELECT walgate.pending('s')");
    db.exec(r#"SET walgate.slot_options = '{"s": {"keep": "1h"}}'"#);
    for refusal in [db.error("SELECT walgate.get_changes('s')"), db.get_error("s", &[])] {
        assert!(refusal.message.contains("keep"), "{refusal:?}");
    }
    assert!(!refuses_keep(&cluster, "s"));
}

#[test]
fn a_mark_that_is_old_damaged_or_unreadable_still_counts() {
    let (cluster, db) = start(&[]);
    db.get("s", &[]);
    let file = mark_file(&cluster, "s");
    for content in [OLD_MARK, "", "\0\0\0\0", "walgate 2 0 false\n", "walgate 9 0 {}\n"] {
        fs::write(&file, content).unwrap();
        assert!(refuses_keep(&cluster, "s"), "{content:?}");
    }
    fs::remove_file(&file).unwrap();
    fs::create_dir(&file).unwrap();
    assert!(refuses_keep(&cluster, "s"));
}

#[test]
fn a_reader_that_cannot_write_the_mark_consumes_nothing() {
    let (cluster, db) = start(&[]);
    db.exec("INSERT INTO t VALUES (1)");
    let confirmed = db.confirmed_lsn("s");
    let file = mark_file(&cluster, "s");
    symlink("missing/folder", &file).unwrap();
    let errors = [
        db.get_error("s", &[]),
        db.error("SELECT walgate.get_changes('s')"),
        super::stream_to_error(&mut cluster.replication(), "s", &[]).1,
    ];
    for error in errors {
        assert!(error.message.contains("walgate.consumed"), "{error:?}");
    }
    assert_eq!(db.confirmed_lsn("s"), confirmed);
    fs::remove_file(&file).unwrap();
    db.wait_for_free_slot("s");
    assert_eq!(db.get("s", &[]).len(), 3);
}

#[test]
fn the_mark_is_synced_by_the_first_consumer_only() {
    let (mut cluster, _) = start(&[]);
    let library = cluster.dir().join("count_syncs.so");
    compile_library(include_str!("count_syncs.c"), &library);
    cluster.restart_with("LD_PRELOAD", library);
    let db = cluster.connect();
    let syncs_of = |consume: fn(&Cluster, &Session, &str), slot: &str| {
        let syncs = || cluster.log().matches("a file was synced").count();
        let before = syncs();
        consume(&cluster, &db, slot);
        syncs() - before
    };
    for (number, consume) in CONSUMERS.into_iter().enumerate() {
        let slot = format!("consumed_{number}");
        db.create_slot(&slot);
        assert_eq!(syncs_of(consume, &slot), 2, "the file and its folder, for {slot}");
        assert_eq!(syncs_of(consume, &slot), 0, "{slot}");
        fs::write(mark_file(&cluster, &slot), OLD_MARK).unwrap();
        assert_eq!(syncs_of(consume, &slot), 2, "an old mark was never synced, for {slot}");
        assert_eq!(syncs_of(consume, &slot), 0, "{slot}");
    }
}
