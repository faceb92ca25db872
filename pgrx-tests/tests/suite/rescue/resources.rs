//! Looking into the past takes no spare slot, no logical decoding and few locks.

use super::{scene, scene_with};

#[test]
fn no_call_needs_a_spare_slot_or_starts_logical_decoding() {
    let settings = [
        ("max_replication_slots", "1"),
        ("session_preload_libraries", "walgate"),
        ("walgate.record_authors", "1"),
    ];
    let (cluster, scene) = scene_with(
        &settings,
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3)",
    );
    let slot = &scene.slot;
    let moment = scene.now();
    let accident = scene.db.transaction("DELETE FROM t WHERE id < 3");
    let other = scene.db.transaction("INSERT INTO t VALUES (4)");
    let log_start = cluster.log().len();
    for (query, expected) in [
        (format!("SELECT sum(deletes) FROM walgate.pending('{slot}')"), "2"),
        (
            format!("SELECT role FROM walgate.authors('{slot}') WHERE xid = '{accident}'"),
            "postgres",
        ),
        (format!("SELECT count(*) FROM walgate.history('{slot}', NULL::t)"), "3"),
        (format!("SELECT sum(id) FROM {}", scene.as_of("t", &moment)), "6"),
        (format!("SELECT count(*) > 0 FROM walgate.undo('{slot}', {accident})"), "t"),
        (format!("SELECT walgate.approve('{slot}', {accident})"), ""),
        (format!("SELECT walgate.skip('{slot}', {other})"), ""),
        (format!("SELECT inserted FROM walgate.rescue('{slot}', {accident})"), "2"),
    ] {
        assert_eq!(scene.db.value(&query), expected, "{query}");
        let log = cluster.log();
        assert!(!log[log_start..].contains("starting logical decoding"), "{query}");
    }
}

#[test]
fn a_rescue_holds_about_one_lock_for_each_partition() {
    const PARTITIONS: u32 = 100;
    // This is for the root, the transaction, and whatever the undo keeps for itself.
    const OTHER_LOCKS: u32 = 40;
    let (_cluster, scene) = scene("");
    for key in ["PRIMARY KEY", ""] {
        scene.set(&format!(
            "CREATE TABLE t (id int {key}, v text) PARTITION BY LIST (id);
             DO $$BEGIN FOR i IN 1..{PARTITIONS} LOOP
                 EXECUTE format('CREATE TABLE t_%s PARTITION OF t FOR VALUES IN (%1$s)', i);
             END LOOP; END$$;
             INSERT INTO t SELECT n, 'v' FROM generate_series(1, {PARTITIONS}) n"
        ));
        let xid = scene.db.transaction("DELETE FROM t");
        scene.db.exec("BEGIN");
        assert_eq!(scene.rescue(&[xid], "fail").len(), PARTITIONS as usize);
        // The lock table has one entry for an object, however many modes it is held in.
        let locks = scene.db.value(
            "SELECT count(DISTINCT concat_ws(' ', locktype, relation, classid, objid, transactionid))
             FROM pg_locks WHERE pid = pg_backend_pid()",
        );
        scene.db.exec("COMMIT");
        assert!(locks.parse::<u32>().unwrap() <= PARTITIONS + OTHER_LOCKS, "{key}: {locks} locks");
    }
}
