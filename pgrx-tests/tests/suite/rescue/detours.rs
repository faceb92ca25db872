//! A rescue returns a rewritten table to its older file, and carries the later writes over.

use walgate_tests::seeded;

use super::{large, protected_scene};
use crate::undo::Scene;

const TO_CENTS: &str = "!ALTER TABLE @ ALTER price TYPE int USING price * 100";
const ROUNDS: &str = "!ALTER TABLE @ ALTER price TYPE int";

impl Scene {
    /// Makes `t` and `twin` alike, and runs each step as a transaction on both. One that starts with `!`
    /// is run on `t` alone, and is returned to be undone. One that starts with `+` is only run there.
    fn play(&self, key: &str, steps: &[&str]) -> Vec<u32> {
        let table = format!(
            "CREATE TABLE @ (id int {key}, price numeric(8,2), name varchar(20), note text DEFAULT 'none', big text);
             INSERT INTO @ SELECT n, n + 0.25, 'n' || n, 'old', CASE WHEN n < 4 THEN {} END FROM generate_series(1, 8) n;",
            large("n")
        );
        self.set(&["t", "twin"].map(|name| table.replace('@', name)).concat());
        let mut undone = vec![];
        for step in steps {
            let on = |table| step.trim_start_matches(['!', '+']).replace('@', table);
            if step.starts_with("VACUUM") {
                self.db.exec(&on("t"));
            } else if step.starts_with(['!', '+']) {
                undone
                    .extend(Some(self.db.transaction(&on("t"))).filter(|_| step.starts_with('!')));
            } else {
                self.db.transaction(&format!("{}; {}", on("t"), on("twin")));
            }
        }
        undone
    }

    fn short_rows(&self, table: &str) -> Vec<String> {
        self.db.column(&format!(
            "SELECT left(r::text, 40) || right(md5(r::text), 6) FROM {table} r ORDER BY 1"
        ))
    }

    #[track_caller]
    fn assert_twins(&self, case: &[&str]) {
        assert_eq!(self.short_rows("t"), self.short_rows("twin"), "{case:?}");
    }
}

#[test]
fn later_writes_are_carried_over_as_if_there_had_been_no_rewrite() {
    let (_cluster, scene) = protected_scene("");
    let insert_big = format!("INSERT INTO @ VALUES (30, 3, 'x', 'y', {})", large("30"));
    let writes = "UPDATE @ SET note = 'a' WHERE id IN (1, 5); DELETE FROM @ WHERE id IN (2, 6);
        UPDATE @ SET id = 20 WHERE id = 3; UPDATE @ SET id = 3, note = 'b' WHERE id = 7";
    let cases: &[&[&str]] = &[
        &[TO_CENTS, writes, "UPDATE @ SET note = note || '!' WHERE id < 21"],
        &[ROUNDS, &insert_big, "VACUUM FULL @", writes, "UPDATE @ SET price = 4 WHERE id = 30"],
        &[
            ROUNDS,
            "INSERT INTO @ VALUES (30, 1), (31, 1)",
            "DELETE FROM @ WHERE id IN (4, 31)",
            "INSERT INTO @ VALUES (4, 9)",
        ],
        &["!ALTER TABLE @ ALTER id TYPE bigint", writes, &insert_big],
        &[
            "!ALTER TABLE @ ALTER price TYPE int; UPDATE @ SET id = id + 100; DELETE FROM @ WHERE id = 108",
            "UPDATE @ SET note = 'a' WHERE name = 'n1'",
        ],
        &[ROUNDS, writes, &insert_big, "!TRUNCATE @", "INSERT INTO @ VALUES (40, 1)"],
        &[
            "!ALTER TABLE @ ALTER name TYPE varchar(10)",
            writes,
            "UPDATE @ SET name = 'renamed' WHERE id = 4",
            &insert_big,
            "!ALTER TABLE @ ALTER name TYPE varchar(8)",
            "UPDATE @ SET name = name || 's' WHERE id IN (4, 30)",
            "!DROP TABLE @",
        ],
    ];
    for case in cases {
        for key in ["PRIMARY KEY", ""] {
            scene.rescue(&scene.play(key, case), "fail");
            scene.assert_twins(case);
        }
    }
}

