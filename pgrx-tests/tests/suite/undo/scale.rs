//! Large transactions and large tables.

use super::{Scene, scene};

impl Scene {
    /// Runs a script, and returns how many rows of the user's tables that read.
    fn rows_read_by(&self, script: &str) -> u64 {
        let output = self.database.psql(format!(
            "{} SELECT sum(seq_tup_read + coalesce(idx_tup_fetch, 0)) FROM pg_stat_xact_user_tables
             WHERE schemaname = 'public'; COMMIT",
            script.strip_suffix("COMMIT;").unwrap()
        ));
        output.lines().last().unwrap().parse().unwrap()
    }
}

#[test]
fn the_rows_read_follow_the_size_of_the_transaction_whatever_the_statistics() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE parent (id int PRIMARY KEY, v text);
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE);
         CREATE INDEX ON child (parent);
         INSERT INTO parent SELECT i, repeat('v', 400) FROM generate_series(1, 3000) i;
         INSERT INTO child SELECT id, id FROM parent; ANALYZE",
    );
    let small = scene.db.transaction(
        "DELETE FROM parent WHERE id <= 100; UPDATE parent SET v = '' WHERE id <= 200;
         INSERT INTO parent SELECT generate_series(-100, -1)",
    );
    let read = scene.rows_read_by(&scene.script(small));
    assert!((100..1500).contains(&read), "{read}");

    scene.db.exec(
        "CREATE TABLE same (parent int REFERENCES parent); CREATE INDEX same_parent ON same (parent);
         ALTER TABLE same REPLICA IDENTITY FULL;
         INSERT INTO same SELECT 1 FROM parent",
    );
    scene.forget();
    scene.db.exec("SET logical_decoding_work_mem = '64kB'; SELECT walgate.pause('postgres_slot')");
    let before = scene.contents();
    let large = scene.db.transaction(
        "UPDATE same SET parent = 2; DELETE FROM parent WHERE id <> 2;
         INSERT INTO parent SELECT generate_series(-1000, -1)",
    );
    // It answers nothing, however long the undo takes.
    let mut reader = scene.database.replication_with(&[("wal_sender_timeout", "0")]);
    reader.start("postgres_slot", walgate_tests::Lsn(0), &[]).unwrap();
    scene.db.wait_until(&format!("SELECT held_xid = '{large}' FROM walgate.slots"));
    scene.db.exec("DROP INDEX same_parent; ANALYZE");
    let read = scene.rows_read_by(&scene.script(large));
    assert!((1000..40_000).contains(&read), "{read}");
    assert!(scene.contents() == before);
    assert_eq!(scene.db.value("SELECT count(*) FROM pg_ls_tmpdir()"), "0");
    assert_eq!(scene.db.value("SELECT held_xid FROM walgate.slots"), large.to_string());
}
