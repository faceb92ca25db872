//! Accidents that are undone one after another, and migrations that follow an accident.

use walgate_tests::{Report, seeded};

use super::{large, protected_scene};
use crate::undo::Scene;

const DROP: &str = "!ALTER TABLE @ DROP p, DROP big";
const ROUNDS: &str = "!ALTER TABLE @ ALTER p TYPE int";
const DELETE: &str = "!DELETE FROM @ WHERE id IN (1, 2, 20)";
const TRUNCATE: &str = "!TRUNCATE @";
const WRITES: &str =
    "UPDATE @ SET q = q + 10 WHERE id IN (1, 3); INSERT INTO @ (id, q) VALUES (20, 0)";
const MORE: &str = "UPDATE @ SET q = q + 100 WHERE id IN (1, 4, 20)";

impl Scene {
    /// Makes `t` and `twin` alike, and runs each step on both. One that starts with `!` is an accident to
    /// `t` alone, and `<0,2` undoes the steps of those numbers. Returns each step's xid.
    fn enact(&self, key: &str, steps: &[&str]) -> Vec<u32> {
        let table = format!(
            "CREATE TABLE @ (id int {key}, p numeric NOT NULL DEFAULT 7, q int, big text);
             INSERT INTO @ SELECT n, n + 0.25, n, CASE WHEN n < 3 THEN {} END FROM generate_series(1, 6) n;",
            large("n")
        );
        self.set(&["t", "twin"].map(|name| table.replace('@', name)).concat());
        let mut xids = vec![];
        for step in steps {
            let sql = match step.split_at(1) {
                ("!", accident) => accident.replace('@', "t"),
                ("<", undone) => {
                    let undone = undone.split(',').map(|nth| xids[nth.parse::<usize>().unwrap()]);
                    self.rescue_call(&Vec::from_iter(undone), "fail")
                }
                _ => {
                    self.db.exec(&step.replace('@', "twin"));
                    step.replace('@', "t")
                }
            };
            xids.push(self.db.transaction(&sql));
        }
        xids
    }

    #[track_caller]
    fn assert_as_twin(&self, case: &[&str]) {
        let rows = |table: &str| {
            self.db.column(&format!(
                "SELECT (to_jsonb(r) || jsonb_build_object('big', md5(big)))::text FROM {table} r ORDER BY 1"
            ))
        };
        assert_eq!(rows("t"), rows("twin"), "{case:?}");
    }

    /// Runs the statement in a hint.
    #[track_caller]
    fn follow(&self, error: &Report) -> Vec<Vec<String>> {
        let start = error.hint.find("SELECT").unwrap_or_else(|| panic!("{error:?}"));
        self.db.rows(error.hint[start..].split(';').next().unwrap())
    }
}

#[test]
fn a_row_that_was_put_back_keeps_its_dropped_and_converted_values() {
    let (_cluster, scene) = protected_scene("");
    let mangle =
        "!UPDATE @ SET id = id + 50, q = 0 WHERE id < 4; DELETE FROM @ WHERE id IN (51, 4)";
    let cases: &[&[&str]] = &[
        &[DROP, TRUNCATE, "<1", "<0"],
        &[TRUNCATE, DROP, "<0", WRITES, "<1"],
        &[DELETE, DROP, "<0", MORE, "<1"],
        &[DROP, WRITES, DELETE, "<2", MORE, "<0"],
        &[DROP, WRITES, DELETE, "<0", "<2"],
        &[DROP, WRITES, TRUNCATE, "<2", MORE, DELETE, "<5", "<0"],
        &[DROP, WRITES, TRUNCATE, "<0", "<2"],
        &[DROP, WRITES, mangle, "<2", "<0"],
        &[DROP, WRITES, mangle, "<0", "<2"],
        &[DROP, DELETE, "<1", "<2", "<3", "<0"],
        &[DROP, DELETE, "<1", WRITES, TRUNCATE, "<0,4"],
        &[DROP, WRITES, DELETE, "<0", "<3", "<2", "<4"],
        &["!ALTER TABLE @ DROP p", WRITES, "!ALTER TABLE @ DROP big", DELETE, "<3", "<0", "<2"],
        &[ROUNDS, DELETE, "<1", "<0"],
        &[ROUNDS, WRITES, DELETE, "<2", MORE, DELETE, "<5", "<0"],
        &["!ALTER TABLE @ DROP big, ALTER p TYPE int", DELETE, "<1", WRITES, "<0"],
    ];
    for key in ["PRIMARY KEY", ""] {
        for case in cases {
            scene.enact(key, case);
            scene.assert_as_twin(&[&[key], *case].concat());
        }
    }
    let case = [ROUNDS, "!UPDATE @ SET p = 0", mangle, "<1,2", "<0"];
    scene.enact("PRIMARY KEY", &case);
    scene.assert_as_twin(&case);
}