#[test]
fn a_dropped_column_keeps_its_old_value_and_a_new_row_gets_its_default() {
    let (_cluster, scene) = protected_scene("");
    let writes = "UPDATE @ SET name = 'a' WHERE id < 3; INSERT INTO @ (id, price) VALUES (30, 1)";
    let more = "UPDATE @ SET name = 'b' WHERE id IN (2, 3, 30); INSERT INTO @ (id) VALUES (31)";
    let cases: &[&[&str]] = &[
        &["!ALTER TABLE @ DROP note, ALTER price TYPE int", writes],
        &["!ALTER TABLE @ DROP note", writes, ROUNDS, more],
        &[
            ROUNDS,
            writes,
            "UPDATE @ SET note = 'new' WHERE id = 2",
            "!ALTER TABLE @ DROP note",
            more,
        ],
        &["!ALTER TABLE @ ADD n int DEFAULT 4, ADD m serial, ALTER price TYPE int", writes],
        &["!UPDATE @ SET id = id + 1 WHERE id = 8", ROUNDS, "DELETE FROM @ WHERE name = 'n8'"],
    ];
    for case in cases {
        scene.rescue(&scene.play("PRIMARY KEY", case), "fail");
        scene.assert_twins(case);
    }
}

#[test]
fn a_write_that_may_mix_units_or_be_lost_is_a_conflict() {
    let (_cluster, scene) = protected_scene("");
    let adds = "!ALTER TABLE @ ADD n int, ALTER price TYPE int";
    // Each has a later write, and what is left of it under skip and under overwrite.
    for (accident, write, [skipped, overwritten]) in [
        (
            TO_CENTS,
            "UPDATE @ SET price = 900, note = 'a' WHERE id = 1",
            [
                "UPDATE @ SET price = 900, note = 'a' WHERE id = 1",
                "UPDATE @ SET note = 'a' WHERE id = 1",
            ],
        ),
        (
            ROUNDS,
            "UPDATE @ SET price = 9 WHERE id = 1",
            ["UPDATE @ SET price = 9 WHERE id = 1", "SELECT"],
        ),
        (TO_CENTS, "INSERT INTO @ VALUES (30, 900)", ["INSERT INTO @ VALUES (30, 900)"; 2]),
        (
            "!ALTER TABLE @ ALTER price TYPE float8",
            "INSERT INTO @ VALUES (30, 1.004)",
            ["INSERT INTO @ VALUES (30, 1)"; 2],
        ),
        (
            "!ALTER TABLE @ ALTER price TYPE numeric(8,2) USING 9.5 - price",
            "INSERT INTO @ VALUES (30, 1)",
            ["INSERT INTO @ VALUES (30, 1)"; 2],
        ),
        (
            adds,
            "UPDATE @ SET n = 1, note = 'a' WHERE id = 1",
            ["UPDATE @ SET note = 'a' WHERE id = 1"; 2],
        ),
        (
            "!ALTER TABLE @ ALTER price TYPE int; UPDATE @ SET note = 'wrong'",
            "UPDATE @ SET note = 'a' WHERE id = 1",
            ["UPDATE @ SET note = 'a' WHERE id = 1", "SELECT"],
        ),
        (
            "!ALTER TABLE @ ALTER price TYPE int; INSERT INTO @ VALUES (30, 1)",
            "UPDATE @ SET note = 'a' WHERE id = 30",
            ["INSERT INTO @ VALUES (30, 1, NULL, 'a')", "SELECT"],
        ),
        (
            "!ALTER TABLE @ ALTER price TYPE int; DELETE FROM @ WHERE id = 5",
            "INSERT INTO @ VALUES (5, 1)",
            ["DELETE FROM @ WHERE id = 5; INSERT INTO @ VALUES (5, 1)", "SELECT"],
        ),
    ] {
        for (on_conflict, left) in [("skip", skipped), ("overwrite", overwritten)] {
            let xids = scene.play("PRIMARY KEY", &[accident, &format!("+{write}")]);
            let error = scene.rescue_error(&xids, "fail");
            assert!(error.detail.contains("Rows in conflict: 1."), "{accident}: {error:?}");
            let outcome = scene.rescue(&xids, on_conflict);
            assert!(
                outcome.iter().any(|it| it.starts_with("t|") && it.ends_with("|1")),
                "{outcome:?}"
            );
            scene.db.exec(&left.replace('@', "twin"));
            scene.assert_twins(&[accident, write, on_conflict]);
        }
    }
}

