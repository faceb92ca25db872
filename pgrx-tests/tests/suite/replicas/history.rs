//! A history table, loaded from `format=json`.

use walgate_tests::Cluster;

use super::guide::Guide;

#[test]
fn a_history_has_each_change_once_with_its_commit_time_and_origin() {
    let cluster = Cluster::with(&[("track_commit_timestamp", "on")]);
    let db = cluster.connect();
    let guide =
        Guide::new(include_str!("../../../../docs/guides/history.md"), &[("shop", &cluster)]);
    guide.run("Set it up");
    let before = db.value("SELECT clock_timestamp()");
    guide.run("Write some changes");
    db.exec("SELECT pg_copy_logical_replication_slot('history', 'rewound')");
    let loaded = "insert|||1.50|\ninsert|||0.40|\nupdate|bolts|1.50|1.75|pricing\n";
    assert_eq!(guide.run("Load them"), loaded);

    let timely = format!("SELECT bool_and(commit_time BETWEEN '{before}' AND now()) FROM history");
    assert_eq!(db.value(&timely), "t");
    assert_eq!(
        db.column("SELECT DISTINCT commit_time FROM history WHERE op = 'insert'"),
        db.column("SELECT pg_xact_commit_timestamp(xmin) FROM prices WHERE item = 'nuts'")
    );
    let writers = guide.run("Ask who last wrote a row");
    let writers: Vec<_> = writers.lines().map(|line| line.rsplit_once('|').unwrap().0).collect();
    assert_eq!(writers, ["bolts|pricing", "nuts|"]);

    // As if the last load had been interrupted before it advanced the slot.
    db.drop_slot("history");
    db.exec("SELECT pg_copy_logical_replication_slot('rewound', 'history')");
    db.exec(
        "SELECT pg_replication_origin_drop('pricing'), pg_logical_emit_message(false, 'p', 'm')",
    );
    db.exec("DELETE FROM prices WHERE item = 'nuts'");
    for _ in 0..2 {
        assert_eq!(guide.run("Load them"), format!("{loaded}delete|nuts|0.40||\n"));
    }
}
