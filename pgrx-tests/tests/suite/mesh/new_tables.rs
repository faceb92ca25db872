//! Rows of a table that a link's subscription has not been told of.

use super::{ROWS, SHARED, assert_everywhere, link, link_both_ways, nodes};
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

#[test]
fn rows_from_before_a_new_table_was_published_are_sent() {
    let [a, b] = nodes(&format!(
        "{SHARED}; DROP PUBLICATION p; CREATE PUBLICATION p FOR TABLE t; SELECT walgate_mesh.share('public')"
    ));
    link_both_ways(&a, &b);
    for (node, id) in [(&a, 1), (&b, 2)] {
        node.exec("CREATE TABLE new (id int PRIMARY KEY)");
        node.exec(&format!("INSERT INTO new VALUES ({id})"));
    }
    super::settle(&[&a, &b]);
    [&a, &b].iter().for_each(|node| node.exec("ALTER PUBLICATION p ADD TABLE new"));
    assert_everywhere(&[&a, &b], "TABLE new ORDER BY id", "1 2");
}
