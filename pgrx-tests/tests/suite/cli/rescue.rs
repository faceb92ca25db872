//! `show` and `rescue`: what is confirmed is what is done.

use serde_json::json;
use walgate_tests::{Cluster, Session, Terminal};

use super::{assert_has, job, shop};

const ALL: &str =
    "SELECT users::text FROM users UNION ALL SELECT orders::text FROM orders ORDER BY 1";
const OWN_SESSIONS: &str = "pg_stat_activity WHERE application_name = 'walgate'";

fn asked(cluster: &Cluster, arguments: &[&str]) -> Terminal {
    let mut terminal =
        Terminal::start(&cluster.walgate_command(&[&["rescue"], arguments].concat()), 100);
    terminal.wait_for("[y/N]");
    terminal
}

fn answered(mut terminal: Terminal, keys: &str, code: i32) -> String {
    terminal.press(keys);
    terminal.exits(code)
}

fn now(db: &Session) -> String {
    db.value("SELECT clock_timestamp()")
}

#[test]
fn it_asks_with_no_lock_held_and_undoes_only_what_it_showed() {
    let (cluster, db) = shop();
    let (before, since) = (db.column(ALL), now(&db));
    db.exec("DELETE FROM users WHERE id <= 60");
    let after = db.column(ALL);
    for (keys, code) in [("n\n", 5), ("\n", 5), ("\x04", 5), ("\x03", 130)] {
        assert_has(&answered(asked(&cluster, &["--first"]), keys, code), &["Nothing was changed."]);
    }
    assert_eq!(db.column(ALL), after);

    let terminal = asked(&cluster, &["--since", &since]);
    assert_eq!(
        db.value(&format!("SELECT state FROM {OWN_SESSIONS} ORDER BY backend_start DESC LIMIT 1")),
        "idle"
    );
    db.exec("INSERT INTO users VALUES (999, 'late', 'late')");
    let drawn = answered(terminal, "maybe\n YES \n", 0);
    assert_has(
        &drawn,
        &[
            "deleted 120 rows from users and orders",
            "DELETE FROM users WHERE id <= 60",
            "put back 60 rows in orders",
            r#"+ users id=1   email="user1@example.com" name="name 1""#,
            "and 117 more rows",
            "Undone. 120 rows put back.",
        ],
    );
    db.exec("DELETE FROM users WHERE id = 999");
    assert_eq!(db.column(ALL), before);
    assert_eq!(db.value("SELECT sum(deletes) FROM walgate.log() WHERE undoes IS NOT NULL"), "0");

    let rescue = drawn.trim_end().rsplit(' ').next().unwrap();
    assert_has(&cluster.walgate(&["rescue", rescue, "--yes"]).ok(), &["This was itself a rescue."]);
    assert_eq!(db.column(ALL), after);
}

#[test]
fn with_no_terminal_it_needs_yes_and_a_dry_run_or_a_script_changes_nothing() {
    let (cluster, db) = shop();
    let before = db.column(ALL);
    let xid =
        db.transaction("UPDATE orders SET total = 123456789012345678901234567890.10").to_string();
    let after = db.column(ALL);
    assert_has(&cluster.walgate(&["rescue", &xid]).exits(2).stderr, &["--yes"]);
    cluster.walgate(&["rescue", "--first", "--yes"]).exits(2);
    assert_has(
        &cluster.walgate(&["show", &xid]).ok(),
        &["by postgres", "~ orders id=1  total 1.25 → 1234567890", "No conflicts."],
    );
    let dry = cluster.walgate(&["rescue", &xid, "--dry-run", "--json", "-n", "2"]).exits(0);
    assert_has(&dry.stdout, &["123456789012345678901234567890.10"]);
    assert_eq!(dry.json()["preview"]["rows"].as_array().unwrap().len(), 2);
    let script = cluster.walgate(&["rescue", &xid, "--script"]).ok();
    assert_eq!(
        cluster.walgate_json(&["rescue", &xid, "--script"])["script"],
        json!(Vec::from_iter(script.lines()))
    );
    assert_eq!(db.column(ALL), after);

    cluster.psql(script);
    assert_eq!(db.column(ALL), before);
    assert_has(
        &cluster.walgate(&["rescue", &xid, "--yes"]).ok(),
        &["Undone by transaction", "nothing to undo"],
    );
    assert_has(&cluster.walgate(&["rescue", "9999", "--yes"]).exits(1).stderr, &["`walgate log`"]);
}

