//! Functions that are called in a transaction which has given a table a new file.

use walgate_tests::Cluster;

const REWRITES: [(&str, u32); 5] = [
    ("TRUNCATE a", 1),
    ("ALTER TABLE a ALTER v TYPE text", 3),
    ("CLUSTER a USING a_pkey", 3),
    ("REINDEX TABLE a", 3),
    ("SAVEPOINT outer_one; TRUNCATE a; SAVEPOINT inner_one", 1),
];

/// Each call either works or is refused, and the caller goes on to write the table and commit.
fn survives(calls: &[&str], expected_code: &str) {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate;
         CREATE FUNCTION outcome(call text) RETURNS text LANGUAGE plpgsql AS
             $$BEGIN EXECUTE call; RETURN '00000'; EXCEPTION WHEN OTHERS THEN RETURN SQLSTATE; END$$;
         CREATE TABLE t (id int PRIMARY KEY, secret text)",
    );
    db.create_slot("s");
    db.create_slot_with("other", "test_decoding");
    db.exec("SELECT walgate.configure('s', 'exclude-columns', 't.secret')");
    for (rewrite, rows) in REWRITES {
        db.exec("CREATE TABLE a (id int PRIMARY KEY, v int); INSERT INTO a SELECT generate_series(1, 5)");
        db.exec("ANALYZE a");
        db.exec("DELETE FROM a WHERE id <= 3");
        db.exec(&format!("BEGIN; {rewrite}"));
        for call in calls {
            let code = db.value(&format!("SELECT outcome($${call}$$)"));
            assert_eq!(code, expected_code, "{rewrite}; {call}");
        }
        db.exec("INSERT INTO a VALUES (7, '7'); COMMIT");
        assert_eq!(cluster.value("SELECT count(*) FROM a"), rows.to_string(), "{rewrite}");
        assert_eq!(cluster.value("SET enable_seqscan = off; SELECT v FROM a WHERE id = 7"), "7");
        assert!(db.get("other", &[]).iter().any(|line| line.contains("id[integer]:7")));
        db.exec("DROP TABLE a");
    }
}

#[test]
fn decoding_is_refused_and_the_callers_rows_are_kept() {
    survives(
        &[
            "SELECT walgate.peek_changes('s')",
            "SELECT walgate.get_binary_changes('s')",
            "SELECT pg_logical_slot_peek_changes('s', NULL, NULL)",
            "SELECT walgate.configure('s', 'exclude-columns', 't.secret')",
        ],
        "25001",
    );
}

#[test]
fn the_past_can_be_read_and_the_callers_rows_are_kept() {
    survives(&["SELECT walgate.pending('s')", "SELECT walgate.history('s', NULL::t)"], "00000");
}

#[test]
fn a_table_that_the_caller_has_created_is_no_obstacle() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec("CREATE EXTENSION walgate; CREATE TABLE t (id int)");
    db.create_slot("s");
    db.exec("INSERT INTO t VALUES (1)");
    db.exec(
        "BEGIN; CREATE TABLE seen (data text); SAVEPOINT s; TRUNCATE seen;
         INSERT INTO seen SELECT data FROM walgate.get_changes('s'); COMMIT",
    );
    assert_eq!(db.value("SELECT count(*) FROM seen"), "3");
}
