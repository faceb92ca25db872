//! A rescue beside writers that go on.

use std::sync::atomic::{AtomicBool, Ordering};

use walgate_tests::Database;

use super::scene;

/// Runs `f` while a session repeats `sql`. Returns how often that ran, and fails if it ever did.
pub fn beside(database: &Database, sql: &str, f: impl FnOnce()) -> u32 {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (is_done, writer) = (AtomicBool::new(false), database.connect());
    std::thread::scope(|threads| {
        let runs = threads.spawn(|| {
            (0..).take_while(|_| !is_done.load(Ordering::Relaxed)).map(|_| writer.exec(sql)).count()
        });
        let stop = Stop(&is_done);
        f();
        drop(stop);
        runs.join().unwrap() as u32
    })
}

#[test]
fn writes_to_a_table_with_no_key_are_kept_while_it_is_rescued() {
    let (cluster, scene) = scene(
        "CREATE TABLE t (id int, price int, hits int); INSERT INTO t SELECT n, n, 0 FROM generate_series(1, 300) n",
    );
    let xid = scene.db.transaction("UPDATE t SET price = 0");
    let write = "UPDATE t SET hits = hits + 1 WHERE id = (SELECT 1 + floor(random() * 300)); SELECT pg_sleep(0.002)";
    let hits = beside(&cluster, write, || {
        scene.db.wait_until("SELECT sum(hits) > 0 FROM t");
        assert_eq!(scene.rescue(&[xid], "fail"), ["t|0|300|0|0"]);
    });
    assert_eq!(scene.db.value("SELECT sum(hits) FROM t WHERE price = id"), hits.to_string());
}

#[test]
fn it_gives_way_to_a_writer_that_takes_the_tables_in_another_order() {
    let (cluster, scene) = scene(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY); INSERT INTO a VALUES (1); INSERT INTO b VALUES (1)",
    );
    let (xid, writer) = (scene.db.transaction("DELETE FROM a; DELETE FROM b"), cluster.connect());
    scene.db.exec("SET deadlock_timeout = '2s'");
    writer.exec("SET deadlock_timeout = '1min'; BEGIN; INSERT INTO b VALUES (2)");
    std::thread::scope(|threads| {
        let rescue = threads.spawn(|| scene.rescue(&[xid], "fail"));
        writer.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
        writer.exec("INSERT INTO a VALUES (2); COMMIT");
        assert_eq!(rescue.join().unwrap().len(), 2);
    });
    assert_eq!(scene.rows(), "(1) (2) (1) (2)");
}

#[test]
fn a_row_that_has_taken_over_a_key_is_not_taken_for_the_first() {
    let (_cluster, scene) = scene("");
    let accident = || {
        scene.set("CREATE TABLE seat (id int PRIMARY KEY, who text, paid bool); INSERT INTO seat VALUES (1, 'a', true)");
        (
            scene.db.transaction("UPDATE seat SET paid = false"),
            scene.db.transaction("DELETE FROM seat"),
        )
    };
    let (update, _) = accident();
    scene.db.exec("INSERT INTO seat VALUES (1, 'b', false)");
    assert!(
        scene.rescue_error(&[update], "fail").detail.contains("is not the one that had this key")
    );
    assert_eq!(scene.rescue(&[update], "skip"), ["seat|0|0|0|1"]);
    scene.rescue(&[update], "overwrite");
    assert_eq!(scene.rows(), "(1,a,t)");

    let (update, delete) = accident();
    [delete, update].into_iter().for_each(|xid| drop(scene.rescue(&[xid], "fail")));
    assert_eq!(scene.rows(), "(1,a,t)");
}

#[test]
fn a_conflict_in_a_table_with_no_key_names_its_row() {
    let (_cluster, scene) =
        scene("CREATE TABLE t (name text, n int); INSERT INTO t VALUES ('first', 1)");
    let xid = scene.db.transaction("UPDATE t SET n = 0");
    scene.db.exec("DELETE FROM t");
    assert!(scene.rescue_error(&[xid], "fail").detail.contains("(first,0)"));
}
