//! A rescue fits in the lock table wherever its accident did.

use walgate_tests::Cluster;

const PARTITIONS: u32 = 5000;

#[test]
fn a_delete_from_thousands_of_partitions_is_rescued_under_the_default_lock_settings() {
    // The size of the lock table follows from these, so they are put back to the server's defaults.
    let cluster = Cluster::with(&[
        ("max_connections", "100"),
        ("max_prepared_transactions", "0"),
        ("max_wal_senders", "10"),
        ("max_worker_processes", "8"),
        ("shared_buffers", "128MB"),
    ]);
    cluster.psql(format!(
        "CREATE EXTENSION walgate;
         CREATE TABLE t (id int, v text) PARTITION BY LIST (id);
         DO $$BEGIN FOR i IN 1..{PARTITIONS} LOOP
             EXECUTE format('CREATE TABLE t_%s PARTITION OF t FOR VALUES IN (%1$s)', i);
             IF i % 100 = 0 THEN COMMIT; END IF;
         END LOOP; END$$;
         INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, {PARTITIONS}) n;
         SELECT pg_create_logical_replication_slot('s', 'walgate');
         CHECKPOINT"
    ));
    let db = cluster.connect();
    let content = "SELECT count(*), sum(hashtext(t::text)) FROM t";
    let before = db.rows(content);
    let xid = db.transaction("DELETE FROM t");
    let inserted = db.value(&format!("SELECT sum(inserted) FROM walgate.rescue('s', {xid})"));
    assert_eq!(inserted, PARTITIONS.to_string());
    assert_eq!(db.rows(content), before);
}