#[test]
fn a_value_from_before_the_rewrite_in_an_added_column_is_a_conflict() {
    let (_cluster, scene) = protected_scene("");
    let case = ["!ALTER TABLE @ ADD n int", "+UPDATE @ SET n = 1 WHERE id = 2", ROUNDS];
    let xids = scene.play("PRIMARY KEY", &case);
    assert!(scene.rescue_error(&xids, "fail").detail.contains("key (2)"));
    scene.rescue(&xids, "skip");
    scene.assert_twins(&case);
}

#[test]
fn what_cannot_be_carried_over_exactly_is_refused() {
    let (_cluster, scene) = protected_scene("");
    let cases: &[(&str, &[&str], &str)] = &[
        ("PRIMARY KEY", &[ROUNDS, "TRUNCATE @"], "truncated"),
        ("PRIMARY KEY", &[ROUNDS, "+ALTER TABLE @ ADD n serial"], ""),
        (
            "PRIMARY KEY",
            &["!ALTER TABLE @ ALTER price TYPE int, SET UNLOGGED", "DELETE FROM @"],
            "",
        ),
        ("PRIMARY KEY", &[ROUNDS, "+INSERT INTO @ VALUES (30, 1234567)"], "column \"price\""),
        (
            "",
            &[
                "UPDATE @ SET id = 1, name = 'a', big = NULL",
                TO_CENTS,
                "+DELETE FROM @ WHERE price = 125",
            ],
            "told apart",
        ),
        (
            "PRIMARY KEY",
            &[
                "UPDATE @ SET name = id, price = 0, big = NULL",
                "UPDATE @ SET name = 'a'",
                "!ALTER TABLE @ ALTER id TYPE int USING id * 2",
                "+DELETE FROM @ WHERE id = 2",
            ],
            "told apart",
        ),
    ];
    for (key, case, reason) in cases {
        let error = scene.rescue_error(&scene.play(key, case), "skip");
        assert!(error.code == "55000" && error.message.contains(reason), "{case:?}: {error:?}");
    }
}

#[test]
fn the_past_goes_on_through_a_rescue() {
    let (_cluster, scene) = protected_scene("");
    for accident in [TO_CENTS, "!ALTER TABLE @ DROP note", "!DROP TABLE @"] {
        scene.play("PRIMARY KEY", &[]);
        let rows = || scene.db.column("SELECT t::text FROM t ORDER BY 1").join(" ");
        let (moment, before) = (scene.now(), rows());
        let older =
            scene.db.transaction("DELETE FROM t WHERE id = 1; UPDATE t SET price = 0 WHERE id = 2");
        let xid = scene.db.transaction(&accident[1..].replace('@', "t"));
        let between = scene.now();
        let later = (!accident.contains("DROP TABLE"))
            .then(|| scene.db.transaction("UPDATE t SET name = 'x' WHERE id = 5"));
        let rescue = scene.db.transaction(&scene.rescue_call(&[xid], "fail"));
        assert!(scene.rows_at("t", &moment) == before, "{accident}");
        let listed = scene.db.column(&format!(
            "SELECT ddl FROM walgate.log() WHERE xid = {rescue} AND relation = 'public.t'"
        ));
        let expected = if accident == TO_CENTS {
            "rewrite"
        } else if later.is_some() {
            "alter"
        } else {
            "create"
        };
        assert_eq!(listed, [expected]);
        if let (Some(later), TO_CENTS) = (later, accident) {
            let price = format!("SELECT price FROM {} WHERE id = 5", scene.as_of("t", &between));
            assert_eq!(scene.db.value(&price), "525.00");
            assert_eq!(scene.history("t", "(new).name, (new).price")[2..], ["x 525.00", "x 5.25"]);
            for xids in [&[later][..], &[older, later]] {
                assert!(scene.rescue_error(xids, "skip").message.contains("was altered"));
            }
        }
        scene.rescue(&[older], "fail");
        scene.db.exec("UPDATE t SET name = 'n5' WHERE id = 5");
        assert!(rows() == before, "{accident}");
    }
}

#[test]
fn as_of_sees_through_a_partition_that_has_come_back() {
    let (_cluster, scene) = protected_scene("");
    for accident in
        ["DROP TABLE low", "DROP TABLE t", "ALTER TABLE t ALTER n TYPE bigint USING n * 2"]
    {
        scene.set(
            "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
             CREATE TABLE high PARTITION OF t DEFAULT; INSERT INTO t VALUES (1, 1), (11, 2)",
        );
        let moment = scene.now();
        let older = scene.db.transaction("UPDATE t SET n = 0");
        scene.rescue(&[scene.db.transaction(accident)], "fail");
        assert_eq!(scene.rows_at("t", &moment), "(1,1) (11,2)", "{accident}");
        scene.rescue(&[older], "fail");
        assert_eq!(scene.rows(), "(1,1) (11,2)", "{accident}");
    }
}

