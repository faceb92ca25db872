//! Migrations and events that hide what happened to rows. The past is then exact, or is refused.

use walgate_tests::Cluster;

use super::scene;
use crate::undo::Scene;

const REFUSED: &str = "55000";
const KEYS: [&str; 2] = ["PRIMARY KEY", ""];

/// A moment, and the rows that table `t` had then.
struct Past {
    moment: String,
    rows: String,
}

fn rows_query(source: &str) -> String {
    format!("SELECT coalesce(string_agg(r::text, ' ' ORDER BY r::text), '') FROM {source} r")
}

impl Scene {
    fn past(&self) -> Past {
        Past { moment: self.now(), rows: self.db.value(&rows_query("t")) }
    }

    #[track_caller]
    fn assert_shows(&self, past: &Past, case: &str) {
        assert_eq!(self.db.value(&rows_query(&self.as_of("t", &past.moment))), past.rows, "{case}");
    }

    #[track_caller]
    fn assert_shows_or_refuses(&self, past: &Past, case: &str) {
        match self.db.try_rows(&rows_query(&self.as_of("t", &past.moment))) {
            Ok(rows) => assert_eq!(rows, [[Some(past.rows.clone())]], "{case}"),
            Err(error) => assert_eq!(error.code, REFUSED, "{case}: {error:?}"),
        }
    }
}

const CONVERT: &str = "ALTER TABLE t ALTER price TYPE int USING price * 100";

/// Transactions that change the unit of `price`, and leave its type as it was.
fn conversions() -> Vec<String> {
    let write = "UPDATE t SET price = 21 WHERE id = 2";
    vec![
        CONVERT.into(),
        format!("ALTER TABLE t ALTER price DROP DEFAULT; {write}; {CONVERT}"),
        format!("ALTER TABLE t ALTER price SET STATISTICS 5; {write}; {CONVERT}; {write}"),
        format!(
            "ALTER TABLE t ALTER price SET NOT NULL; SAVEPOINT s; {write}; {CONVERT}; RELEASE s"
        ),
        format!("{CONVERT}; {write}; ALTER TABLE t ALTER price SET DEFAULT 100"),
        format!("ALTER TABLE t ADD extra serial; {write}; {CONVERT}; ALTER TABLE t DROP extra"),
        format!("ALTER TABLE t ALTER price TYPE bigint; {write}; {CONVERT}"),
    ]
}

fn set_prices(scene: &Scene, key: &str) {
    scene.set(&format!(
        "CREATE TABLE t (id int {key}, price int DEFAULT 0); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)"
    ));
}

#[test]
fn a_conversion_is_seen_whatever_else_its_transaction_did() {
    let (_cluster, scene) = scene("");
    for conversion in conversions() {
        for key in KEYS {
            set_prices(&scene, key);
            let past = scene.past();
            let xid = scene.db.transaction("DELETE FROM t WHERE id = 1");
            scene.db.transaction(&conversion);
            scene.assert_shows_or_refuses(&past, &conversion);
            assert_eq!(scene.rescue_error(&[xid], "fail").code, REFUSED, "{conversion}");
        }
    }
}

#[test]
fn a_saved_script_refuses_a_column_that_has_been_converted() {
    let (_cluster, scene) = scene("");
    for conversion in conversions() {
        set_prices(&scene, "PRIMARY KEY");
        let script = scene.script(scene.db.transaction("DELETE FROM t WHERE id = 1"));
        scene.db.transaction(&conversion);
        let before = scene.rows();
        let output = scene.database.try_psql(format!("\\set VERBOSITY verbose\n{script}"));
        let errors = String::from_utf8_lossy(&output.stderr);
        assert_eq!(scene.rows(), before, "{conversion}");
        assert!(errors.contains(&format!("ERROR:  {REFUSED}")), "{conversion}: {errors}");
    }
}

#[test]
fn a_column_that_was_added_and_converted_does_not_get_its_first_default() {
    let (_cluster, scene) = scene("");
    set_prices(&scene, "PRIMARY KEY");
    let xid = scene.db.transaction("DELETE FROM t WHERE id = 1");
    scene.db.transaction(
        "ALTER TABLE t ADD cents int DEFAULT 0;
         ALTER TABLE t ALTER cents DROP DEFAULT, ALTER cents TYPE int USING price * 100",
    );
    match scene.db.try_rows(&scene.rescue_call(&[xid], "fail")) {
        Err(error) => assert_eq!(error.code, REFUSED, "{error:?}"),
        Ok(_) => {
            assert_eq!(scene.rows(), "(1,10,) (2,20,2000) (3,30,3000)");
            assert!(scene.warnings().iter().any(|warning| warning.message.contains("cents")));
        }
    }
}

