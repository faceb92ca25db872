//! `TRUNCATE` is undone from the table's kept file, as a `DELETE` of its rows would be.

use super::{large, protected_scene, scene};
use crate::undo::Scene;

pub const SHOP: &str = "
    CREATE TABLE customers (id serial PRIMARY KEY, email text UNIQUE);
    CREATE TABLE orders (id int GENERATED ALWAYS AS IDENTITY (INCREMENT -1) PRIMARY KEY, customer int REFERENCES customers);
    CREATE TABLE lines (order_id int REFERENCES orders, item text);
    CREATE TABLE never_used (customer int REFERENCES customers);
    INSERT INTO customers (email) VALUES ('ann'), ('bob'), ('cy');
    INSERT INTO orders (customer) VALUES (1), (2), (3);
    INSERT INTO lines VALUES (-1, 'tea'), (-1, 'tea'), (-2, 'jam'), (-3, 'rye')";

impl Scene {
    pub(super) fn dumped(&self) -> Vec<String> {
        let dump = self.database.client("pg_dump").args(["-n", "public"]).output().unwrap();
        assert!(dump.status.success(), "{dump:?}");
        let text = String::from_utf8(dump.stdout).unwrap();
        // Those lines have a random key, and rows come in any order.
        let mut lines =
            Vec::from_iter(text.lines().filter(|it| !it.contains("restrict ")).map(String::from));
        lines.sort();
        lines
    }
}

#[test]
fn a_cascade_comes_back_with_its_sequences_once_and_that_can_be_undone() {
    let (_cluster, scene) = protected_scene(SHOP);
    let before = scene.dumped();
    let xid = scene.db.transaction("TRUNCATE customers RESTART IDENTITY CASCADE");
    let (emptied, call) = (scene.dumped(), format!("SELECT walgate.rescue({xid})"));
    scene.db.exec(&format!("BEGIN; {call}; ROLLBACK"));
    assert_eq!(scene.dumped(), emptied);
    let rescue = scene.db.transaction(&call);
    assert_eq!(scene.dumped(), before);

    assert!(scene.rescue_error(&[xid], "fail").detail.contains("exists again"));
    assert_eq!(
        scene.rescue(&[xid], "skip"),
        ["customers|0|0|0|3", "orders|0|0|0|3", "lines|0|0|0|4"]
    );
    assert_eq!(scene.dumped(), before);
    scene.rescue(&[rescue], "fail");
    assert_eq!(scene.rows(), "");
    assert_eq!(scene.warnings().iter().filter(|it| !it.message.contains("in conflict")).count(), 0);
}

#[test]
fn a_sequence_keeps_the_further_of_its_two_states_even_if_no_row_comes_back() {
    let (_cluster, scene) = protected_scene("");
    for (later, next) in [(2, "6"), (9, "10")] {
        scene.set("CREATE TABLE t (id serial); SELECT setval('t_id_seq', 5)");
        let xid = scene.db.transaction("TRUNCATE t RESTART IDENTITY");
        scene.db.exec(&format!("SELECT nextval('t_id_seq') FROM generate_series(1, {later})"));
        assert!(scene.rescue(&[xid], "fail").is_empty());
        assert_eq!(scene.db.value("SELECT nextval('t_id_seq')"), next);
    }
}

