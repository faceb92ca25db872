//! `walgate.fast_paths` changes how many system calls a stream makes, and no record.

use std::fs;

use walgate_tests::{Cluster, Lsn, Options, bindir, compile_library, wait_for};

use super::{FORMATS, set_up};

const ROWS: usize = 3000;

/// Restarts the server with a library that counts some of its system calls.
pub fn count_calls(cluster: &mut Cluster) {
    let library = cluster.dir().join("count_calls.so");
    compile_library(include_str!("count_calls.c"), &library);
    cluster.restart_with("LD_PRELOAD", library);
}

pub struct Reading {
    pub records: Vec<(Lsn, Vec<u8>)>,
    /// Of `send`, `recv` and `sigprocmask`.
    pub calls: Vec<usize>,
}

/// Streams the slot `s` between two positions, with the fast paths and without.
pub fn read_both_ways(cluster: &Cluster, options: Options, [from, end]: [Lsn; 2]) -> [Reading; 2] {
    let db = cluster.connect();
    ["on", "off"].map(|setting| {
        let mut client = cluster.replication_with(&[("walgate.fast_paths", setting)]);
        client.start("s", from, options).unwrap();
        let pid = db.wait_for_reader("s");
        let records = client.data_until(end).into_iter().map(|it| (it.lsn, it.data)).collect();
        drop(client);
        let calls = wait_for("the count of calls", || {
            let log = cluster.log();
            let (counts, _) = log.split_once(&format!("calls of {pid}: "))?.1.split_once(';')?;
            Some(counts.split(' ').map(|count| count.parse().unwrap()).collect())
        });
        Reading { records, calls }
    })
}

#[test]
fn the_fast_paths_save_system_calls_and_change_no_record() {
    let (mut cluster, _) = set_up();
    count_calls(&mut cluster);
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
        let [fast, plain] = read_both_ways(&cluster, options, [Lsn(0), end]);
        assert!(fast.records == plain.records && fast.records.len() >= 3 * ROWS, "{options:?}");
        for (at, name) in ["send", "recv", "sigprocmask"].into_iter().enumerate() {
            let (fast, plain) = (fast.calls[at], plain.calls[at]);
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
