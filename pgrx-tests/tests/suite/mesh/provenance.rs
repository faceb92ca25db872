//! Paths: in `origin_of`, in `json`, and in the filters by node.

use serde_json::Value;
use walgate_tests::{Cluster, Database};

use super::{ROWS, STOCK, assert_everywhere, link, node, nodes, settle};
use crate::filters::under_origin;
use crate::replicas::wait_for_rows;

const PATHS: &str =
    "SELECT concat_ws(':', id, node, path) FROM t, walgate_mesh.origin_of(t.xmin) ORDER BY id";

fn records(node: &Database, options: &[&str]) -> Vec<Value> {
    let lines = node.connect().peek("feed", &[&["format=json"], options].concat());
    lines.iter().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_path_survives_hops_and_restarts_and_nothing_circulates_in_a_ring() {
    // With no key, a row that came back would be there twice.
    let [a, b, c] = nodes("CREATE TABLE t (id int, v text)");
    [(&a, &b), (&b, &c), (&c, &a)].into_iter().for_each(|(from, to)| link(from, to));
    c.connect().create_slot("feed");
    let xid = a.connect().transaction("INSERT INTO t VALUES (1, 'a')");
    b.crash();
    b.exec("BEGIN; INSERT INTO t VALUES (2, 'b'); PREPARE TRANSACTION 'p'");
    b.exec("COMMIT PREPARED 'p'");
    c.exec("SELECT pg_replication_origin_create('app')");
    under_origin(&c, "app", "INSERT INTO t VALUES (3, 'c')");
    assert_everywhere(&[&a, &b, &c], ROWS, "1=a 2=b 3=c");
    c.restart();
    assert_eq!(a.connect().column(PATHS), ["1:a:{}", "2:b:{b,c}", "3:c:{c}"]);
    assert_eq!(c.connect().column(PATHS), ["1:a:{a,b}", "2:b:{b}", "3:c:{}"]);
    let first_time = a.value(&format!("SELECT to_json(pg_xact_commit_timestamp('{xid}'))"));
    assert_eq!(
        c.value("SELECT to_json((walgate_mesh.origin_of(xmin)).commit_time) FROM t WHERE id = 1"),
        first_time
    );

    let all = records(&c, &[]);
    assert!(all.iter().all(|it| it["table"].is_null() || it["table"] == "t"), "{all:?}");
    let origin = &all[all.iter().position(|it| it["new"]["id"] == 1).unwrap() - 1]["origin"];
    assert_eq!(
        (&origin["subscription"], &origin["path"][0]["node"], &origin["path"][1]["node"]),
        (&"from_b".into(), &"a".into(), &"b".into())
    );
    assert_eq!(
        (origin["path"][0]["time"].to_string(), origin["path"].as_array().unwrap().len()),
        (first_time, 2)
    );
    let cases = [
        ("nodes= A ", "1"),
        ("nodes=b, local", "2 3"),
        ("nodes=C", "3"),
        ("exclude-nodes=a,c", "2"),
        ("nodes=*", "1 2 3"),
    ];
    for (filter, expected) in cases {
        let mut ids = Vec::from_iter(
            records(&c, &[filter])
                .iter()
                .filter_map(|it| Some(it["new"]["id"].as_i64()?.to_string())),
        );
        ids.sort();
        assert_eq!(ids.join(" "), expected, "{filter}");
    }
    let text = c.connect().peek("feed", &["nodes=a", "skip-empty-xacts", "hide-xids"]);
    assert_eq!(text, ["BEGIN", "table public.t: INSERT: id[integer]:1 v[text]:'a'", "COMMIT"]);
    assert_eq!(c.connect().get_error("feed", &["nodes=a;b"]).code, "22023");
}

#[test]
fn a_large_transaction_keeps_its_path_when_it_is_streamed_and_in_subtransactions() {
    let [a, b] = nodes(STOCK);
    b.exec(
        "CREATE TABLE audit (id int);
         CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS
             'BEGIN INSERT INTO public.audit VALUES (NEW.id); RETURN NULL; EXCEPTION WHEN division_by_zero THEN RETURN NULL; END';
         CREATE TRIGGER audit AFTER INSERT ON t FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION audit();
         ALTER TABLE t ENABLE ALWAYS TRIGGER audit",
    );
    link(&a, &b);
    b.connect().create_slot("feed");
    a.exec("INSERT INTO t SELECT n, repeat('x', 200) FROM generate_series(1, 2000) n");
    settle(&[&a, &b]);
    assert_eq!(b.value("SELECT (walgate_mesh.origin_of(xmin)).path FROM audit"), "{a}");
    let named = Vec::from_iter(
        records(&b, &["stream-changes"])
            .into_iter()
            .filter(|it| it["op"] == "stream_start" || it["op"] == "stream_commit"),
    );
    assert!(
        named.len() > 2 && named.iter().all(|it| it["origin"]["path"][0]["node"] == "a"),
        "{named:?}"
    );
}

#[test]
fn a_link_from_a_server_with_no_mesh_starts_the_path_at_its_subscription() {
    let (legacy, [a, b]) = (Cluster::start(), nodes(STOCK));
    legacy.exec(&format!(
        "{STOCK}; INSERT INTO t VALUES (1, 'copied'); CREATE PUBLICATION p FOR TABLE t"
    ));
    link(&a, &b);
    a.connect().create_slot("feed");
    a.subscribe("old_shop", &legacy, "p", "").wait_for_copy();
    legacy.exec("INSERT INTO t VALUES (2, 'streamed')");
    wait_for_rows(&b, PATHS, "1:old_shop:{old_shop,a} 2:old_shop:{old_shop,a}");
    assert_eq!(a.connect().column(PATHS)[1], "2:old_shop:{old_shop}");
    let begin =
        records(&a, &["nodes=old_shop"]).into_iter().rfind(|it| it["op"] == "begin").unwrap();
    assert_eq!(begin["origin"]["path"][0]["node"], "old_shop");
}

#[test]
fn without_the_mesh_json_names_the_subscription_and_no_path() {
    let (source, plain) = (node("a", STOCK), Cluster::start());
    source.exec("CREATE PUBLICATION only_t FOR TABLE t");
    plain.exec(STOCK);
    plain.connect().create_slot("feed");
    let subscription = plain.subscribe("shop", &source, "only_t", "copy_data = false");
    source.exec("INSERT INTO t VALUES (1, 'a')");
    subscription.catch_up();
    plain.exec("CHECKPOINT");
    let origin = records(&plain, &[]).remove(0)["origin"].take();
    assert!(origin["subscription"] == "shop" && origin.get("path").is_none(), "{origin}");
}
