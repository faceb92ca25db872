//! A history table, loaded from `format=json`.

use walgate_tests::Cluster;

use super::guide::Guide;
use crate::filters::under_origin;

#[test]
fn a_history_has_each_change_once_with_its_commit_time_and_origin() {
    let cluster = Cluster::with(&[("track_commit_timestamp", "on")]);
    let db = cluster.connect();
    db.exec("CREATE TABLE prices (item text PRIMARY KEY, price numeric); ALTER TABLE prices REPLICA IDENTITY FULL");
    Guide::new(include_str!("../../../../docs/feed.md"), &[("shop", &cluster)])
        .run("A history table");
    let load = || {
        cluster.psql(
            "CALL load_history();
             SELECT change->>'op', change#>>'{key,item}', change#>'{old,price}', change#>'{new,price}', change#>>'{origin,name}'
             FROM history ORDER BY commit_lsn, seq;",
        )
    };
    db.exec("INSERT INTO prices VALUES ('bolts', 1.50), ('nuts', 0.40)");
    under_origin(&cluster, "pricing", "UPDATE prices SET price = 1.75 WHERE item = 'bolts'");
    db.exec("SELECT pg_copy_logical_replication_slot('history', 'rewound')");
    let loaded = "insert|||1.50|\ninsert|||0.40|\nupdate|bolts|1.50|1.75|pricing\n";
    assert_eq!(load(), loaded);

    assert_eq!(
        db.column("SELECT DISTINCT (change->>'commit_time')::timestamptz FROM history WHERE change->>'op' = 'insert'"),
        db.column("SELECT pg_xact_commit_timestamp(xmin) FROM prices WHERE item = 'nuts'")
    );

    // As if the last load had been interrupted before it advanced the slot.
    db.drop_slot("history");
    db.exec("SELECT pg_copy_logical_replication_slot('rewound', 'history')");
    db.exec(
        "SELECT pg_replication_origin_drop('pricing'), pg_logical_emit_message(false, 'p', 'm')",
    );
    db.exec("DELETE FROM prices WHERE item = 'nuts'");
    for _ in 0..2 {
        assert_eq!(load(), format!("{loaded}delete|nuts|0.40||\n"));
    }
}
