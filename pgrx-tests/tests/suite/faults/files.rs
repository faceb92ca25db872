//! Where walgate's files go, how often they are synced, and that a failure leaves none behind.

use std::fs;

use walgate_tests::{Lsn, compile_library};

use super::errors::{SPOOLED_ROWS, start};

#[test]
fn the_spool_is_in_temp_tablespaces() {
    let (cluster, db) = start(&[("allow_in_place_tablespaces", "on")]);
    db.exec(&format!("{SPOOLED_ROWS}; DELETE FROM t"));
    db.exec("CREATE TABLESPACE scratch LOCATION ''");
    cluster.set("temp_tablespaces", "scratch");
    let _reader = cluster.stream("s", &["hold-deletes=0"]);
    cluster.wait_for_log("walgate holds");
    let files = "SELECT string_agg(spcname, ' ') FROM pg_tablespace, pg_ls_tmpdir(oid)";
    assert_eq!(db.value(files), "scratch");
}

#[test]
fn a_copy_of_the_slot_that_cannot_be_written_leaves_nothing() {
    let (cluster, db) = start(&[]);
    let limit = |size: &str| {
        let pid = db.pid();
        cluster.connect().run_program(&format!("prlimit -p {pid} -f{size}:"));
    };
    // A peek at a slot that is in use reads a copy.
    let mut reader = cluster.replication();
    reader.start("s", Lsn(0), &[]).unwrap();
    db.wait_until("SELECT active FROM pg_replication_slots");
    limit("0");
    let peek = "SELECT * FROM walgate.peek_changes('s')";
    assert!(db.error(peek).message.contains("could not write"));
    limit("unlimited");
    let slots = fs::read_dir(cluster.data_dir().join("pg_replslot")).unwrap();
    assert_eq!(slots.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>(), ["s"]);
    db.exec(peek);
}

#[test]
fn an_sql_function_syncs_the_prepares_that_it_withheld_once() {
    let (mut cluster, _) = start(&[]);
    let library = cluster.dir().join("count_syncs.so");
    compile_library(include_str!("count_syncs.c"), &library);
    cluster.restart_with("LD_PRELOAD", library);
    let db = cluster.connect();
    db.create_two_phase_slot("two", "walgate");
    let prepare = |n| format!("BEGIN; INSERT INTO t VALUES ({n}); PREPARE TRANSACTION 'p';");
    cluster.psql((0..600).map(|n| prepare(n) + "COMMIT PREPARED 'p';").collect::<String>());
    db.exec(&prepare(600));
    let syncs = || cluster.log().matches("a file was synced").count();
    let options = ["format=json", "exclude-tables=t"];
    // The first reader syncs its pins, and the mark that the slot has a consumer.
    db.peek("two", &options);
    let before = syncs();
    assert!(db.peek("two", &options).is_empty());
    assert_eq!(syncs(), before);
    assert!(db.get("two", &options).is_empty());
    assert_eq!(syncs(), before + 2, "the file and its folder");
    db.exec("COMMIT PREPARED 'p'");
    assert!(db.get("two", &options[..1]).is_empty());
}
