//! A mesh that 0.2.0 has set up and written to, upgraded one node after the other.

use walgate_tests::Cluster;

use super::OldRelease;

const ROWS: &str = "SELECT string_agg(id || '=' || v, ' ' ORDER BY id) FROM t";
const STORED: &str = "
    SELECT concat_ws(' ', id, node, path, commit_time) FROM t, walgate_mesh.origin_of(t.xmin) WHERE id = 1
    UNION ALL SELECT concat_ws(' ', kind, key, kept, lost, kept_node) FROM walgate_mesh.conflicts WHERE key ->> 'id' = '1'";

fn node(name: &str) -> Cluster {
    let cluster = Cluster::with(&[("track_commit_timestamp", "on"), ("cluster_name", name)]);
    cluster.exec(
        "CREATE EXTENSION walgate VERSION '0.2.0'; CREATE EXTENSION walgate_mesh VERSION '0.2.0';
         CREATE TABLE t (id int PRIMARY KEY, v text); ALTER TABLE t REPLICA IDENTITY FULL;
         SELECT walgate_mesh.share('t'); CREATE PUBLICATION p FOR TABLE t",
    );
    cluster.connect().create_slot("link");
    cluster
}

fn wait_for_rows(node: &Cluster, rows: &str) {
    node.connect().wait_until(&format!("SELECT ({ROWS}) = '{rows}'"));
}

fn upgrade(node: &Cluster) {
    let before = node.connect().column(STORED);
    node.restart();
    node.exec("ALTER EXTENSION walgate UPDATE; ALTER EXTENSION walgate_mesh UPDATE");
    assert_eq!(node.connect().column(STORED), before);
}

#[test]
fn paths_conflicts_and_deleted_keys_of_0_2_0_carry_over() {
    let release = OldRelease::install("0.2.0");
    let (a, b) = (node("a"), node("b"));
    for (from, to, name) in [(&a, &b, "b"), (&b, &a, "a")] {
        from.exec(&format!("SELECT walgate.configure('link', 'relay-to', '{name}')"));
        from.exec("SELECT walgate.pause('link')");
        to.subscribe("link", from, "p", "create_slot = false, copy_data = false");
    }
    a.exec("INSERT INTO t VALUES (1, 'lost'), (2, 'a')");
    b.exec("INSERT INTO t VALUES (1, 'b')");
    for node in [&a, &b] {
        node.exec("SELECT walgate.resume('link')");
    }
    for node in [&a, &b] {
        wait_for_rows(node, "1=b 2=a");
        node.connect().wait_until("SELECT EXISTS (SELECT FROM walgate_mesh.conflicts)");
    }

    // This update reaches b only after the upgrade, and must lose to the delete that b remembers.
    a.exec("SELECT walgate.pause('link')");
    a.connect().wait_until("SELECT paused FROM walgate.slots");
    a.exec("UPDATE t SET v = 'late' WHERE id = 2");
    a.connect().wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots");
    b.exec("DELETE FROM t WHERE id = 2");
    wait_for_rows(&a, "1=b");

    drop(release);
    upgrade(&b);
    b.exec("INSERT INTO t VALUES (3, 'b')");
    wait_for_rows(&a, "1=b 3=b");
    upgrade(&a);
    a.exec("SELECT walgate.resume('link'); INSERT INTO t VALUES (4, 'a')");
    for node in [&a, &b] {
        wait_for_rows(node, "1=b 3=b 4=a");
        // The links' options are stored, so they would not outlast a failover.
        node.connect().wait_until(
            "SELECT NOT EXISTS (SELECT FROM walgate_mesh.problems WHERE kind <> 'failover')",
        );
    }
}
