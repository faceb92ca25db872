//! The manual's steps to protect a server and to undo an accident, run from the pages' own text.

use std::fs;

use walgate_tests::{Cluster, wait_until};

use super::blocks_of;
use crate::replicas::pair::shell;

const PAGE: &str = include_str!("../../../../docs/rescue.md");

fn sql(heading: &str) -> &'static str {
    blocks_of(PAGE, heading).into_iter().find(|(language, _)| *language == "sql").unwrap().1
}

#[test]
fn each_of_the_guides_commands_has_something_to_undo() {
    let cluster = Cluster::with(&[("wal_level", "replica")]);
    cluster.exec(
        "CREATE TABLE customers AS SELECT 42 AS id; CREATE TABLE lines AS SELECT 1 AS order_id;
         CREATE TABLE orders AS SELECT generate_series(1, 500) AS id, 42 AS customer_id, 2 AS total",
    );
    let since = cluster.value("SELECT clock_timestamp()");
    cluster.exec("DELETE FROM orders WHERE id > 9; UPDATE orders SET total = 0; DELETE FROM lines");
    // The server is younger than ten minutes, and there is no terminal on which to confirm.
    let command = r#"walgate() { test "$1" != rescue || set -- "$@" --dry-run; command walgate "$@" -d "$PRIMARY" 2>&1; }"#;
    for heading in ["Hold on", "Find", "Undo it", "Many", "Rows that", "Undo only"] {
        for (_, block) in blocks_of(PAGE, heading).into_iter().filter(|it| it.0 == "sh") {
            let block = block
                .replace("now() - interval '10min'", "now()")
                .replace("10min", &format!("'{since}'"));
            let output = shell(&format!("{command}\n{block}"), &cluster, &[("PRIMARY", &cluster)]);
            let count = output.matches("leave out --dry-run").count();
            assert_eq!(count, block.matches("walgate rescue").count(), "{block}{output}");
        }
    }
}

#[test]
fn the_guide_undoes_each_kind_of_accident() {
    let cluster = Cluster::with(&[("wal_level", "replica")]);
    let db = cluster.connect();
    let run = |heading| cluster.psql(sql(heading));
    db.exec("CREATE TABLE orders (id int PRIMARY KEY, total numeric); INSERT INTO orders SELECT generate_series(1, 500), 2");

    (0..5).for_each(|batch| db.exec(&format!("DELETE FROM orders WHERE id % 5 = {batch}")));
    run("Hold on");
    assert_eq!(run("Many"), "public.orders|500|0|0|0\n");

    let xid = db.transaction("DELETE FROM orders");
    assert!(run("Find").starts_with(&format!("{xid}|")));
    assert_eq!(
        cluster.psql(format!("{}COMMIT;", sql("Undo it"))),
        "public.orders|500|0|0|0\n500\n"
    );

    db.exec("UPDATE orders SET total = 0");
    db.exec("UPDATE orders SET total = 9 WHERE id = 7");
    let (refused, skip) = (sql("Undo it"), sql("Rows that"));
    let session = format!("\\unset ON_ERROR_STOP\n{refused}ROLLBACK;\n{skip}");
    assert_eq!(cluster.psql(session), "public.orders|0|499|0|1\n");
    assert_eq!(db.value("SELECT sum(total) FROM orders"), "1007");

    let rescued = db.value("SELECT now() + '1s'");
    db.wait_until(&format!("SELECT now() > '{rescued}'"));
    let past = run("Look");
    assert!(past.ends_with("|update|(7,0)|9\n1007\n"), "{past}");
}

#[test]
fn the_guide_finds_and_undoes_a_truncate_on_a_protected_server() {
    let cluster =
        Cluster::with(&[("shared_preload_libraries", "walgate"), ("walgate.keep", "1 hour")]);
    cluster.exec("CREATE EXTENSION walgate; CREATE TABLE orders AS SELECT generate_series(1, 500) AS id, 2 AS total");
    cluster.connect().wait_until("SELECT bool_and(protected) FROM walgate.protection");
    cluster.exec("UPDATE orders SET total = 1");
    let xid = cluster.connect().transaction("TRUNCATE orders");
    let found = cluster.psql(sql("Find"));
    assert!(found.starts_with(&format!("{xid}|")), "{found}");
    assert_eq!(cluster.psql(sql("Undo it")), "public.orders|500|0|0|0\n500\n");
}

#[test]
fn the_checklist_protects_a_server_and_reports_an_accident() {
    let [settings, check, limits] =
        blocks_of(include_str!("../../../../docs/protecting.md"), "Checklist")[..]
    else {
        panic!("the page has changed")
    };
    let cluster = Cluster::with(&[("wal_level", "replica")]);
    let file = cluster.data_dir().join("postgresql.conf");
    fs::write(&file, fs::read_to_string(&file).unwrap() + settings.1).unwrap();
    cluster.restart();
    wait_until("protection", || cluster.psql(check.1).contains("postgres|t|"));
    cluster.psql(limits.1);
    cluster.exec("CREATE TABLE orders AS SELECT 1 AS id");
    let xid = cluster.connect().transaction("TRUNCATE orders");
    let alerts = blocks_of(include_str!("../../../../docs/monitoring.md"), "When an alert")[0].1;
    let alert = format!("walgate|postgres|{xid}|hold-truncates|public.orders|");
    wait_until("the alert", || cluster.psql(alerts).starts_with(&alert));
}

#[test]
fn the_manuals_script_undoes_the_last_delete() {
    let cluster = Cluster::start();
    cluster.exec("CREATE EXTENSION walgate; CREATE TABLE orders AS SELECT 1 AS id");
    cluster.exec("DELETE FROM orders");
    let page = include_str!("../../../../docs/sql-functions.md");
    let script = blocks_of(page, "undo and its script")[0].1;
    shell(script, &cluster, &[("PRIMARY", &cluster)]);
    assert_eq!(cluster.value("SELECT id FROM orders"), "1");
}