#[test]
fn undoing_the_rescue_of_a_rewrite_keeps_the_writes_since() {
    let (_cluster, scene) = protected_scene("");
    let xids = scene.play("PRIMARY KEY", &[TO_CENTS, "UPDATE @ SET note = 'a' WHERE id < 3"]);
    let rescue = scene.db.transaction(&scene.rescue_call(&xids, "fail"));
    for table in ["t", "twin"] {
        scene.db.exec(&format!(
            "UPDATE {table} SET note = 'b' WHERE id IN (2, 3); DELETE FROM {table} WHERE id = 4"
        ));
    }
    scene.rescue(&[rescue], "fail");
    scene.db.exec(&TO_CENTS[1..].replace('@', "twin"));
    scene.assert_twins(&[]);
}

/// Rows come and go, exchange their keys and lose a column, while columns are narrowed one after another.
#[test]
fn random_writes_between_migrations_are_all_kept() {
    let (_cluster, scene) = protected_scene("");
    let mut rng = seeded(25);
    for _ in 0..10 {
        let mut migrations = vec![
            "!ALTER TABLE @ ALTER name TYPE varchar(15)",
            "!ALTER TABLE @ ALTER name TYPE varchar(12), ALTER price TYPE numeric(9,3)",
            "!ALTER TABLE @ ALTER id TYPE bigint",
            "!ALTER TABLE @ DROP note",
        ];
        rng.shuffle(&mut migrations);
        let mut steps = vec![];
        for migration in migrations {
            steps.push(migration.to_string());
            for _ in 0..rng.u32(..5) {
                let (a, b, n) = (rng.u32(1..12), rng.u32(1..12), rng.u32(..100));
                let absent = format!("NOT EXISTS (SELECT FROM @ WHERE id = {b})");
                steps.push(match rng.u32(..6) {
                    0 => format!("DELETE FROM @ WHERE id = {a}"),
                    1 => format!("INSERT INTO @ (id, price, name) SELECT {b}, {n}, 'new' WHERE {absent}"),
                    2 => format!("UPDATE @ SET id = {b} WHERE id = {a} AND {absent}"),
                    3 => format!("UPDATE @ SET big = {} WHERE id = {a}", large(&n.to_string())),
                    4 => format!("UPDATE @ SET id = -id WHERE id IN ({a}, {b}); UPDATE @ SET id = {a} + {b} + id WHERE id < 0"),
                    _ => format!("UPDATE @ SET name = '{n}', price = price + 1 WHERE id % 3 = {a} % 3"),
                });
            }
        }
        steps.extend(rng.bool().then(|| "!DROP TABLE @".into()));
        let steps = Vec::from_iter(steps.iter().map(String::as_str));
        scene.rescue(&scene.play("PRIMARY KEY", &steps), "fail");
        scene.assert_twins(&steps);
    }
}

#[test]
fn later_parents_and_children_come_over_together() {
    let (_cluster, scene) = protected_scene(
        "CREATE TABLE users (id serial PRIMARY KEY, name varchar(150) UNIQUE);
         CREATE TABLE posts (id serial PRIMARY KEY, author int NOT NULL REFERENCES users, title varchar(99));
         CREATE TABLE likes (author int REFERENCES users);
         INSERT INTO users (name) VALUES ('ann'), ('bob'); INSERT INTO posts (author, title) VALUES (1, 'a'), (2, 'b')",
    );
    let mut xids = vec![];
    for (nth, narrowing) in ["posts ALTER title", "users ALTER name"].iter().enumerate() {
        xids.push(scene.db.transaction(&format!("ALTER TABLE {narrowing} TYPE varchar(30)")));
        scene.db.exec(&format!(
            "INSERT INTO users (name) VALUES ('new {nth}'); INSERT INTO likes VALUES (currval('users_id_seq'));
             INSERT INTO posts (author, title) VALUES (currval('users_id_seq'), 'c');
             DELETE FROM posts WHERE author = {nth} + 1; DELETE FROM users WHERE id = {nth} + 1"
        ));
    }
    let before = scene.rows();
    for table in ["likes", "posts", "users"] {
        xids.push(scene.db.transaction(&format!("DROP TABLE {table}")));
    }
    scene.rescue(&xids, "fail");
    assert_eq!(scene.rows(), before);
}
