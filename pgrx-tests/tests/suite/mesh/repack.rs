//! The real `pg_repack` on a shared table, with writes on their way.

use walgate_tests::wait_for;

use super::versions::{OUTCOME, cross_writes};
use super::{ROWS, SHARED, assert_everywhere, link, node, nodes};
use crate::replicas::wait_for_rows;

#[test]
fn rows_keep_the_versions_from_before_it_and_from_while_it_runs() {
    let [a, b] = nodes(SHARED);
    let c = node("c", SHARED);
    cross_writes(&a, &b);
    link(&c, &a);
    a.exec("CREATE EXTENSION pg_repack");
    let open = a.connect();
    open.exec("BEGIN");
    let mut repack = a.client("pg_repack").args(["-t", "t", "--elevel=ERROR"]).spawn().unwrap();
    a.connect().wait_until("SELECT count(*) = 1 FROM pg_class WHERE relname ~ '^table_[0-9]+$'");
    b.exec("INSERT INTO t VALUES (7, 'older'), (8, 'older')");
    a.exec("INSERT INTO t VALUES (7, 'local'), (9, 'older')");
    c.exec("INSERT INTO t VALUES (8, 'applied')");
    wait_for_rows(&b, "SELECT v FROM t WHERE id > 6 ORDER BY id", "local applied older");
    b.exec("UPDATE t SET v = 'newer' WHERE id = 9");
    open.exec("COMMIT");
    assert!(wait_for("pg_repack to finish", || repack.try_wait().unwrap()).success());
    b.exec("SELECT walgate.resume('to_a')");
    assert_everywhere(&[&a, &b], ROWS, &format!("{OUTCOME} 7=local 8=applied 9=newer"));
}
