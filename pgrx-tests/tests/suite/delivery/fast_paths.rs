//! `walgate.fast_paths` changes how many system calls a stream makes, and no record.

use std::fs;

use walgate_tests::{bindir, compile_library, wait_for};

use super::{FORMATS, set_up};

const ROWS: usize = 3000;

#[test]
fn the_fast_paths_save_system_calls_and_change_no_record() {
    let (mut cluster, _) = set_up();
    let library = cluster.dir().join("count_calls.so");
    compile_library(include_str!("count_calls.c"), &library);
    cluster.restart_with("LD_PRELOAD", library);
    let db = cluster.connect();
    db.exec("ALTER TABLE t ADD n numeric, ADD j jsonb");
    db.create_slot("s");
    db.exec(&format!(
        "DO $$BEGIN FOR n IN 1..{ROWS} LOOP
             INSERT INTO t VALUES (n, 'x', n / 7.0, jsonb_build_object('a', ARRAY[n / -3.0], 'b', E'\\n')); COMMIT;
         END LOOP; END$$"
    ));
    let end = db.flush_lsn();
    for options in FORMATS {
        let [(fast, fast_calls), (plain, plain_calls)] = ["on", "off"].map(|setting| {
            let mut client = cluster.replication_with(&[("walgate.fast_paths", setting)]);
            client.start("s", Default::default(), options).unwrap();
            let pid = db.wait_for_reader("s");
            let records: Vec<_> =
                client.data_until(end).into_iter().map(|it| (it.lsn, it.data)).collect();
            drop(client);
            let calls = wait_for("the count of calls", || {
                let log = cluster.log();
                let (counts, _) =
                    log.split_once(&format!("calls of {pid}: "))?.1.split_once(';')?;
                Some(counts.split(' ').map(|count| count.parse().unwrap()).collect::<Vec<usize>>())
            });
            (records, calls)
        });
        assert!(fast == plain && fast.len() >= 3 * ROWS, "{options:?}");
        for (name, at) in [("send", 0), ("recv", 1)] {
            let (fast, plain) = (fast_calls[at], plain_calls[at]);
            assert!(plain >= ROWS && fast * 3 < plain, "{name}, {options:?}: {fast} and {plain}");
        }
    }
}

#[test]
fn only_a_superuser_sets_it() {
    let (cluster, db) = set_up();
    db.exec("CREATE EXTENSION walgate; CREATE ROLE reader LOGIN REPLICATION");
    let reader = cluster.as_user("reader").connect();
    reader.exec("TABLE walgate.slots");
    assert_eq!(reader.error("SET walgate.fast_paths = off").code, "42501");
    db.exec("RESET walgate.fast_paths; SET walgate.fast_paths = 'OFF'");
    assert_eq!(db.value("SHOW walgate.fast_paths"), "off");
}

/// A copy of the file, unlike a link to it, is loaded a second time.
#[test]
fn a_second_copy_of_the_library_loads_beside_the_first() {
    let (cluster, db) = set_up();
    let folder =
        std::process::Command::new(bindir().join("pg_config")).arg("--pkglibdir").output().unwrap();
    let library = format!("{}/walgate.so", String::from_utf8(folder.stdout).unwrap().trim());
    let copy = cluster.dir().join("copy.so");
    fs::copy(library, &copy).unwrap();
    db.exec(&format!("LOAD 'walgate'; SET walgate.fast_paths = off; LOAD '{}'", copy.display()));
    assert_eq!(db.value("SHOW walgate.fast_paths"), "off");
}