#[test]
fn conflicts_stop_it_before_any_lock_and_each_flag_reaches_the_server() {
    let (cluster, db) = shop();
    let accident = "UPDATE users SET name = 'x', email = id WHERE id <= 3; UPDATE orders SET total = total + 500 WHERE id = 1";
    let xid = db.transaction(accident).to_string();
    let later = db.transaction("UPDATE users SET name = 'later' WHERE id = 2; UPDATE orders SET total = total + 1 WHERE id = 1");
    let writer = cluster.connect();
    writer.exec("BEGIN; UPDATE users SET name = 'open' WHERE id = 100");
    let drawn = cluster.walgate(&["rescue", &xid, "--yes"]).exits(4).stdout;
    assert_has(
        &drawn,
        &[
            "2 conflicts",
            "users id=2",
            &format!("transaction {later}"),
            "\"later\"",
            "--on-conflict merge",
        ],
    );
    assert_eq!(
        cluster.walgate(&["rescue", &xid, "--yes", "--json"]).exits(4).json()["outcome"],
        "conflicts"
    );
    assert_has(
        &cluster.walgate(&["rescue", &xid, "--yes", "--tables", "absent"]).exits(2).stderr,
        &["--tables"],
    );
    writer.exec("ROLLBACK");

    let user =
        |id: u32| db.value(&format!("SELECT email || ' ' || name FROM users WHERE id = {id}"));
    let rescue =
        |flags: &[&str]| cluster.walgate_json(&[&["rescue", &xid, "--yes"], flags].concat());
    let done = rescue(&["--tables", "orders", "--counters", "orders.total"]);
    assert_eq!(
        done["rescue"]["tables"],
        json!([{"relation": "public.orders", "inserted": 0, "updated": 1, "deleted": 0, "conflicts": 0}])
    );
    assert_eq!(db.value("SELECT total FROM orders WHERE id = 1"), "2.25");
    rescue(&[
        "--condition",
        "users: old.id = 1",
        "--condition",
        "orders: false",
        "--columns",
        "users.email",
    ]);
    rescue(&["--condition", "users: old.id = 3", "--exclude-columns", "*.email"]);
    rescue(&["--condition", "users: old.id = 2", "--on-conflict", "MERGE"]);
    assert_eq!([1, 2, 3].map(user), ["user1@example.com x", "user2@example.com later", "3 name 3"]);
}

#[test]
fn a_row_that_is_written_while_it_asks_is_a_conflict_and_is_reported() {
    let (cluster, db) = shop();
    let xid = db.transaction("UPDATE users SET name = 'x'").to_string();
    let terminal = asked(&cluster, &[&xid, "--on-conflict", "skip"]);
    db.exec("UPDATE users SET name = 'meanwhile' WHERE id = 5");
    let drawn = answered(terminal, "y\n", 0);
    assert_has(
        &drawn,
        &["199 rows restored, 1 conflict skipped.", "1 conflict arose after the preview."],
    );
    assert!(!drawn.contains("warning"), "{drawn}");
    assert_eq!(db.value("SELECT name FROM users WHERE id = 5"), "meanwhile");
}

#[test]
fn a_cascade_goes_no_further_than_was_confirmed() {
    let (cluster, db) = shop();
    let rename = |name: &str| {
        db.transaction(&format!("UPDATE users SET name = '{name}' WHERE id = 1")).to_string()
    };
    let name = || db.value("SELECT name FROM users WHERE id = 1");
    let (accident, later) = (rename("accident"), rename("later"));
    let flags = [&accident, "--on-conflict", "cascade"];
    let terminal = asked(&cluster, &flags);
    rename("unseen");
    assert_has(
        &answered(terminal, "y\n", 4),
        &[&format!("also undo 1 later transaction: {later}"), "Nothing was changed."],
    );
    assert_eq!(name(), "unseen");
    assert_has(&answered(asked(&cluster, &flags), "y\n", 0), &["Undo these 3 transactions?"]);
    assert_eq!(name(), "name 1");
}

#[test]
fn the_command_on_a_jobs_line_undoes_that_job_alone() {
    let (cluster, db) = shop();
    let since = now(&db);
    job(&cluster, "deploy", "1..30", "UPDATE users SET name = 'x' WHERE id = i");
    job(
        &cluster,
        "deploy",
        "1..3",
        "UPDATE users SET email = i WHERE id = i; UPDATE orders SET total = 0 WHERE id = i",
    );
    job(&cluster, "web", "31..33", "UPDATE users SET name = 'x' WHERE id = i");
    let damage = || {
        db.value("SELECT count(*) FILTER (WHERE name = 'x') || ' ' || count(*) FILTER (WHERE email = id::text) FROM users")
    };

    let drawn = cluster.walgate(&["log", "--since", &since]).ok();
    let rest = drawn.split_once("30 transactions in").unwrap().1;
    let command = rest.split_once("walgate ").unwrap().1.lines().next().unwrap();
    cluster.walgate(&Vec::from_iter(command.split(' ').chain(["--yes"]))).ok();
    assert_eq!(damage(), "3 3");
    let by_author =
        ["rescue", "--since", &since, "--role", "app", "--application", "deploy", "--yes"];
    assert_has(
        &cluster.walgate(&by_author).ok(),
        &["3 transactions in", "Left out, as rescues or undone: 30"],
    );
    assert_eq!(damage(), "3 0");
    assert_has(&cluster.walgate(&by_author).exits(1).stderr, &["no transaction since"]);
}

