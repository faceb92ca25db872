//! `pg-logical-replication`, from npm.

use crate::alias::stand_in;
use crate::{Client, changes_in_both_slots, connected, in_checkout};

#[test]
fn pg_logical_replication_delivers_the_same_events() {
    let cluster = changes_in_both_slots();
    let db = cluster.connect();
    let mut copies = 0;
    let mut events = |slot: &str, options: &str| {
        copies += 1;
        let copy = format!("copy_{copies}");
        db.exec(&format!("SELECT pg_copy_logical_replication_slot('{slot}', '{copy}')"));
        let mut node = connected("node", &cluster);
        Client::spawn(node.arg(in_checkout("clients/subscribe.js")).args([&copy, options])).finish()
    };

    let detailed = r#"{"formatVersion": 1, "includeXids": true, "includeLsn": true,
        "includeTimestamp": true, "includePk": true, "includeTypmod": false, "prettyPrint": true,
        "addTables": "public.*", "actions": "insert,delete"}"#;
    let by_change = r#"{"formatVersion": 2, "includeTransaction": false, "includeLsn": true}"#;
    for (options, count) in [(detailed, 4), (by_change, 233)] {
        let expected = events("wal2json", options);
        assert_eq!(expected.lines().count(), count);
        assert_eq!(events("walgate", options), expected);
    }

    // With no options, only the plugin's name can choose the format.
    let expected = events("wal2json", "{}");
    assert_eq!(expected.lines().count(), 4);
    stand_in(&cluster, "postgres");
    assert_eq!(events("wal2json", "{}"), expected);
    assert_eq!(events("wal2json", r#"{"onlyLocal": true}"#), expected);
}
