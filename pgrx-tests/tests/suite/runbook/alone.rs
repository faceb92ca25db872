//! docs/guides/rescue.md, run from the page's own text.

use std::fs;

use walgate_tests::Cluster;

use super::blocks_of;

const PAGE: &str = include_str!("../../../../docs/guides/rescue.md");

#[test]
fn the_guide_undoes_each_kind_of_accident() {
    let cluster = Cluster::with(&[("wal_level", "replica")]);
    let db = cluster.connect();
    let run = |heading, nth: usize, xid: u32| {
        cluster.psql(blocks_of(PAGE, heading)[nth].1.replace("731", &xid.to_string()))
    };
    db.exec("CREATE TABLE orders (id int PRIMARY KEY, total numeric); INSERT INTO orders SELECT generate_series(1, 500), 2");

    (0..5).for_each(|batch| db.exec(&format!("DELETE FROM orders WHERE id % 5 = {batch}")));
    run("Hold on", 0, 0);
    assert_eq!(run("Many", 0, 0), "public.orders|500|0|0|0\n");

    let xid = db.transaction("DELETE FROM orders");
    assert!(run("Find", 0, 0).starts_with(&format!("{xid}|")));
    assert_eq!(run("Find", 1, xid), "public.orders|500|0|0|0\n500\n");

    let xid = db.transaction("UPDATE orders SET total = 0");
    db.exec("UPDATE orders SET total = 9 WHERE id = 7");
    assert_eq!(run("Rows that", 0, xid), "public.orders|0|499|0|1\n");
    assert_eq!(db.value("SELECT sum(total) FROM orders"), "1007");

    let rescued = db.value("SELECT now() + '1s'");
    db.wait_until(&format!("SELECT now() > '{rescued}'"));
    let past = run("Look", 0, 0);
    assert!(past.ends_with("|update|(7,0)|9\n1007\n"), "{past}");
}

#[test]
fn the_readme_undoes_an_accident_and_then_protects_the_server() {
    const README: &str = include_str!("../../../../README.md");
    let cluster = Cluster::with(&[("wal_level", "replica")]);
    let [(_, accident), (_, rescue)] = blocks_of(README, "Undo")[..] else {
        panic!("the page has changed")
    };
    cluster.psql(accident);
    let xid = cluster.value("SELECT pg_snapshot_xmax(pg_current_snapshot())::text::int - 1");
    assert_eq!(
        cluster.psql(rescue.replace("731", &xid)),
        format!("{xid}|public.orders|500\npublic.orders|500|0|0|0\n")
    );
    let settings = cluster.data_dir().join("postgresql.conf");
    let lines = fs::read_to_string(&settings).unwrap() + blocks_of(README, "Protect")[0].1;
    fs::write(settings, lines).unwrap();
    cluster.restart();
    cluster.connect().wait_until("SELECT bool_and(protected) FROM walgate.protection");
    assert_eq!(cluster.psql(blocks_of(README, "Protect")[1].1), "public.orders|0|0|0|0\n");
    assert_eq!(cluster.value("SELECT count(*) FROM orders"), "500");

    let xid = cluster.connect().transaction("TRUNCATE orders");
    let [(_, find), (_, rescue)] = blocks_of(PAGE, "A TRUNCATE")[..] else {
        panic!("the page has changed")
    };
    let found = cluster.psql(find);
    assert!(found.starts_with(&format!("{xid}|")) && found.lines().count() == 1, "{found}");
    assert_eq!(cluster.psql(rescue.replace("731", &xid.to_string())), "public.orders|500|0|0|0\n");
}
