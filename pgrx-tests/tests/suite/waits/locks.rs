//! walgate takes no lock, and loads no library, that the plugin which it replaces would not.

use std::fs;

use walgate_tests::Options;

use super::set_up;

const PGOUTPUT: Options = &["proto_version=1", "publication_names=p"];
const FORMATS: [Options; 5] =
    [PGOUTPUT, &["format=text"], &["format=json"], &["format-version=1"], &["format-version=2"]];

/// A commit that waits for a synchronous reader keeps its locks, as this open transaction does.
#[test]
fn a_row_type_is_not_locked_unless_a_value_of_it_is_written() {
    let (cluster, db) = set_up(&[]);
    db.exec(
        "CREATE TABLE orders (id int); CREATE TYPE nest AS (n int, old orders);
         CREATE TABLE audit (op text, old orders, olds orders[], nested nest);
         INSERT INTO audit VALUES ('x', NULL, '{}', ROW(1, NULL))",
    );
    db.exec("INSERT INTO t VALUES (1)");
    let (end, locker) = (db.flush_lsn(), cluster.connect());
    locker.exec("BEGIN; LOCK orders");
    for options in FORMATS {
        assert!(!cluster.stream("s", options).data_until(end).is_empty());
        db.wait_for_free_slot("s");
    }
    locker.exec("COMMIT; INSERT INTO audit (old) VALUES (ROW(1)); COMMIT");
    let end = db.flush_lsn();
    locker.exec("BEGIN; LOCK orders");
    for options in [PGOUTPUT, &["exclude-columns=audit.old"]] {
        assert!(!cluster.stream("s", options).data_until(end).is_empty());
        db.wait_for_free_slot("s");
    }
    assert_eq!(db.value("SELECT sum(inserts) FROM walgate.pending('s')"), "3");
}

#[test]
fn a_library_is_not_loaded_unless_a_value_needs_it() {
    let (cluster, db) = set_up(&[]);
    db.exec("CREATE EXTENSION hstore; CREATE TABLE unpublished (h hstore)");
    let loads_hstore = |options: Options| {
        let mut client = cluster.stream("s", options);
        client.data_until(db.flush_lsn());
        let maps = fs::read_to_string(format!("/proc/{}/maps", db.wait_for_reader("s"))).unwrap();
        drop(client);
        db.wait_for_free_slot("s");
        maps.contains("hstore.so")
    };
    db.exec("INSERT INTO unpublished VALUES (NULL)");
    assert_eq!(FORMATS.map(loads_hstore), [false; 5]);
    db.exec("INSERT INTO unpublished VALUES ('a=>b')");
    assert_eq!(FORMATS.map(loads_hstore), [false, true, true, true, true]);
}
