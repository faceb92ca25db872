//! The script fails, and changes nothing, when the data has moved on.

use std::collections::BTreeSet;

use walgate_tests::major;

use super::{Scene, scene};

const MOVED_ON: &str = "is not as the transaction left it";

impl Scene {
    /// The script fails after `later`, whether it was made before that or after. It runs once
    /// `later` has been undone.
    #[track_caller]
    fn conflicts(&self, accident: &str, later: &str, error: &str) {
        let before = self.contents();
        let xid = self.db.transaction(accident);
        let script = self.script(xid);
        let later = self.db.transaction(later);
        for script in BTreeSet::from([&script, &self.script(xid)]) {
            let errors = self.failure(script);
            assert!(errors.contains(error), "{errors}");
        }
        self.database.psql(self.script(later));
        self.database.psql(script);
        assert_eq!(self.contents(), before);
    }
}

#[test]
fn a_row_that_has_changed_since_stops_the_script() {
    let (_cluster, scene) = scene();
    scene.set(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, u int UNIQUE);
         CREATE TABLE bag (n numeric); INSERT INTO bag VALUES (1), (1), (1);
         INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)",
    );
    scene.conflicts(
        "UPDATE t SET n = 5.0",
        "UPDATE t SET n = 5.00 WHERE id = 2",
        "key (2) has another value",
    );
    scene.conflicts("INSERT INTO t VALUES (3)", "DELETE FROM t WHERE id = 3", MOVED_ON);
    scene.conflicts(
        "DELETE FROM bag; DELETE FROM t",
        "INSERT INTO t VALUES (2)",
        "key (2) exists again",
    );
    scene.conflicts("UPDATE t SET u = -u", "INSERT INTO t VALUES (3, 3, 1)", "duplicate key");
    scene.conflicts(
        "INSERT INTO bag VALUES (2)",
        "DELETE FROM bag WHERE n = 2",
        "Row (2) is no longer there",
    );
    scene.conflicts("UPDATE bag SET n = 2", "UPDATE bag SET n = 3", MOVED_ON);
    scene.conflicts("DELETE FROM bag", "INSERT INTO bag VALUES (1)", MOVED_ON);

    // Other rows may change, and survive.
    let xid = scene.db.transaction("DELETE FROM bag; UPDATE t SET n = 0 WHERE id = 1");
    scene.db.exec("INSERT INTO bag VALUES (1.0); UPDATE t SET n = 7 WHERE id = 2");
    scene.database.psql(scene.script(xid));
    assert_eq!(
        scene.contents().concat(),
        ["t", "(1,1,1)", "(2,7,2)", "bag", "(1)", "(1)", "(1)", "(1.0)"]
    );

    let script = scene.script(scene.db.transaction("DELETE FROM t"));
    scene.db.exec("ALTER TABLE t DROP CONSTRAINT t_pkey");
    assert!(scene.failure(&script).contains("public.t has been altered"));
    scene.db.exec("ALTER TABLE t ADD PRIMARY KEY (id), ALTER n TYPE numeric(5, 1)");
    assert!(scene.failure(&script).contains("public.t has been altered"));
}