#[test]
fn writes_while_a_table_was_unlogged_are_not_taken_for_a_plain_rewrite() {
    let (_cluster, scene) = scene("");
    for writes in
        ["DELETE FROM t WHERE id = 1", "UPDATE t SET price = 0", "INSERT INTO t VALUES (4, 40)"]
    {
        for separator in [";", "; COMMIT; BEGIN;"] {
            set_prices(&scene, "PRIMARY KEY");
            let past = scene.past();
            let case =
                ["ALTER TABLE t SET UNLOGGED", writes, "ALTER TABLE t SET LOGGED"].join(separator);
            scene.db.transaction(&case);
            scene.assert_shows_or_refuses(&past, &case);
        }
    }
}

const PARTITIONED: &str = "
    CREATE TABLE t (id int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    INSERT INTO t VALUES (1), (2)";

#[test]
fn rows_that_came_or_went_with_a_table_are_counted_once() {
    let (_cluster, scene) = scene("");
    let attach = "ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20)";
    for case in [
        format!(
            "CREATE TABLE high (id int); WITH m AS (DELETE FROM rest RETURNING id) INSERT INTO high TABLE m; {attach}"
        ),
        format!("CREATE TABLE high AS TABLE rest; DELETE FROM rest; {attach}"),
        format!(
            "CREATE TABLE high AS TABLE rest; DELETE FROM rest; CREATE INDEX i ON high (id); CLUSTER high USING i; {attach}"
        ),
        format!("ALTER TABLE t DETACH PARTITION rest; ALTER TABLE rest RENAME TO high; {attach}"),
        "ALTER TABLE t DETACH PARTITION low; DELETE FROM low WHERE id = 1;
         ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)"
            .into(),
        "ALTER TABLE t DETACH PARTITION low".into(),
    ] {
        scene.set(&format!("{PARTITIONED}; CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES (11), (12)"));
        let past = scene.past();
        scene.db.transaction(&case);
        scene.assert_shows_or_refuses(&past, &case);
    }
}

#[test]
fn a_table_that_did_not_exist_at_the_moment_is_refused() {
    let (_cluster, scene) = scene("");
    for case in [
        "CREATE TABLE copy AS TABLE t; DROP TABLE t; ALTER TABLE copy RENAME TO t",
        "CREATE TABLE copy (LIKE t); INSERT INTO copy TABLE t; ALTER TABLE t RENAME TO old; ALTER TABLE copy RENAME TO t",
        "DROP TABLE t; CREATE TABLE t (id int)",
        "DROP TABLE t; CREATE TABLE t (id int) PARTITION BY LIST (id)",
    ] {
        set_prices(&scene, "PRIMARY KEY");
        let moment = scene.now();
        scene.db.transaction(case);
        assert_eq!(scene.db.error(&rows_query(&scene.as_of("t", &moment))).code, REFUSED, "{case}");
    }
}

#[test]
fn a_partition_whose_detach_is_pending_is_shown_only_before_it() {
    let (cluster, scene) = scene(PARTITIONED);
    let attached = scene.past();
    let reader = cluster.connect();
    reader.exec("BEGIN; SELECT FROM t");
    let detacher = cluster.connect();
    let pid = detacher.pid();
    std::thread::scope(|threads| {
        threads.spawn(|| detacher.error("ALTER TABLE t DETACH PARTITION low CONCURRENTLY"));
        scene.db.wait_until("SELECT inhdetachpending FROM pg_inherits");
        scene.db.exec(&format!("SELECT pg_cancel_backend({pid})"));
    });
    reader.exec("COMMIT");
    let pending = scene.past();
    assert_eq!(pending.rows, "");
    for case in ["SELECT", "ALTER TABLE t DETACH PARTITION low FINALIZE"] {
        scene.db.exec(case);
        scene.assert_shows_or_refuses(&attached, case);
        scene.assert_shows_or_refuses(&pending, case);
    }
}

