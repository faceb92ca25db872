//! Transactions: savepoints, messages, spilling, streaming, two-phase commit, and the options.

use walgate_tests::{Cluster, Options};

use super::oracle::{Oracle, Route, cluster_with_little_memory};

const TABLE: &str = "CREATE TABLE t (id int, v text)";
/// Several times what fits in the memory of [`cluster_with_little_memory`].
const MANY_ROWS: &str = "INSERT INTO t SELECT i, repeat('x', 1000) FROM generate_series(1, 150) i";

const OPTIONS: [&str; 7] = [
    "include-xids",
    "include-timestamp",
    "force-binary",
    "skip-empty-xacts",
    "only-local",
    "include-rewrites",
    "stream-changes",
];

/// The options that change how a transaction's boundaries are written.
const BOUNDARY_OPTIONS: &[Options] =
    &[&[], &["include-xids=off", "include-timestamp"], &["skip-empty-xacts", "include-timestamp"]];

#[track_caller]
fn compare_boundaries(oracle: &Oracle, more: Options) {
    for options in BOUNDARY_OPTIONS {
        oracle.compare(&[options, more].concat());
    }
}

#[test]
fn savepoints_interleaved_and_empty_transactions_match() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    let (first, second) = (cluster.connect(), cluster.connect());
    first.exec(TABLE);
    first.exec("BEGIN; SAVEPOINT a; INSERT INTO t VALUES (1); RELEASE a");
    second.exec("BEGIN; INSERT INTO t VALUES (2)");
    first.exec("SAVEPOINT b; INSERT INTO t VALUES (3); SAVEPOINT c; DELETE FROM t; ROLLBACK TO b");
    second.exec("COMMIT; BEGIN; INSERT INTO t VALUES (4); ROLLBACK");
    second.exec("BEGIN; SAVEPOINT a; INSERT INTO t VALUES (5); ROLLBACK TO a; COMMIT");
    second.exec("SELECT pg_current_xact_id()");
    first.exec("INSERT INTO t VALUES (6); COMMIT");
    compare_boundaries(&oracle, &[]);
    let agreed = oracle.compare(&[]);
    agreed.has(&["id[integer]:1", "id[integer]:6"]);
    agreed.lacks("id[integer]:3");
}

#[test]
fn messages_match_whatever_bytes_they_hold() {
    let cluster = Cluster::start();
    let oracle = Oracle::new(&cluster);
    oracle
        .case(&format!(
            r"{TABLE};
              SELECT pg_logical_emit_message(true, 'alone', 'it''s %s');
              SELECT pg_logical_emit_message(false, '', '');
              BEGIN; SELECT pg_logical_emit_message(true, E'new\nline', 'first');
              INSERT INTO t VALUES (1); SELECT pg_logical_emit_message(false, 'p', 'at once'); COMMIT;
              BEGIN; SELECT pg_logical_emit_message(true, 'p', 'never');
              SELECT pg_logical_emit_message(false, 'p', 'despite the rollback'); ROLLBACK;
              INSERT INTO t VALUES (2);"
        ))
        .has(&["transactional: 1 prefix: alone, sz: 7 content:it's %s", "despite the rollback"]);
    oracle.db.exec(r"SELECT pg_logical_emit_message(true, 'p', '\x610062fffe'::bytea)");
    oracle.compare_by(Route::BYTES, &[], &[]).has(&["sz: 5 content:a\0b"]);
}

#[test]
fn spilled_and_streamed_transactions_match() {
    let cluster = cluster_with_little_memory();
    let oracle = Oracle::new(&cluster);
    let (first, second) = (cluster.connect(), cluster.connect());
    first.exec(TABLE);
    first.exec("CREATE TABLE other (id int)");
    first.exec(&format!("BEGIN; SELECT pg_logical_emit_message(true, 'p', 'early'); {MANY_ROWS}"));
    second.exec(&format!("BEGIN; TRUNCATE other; {MANY_ROWS}"));
    first.exec(&format!(
        "SAVEPOINT a; {MANY_ROWS}; SELECT pg_logical_emit_message(false, 'p', 'now')"
    ));
    oracle.flush();
    compare_boundaries(&oracle, &["stream-changes=on"]);
    let open = oracle.compare(&["stream-changes=on"]);
    open.has(&["streaming change for TXN", "streaming truncate for TXN", "streaming message:"]);
    open.lacks("committing streamed");

    first.exec("ROLLBACK TO a; UPDATE t SET id = -id; COMMIT");
    second.exec("ROLLBACK");
    // Streamed, though it has nothing to show.
    first.exec("DO $$ BEGIN FOR i IN 1..40 LOOP EXECUTE 'CREATE TABLE e' || i || '(v text)'; END LOOP; END $$");
    compare_boundaries(&oracle, &["stream-changes=on"]);
    oracle.compare(&["stream-changes=on"]).has(&["committing streamed transaction TXN"]);

    oracle.compare(&[]).has(&["UPDATE: id[integer]:-150"]);
    oracle.db.wait_until(
        "SELECT spill_txns > 0 FROM pg_stat_replication_slots WHERE slot_name = 'ours'",
    );
}

