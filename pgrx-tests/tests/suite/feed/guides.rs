//! The guide to the first load, run from its own text.

use walgate_tests::Cluster;

use super::Copy;
use crate::replicas::pair::shell;
use crate::runbook::blocks_of;

const FIRST_LOAD: &str = include_str!("../../../../docs/feed.md");
const TABLES: &str = "CREATE TABLE orders (id int PRIMARY KEY, total int, note text); CREATE TABLE refunds (id int PRIMARY KEY)";
const ROWS: &str = "INSERT INTO orders VALUES (1, 10, 'a'); INSERT INTO refunds VALUES (1)";

#[test]
fn the_first_load_meets_the_stream_and_a_table_is_added() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    db.exec(&format!("CREATE EXTENSION walgate; {TABLES}; {ROWS}"));
    shell(blocks_of(FIRST_LOAD, "The first load")[0].1, &cluster, &[("PRIMARY", &cluster)]);
    db.exec("INSERT INTO orders VALUES (2)");
    let mut orders = Copy::default();
    orders.apply(
        std::fs::read_to_string(cluster.dir().join("orders.jsonl"))
            .unwrap()
            .lines()
            .map(Into::into)
            .collect(),
    );
    orders.apply(db.get("feed", &[]));
    orders.assert_equals(&db, "orders");

    let _reader = cluster.stream("feed", &[]);
    cluster.psql(blocks_of(FIRST_LOAD, "Add a table")[0].1);
    let mut refunds = Copy::default();
    refunds.apply(db.get("feed", &[]));
    refunds.assert_equals(&db, "refunds");
}