#[test]
fn equal_rows_do_not_take_a_later_value_of_an_added_column() {
    let (_cluster, scene) = scene("");
    for (default, fill) in [("", ""), ("DEFAULT 7", "7")] {
        for rewrite in ["VACUUM FULL t", "CLUSTER t USING i"] {
            for end in ["min", "max"] {
                scene.set("CREATE TABLE t (v int); CREATE INDEX i ON t (v); INSERT INTO t VALUES (1), (2)");
                let first = Past { moment: scene.now(), rows: format!("(1,{fill}) (2,{fill})") };
                // These rows equal the first one, and the WAL has them without the column.
                scene.db.exec("INSERT INTO t VALUES (1); UPDATE t SET v = 1 WHERE v = 2");
                scene.db.exec(&format!("ALTER TABLE t ADD x int {default}"));
                let second = scene.past();
                scene
                    .db
                    .exec(&format!("UPDATE t SET x = 5 WHERE ctid = (SELECT {end}(ctid) FROM t)"));
                scene.db.exec(rewrite);
                let case = format!("{default}; {end}; {rewrite}");
                scene.assert_shows(&second, &case);
                scene.assert_shows(&first, &case);
            }
        }
    }
}

#[test]
fn moving_the_database_loses_no_row_and_stops_no_later_undo() {
    let cluster = Cluster::start();
    cluster.create_tablespace("spare");
    let mut scene = Scene::new(&cluster.create_database("shop"));
    set_prices(&scene, "");
    for tablespace in ["spare", "pg_default"] {
        let past = scene.past();
        scene.db.exec("DELETE FROM t WHERE id = (SELECT min(id) FROM t)");
        // A database cannot be moved while it has a session.
        scene.db = cluster.connect();
        scene.db.wait_until("SELECT count(*) = 0 FROM pg_stat_activity WHERE datname = 'shop'");
        scene.db.exec(&format!("ALTER DATABASE shop SET TABLESPACE {tablespace}"));
        scene.db = scene.database.connect();
        scene.assert_shows_or_refuses(&past, tablespace);

        let moved = scene.past();
        let xid = scene.db.transaction("DELETE FROM t");
        scene.assert_shows(&moved, tablespace);
        scene.rescue(&[xid], "fail");
        assert_eq!(scene.rows(), moved.rows);
    }
}

#[test]
fn dropping_a_written_user_catalog_table_stops_no_undo_of_another() {
    let (_cluster, scene) = scene("");
    for separator in [";", "; COMMIT; BEGIN;"] {
        set_prices(&scene, "PRIMARY KEY");
        let past = scene.past();
        scene.db.exec("CREATE TABLE lookup (id int, note text) WITH (user_catalog_table)");
        let earlier = scene.db.transaction("DELETE FROM t WHERE id = 1");
        let steps = [
            "INSERT INTO lookup VALUES (1, 'a')",
            "UPDATE lookup SET note = 'b'",
            "DROP TABLE lookup",
        ];
        scene.db.transaction(&steps.join(separator));
        let later = scene.db.transaction("DELETE FROM t");
        scene.assert_shows(&past, separator);
        scene.rescue(&[later], "fail");
        scene.rescue(&[earlier], "fail");
        assert_eq!(scene.rows(), past.rows);
    }
}

#[test]
fn the_past_is_read_across_promotions_with_no_write_after_them() {
    for key in KEYS {
        let (cluster, mut scene) = scene("");
        set_prices(&scene, key);
        let past = scene.past();
        let xid = scene.db.transaction("DELETE FROM t WHERE id = 1");
        for round in ["the first promotion", "the second promotion"] {
            cluster.psql("VACUUM FULL t; SELECT pg_switch_wal(); CREATE TABLE z (); SELECT pg_switch_wal(); DROP TABLE z");
            cluster.restart_and_promote();
            scene.db = cluster.connect();
            scene.db.exec("CHECKPOINT");
            scene.assert_shows(&past, round);
            scene.script(xid);
        }
        scene.rescue(&[xid], "fail");
        assert_eq!(scene.rows(), past.rows);
    }
}

#[test]
fn a_second_rescue_with_overwrite_leaves_the_rows_of_a_keyless_table_single() {
    let (_cluster, scene) = scene("");
    for accident in
        ["DELETE FROM t", "DELETE FROM t WHERE ctid = '(0,1)'", "UPDATE t SET v = v + 10"]
    {
        for between in ["SELECT", "VACUUM FULL t"] {
            scene.set("CREATE TABLE t (v int); INSERT INTO t VALUES (1), (1), (2)");
            let xid = scene.db.transaction(accident);
            scene.rescue(&[xid], "fail");
            scene.db.exec(between);
            if let Err(error) = scene.db.try_rows(&scene.rescue_call(&[xid], "overwrite")) {
                assert_eq!(error.code, REFUSED, "{error:?}");
            }
            assert_eq!(scene.rows(), "(1) (1) (2)", "{accident}; {between}");
        }
    }
}

