//! The server calls no shutdown callback after an error, so nothing may depend on one.

use walgate_tests::{Cluster, Lsn, Options, Report, Session, option_arguments};

use super::errors::{BROKEN_TYPE, FORMATS, SPOOLED_ROWS, start, stream_to_error};

const ERRORS: usize = 1000;
/// Caches and the allocator settle within this many.
const WARM_UP: usize = 60;
/// A hundred bytes for each error.
const SLACK_KB: i64 = 100;
/// The allocator may or may not have given back the megabyte of the last spool.
const HEAP_SLACK_KB: i64 = 1500;

/// What a backend says of itself.
const FOOTPRINT: &str = r"
    SELECT (SELECT count(*) FROM pg_ls_dir('/proc/self/fd')),
           count(*) FILTER (WHERE name <> 'index info'),
           sum(used_bytes)::bigint / 1024,
           substring(pg_read_file('/proc/self/status') FROM 'RssAnon:\s*(\d+)')
    FROM pg_backend_memory_contexts";

/// A slot, its reader's options, and the SQLSTATE that they lead to.
type Failure = (&'static str, Vec<&'static str>, &'static str);

fn failures_at_startup() -> Vec<Failure> {
    vec![
        ("s", vec!["tables=t,bad", "origins=nowhere"], "22023"),
        ("s", vec!["proto_version=99", "publication_names=everything"], "22023"),
    ]
}

/// In an output function, with and without a spool, and now and then in the spool's file.
fn failures_in_a_transaction() -> Vec<Failure> {
    let mut failures = vec![("spool", vec!["format=json", "hold-deletes=0"], "53400")];
    for format in FORMATS.repeat(5) {
        failures.push(("s", format.to_vec(), "22P03"));
        failures.push(("s", [format, &["hold-deletes=0"]].concat(), "22P03"));
    }
    failures
}

fn failures() -> Vec<Failure> {
    [vec![failures_at_startup(); 5].concat(), failures_in_a_transaction()].concat()
}

fn set_up() -> (Cluster, Session) {
    let (cluster, db) = start(&[("temp_file_limit", "64kB"), ("log_min_messages", "log")]);
    db.exec(&format!("{BROKEN_TYPE}; CREATE TABLE bad (list text[], v broken)"));
    // A walsender of some releases keeps its own copy of an error that is not in its first
    // transaction, whatever the plugin.
    db.drop_slot("s");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (0, repeat('x', 20000)); INSERT INTO bad VALUES ('{a}', '1')");
    db.create_slot("spool");
    db.exec(SPOOLED_ROWS);
    (cluster, db)
}

/// Calls `fail` a thousand times after a warm-up, and compares the connection's footprints.
fn assert_no_leak<Connection>(
    connection: &mut Connection,
    failures: &[Failure],
    fail: impl Fn(&mut Connection, &str, Options) -> Report,
    query: impl Fn(&mut Connection, &str) -> Vec<Vec<Option<String>>>,
) {
    let mut footprint_after = |errors: usize| -> Vec<i64> {
        // Whole cycles, since what the caches hold depends on the last error.
        let errors = errors.next_multiple_of(failures.len());
        for (slot, options, code) in failures.iter().cycle().take(errors) {
            let error = fail(connection, slot, options);
            assert_eq!(error.code, *code, "{options:?}: {error:?}");
        }
        // The first run fills the caches that the errors emptied.
        query(connection, FOOTPRINT);
        query(connection, FOOTPRINT)[0]
            .iter()
            .map(|it| it.as_ref().unwrap().parse().unwrap())
            .collect()
    };
    let (before, after) = (footprint_after(WARM_UP), footprint_after(ERRORS));
    let [files, contexts, context_kb, heap_kb] = std::array::from_fn(|i| after[i] - before[i]);
    println!(
        "growth: {files} files, {contexts} contexts, {context_kb} kB in them, {heap_kb} kB of heap"
    );
    assert!(files <= 0 && contexts <= 0, "files and memory contexts: {before:?} became {after:?}");
    assert!(
        context_kb < SLACK_KB && heap_kb < HEAP_SLACK_KB,
        "memory: {before:?} became {after:?}"
    );
}

#[test]
fn a_thousand_errors_leak_nothing_in_a_session() {
    let (_cluster, mut db) = set_up();
    let mut failures = failures();
    failures.extend(vec![("s", vec!["hold-after=2000-01-01"], "55000"); 5]);
    assert_no_leak(
        &mut db,
        &failures,
        |db, slot, options| db.get_error(slot, options),
        |db, sql| db.try_rows(sql).unwrap(),
    );
    assert!(db.get("s", &["tables=none", "skip-empty-xacts"]).is_empty());
}

#[test]
fn a_thousand_errors_leak_nothing_in_the_extensions_functions() {
    let (_cluster, mut db) = set_up();
    let mut failures = failures();
    failures.retain(|(_, options, _)| !options[0].starts_with("proto_version"));
    assert_no_leak(
        &mut db,
        &failures,
        |db, slot, options| {
            db.error(&format!("SELECT walgate.get_changes('{slot}'{})", option_arguments(options)))
        },
        |db, sql| db.try_rows(sql).unwrap(),
    );
    assert_eq!(db.value("SELECT sum(inserts) FROM walgate.pending('spool')"), "100");
}

#[test]
fn a_thousand_errors_leak_nothing_in_a_replication_connection() {
    let (cluster, _db) = set_up();
    let mut client = cluster.replication();
    // In this order only. Whatever the plugin, a walsender keeps a pointer to its last stream's
    // freed WAL reader, and writes through it after any later error outside a stream.
    for failures in [failures_at_startup(), failures_in_a_transaction()] {
        assert_no_leak(
            &mut client,
            &failures,
            |client, slot, options| stream_to_error(client, slot, options).1,
            |client, sql| client.query(sql).unwrap(),
        );
    }
    client.start("spool", Lsn(0), &[]).unwrap();
    assert!(client.data().text().starts_with("BEGIN"));
}
