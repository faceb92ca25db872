//! Where the WAL lacks an old row, nothing is restored and the error says why.

use walgate_tests::Cluster;

use super::{large, scene, scene_with};
use crate::undo::Scene;

const TABLES: &str =
    "CREATE TABLE fine (id int); CREATE TABLE t (id int PRIMARY KEY, n int, big text)";

#[test]
fn without_full_page_writes_only_replica_identity_full_has_the_old_rows() {
    let rows =
        format!("{TABLES}; INSERT INTO t SELECT n, n, {} FROM generate_series(1, 3) n", large("n"));
    let (_cluster, scene) = scene_with(&[("full_page_writes", "off")], &rows);
    scene.db.exec("ALTER TABLE t REPLICA IDENTITY FULL");
    scene.undoes("UPDATE t SET n = 0; DELETE FROM t WHERE id = 1; UPDATE t SET big = big || 'x' WHERE id = 2");
    scene.db.exec("ALTER TABLE t REPLICA IDENTITY DEFAULT");
    scene.db.exec("SELECT pg_switch_wal(); CHECKPOINT; INSERT INTO fine VALUES (0)");
    scene.forget();

    let (moment, xid) = (
        scene.now(),
        scene.db.transaction("INSERT INTO fine VALUES (1); DELETE FROM t WHERE id = 3"),
    );
    let refusal = scene.rescue_error(&[xid], "skip");
    assert!(refusal.message.contains("an old row of table \"public.t\""), "{refusal:?}");
    assert!(
        refusal.detail.contains("ctid (0,") && refusal.detail.contains("full_page_writes"),
        "{refusal:?}"
    );
    assert_eq!(
        scene.db.error(&format!("SELECT * FROM {}", scene.as_of("t", &moment))).detail,
        refusal.detail
    );
}

#[test]
fn an_ordinary_slot_can_undo_while_the_wal_before_it_is_there() {
    let cluster = Cluster::with(&[("wal_recycle", "off")]);
    let db = cluster.connect();
    db.exec(&format!("{TABLES}; INSERT INTO t VALUES (1), (2); CHECKPOINT"));
    db.exec("INSERT INTO t VALUES (3); SELECT pg_switch_wal()");
    let scene = Scene::new(&cluster);
    let [first, second] =
        [1, 2].map(|id| db.transaction(&format!("DELETE FROM t WHERE id = {id}")));
    assert_eq!(scene.rescue(&[first], "fail"), ["t|1|0|0|0"]);
    db.exec("CHECKPOINT");
    let refusal = scene.rescue_error(&[second], "fail");
    assert!(refusal.detail.contains("no longer has that WAL"), "{refusal:?}");
}

#[test]
fn a_reused_place_and_a_row_from_before_the_slot_are_found() {
    let (_cluster, scene) =
        scene(&format!("{TABLES}; INSERT INTO t SELECT n, n FROM generate_series(1, 500) n"));
    scene.database.psql("DELETE FROM t WHERE id % 2 = 0; VACUUM t; INSERT INTO t SELECT -n, n FROM generate_series(1, 200) n");
    scene.db.exec("BEGIN; INSERT INTO t SELECT generate_series(1000, 1100); ROLLBACK");
    scene.db.exec("SELECT pg_replication_slot_advance('postgres_slot', pg_current_wal_lsn())");
    let (before, xid) = (scene.contents(), scene.db.transaction("DELETE FROM t"));
    scene.database.psql("VACUUM t; CHECKPOINT");
    scene.rescue(&[xid], "fail");
    assert!(scene.contents() == before);
}

#[test]
fn speculative_inserts_that_race_leave_only_the_rows_that_won() {
    let (cluster, scene) = scene("CREATE TABLE t (id int PRIMARY KEY, n int)");
    let moment = scene.now();
    std::thread::scope(|threads| {
        for _ in 0..3 {
            threads.spawn(|| {
                cluster.exec(
                    "DO $$BEGIN FOR i IN 1..400 LOOP
                         INSERT INTO t VALUES (i, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1; COMMIT;
                     END LOOP; END$$",
                );
            });
        }
    });
    let ops = "SELECT op || count(*) FROM walgate.history('postgres_slot', NULL::t) GROUP BY op ORDER BY 1";
    assert_eq!(scene.db.column(ops), ["insert400", "update800"]);
    assert_eq!(scene.db.value(&format!("SELECT count(*) FROM {}", scene.as_of("t", &moment))), "0");
    scene.db.exec("SELECT walgate.rescue('postgres_slot', array_agg(xid)) FROM walgate.pending('postgres_slot')");
    assert_eq!(scene.rows(), "");
}

#[test]
fn since_16_a_standby_shows_the_past_and_writes_the_script() {
    let (primary, scene) = scene(&format!("{TABLES}; INSERT INTO t VALUES (1, 1)"));
    let standby = primary.standby();
    std::thread::scope(|scope| {
        let creation = scope.spawn(|| standby.connect().create_slot("s"));
        walgate_tests::wait_until("the slot", || {
            primary.exec("SELECT pg_log_standby_snapshot()");
            creation.is_finished()
        });
    });
    primary.exec("CHECKPOINT; UPDATE t SET n = 2");
    let (moment, xid) = (scene.now(), scene.db.transaction("DELETE FROM t"));
    standby.catch_up_with(&primary);
    assert_eq!(
        standby.value(&format!("SELECT n FROM walgate.as_of('s', NULL::t, '{moment}')")),
        "2"
    );
    primary.psql(standby.psql(format!("SELECT walgate.undo('s', {xid})")));
    assert_eq!(scene.rows(), "(1,2,)");
}