#[test]
fn history_has_a_truncate_in_its_place_among_the_writes() {
    let (_cluster, scene) = scene("");
    for (transaction, expected) in [
        ("TRUNCATE t; INSERT INTO t VALUES (4)", "truncate insert"),
        (
            "DELETE FROM t WHERE id = 1; TRUNCATE t; INSERT INTO t VALUES (4)",
            "delete truncate insert",
        ),
        (
            "TRUNCATE t; INSERT INTO t VALUES (4); TRUNCATE t; INSERT INTO t VALUES (5)",
            "truncate insert truncate insert",
        ),
        (
            "SAVEPOINT s; TRUNCATE t; ROLLBACK TO s; INSERT INTO t VALUES (4); TRUNCATE t",
            "insert truncate",
        ),
    ] {
        set_prices(&scene, "PRIMARY KEY");
        scene.db.transaction(transaction);
        let ops =
            scene.db.column(&format!("SELECT op FROM walgate.history('{}', NULL::t)", scene.slot));
        assert_eq!(ops.join(" "), expected, "{transaction}");
    }
}

#[test]
fn since_18_a_virtual_column_has_its_value_in_the_past() {
    let (_cluster, scene) = scene(
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) VIRTUAL);
         INSERT INTO t VALUES (1, 5), (2, 6), (3, 7)",
    );
    let past = scene.past();
    scene.db.exec("UPDATE t SET n = 9 WHERE id = 1; DELETE FROM t WHERE id = 2");
    scene.assert_shows(&past, "as_of");
    let changes =
        format!("SELECT concat(old, new) FROM walgate.history('{}', NULL::t)", scene.slot);
    assert_eq!(scene.db.column(&changes), ["(1,5,10)(1,9,18)", "(2,6,12)"]);
}

#[test]
fn history_refuses_a_dropped_partition_whose_column_has_been_altered_since() {
    let (_cluster, scene) = scene("");
    for migration in [
        "ALTER TABLE p DROP c; ALTER TYPE pair ALTER ATTRIBUTE a TYPE text; ALTER TABLE p ADD c pair",
        "ALTER TABLE p ALTER n TYPE int USING n * 10",
    ] {
        scene.set(
            "CREATE TYPE pair AS (a int); CREATE TABLE p (id int, n int, c pair) PARTITION BY LIST (id);
             CREATE TABLE p1 PARTITION OF p DEFAULT",
        );
        scene.db.exec("INSERT INTO p VALUES (1, 1, ROW(2000000000))");
        scene.db.exec("DROP TABLE p1");
        let call = format!("SELECT new::text FROM walgate.history('{}', NULL::p)", scene.slot);
        assert_eq!(scene.db.value(&call), "(1,1,\"(2000000000)\")");
        scene.db.exec(migration);
        assert_eq!(scene.db.error(&call).code, "55000", "{migration}");
    }
}

#[test]
fn history_refuses_a_time_in_which_the_table_was_unlogged() {
    let (_cluster, scene) = scene("CREATE TABLE t (id int)");
    scene.db.exec("ALTER TABLE t SET UNLOGGED; INSERT INTO t VALUES (1); ALTER TABLE t SET LOGGED");
    let call = format!("SELECT walgate.history('{}', NULL::t)", scene.slot);
    assert!(scene.db.error(&call).detail.contains("logged or unlogged"));
}

#[test]
fn a_script_gives_a_restored_row_what_a_new_column_gave_the_others() {
    let (_cluster, scene) =
        scene("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    let script = scene.script(scene.db.transaction("DELETE FROM t WHERE id = 1"));
    scene.db.exec("ALTER TABLE t ADD a int DEFAULT 5, ADD b int");
    scene.db.exec("ALTER TABLE t ALTER a SET DEFAULT 7, ALTER b SET DEFAULT 8");
    scene.database.psql(script);
    assert_eq!(scene.rows(), "(1,5,) (2,5,)");
}

#[test]
fn skip_passes_over_a_table_that_was_converted_and_then_dropped() {
    let (_cluster, scene) = scene(
        "CREATE TABLE t (id int); CREATE TABLE gone (id int);
         INSERT INTO t VALUES (1); INSERT INTO gone VALUES (2000000000)",
    );
    let xid = scene.db.transaction("DELETE FROM t; DELETE FROM gone");
    scene.db.exec("ALTER TABLE gone ALTER id TYPE text");
    scene.db.exec("DROP TABLE gone");
    assert_eq!(scene.rescue(&[xid], "skip"), ["t|1|0|0|0"]);
}