#[test]
fn prepared_transactions_match_at_each_stage() {
    let cluster = Cluster::start();
    let oracle = Oracle::two_phase(&cluster);
    let prepare = r"
        BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'it''s \ odd';
        BEGIN; INSERT INTO t VALUES (2); PREPARE TRANSACTION 'doomed';
        BEGIN; INSERT INTO t VALUES (3); PREPARE TRANSACTION 'a_nodecode';
        BEGIN; INSERT INTO t VALUES (4); PREPARE TRANSACTION 'doomed_nodecode';
        BEGIN; SELECT pg_logical_emit_message(true, 'p', 'm'); PREPARE TRANSACTION 'message';
        BEGIN; CREATE TABLE u (); PREPARE TRANSACTION 'ddl';
        BEGIN; PREPARE TRANSACTION '';";
    let finish = r"
        COMMIT PREPARED 'it''s \ odd'; ROLLBACK PREPARED 'doomed';
        COMMIT PREPARED 'a_nodecode'; ROLLBACK PREPARED 'doomed_nodecode';
        COMMIT PREPARED 'message'; ROLLBACK PREPARED 'ddl'; COMMIT PREPARED '';";
    cluster.psql(format!("{TABLE}; {prepare}"));
    compare_boundaries(&oracle, &[]);
    let prepared = oracle.case("");
    prepared.has(&[r"PREPARE TRANSACTION E'it''s \\ odd', txid", "PREPARE TRANSACTION 'ddl'"]);
    prepared.lacks("id[integer]:3");

    cluster.psql(finish);
    compare_boundaries(&oracle, &[]);
    oracle.case("").has(&[
        "COMMIT PREPARED 'message'",
        "ROLLBACK PREPARED 'doomed'",
        "id[integer]:3",
    ]);

    // Both stages in one read.
    cluster.psql(format!("{prepare} {finish}"));
    compare_boundaries(&oracle, &[]);

    oracle.drop_slots();
    let one_phase = Oracle::new(&cluster);
    one_phase.case(&format!("{prepare} {finish}")).lacks("PREPARE");
}

#[test]
fn streamed_prepared_transactions_match() {
    let cluster = cluster_with_little_memory();
    let oracle = Oracle::two_phase(&cluster);
    oracle.db.exec(TABLE);
    for gid in ["kept", "doomed", "late_nodecode"] {
        oracle.db.exec(&format!("BEGIN; {MANY_ROWS}; PREPARE TRANSACTION '{gid}'"));
    }
    compare_boundaries(&oracle, &["stream-changes=on"]);
    oracle
        .compare(&["stream-changes=on"])
        .has(&["preparing streamed transaction TXN 'kept', txid"]);
    oracle.consume(&["stream-changes=on"]);

    cluster.psql(
        "COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'doomed'; COMMIT PREPARED 'late_nodecode';",
    );
    compare_boundaries(&oracle, &["stream-changes=on"]);
    oracle.compare(&["stream-changes=on"]).has(&["COMMIT PREPARED 'kept'"]);
}

#[test]
fn every_combination_of_test_decodings_options_matches() {
    let cluster = cluster_with_little_memory();
    let oracle = Oracle::two_phase(&cluster);
    cluster.psql(format!(
        "{TABLE}; CREATE TABLE small AS SELECT 1 AS a; ALTER TABLE small ALTER a TYPE text;
         {MANY_ROWS};
         BEGIN; TRUNCATE small; PREPARE TRANSACTION 'local'; COMMIT PREPARED 'local';
         SELECT pg_logical_emit_message(true, 'p', 'local');
         SELECT pg_replication_origin_create('far');
         SELECT pg_replication_origin_session_setup('far');
         BEGIN; SELECT pg_replication_origin_xact_setup('0/1', '2001-02-03 04:05:06+00');
         INSERT INTO small VALUES ('remote'); COMMIT;
         SELECT pg_logical_emit_message(false, 'p', 'remote');
         {MANY_ROWS};
         BEGIN; INSERT INTO small VALUES ('remote'); PREPARE TRANSACTION 'far'; COMMIT PREPARED 'far';
         SELECT pg_replication_origin_session_reset();
         SELECT pg_replication_origin_drop('far');"
    ));
    for switches in 0..1 << OPTIONS.len() {
        let spell = |(bit, name)| format!("{name}={}", switches >> bit & 1);
        let options: Vec<_> = OPTIONS.iter().enumerate().map(spell).collect();
        oracle.compare_in_session(&options.iter().map(String::as_str).collect::<Vec<_>>());
    }
    for option in OPTIONS {
        oracle.compare_by(Route::BYTES, &[&format!("{option}=on")], &[]);
    }
    oracle.compare(&["include-timestamp"]).has(&["'remote'", "(at 2001-02-03 04:05:06+00)"]);
    oracle.compare(&["only-local"]).lacks("remote");

    let as_text = "SELECT pg_logical_slot_peek_changes('ours', NULL, NULL, 'force-binary', '1')";
    assert!(oracle.db.error(as_text).message.contains("produces binary output"));
}
