//! A backfill converges while the table is written to.

use std::sync::atomic::{AtomicBool, Ordering};

use walgate_tests::{Session, seeded};

use super::{Copy, start};

const LARGE: &str =
    "(SELECT string_agg(md5(n::text || piece), '') FROM generate_series(1, 100) piece)";
const CALL: &str = "CALL walgate.backfill('s', 't')";

fn table(rows: u32) -> String {
    format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text);
         INSERT INTO t SELECT n, 0, CASE WHEN n % 40 = 1 THEN {LARGE} END FROM generate_series(1, {rows}) n"
    )
}

type Writer<'a> = dyn Fn(&Session, &mut walgate_tests::Rng) + Sync + 'a;

/// Runs a backfill while each of `writers` is called over and over, with a session of its own.
fn check(rows: u32, writers: &[&Writer]) {
    let (cluster, db) = start(&[], &table(rows), &[]);
    let is_done = AtomicBool::new(false);
    let mut copy = Copy::default();
    copy.rows.insert(-1, (serde_json::json!({"id": -1}), true));
    std::thread::scope(|threads| {
        for (seed, write) in (0..).zip(writers) {
            let (session, mut rng, is_done) = (cluster.connect(), seeded(seed), &is_done);
            threads.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    write(&session, &mut rng);
                }
            });
        }
        db.exec(&format!("SET statement_timeout = {}", walgate_tests::patience().as_millis()));
        let outcome = db.try_rows(CALL);
        is_done.store(true, Ordering::Relaxed);
        outcome.unwrap();
    });
    copy.apply(db.get("s", &[]));
    assert_eq!(copy.ends, 1);
    copy.assert_equals(&db, "t");
}

#[test]
fn it_converges_under_key_changes_unchanged_toast_rollbacks_and_vacuum() {
    let write = |db: &Session, rng: &mut walgate_tests::Rng| {
        let (id, other) = (rng.u32(..500) * 40 + 1, rng.u32(1..20_000));
        let sql = match rng.u8(..12) {
            0..4 => format!("UPDATE t SET id = -id - 10 WHERE id BETWEEN {id} AND {id} + 200"),
            4..7 => format!("UPDATE t SET n = n + 1 WHERE id IN ({id}, -{id} - 10, {other})"),
            7 => format!("DELETE FROM t WHERE id BETWEEN {other} AND {other} + 60"),
            8 => format!(
                "INSERT INTO t SELECT n, 0, {LARGE} FROM (VALUES ({other})) v(n) ON CONFLICT DO NOTHING"
            ),
            9 => format!(
                "BEGIN; UPDATE t SET n = 7 WHERE id BETWEEN {id} AND {id} + 99; SELECT pg_sleep(0.01); ROLLBACK"
            ),
            10 => {
                format!("BEGIN; UPDATE t SET n = 8 WHERE id = {id}; SELECT pg_sleep(0.01); COMMIT")
            }
            _ => "VACUUM t".into(),
        };
        // Two writers can meet on a key, or deadlock.
        if db.try_rows(&sql).is_err() {
            db.exec("ROLLBACK");
        }
    };
    check(20_000, &[&write, &write]);
}

#[test]
fn it_gets_a_toasted_row_that_is_never_left_alone() {
    let write = |db: &Session, _: &mut walgate_tests::Rng| {
        db.exec("UPDATE t SET n = n + 1 WHERE id = 1; SELECT pg_sleep(0.003)")
    };
    check(2000, &[&write, &write, &write]);
}

#[test]
fn a_commit_that_waits_for_a_synchronous_standby_is_not_overtaken() {
    let (cluster, db) = start(&[], &table(100), &[]);
    cluster.set("synchronous_standby_names", "absent");
    let (writer, caller) = (cluster.connect(), cluster.connect());
    let pid = writer.pid();
    std::thread::scope(|threads| {
        // The checkpointer is the one to tell commits that they must wait.
        db.exec("CHECKPOINT");
        threads.spawn(|| writer.exec("UPDATE t SET n = 1 WHERE id < 3; DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (0)"));
        db.wait_until(&format!(
            "SELECT wait_event = 'SyncRep' FROM pg_stat_activity WHERE pid = {pid}"
        ));
        threads.spawn(|| caller.exec(CALL));
        db.wait_until(
            "SELECT count(*) = 97 FROM walgate.peek_changes('s') WHERE data LIKE '%\"read\"%'",
        );
        db.exec(&format!("SELECT pg_cancel_backend({pid})"));
    });
    let mut copy = Copy::default();
    copy.apply(db.get("s", &[]));
    assert_eq!(copy.ends, 1);
    copy.assert_equals(&db, "t");
}

#[test]
fn it_converges_across_a_truncate() {
    let (cluster, db) = start(&[], &table(100), &[]);
    let (writer, caller) = (cluster.connect(), cluster.connect());
    writer.exec("BEGIN; DELETE FROM t WHERE id = 1");
    std::thread::scope(|threads| {
        threads.spawn(|| caller.exec(CALL));
        db.wait_until(
            "SELECT count(*) = 99 FROM walgate.peek_changes('s') WHERE data LIKE '%\"read\"%'",
        );
        writer.exec("TRUNCATE t; INSERT INTO t VALUES (5, 5); COMMIT");
    });
    let mut copy = Copy::default();
    copy.apply(db.get("s", &[]));
    assert_eq!(copy.ends, 1);
    copy.assert_equals(&db, "t");
}