#[test]
fn one_transaction_can_undo_them_in_either_order() {
    let (_cluster, scene) = protected_scene("");
    for (accident, order) in [(DROP, [2, 0]), (DROP, [0, 2]), (ROUNDS, [2, 0])] {
        let xids = scene.enact("PRIMARY KEY", &[accident, WRITES, DELETE]);
        scene.db.transaction(&order.map(|nth| scene.rescue_call(&[xids[nth]], "fail")).join(";"));
        scene.assert_as_twin(&[accident, &format!("{order:?}")]);
    }
}

#[test]
fn a_row_that_overwrote_another_has_its_own_dropped_values() {
    let (_cluster, scene) = protected_scene("");
    let xids = scene.enact("PRIMARY KEY", &[DROP, DELETE, "!INSERT INTO @ VALUES (1, 0)"]);
    scene.rescue(&xids[1..2], "overwrite");
    scene.rescue(&xids[..1], "fail");
    scene.assert_as_twin(&[]);
}

#[test]
fn what_an_earlier_undo_has_hidden_is_refused_with_a_call_that_works() {
    let (_cluster, scene) = protected_scene("");
    let cases: &[(&[&str], usize, &str)] = &[
        (&["!UPDATE @ SET p = 0, q = 0", DROP, "<0", WRITES], 1, "undid an update"),
        (
            &[
                DROP,
                "!UPDATE @ SET q = 0",
                "UPDATE @ SET id = 9 WHERE id = 1",
                "!DELETE FROM @",
                "<1,3",
            ],
            0,
            "put rows back",
        ),
        (&[ROUNDS, WRITES, TRUNCATE], 0, "must be undone as well"),
        (&[ROUNDS, TRUNCATE, "<1"], 0, "must be undone as well"),
    ];
    for (case, nth, cause) in cases {
        let xids = scene.enact("PRIMARY KEY", case);
        let error = scene.rescue_error(&[xids[*nth]], "fail");
        assert!(error.detail.contains(cause), "{case:?}: {error:?}");
        scene.follow(&error);
        scene.assert_as_twin(case);
    }
}

#[test]
fn rows_that_were_carried_over_as_new_ones_get_no_default_unasked() {
    let (_cluster, scene) = protected_scene("");
    let swap = "UPDATE @ SET id = -id WHERE id IN (3, 4); UPDATE @ SET id = 7 + id WHERE id < 0";
    for key in ["PRIMARY KEY", "UNIQUE"] {
        let xids = scene.enact(key, &[DROP, "!ALTER TABLE @ ALTER q TYPE bigint", swap, "<1"]);
        assert!(scene.rescue_error(&xids[..1], "fail").message.contains("are not known"), "{key}");
        scene.rescue(&xids[..1], "skip");
        assert!(scene.warnings().iter().any(|it| it.message.ends_with("get the default")));
        assert_eq!(
            scene.db.column("SELECT p FROM t WHERE id IN (2, 3) ORDER BY id"),
            ["2.25", "7"]
        );
    }
}

#[test]
fn a_delete_under_a_conversion_that_is_undone_points_to_the_old_rows() {
    let (_cluster, scene) = protected_scene("");
    let xids = scene.enact("PRIMARY KEY", &[ROUNDS, DELETE, "<0"]);
    let error = scene.rescue_error(&xids[1..2], "fail");
    assert!(error.detail.contains("undid a rewrite"), "{error:?}");
    let mut rows = scene.follow(&error);
    rows.sort();
    assert!(rows == scene.db.rows("SELECT * FROM twin ORDER BY id"));

    // By way of the converted table the rows come back rounded, which is a conflict.
    let again = scene.db.transaction(&scene.rescue_call(&xids[2..], "fail"));
    scene.rescue(&xids[1..2], "fail");
    scene.db.exec("UPDATE t SET q = 0 WHERE id = 6");
    assert!(scene.rescue_error(&[again], "fail").detail.contains("Rows in conflict: 2."));
}

/// Each accident's rows are put back at once, or after the columns.
#[test]
fn random_deletes_and_their_undos_lose_no_dropped_value() {
    let (_cluster, scene) = protected_scene("");
    let mut rng = seeded(4);
    for round in 0..8 {
        let mut steps = vec![DROP.to_string()];
        for nth in 0..4 {
            let (a, b) = (rng.u32(..3), rng.u32(..3));
            steps.push(format!(
                "UPDATE @ SET q = q + 1 WHERE id % 3 = {a}; INSERT INTO @ (id, q) VALUES (30 + {nth}, 0)"
            ));
            steps.push(match rng.u32(..3) {
                0 => TRUNCATE.into(),
                1 => format!("!DELETE FROM @ WHERE id % 3 = {b}"),
                _ => format!(
                    "!UPDATE @ SET q = -q WHERE id % 3 = {a}; DELETE FROM @ WHERE id % 2 = {b}"
                ),
            });
            steps.push(format!("<{}", steps.len() - 1));
        }
        steps.insert(steps.len() - rng.usize(..2), "<0".into());
        let steps = Vec::from_iter(steps.iter().map(String::as_str));
        scene.enact(["PRIMARY KEY", ""][round % 2], &steps);
        scene.assert_as_twin(&steps);
    }
}

