//! What has happened to a table since does not stop an undo, unless it changed the values.

use super::{large, scene};

#[test]
fn an_undo_fits_the_table_as_it_is_now() {
    let (_cluster, scene) = scene("");
    let cases = [
        ("ALTER TABLE t RENAME v TO w; ALTER TABLE t RENAME TO u", "(1,a,low) (2,b,low)"),
        ("ALTER TABLE t ADD x int", "(1,a,low,) (2,b,low,)"),
        (
            "ALTER TABLE t ADD x int DEFAULT 7; ALTER TABLE t ALTER x SET DEFAULT 8",
            "(1,a,low,7) (2,b,low,7)",
        ),
        (
            "ALTER TABLE t ADD x text DEFAULT 'd'; ALTER TABLE t RENAME v TO w; VACUUM FULL t",
            "(1,a,low,d) (2,b,low,d)",
        ),
        (
            "ALTER TABLE t ADD x int; UPDATE t SET x = 5; ALTER TABLE t ALTER x SET NOT NULL, ALTER x SET DEFAULT 6",
            "(1,a,low,6) (2,b,low,5)",
        ),
        ("ALTER TABLE t ADD x serial", "(1,a,low,3) (2,b,low,1)"),
        (
            "ALTER TABLE t ADD x int GENERATED ALWAYS AS (id * 10) STORED",
            "(1,a,low,10) (2,b,low,20)",
        ),
        ("ALTER TABLE t DROP m; VACUUM FULL t", "(1,a) (2,b)"),
        ("ALTER TABLE t ALTER v TYPE text", "(1,a,low) (2,b,low)"),
        ("ALTER TYPE mood RENAME VALUE 'low' TO 'calm'", "(1,a,calm) (2,b,calm)"),
        ("ALTER TABLE t SET UNLOGGED; ALTER TABLE t SET LOGGED", "(1,a,low) (2,b,low)"),
    ];
    for (migration, expected) in cases {
        for key in ["PRIMARY KEY", ""] {
            scene.set(&format!(
                "CREATE TYPE mood AS ENUM ('low'); CREATE TABLE t (id int {key}, v varchar(5), m mood);
                 INSERT INTO t VALUES (1, 'a', 'low'), (2, 'b', 'low')"
            ));
            let xid = scene.db.transaction(
                "DELETE FROM t WHERE id = 1; UPDATE t SET v = 'x'; INSERT INTO t VALUES (3)",
            );
            scene.database.psql(migration);
            scene.rescue(&[xid], "fail");
            assert_eq!(scene.rows(), expected, "{migration}; {key}");
            scene.rescue_error(&[xid], "fail");
        }
    }
}

#[test]
fn a_rewrite_in_or_just_before_the_accident_is_no_change_to_undo() {
    let (cluster, scene) = scene("");
    let folder = cluster.data_dir().with_file_name("space");
    scene.db.run_program(&format!("mkdir {}", folder.display()));
    scene.db.exec(&format!("CREATE TABLESPACE space LOCATION '{}'", folder.display()));
    let rewrites = [
        "CLUSTER t USING t_pkey",
        "ALTER TABLE t SET TABLESPACE space",
        "ALTER TABLE t ADD x serial",
    ];
    for rewrite in rewrites {
        for (before, within) in [(rewrite, ""), ("", rewrite)] {
            scene.set(&format!(
                "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, {} FROM generate_series(1, 9) n",
                large("n")
            ));
            scene.db.exec(before);
            let rows = || scene.db.column("SELECT id || md5(v) FROM t ORDER BY id");
            let expected = rows();
            let xid = scene.db.transaction(&format!(
                "DELETE FROM t WHERE id = 1; UPDATE t SET v = '' WHERE id = 2; {within};
                 DELETE FROM t WHERE id = 3; UPDATE t SET v = 'x' WHERE id IN (2, 4)"
            ));
            assert_eq!(scene.rescue(&[xid], "fail"), ["t|2|2|0|0"], "{before}; {within}");
            assert_eq!(rows(), expected);
        }
    }
}

#[test]
fn a_saved_script_follows_a_rename_and_an_added_column() {
    let (_cluster, scene) =
        scene("CREATE TABLE t (id int PRIMARY KEY, a int, b int); INSERT INTO t VALUES (1, 2, 3)");
    let script = scene.script(scene.db.transaction("DELETE FROM t"));
    scene.db.exec(
        "ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME c TO b;
         ALTER TABLE t ADD d int DEFAULT 4; ALTER TABLE t RENAME TO u",
    );
    scene.database.psql(script);
    assert_eq!(scene.rows(), "(1,2,3,4)");
}

#[test]
fn a_row_of_a_default_partition_goes_to_the_partition_that_has_its_range_now() {
    let (_cluster, scene) = scene("");
    for key in ["PRIMARY KEY", ""] {
        scene.set(&format!(
            "CREATE TABLE t (id int {key}, v text) PARTITION BY RANGE (id); CREATE TABLE rest PARTITION OF t DEFAULT;
             INSERT INTO t VALUES (1, 'a'), (20, 'b')"
        ));
        let xid = scene.db.transaction("DELETE FROM t");
        scene.db.exec("CREATE TABLE low (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)");
        assert_eq!(scene.rescue(&[xid], "fail"), ["rest|1|0|0|0", "low|1|0|0|0"]);
        assert_eq!(scene.rows(), "(20,b) (a,1)");
        assert!(scene.rescue(&[xid], "skip").iter().all(|line| line.ends_with("|0|0|0|1")));
    }
}

#[test]
fn a_cascade_into_an_unlogged_table_draws_a_warning() {
    let (_cluster, scene) = scene(
        "CREATE TABLE t (id int PRIMARY KEY, v int); CREATE UNLOGGED TABLE cache (id int REFERENCES t ON DELETE CASCADE);
         INSERT INTO t VALUES (1); INSERT INTO cache VALUES (1)",
    );
    scene.rescue(&[scene.db.transaction("UPDATE t SET v = 1")], "fail");
    assert_eq!(scene.warnings(), []);
    scene.rescue(&[scene.db.transaction("DELETE FROM t")], "fail");
    assert!(scene.warnings()[0].message.contains("unlogged table public.cache"));
}

#[test]
fn a_migration_in_one_transaction_gives_restored_rows_what_the_others_got() {
    let (_cluster, scene) = scene(
        "CREATE TABLE u (id int PRIMARY KEY, n text); INSERT INTO u VALUES (1, 'a'), (2, 'b')",
    );
    let xid = scene.db.transaction("DELETE FROM u WHERE id = 1");
    scene.db.exec(
        "ALTER TABLE u RENAME n TO name; ALTER TABLE u ADD active bool DEFAULT true;
         ALTER TABLE u ALTER active SET DEFAULT false; ALTER TABLE u ADD serial serial",
    );
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.rows(), "(1,a,t,2) (2,b,t,1)");
    let [warning] = &scene.warnings()[..] else { panic!("expected one warning") };
    assert!(warning.message.contains("column \"serial\" was added"), "{warning:?}");
}

#[test]
fn a_table_that_the_accident_made_and_dropped_does_not_stop_its_undo() {
    let (_cluster, scene) = scene("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)");
    let xid = scene.db.transaction("CREATE TABLE staging AS TABLE u; CREATE TABLE saved AS TABLE u; DELETE FROM u; DROP TABLE staging");
    scene.db.exec("DROP TABLE saved");
    assert_eq!(scene.rescue(&[xid], "fail"), ["u|1|0|0|0"]);
    assert_eq!(scene.warnings(), []);
}