#[test]
fn a_reset_is_undone_by_the_flag_that_the_refusal_gives() {
    let (cluster, db) = shop();
    let before = db.column(ALL);
    let drop = db.transaction("DROP TABLE orders, users").to_string();
    let create = db.transaction("CREATE TABLE users (id int PRIMARY KEY)");
    let refused = cluster.walgate(&["rescue", &drop, "--yes"]).exits(4).stdout;
    assert_has(&refused, &[&format!("transaction {create}"), "--on-conflict cascade"]);
    assert!(!refused.contains("merge"), "{refused}");
    assert_has(
        &cluster.walgate(&["rescue", &drop, "--script"]).exits(1).stderr,
        &["without --script"],
    );
    let drawn = answered(asked(&cluster, &[&drop, "--on-conflict", "cascade"]), "y\n", 0);
    assert_has(&drawn, &["bring back orders", "Undone."]);
    assert_eq!(db.column(ALL), before);
}

#[test]
fn ctrl_c_or_a_kill_rolls_back_a_rescue_that_has_begun_to_write() {
    let (cluster, db) = shop();
    db.exec(
        "CREATE FUNCTION slow(id int) RETURNS bool LANGUAGE sql AS $$
             SELECT pg_sleep(0.01) WHERE current_setting('application_name') = 'walgate';
             SELECT pg_advisory_xact_lock_shared(1) WHERE id = 50; SELECT true $$;
         ALTER TABLE orders ADD CHECK (slow(id))",
    );
    let xid = db.transaction("DELETE FROM orders WHERE id <= 55").to_string();
    let blocked = || {
        let mut terminal = asked(&cluster, &[&xid]);
        db.exec("SELECT pg_advisory_lock(1)");
        terminal.press("y\n");
        db.wait_until(&format!(
            "SELECT count(*) = 1 FROM {OWN_SESSIONS} AND wait_event = 'advisory'"
        ));
        terminal
    };
    let is_rolled_back = || {
        db.wait_until(&format!("SELECT count(*) = 0 FROM {OWN_SESSIONS}"));
        db.exec("SELECT pg_advisory_unlock(1)");
        assert_eq!(db.value("SELECT count(*) FROM orders"), "45");
    };
    let mut terminal = blocked();
    terminal.wait_for("Restoring the rows");
    terminal.wait_for("━");
    let drawn = answered(terminal, "\x03", 130);
    assert!(
        drawn.ends_with("Interrupted. Nothing was changed.\n") && !drawn.contains('━'),
        "{drawn}"
    );
    cluster.wait_for_log("canceling statement due to user request");
    is_rolled_back();

    drop(blocked());
    is_rolled_back();
}

#[test]
fn the_rows_that_a_rescue_has_skipped_can_be_had_later_but_not_by_a_mere_retry() {
    let (cluster, db) = shop();
    let before = db.column(ALL);
    let xid = db.transaction("DELETE FROM users WHERE id <= 5").to_string();
    db.exec("INSERT INTO users VALUES (999, 'user1@example.com')");
    let ways = cluster.walgate(&["rescue", &xid, "--yes"]).exits(4).stdout;
    assert_has(&ways, &["--on-conflict skip", "--on-conflict cascade"]);
    assert!(!ways.contains("overwrite") && !ways.contains("--counters"), "{ways}");

    let skip = ["rescue", &xid, "--yes", "--on-conflict", "skip"];
    cluster.walgate(&skip).ok();
    db.exec("DELETE FROM users WHERE id = 999");
    assert_has(&cluster.walgate(&skip).ok(), &["nothing to undo", "--again"]);
    assert_has(&cluster.walgate(&[&skip[..], &["--again"]].concat()).ok(), &["2 rows put back"]);
    assert_eq!(db.column(ALL), before);
}

#[test]
fn a_conflict_shows_only_its_own_columns() {
    let (cluster, db) = shop();
    let xid = db.transaction("UPDATE orders SET total = total + 500, user_id = 2 WHERE id = 1");
    db.exec("UPDATE orders SET total = total + 1, user_id = 3 WHERE id = 1");
    let flags = ["rescue", &xid.to_string(), "--dry-run", "--counters", "orders.total"];
    let drawn = cluster.walgate(&flags).exits(4).stdout;
    assert_has(&drawn, &["user_id was 1, became 2, is now 3"]);
    assert!(!drawn.contains("total was"), "{drawn}");
}

#[test]
fn a_wrong_flag_is_an_error_in_json_too() {
    let (cluster, _db) = shop();
    let ran = cluster.walgate(&["rescue", "--json", "abc"]).exits(2);
    assert_has(ran.json()["error"]["message"].as_str().unwrap(), &["invalid value 'abc'"]);
    assert_has(&cluster.walgate(&["rescue", "--json", "--help"]).ok(), &["Examples"]);
}

#[test]
fn a_table_of_which_no_row_is_chosen_is_not_counted_as_restored() {
    let (cluster, db) = shop();
    let xid =
        db.transaction("UPDATE users SET name = 'x'; UPDATE orders SET total = 0").to_string();
    let rule = "users, orders: old.id = 150";
    let drawn = cluster.walgate(&["rescue", &xid, "--yes", "--condition", rule]).ok();
    assert_has(&drawn, &["Undone. 1 row restored."]);
}