#[test]
fn later_renames_and_new_columns_outlast_the_undo_of_a_conversion() {
    let (_cluster, scene) = protected_scene("");
    let cases: &[&[&str]] = &[
        &[ROUNDS, WRITES, "ALTER TABLE @ RENAME q TO r; ALTER TABLE @ RENAME p TO price", "<0"],
        &[ROUNDS, "ALTER TABLE @ ADD z int DEFAULT 5", "<0"],
        &[
            ROUNDS,
            WRITES,
            "ALTER TABLE @ ADD y text, ADD z int NOT NULL DEFAULT 5; ALTER TABLE @ ALTER y SET DEFAULT 'y', ALTER z DROP DEFAULT",
            "UPDATE @ SET y = 'set', z = 6 WHERE id IN (2, 3); INSERT INTO @ (id, z) VALUES (21, 1)",
            "<0",
        ],
        &[
            DELETE,
            ROUNDS,
            "ALTER TABLE @ ADD z int DEFAULT 5",
            "UPDATE @ SET z = 0 WHERE id = 3",
            "!DELETE FROM @ WHERE id = 3",
            "<0,1,4",
        ],
    ];
    for case in cases {
        scene.enact("PRIMARY KEY", case);
        scene.assert_as_twin(case);
    }
    for later in [
        "ALTER TABLE t ADD z int DEFAULT 5; CLUSTER t USING t_pkey",
        "ALTER TABLE t ADD z int; UPDATE t SET z = 1; ALTER TABLE t ALTER z SET NOT NULL",
    ] {
        let xids = scene.enact("PRIMARY KEY", &[ROUNDS]);
        scene.db.exec(later);
        assert!(scene.rescue_error(&xids, "skip").message.contains("column \"z\""), "{later}");
    }
}

#[test]
fn a_later_label_goes_by_its_text_when_an_enum_has_been_replaced() {
    let (_cluster, scene) = protected_scene("");
    let swap = "CREATE TYPE e_new AS ENUM ('new', 'b', 'a'); ALTER TABLE t ALTER v TYPE e_new USING v::text::e_new;
                ALTER TYPE e RENAME TO e_old; ALTER TYPE e_new RENAME TO e; DROP TYPE e_old";
    scene.set(
        "CREATE TYPE e AS ENUM ('a', 'b', 'old'); CREATE TABLE t (id int PRIMARY KEY, v e);
         INSERT INTO t VALUES (1, 'a'), (2, 'a')",
    );
    let xid = scene.db.transaction(swap);
    scene.db.exec("INSERT INTO t VALUES (3, 'b'); UPDATE t SET v = 'b' WHERE id = 1");
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.rows(), "(1,b) (2,a) (3,b)");

    let xid = scene.db.transaction(swap);
    let writer = scene
        .db
        .transaction("INSERT INTO t VALUES (4, 'new'); UPDATE t SET v = 'new' WHERE id = 2");
    let detail = scene.rescue_error(&[xid], "fail").detail;
    assert!(
        detail.contains("Rows in conflict: 2.") && detail.contains(&writer.to_string()),
        "{detail}"
    );
    scene.rescue(&[xid], "skip");
    assert_eq!(scene.rows(), "(1,b) (2,a) (3,b) (4,)");

    scene.set("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')");
    let xid = scene
        .db
        .transaction("CREATE TYPE f AS ENUM ('a', 'b'); ALTER TABLE t ALTER v TYPE f USING v::f");
    scene.db.exec("INSERT INTO t VALUES (2, 'b')");
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.rows(), "(1,a) (2,b)");
}

#[test]
fn zeros_do_not_show_that_a_conversion_was_a_cast() {
    let (_cluster, scene) = protected_scene("");
    for ty in ["numeric(8,2)", "bigint", "int"] {
        scene.set(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, price {ty}); INSERT INTO t VALUES (1, 0)"
        ));
        let xid = scene.db.transaction("ALTER TABLE t ALTER price TYPE int USING price * 100");
        scene.db.exec("INSERT INTO t VALUES (2, 1999)");
        assert!(scene.rescue_error(&[xid], "fail").detail.contains("key (2)"), "{ty}");
    }
}
