//! Rows of a table that a link's subscription has not been told of.

use super::{
    ROWS, SHARED, assert_everywhere, fail_over, link, link_both_ways, nodes, wait_for_problem,
};
use crate::replicas::wait_for_rows;

#[test]
fn a_new_partition_of_a_shared_table_needs_no_refresh() {
    let [a, b] = nodes(
        "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY LIST (id); SELECT walgate_mesh.share('t')",
    );
    link_both_ways(&a, &b);
    let create = "CREATE TABLE t1 PARTITION OF t DEFAULT";
    a.exec(create);
    a.exec("INSERT INTO t VALUES (1, 'a')");
    b.exec(create);
    b.exec("INSERT INTO t VALUES (2, 'b')");
    assert_everywhere(&[&a, &b], ROWS, "1=a 2=b");
    b.exec("ALTER SUBSCRIPTION from_a REFRESH PUBLICATION");
    a.exec("INSERT INTO t VALUES (3, 'a')");
    assert_everywhere(&[&a, &b], ROWS, "1=a 2=b 3=a");
}

#[test]
fn any_other_table_stops_the_link_until_the_subscription_has_it() {
    let [a, b] = nodes(SHARED);
    link(&a, &b);
    [&a, &b]
        .iter()
        .for_each(|node| node.exec("CREATE TABLE new (id int); CREATE TABLE gone (id int)"));
    a.exec("INSERT INTO new VALUES (1)");
    a.exec("INSERT INTO gone VALUES (2); DROP TABLE gone");
    b.wait_for_log("subscription \"from_a\" does not have table \"public.new\"");
    b.exec("ALTER SUBSCRIPTION from_a REFRESH PUBLICATION WITH (copy_data = false)");
    wait_for_rows(&b, "TABLE new", "1");

    b.wait_for_log("does not have table \"public.gone\"");
    let log = b.log();
    let (_, hint) = log
        .split_once("table \"public.gone\"")
        .unwrap()
        .1
        .split_once("publishes it, run ")
        .unwrap();
    b.exec(hint.split_once('.').unwrap().0);
    wait_for_rows(&b, "TABLE gone", "2");
}

/// Each node gives a new table a row, and then `publish` makes the links carry that.
fn sends_earlier_rows(cases: &[(&str, &str)]) {
    let [a, b] = nodes(&format!(
        "{SHARED}; CREATE TABLE whole (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE SCHEMA annex;
         DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t, whole; CREATE PUBLICATION other;
         SELECT walgate_mesh.share('public'), walgate_mesh.share('annex')"
    ));
    link_both_ways(&a, &b);
    for (table, publish) in cases {
        for (node, id) in [(&a, 1), (&b, 2)] {
            node.exec(&format!("CREATE TABLE {table} (id int PRIMARY KEY)"));
            node.exec(&format!("INSERT INTO {table} VALUES ({id})"));
        }
        super::settle(&[&a, &b]);
        // A publication that no link reads costs the table nothing.
        let writer = format!("SELECT xmin FROM {table}");
        let before = a.value(&writer);
        a.exec(&format!("ALTER PUBLICATION other ADD TABLE {table}"));
        assert_eq!(a.value(&writer), before);
        [&a, &b].iter().for_each(|node| node.exec(publish));
        assert_everywhere(&[&a, &b], &format!("TABLE {table} ORDER BY id"), "1 2");
    }
}

#[test]
fn rows_from_before_a_new_table_was_published_are_sent() {
    sends_earlier_rows(&[
        ("added", "ALTER PUBLICATION p ADD TABLE added"),
        ("attached", "ALTER TABLE whole ATTACH PARTITION attached DEFAULT"),
        ("listed", "DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t, whole, added, listed"),
    ]);
}

#[test]
fn since_15_so_are_those_of_a_schema_that_is_published() {
    sends_earlier_rows(&[("annex.new", "ALTER PUBLICATION p ADD TABLES IN SCHEMA annex")]);
}

#[test]
fn a_publication_that_is_gained_with_no_copy_asks_for_a_mend() {
    let [a, b] = nodes(&format!(
        "{SHARED}; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t; SELECT walgate_mesh.share('public')"
    ));
    link(&a, &b);
    let create = "CREATE TABLE new (id int PRIMARY KEY)";
    [&a, &b].iter().for_each(|node| node.exec(create));
    a.exec("INSERT INTO new VALUES (1); CREATE PUBLICATION other FOR TABLE new");
    super::settle(&[&a, &b]);
    let unmended = "SELECT count(*) FROM walgate_mesh.problems WHERE kind = 'unmended'";
    b.exec("ALTER SUBSCRIPTION from_a SET PUBLICATION p WITH (refresh = false)");
    assert_eq!(b.value(unmended), "0");
    b.exec("ALTER SUBSCRIPTION from_a ADD PUBLICATION other WITH (refresh = false)");
    wait_for_problem(&b, "gained a publication");
    b.exec("CALL walgate_mesh.mend('from_a')");
    assert_eq!(b.value(unmended), "0");
    a.exec("INSERT INTO new VALUES (2)");
    wait_for_rows(&b, "TABLE new ORDER BY id", "1 2");
}

#[test]
fn a_mend_brings_a_new_table_that_a_failover_has_lost() {
    let [a, b] = nodes(&format!("{SHARED}; SELECT walgate_mesh.share('public')"));
    link(&a, &b);
    let create = "CREATE TABLE new (id int PRIMARY KEY)";
    fail_over(&b, || {
        [&a, &b].iter().for_each(|node| node.exec(create));
        a.exec("INSERT INTO new VALUES (1)");
        wait_for_rows(&b, "TABLE new", "1");
    });
    let mend = "CALL walgate_mesh.mend('from_a')";
    assert!(b.error(mend).message.contains("public.new, which this node lacks"));
    b.exec(create);
    b.exec(mend);
    assert_eq!(b.connect().column("TABLE new"), ["1"]);
    a.exec("INSERT INTO new VALUES (2)");
    assert_everywhere(&[&a, &b], "TABLE new ORDER BY id", "1 2");
}

#[test]
fn a_table_that_joins_in_a_mend_which_then_fails_still_asks_for_one() {
    let [a, b] = nodes(&format!("{SHARED}; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t"));
    link(&a, &b);
    let create = "CREATE TABLE old (id int PRIMARY KEY)";
    a.exec(&format!("{create}; INSERT INTO old VALUES (1)"));
    a.exec("SELECT walgate_mesh.share('old'); ALTER PUBLICATION p ADD TABLE old");
    b.exec(&format!("{create}; ALTER TABLE old ADD CONSTRAINT small CHECK (id < 1)"));
    let mend = "CALL walgate_mesh.mend('from_a')";
    assert_eq!(b.error(mend).code, "23514");
    let unmended = "SELECT count(*) FROM walgate_mesh.problems WHERE kind = 'unmended'";
    assert_eq!(b.value(unmended), "1");
    b.exec("ALTER TABLE old DROP CONSTRAINT small");
    b.exec(mend);
    assert_eq!([b.value(unmended), b.value("TABLE old")], ["0", "1"]);
}
