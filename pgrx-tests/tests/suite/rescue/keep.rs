//! A slot with `keep` retains what an undo needs, lets go of the rest, and takes nothing from a consumer.

use walgate_tests::{Cluster, Lsn, Session, wait_until};

use crate::undo::Scene;

const TABLE: &str =
    "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 9)";

fn keep(scene: &Scene, duration: &str) {
    scene.db.exec(&format!("SELECT walgate.configure('{}', 'keep', '{duration}')", scene.slot));
}

/// Starts another segment, and has the server remove those that nothing needs.
fn turn_over(db: &Session) {
    db.exec("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()");
    db.exec("CHECKPOINT");
}

fn restart_lsn(db: &Session, slot: &str) -> Lsn {
    db.value(&format!("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = '{slot}'"))
        .parse()
        .unwrap()
}

#[test]
fn it_protects_pages_that_were_changed_just_before_it_was_set() {
    let cluster = Cluster::start();
    cluster.exec(&format!("{TABLE}; CHECKPOINT; UPDATE t SET n = 1; SELECT pg_switch_wal()"));
    let mut scene = Scene::new(&cluster);
    keep(&scene, "1 hour");
    assert!(scene.warnings()[0].hint.contains("shared_preload_libraries"));
    let (before, xid) = (scene.contents(), scene.db.transaction("DELETE FROM t"));
    turn_over(&scene.db);
    cluster.restart();
    scene.db = cluster.connect();
    scene.db.exec("SELECT walgate.tend()");
    turn_over(&scene.db);
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.contents(), before);
}

#[test]
fn tending_lets_go_of_old_wal_but_not_of_what_a_long_transaction_needs() {
    let cluster = Cluster::start();
    cluster.exec(TABLE);
    let (scene, slow) = (Scene::new(&cluster), cluster.connect());
    keep(&scene, "1us");
    let (old, start) =
        (scene.db.transaction("UPDATE t SET n = 1"), restart_lsn(&scene.db, &scene.slot));
    let tend_until = |what: &str, lsn: Lsn| {
        wait_until(what, || {
            scene.db.exec("SELECT walgate.tend()");
            scene.db.confirmed_lsn(&scene.slot) >= lsn
        });
    };
    turn_over(&scene.db);
    let redo =
        || scene.db.value("SELECT redo_lsn FROM pg_control_checkpoint()").parse::<Lsn>().unwrap();
    let needed = redo();
    // This update logs the page's image, in an earlier segment than the accident.
    scene.db.exec("UPDATE t SET n = 2 WHERE id = 1; SELECT pg_switch_wal()");
    let before = scene.contents();
    let xid = slow.value("BEGIN; DELETE FROM t; SELECT pg_current_xact_id()::xid").parse().unwrap();
    turn_over(&scene.db);
    let checkpointed = scene.now();
    scene.db.wait_until(&format!("SELECT clock_timestamp() > timestamptz '{checkpointed}' + '1s'"));
    tend_until("the slot to reach the first checkpoint", needed);
    assert_eq!(scene.db.confirmed_lsn(&scene.slot), needed);
    turn_over(&scene.db);

    keep(&scene, "1 hour");
    slow.exec("COMMIT");
    assert!(scene.rescue_error(&[old], "skip").message.contains("not pending"));
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.contents(), before);

    keep(&scene, "1us");
    for _ in 0..2 {
        turn_over(&scene.db);
        tend_until("the slot to reach the last checkpoint", redo());
    }
    scene.db.exec("CHECKPOINT");
    let is_there = format!(
        "SELECT count(*) FROM pg_ls_waldir() WHERE name IN (pg_walfile_name('{start}'), pg_walfile_name('{needed}'))"
    );
    assert_eq!(scene.db.value(&is_there), "0");
}

#[test]
fn the_worker_tends_every_database_with_no_one_calling() {
    let cluster = Cluster::with(&[("shared_preload_libraries", "walgate")]);
    let scenes = [Scene::new(&cluster), Scene::new(&cluster.create_database("other"))];
    scenes[0].db.create_slot("unkept");
    let (unkept, start) = (restart_lsn(&scenes[0].db, "unkept"), scenes[0].db.flush_lsn());
    for scene in &scenes {
        keep(scene, "1s");
        assert_eq!(scene.warnings(), []);
    }
    scenes[1].db.exec("DROP EXTENSION walgate");
    for _ in 0..2 {
        turn_over(&scenes[0].db);
    }
    for scene in &scenes {
        wait_until("the worker", || restart_lsn(&scene.db, &scene.slot) > start);
    }
    assert_eq!(restart_lsn(&scenes[0].db, "unkept"), unkept);
    cluster.restart();
    cluster.connect().wait_until(
        "SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = 'walgate launcher'",
    );
    assert!(
        !cluster.log().contains("WARNING") && !cluster.log().contains("ERROR"),
        "{}",
        cluster.log()
    );
}

#[test]
fn a_slot_is_either_kept_or_consumed() {
    let cluster = Cluster::start();
    cluster.exec(TABLE);
    let scene = Scene::new(&cluster);
    let reader = cluster.stream("postgres_slot", &[]);
    assert_eq!(
        scene.db.error("SELECT walgate.configure('postgres_slot', 'keep', '1h')").code,
        "55006"
    );
    drop(reader);
    scene.db.wait_for_free_slot("postgres_slot");
    assert_eq!(scene.db.get_error("postgres_slot", &["keep=1h"]).code, "22023");
    assert_eq!(
        scene.db.error("SELECT walgate.configure('postgres_slot', 'keep', '1h30')").code,
        "22023"
    );

    scene.db.exec("DELETE FROM t WHERE id = 1");
    scene.db.exec("SELECT walgate.configure('postgres_slot', ' KEEP ', ' 1 Day ')");
    assert!(scene.db.notices().iter().any(|notice| notice.message.ends_with("is read as 1 day")));
    let errors = [
        scene.db.get_error("postgres_slot", &[]),
        scene.db.error("SELECT walgate.get_changes('postgres_slot')"),
        cluster.replication().start("postgres_slot", Lsn(0), &[]).unwrap_err(),
    ];
    assert!(
        errors.iter().all(|error| error.code == "55000" && error.message.contains("keep")),
        "{errors:?}"
    );
    scene.db.wait_for_free_slot("postgres_slot");
    assert_eq!(scene.db.value("SELECT count(*) FROM walgate.peek_changes('postgres_slot')"), "3");
    scene.db.exec("SELECT walgate.reset('postgres_slot', 'keep')");
    assert_eq!(scene.db.get("postgres_slot", &[]).len(), 3);
}

#[test]
fn a_slot_that_cannot_be_tended_does_not_stop_the_others() {
    let cluster = Cluster::start();
    let scene = Scene::new(&cluster);
    scene.db.create_slot("damaged");
    keep(&scene, "1us");
    std::fs::write(cluster.data_dir().join("pg_replslot/damaged/walgate.state"), "?").unwrap();
    turn_over(&scene.db);
    let start = scene.db.confirmed_lsn("postgres_slot");
    wait_until("the other slot to move", || {
        scene.db.exec("SELECT walgate.tend()");
        scene.db.confirmed_lsn("postgres_slot") > start
    });
    assert!(
        scene.warnings().iter().any(|it| it.message.contains("could not tend slot \"damaged\""))
    );
}