#[test]
fn foreign_keys_and_deferrable_constraints_still_hold() {
    let (_cluster, scene) = scene();
    for (parent, child) in [("", ""), ("PARTITION BY LIST (id)", "PARTITION BY LIST (parent)")] {
        let partitions =
            "CREATE TABLE p PARTITION OF parent DEFAULT; CREATE TABLE c PARTITION OF child DEFAULT";
        scene.set(&format!(
            "CREATE TABLE parent (id int PRIMARY KEY) {parent};
             CREATE TABLE child (parent int REFERENCES parent ON DELETE CASCADE) {child};
             {}; INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1)",
            if parent.is_empty() { "" } else { partitions }
        ));
        let orphan = |key| format!("Key (parent)=({key}) has no row in table public.parent");
        scene.conflicts(
            "INSERT INTO parent VALUES (3)",
            "INSERT INTO child VALUES (3)",
            &orphan(3),
        );
        scene.db.exec("CREATE INDEX ON child (parent)");
        scene.conflicts(
            "UPDATE parent SET id = 4 WHERE id = 2",
            "INSERT INTO child VALUES (4)",
            &orphan(4),
        );
        scene.conflicts(
            "UPDATE child SET parent = 2",
            "DELETE FROM parent WHERE id = 1",
            &orphan(1),
        );
    }

    scene.set(
        "CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (parent int);
         INSERT INTO child VALUES (1); ALTER TABLE child ADD FOREIGN KEY (parent) REFERENCES parent NOT VALID",
    );
    scene.undoes("DELETE FROM child");

    scene.set(
        "CREATE TABLE t (u int UNIQUE DEFERRABLE INITIALLY DEFERRED, a int, b int,
                         EXCLUDE USING gist (int4range(a, b) WITH &&) WHERE (a > 0) DEFERRABLE);
         INSERT INTO t VALUES (1, 1, 5), (NULL, 0, 9), (NULL, 0, 9)",
    );
    scene.conflicts("DELETE FROM t", "INSERT INTO t VALUES (1, 7, 8)", "constraint t_u_key");
    scene.conflicts(
        "DELETE FROM t",
        "INSERT INTO t VALUES (2, 4, 8)",
        "constraint t_int4range_excl",
    );

    if major() >= 15 {
        scene.set(
            "CREATE TABLE t (u int UNIQUE NULLS NOT DISTINCT DEFERRABLE, v int); INSERT INTO t VALUES (NULL, 1)",
        );
        scene.conflicts("DELETE FROM t", "INSERT INTO t VALUES (NULL, 2)", "constraint t_u_key");
    }
    if major() >= 18 {
        scene.set(
            "CREATE TABLE parent (id int4range, valid int4range, PRIMARY KEY (id, valid WITHOUT OVERLAPS));
             CREATE TABLE child (id int4range, valid int4range,
                                 FOREIGN KEY (id, PERIOD valid) REFERENCES parent (id, PERIOD valid));
             CREATE TABLE loose (id int UNIQUE, boss int REFERENCES loose (id) NOT ENFORCED);
             INSERT INTO parent VALUES ('[1,2)', '[1,5)'), ('[1,2)', '[5,9)');
             INSERT INTO child VALUES ('[1,2)', '[2,8)')",
        );
        scene.conflicts(
            "DELETE FROM child",
            "DELETE FROM parent WHERE valid = '[5,9)'",
            "foreign key",
        );
        let xid = scene.db.transaction("INSERT INTO loose VALUES (1, NULL)");
        scene.db.exec("INSERT INTO loose VALUES (2, 1)");
        scene.database.psql(scene.script(xid));
    }
}

#[test]
fn the_script_waits_for_a_writer_and_sees_what_it_committed() {
    let (_cluster, scene) = scene();
    scene.set("CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child (parent int REFERENCES parent)");
    let script = scene.script(scene.db.transaction("INSERT INTO parent VALUES (1)"));
    scene.db.exec("ALTER DATABASE postgres SET default_transaction_isolation = 'repeatable read'");
    let writer = scene.database.connect();
    writer.exec("BEGIN; INSERT INTO child VALUES (1)");
    std::thread::scope(|threads| {
        let run = threads.spawn(|| scene.database.try_psql(&script));
        scene.db.wait_until("SELECT count(*) = 1 FROM pg_locks WHERE NOT granted");
        writer.exec("COMMIT");
        let errors = String::from_utf8(run.join().unwrap().stderr).unwrap();
        assert!(errors.contains("would violate foreign key"), "{errors}");
    });
    assert_eq!(scene.contents(), [["parent", "(1)"], ["child", "(1)"]]);
}