/// Each case is a list of transactions, of which those that start with `!` are undone. The oracle is a
/// table that has had only the others.
#[test]
fn only_the_writes_of_other_transactions_are_left() {
    let (_cluster, scene) = protected_scene("");
    let big = large("random()");
    let cases: &[&[&str]] = &[
        &["DELETE FROM @ WHERE id = 1; UPDATE @ SET a = 0 WHERE id = 2", "!TRUNCATE @", "INSERT INTO @ VALUES (50, 1)"],
        &["BEGIN; INSERT INTO @ VALUES (60, 1); DELETE FROM @ WHERE id < 3; ROLLBACK", "!TRUNCATE @"],
        &["BEGIN; SELECT FROM @ FOR KEY SHARE; SAVEPOINT s; UPDATE @ SET a = 0 WHERE id < 3; SAVEPOINT r;
           UPDATE @ SET a = 1; ROLLBACK TO r; COMMIT", "!TRUNCATE @"],
        &["VACUUM FREEZE @", "!TRUNCATE @"],
        &[&format!("!UPDATE @ SET a = 0 WHERE id < 3; UPDATE @ SET v = {big} WHERE id = 3; DELETE FROM @ WHERE id = 4;
           INSERT INTO @ VALUES (20, 0); TRUNCATE @; INSERT INTO @ VALUES (1, 7, {big})")],
        &["!TRUNCATE @; INSERT INTO @ VALUES (1, 7); TRUNCATE @; INSERT INTO @ VALUES (2, 7); SAVEPOINT s;
           TRUNCATE @; INSERT INTO @ VALUES (3, 7); SAVEPOINT r; TRUNCATE @; ROLLBACK TO r"],
        &["!TRUNCATE @", "INSERT INTO @ VALUES (50, 1), (51, 1)", "UPDATE @ SET a = 2 WHERE id = 50", "!TRUNCATE @", "INSERT INTO @ VALUES (52, 1)"],
        &["!UPDATE @ SET a = 0 WHERE id < 4", "UPDATE @ SET v = 'later' WHERE id IN (1, 5)", "!TRUNCATE @"],
        &["!UPDATE @ SET a = 0 WHERE id < 4", "VACUUM FULL @", "UPDATE @ SET v = 'later' WHERE id IN (1, 5)", "!TRUNCATE @"],
        &["ALTER TABLE @ ADD b int DEFAULT 3", "!TRUNCATE @", "ALTER TABLE @ ADD c int DEFAULT 4", "ALTER TABLE @ DROP a", "VACUUM FULL @"],
    ];
    let rows = |table: &str| {
        scene.db.column(&format!("SELECT md5(r::text) || id FROM {table} r ORDER BY id"))
    };
    for shape in [
        "PRIMARY KEY, a int, v text)",
        ", a int, v text)",
        ", a int, v text) PARTITION BY HASH (id)",
    ] {
        for case in cases {
            let partitions = [0, 1].map(|it| {
                format!(
                    "CREATE TABLE t{it} PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER {it});"
                )
            });
            let partitions =
                if shape.contains("HASH") { partitions.concat() } else { String::new() };
            scene.set(&format!(
                "CREATE TABLE t (id int {shape}; {partitions}
                 INSERT INTO t SELECT n, n, {} FROM generate_series(1, 6) n; CREATE TABLE oracle AS TABLE t",
                large("n")
            ));
            let mut xids = vec![];
            for step in *case {
                match step.strip_prefix('!') {
                    Some(accident) => xids.push(scene.db.transaction(&accident.replace('@', "t"))),
                    None => ["t", "oracle"]
                        .into_iter()
                        .for_each(|it| scene.db.exec(&step.replace('@', it))),
                }
            }
            scene.rescue(&xids, "fail");
            assert_eq!(rows("t"), rows("oracle"), "{shape} {case:?}");
        }
    }
}

#[test]
fn a_toasted_value_that_an_update_left_alone_is_found_in_the_kept_file() {
    let (_cluster, scene) = protected_scene(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, a int, v text); INSERT INTO t VALUES (1, 1, {})",
        large("1")
    ));
    let before = scene.rows();
    let xid = scene.db.transaction("UPDATE t SET a = 0");
    scene.db.exec("TRUNCATE t");
    scene.rescue(&[xid], "overwrite");
    assert_eq!(scene.rows(), before);
}

#[test]
fn rows_whose_writers_are_forgotten_come_back_by_their_hint_bits_or_are_refused() {
    let (cluster, scene) =
        protected_scene("CREATE TABLE read (id int); CREATE TABLE unread (id int)");
    scene.db.exec("INSERT INTO read VALUES (1); INSERT INTO unread VALUES (1)");
    scene.db.exec("TABLE read");
    scene.forget();
    let [read, unread] =
        ["read", "unread"].map(|it| scene.db.transaction(&format!("TRUNCATE {it}")));
    scene.db.drop_slot(&scene.slot);
    // A checkpoint's oldest xid is what a restarted server takes as the commit log's start.
    scene.db.exec("ALTER DATABASE template0 ALLOW_CONNECTIONS true");
    assert!(
        cluster.client("vacuumdb").args(["--all", "--freeze", "-q"]).status().unwrap().success()
    );
    cluster.restart();
    let scene = Scene { db: scene.database.connect(), ..scene };
    assert!(scene.db.error(&format!("SELECT walgate.rescue({unread})")).detail.contains("status"));
    scene.db.exec(&format!("SELECT walgate.rescue({read})"));
    assert_eq!(scene.rows(), "(1)");
}

#[test]
fn it_needs_a_kept_file_a_superuser_and_no_script() {
    let (_cluster, unprotected) = scene(SHOP);
    let xid = unprotected.db.transaction("TRUNCATE lines");
    assert!(unprotected.rescue_error(&[xid], "skip").detail.contains("shared_preload_libraries"));

    let (_cluster, scene) =
        protected_scene(&format!("{SHOP}; CREATE UNLOGGED TABLE cache AS SELECT 1"));
    let xid = scene.db.transaction("TRUNCATE lines, cache");
    assert!(scene.db.error(&scene.call(xid)).detail.contains("no script form"));
    scene.db.exec("CREATE ROLE clerk REPLICATION; GRANT USAGE ON SCHEMA public TO clerk; GRANT ALL ON lines TO clerk; SET ROLE clerk");
    assert_eq!(scene.db.error(&scene.rescue_call(&[xid], "fail")).code, "42501");
    scene.db.exec("RESET ROLE");
    assert_eq!(scene.rescue(&[xid], "fail"), ["lines|4|0|0|0"]);
    assert!(scene.warnings()[0].message.contains("is unlogged"));

    let xid =
        scene.db.transaction("CLUSTER customers USING customers_pkey; TRUNCATE customers CASCADE");
    assert!(scene.rescue_error(&[xid], "fail").detail.contains("rewritten the table"));
}
