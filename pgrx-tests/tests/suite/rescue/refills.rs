//! A dropped column comes back with its values, also in the rows that have been written since.

use super::{large, protected_scene};

/// Each case is a list of transactions, of which those that start with `!` are undone. The oracle is a
/// table that has had only the others.
#[test]
fn later_writes_are_kept_as_if_the_column_had_stayed() {
    let (_cluster, scene) = protected_scene("");
    let others = "UPDATE @ SET a = 0 WHERE id < 4; UPDATE @ SET a = 1, id = -id WHERE id = 1;
                  DELETE FROM @ WHERE id IN (2, 5); INSERT INTO @ (id, a) VALUES (20, 0), (21, 0)";
    let cases: &[&[&str]] = &[
        &["!ALTER TABLE @ DROP v"],
        &["!ALTER TABLE @ DROP v, DROP n, DROP g, DROP m", others, "VACUUM @", "UPDATE @ SET a = 9 WHERE id > 20"],
        &["!ALTER TABLE @ DROP v", "UPDATE @ SET a = 7 WHERE id IN (1, 6); INSERT INTO @ (id, n) VALUES (30, 1)", "!ALTER TABLE @ DROP n", others],
        &["!UPDATE @ SET n = 0 WHERE id < 3; ALTER TABLE @ DROP v, DROP n; UPDATE @ SET a = 0 WHERE id IN (2, 3);
           DELETE FROM @ WHERE id IN (3, 4); INSERT INTO @ (id) VALUES (40)", "UPDATE @ SET b = 1 WHERE id IN (1, 2, 6)"],
        &["!ALTER TABLE @ DROP v, DROP n", others, "!DELETE FROM @ WHERE id IN (3, 4, 20); UPDATE @ SET b = 5"],
        &["!ALTER TABLE @ DROP v, DROP n", others, "!TRUNCATE @", "INSERT INTO @ (id) VALUES (50)"],
        &["VACUUM FULL @", "!ALTER TABLE @ DROP v", "BEGIN; UPDATE @ SET a = 0; ROLLBACK", "UPDATE @ SET b = 0 WHERE id = 1"],
    ];
    let columns =
        "a int, b int, v text, n int NOT NULL DEFAULT 7, g int GENERATED ALWAYS AS (a * 2) STORED";
    let rows = |table: &str| {
        scene
            .db
            .column(&format!("SELECT (id, a, b, md5(v), n, g, m)::text FROM {table} ORDER BY id"))
    };
    for (key, partitioning) in [("PRIMARY KEY", ""), ("", ""), ("", "PARTITION BY RANGE (id)")] {
        for case in cases {
            let create = |name: &str| {
                let partitions = format!(
                    "CREATE TABLE {name}_low PARTITION OF {name} FOR VALUES FROM (-9) TO (4);
                     CREATE TABLE {name}_rest PARTITION OF {name} DEFAULT;"
                );
                format!(
                    "CREATE TABLE {name} (id int {key}, {columns}) {partitioning}; {}
                     INSERT INTO {name} SELECT n, n, n, {}, n FROM generate_series(1, 6) n;
                     ALTER TABLE {name} ADD m int DEFAULT 3; ALTER TABLE {name} ALTER m SET DEFAULT 4;",
                    if partitioning.is_empty() { "" } else { &partitions },
                    large("n")
                )
            };
            scene.set(&["t", "oracle"].map(create).concat());
            let mut xids = vec![];
            for step in *case {
                match step.strip_prefix('!') {
                    Some(accident) => xids.push(scene.db.transaction(&accident.replace('@', "t"))),
                    None => ["t", "oracle"]
                        .into_iter()
                        .for_each(|it| scene.db.exec(&step.replace('@', it))),
                }
            }
            scene.rescue(&xids, "fail");
            assert_eq!(rows("t"), rows("oracle"), "{key} {partitioning} {case:?}");
        }
    }
}

#[test]
fn a_later_row_with_no_value_for_a_not_null_column_is_a_conflict() {
    let (_cluster, scene) = protected_scene("");
    let partitioned = "PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF t DEFAULT";
    for (shape, on_conflict) in [("", "skip"), (partitioned, "overwrite")] {
        scene.set(&format!("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL) {shape}; INSERT INTO t VALUES (1, 'a')"));
        let xid = scene.db.transaction("ALTER TABLE t DROP v; INSERT INTO t VALUES (3)");
        scene.db.exec("INSERT INTO t VALUES (2)");
        assert!(scene.rescue_error(&[xid], "fail").detail.ends_with("Rows in conflict: 1."));
        assert!(scene.rescue(&[xid], on_conflict)[0].ends_with("|0|0|1|1"));
        assert_eq!(scene.rows(), "(1,a) (2,)");
        assert!(scene.warnings().iter().any(|it| it.message.contains("without NOT NULL")));
        scene.db.exec("INSERT INTO t VALUES (4)");
    }
}

#[test]
fn a_dropped_key_comes_back_and_gives_later_rows_new_numbers() {
    let (_cluster, scene) = protected_scene(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text); INSERT INTO t (v) VALUES ('a'), ('b')",
    );
    let xid = scene.db.transaction("ALTER TABLE t DROP id");
    scene.db.exec("UPDATE t SET v = 'c' WHERE v = 'b'; INSERT INTO t VALUES ('d')");
    assert_eq!(scene.rescue(&[xid], "fail"), ["t|0|2|0|0", "t_id_seq|0|0|0|0"]);
    scene.db.exec("SET enable_seqscan = off");
    assert_eq!(
        scene.db.column("SELECT id || v FROM t WHERE id > 0 ORDER BY id"),
        ["1a", "2c", "3d"]
    );
}

#[test]
fn it_is_refused_once_the_values_are_out_of_reach() {
    let (_cluster, scene) = protected_scene("");
    let rewritten = "rewritten since column \"v\" was dropped";
    for (later, reason, cause) in [
        ("VACUUM FULL t", rewritten, "VACUUM FULL"),
        ("ALTER TABLE low SET UNLOGGED; ALTER TABLE low SET LOGGED", rewritten, "unlogged"),
        ("UPDATE t SET id = 2", "was moved", "another partition"),
    ] {
        scene.set(
            "CREATE TABLE t (id int, v text) PARTITION BY LIST (id); CREATE TABLE low PARTITION OF t FOR VALUES IN (1);
             CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 'a')",
        );
        let xid = scene.db.transaction("ALTER TABLE t DROP v");
        scene.db.exec(later);
        let error = scene.rescue_error(&[xid], "skip");
        assert!(error.code == "55000" && error.message.contains(reason), "{later}: {error:?}");
        assert!(
            error.detail.starts_with("Transaction") && error.detail.contains(cause),
            "{error:?}"
        );
    }
}
