//! walgate's own gate and filters, in this format.

use std::time::{Duration, Instant};

use super::{V1, V2, members, recorded, v1, v2};

const TABLE: &str = "CREATE EXTENSION walgate; CREATE TABLE t (id int PRIMARY KEY);";

#[test]
fn an_excluded_column_appears_nowhere() {
    let (_cluster, db) = recorded(
        "CREATE TABLE t (id int, secret text DEFAULT 'hush', n int, PRIMARY KEY (id, secret));
         CREATE TABLE whole (LIKE t INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
         CREATE TABLE keyed (secret text PRIMARY KEY DEFAULT 'hush', n int);",
        "INSERT INTO t (id) VALUES (1); UPDATE t SET n = 1; UPDATE t SET id = 2; DELETE FROM t;
         INSERT INTO whole (id) VALUES (1); UPDATE whole SET n = 1; DELETE FROM whole;
         INSERT INTO keyed (n) VALUES (1); UPDATE keyed SET n = 2;",
    );
    for filter in ["exclude-columns=*.secret", "columns=*.id, *.n"] {
        let options = [filter, "include-pk", "include-default", "include-column-positions"];
        let (one, two) = (v1(&db, &options), v2(&db, &options));
        assert_eq!((one.len(), two.len()), (9, 9));
        for record in one.iter().chain(&two) {
            assert!(!record.contains("secret") && !record.contains("hush"), "{record}");
        }
        assert!(one[0].contains(r#""columnpositions":[1,3]"#), "{}", one[0]);
        assert_eq!(
            two[3],
            r#"{"action":"D","schema":"public","table":"t","identity":[{"name":"id","type":"integer","value":2}],"pk":[{"name":"id","type":"integer"}]}"#
        );
        assert!(two[8].ends_with(r#""identity":[],"pk":[]}"#), "{}", two[8]);
    }
}

#[test]
fn origin_and_table_filters_and_hide_xids_apply() {
    let (_cluster, db) = recorded(
        "CREATE TABLE t (id int); CREATE TABLE u (id int);
         SELECT pg_replication_origin_create('upstream');",
        "INSERT INTO t VALUES (1);
         SELECT pg_replication_origin_session_setup('upstream'); INSERT INTO u VALUES (2);",
    );
    let tables = |option| members(&v2(&db, &[option]), "table").concat();
    for option in ["only-local", "exclude-origins=upstream", "filter-origins=1", "tables=t"] {
        assert_eq!(tables(option), r#""t""#, "{option}");
        assert_eq!(v1(&db, &[option]).len(), 1, "{option}");
    }
    assert_eq!(tables("origins=upstream"), r#""u""#);
    assert_eq!(db.peek("s", &[V1, "only-local"]).len(), 1);
    assert_eq!(members(&v2(&db, &["include-origin"]), "origin"), ["0", "1"]);

    let xids = db.peek_changes("s", &[V1]).into_iter().map(|change| change.xid.to_string());
    assert_eq!(members(&v1(&db, &["hide-xids=off"]), "xid"), xids.collect::<Vec<_>>());
    assert_eq!(v2(&db, &["include-xids", "hide-xids"]), v2(&db, &[]));
}

#[test]
fn a_stored_table_list_replaces_the_clients() {
    let (_cluster, db) = recorded(
        &format!("{TABLE} CREATE TABLE u (id int);"),
        "INSERT INTO t VALUES (1); INSERT INTO u VALUES (1);",
    );
    db.exec("SELECT walgate.configure('s', 'filter-tables', 'public.t')");
    assert_eq!(members(&v2(&db, &["filter-tables=public.u"]), "table"), [r#""u""#]);
}

#[test]
fn a_delay_holds_the_transaction_from_its_first_record() {
    let (cluster, db) = recorded(TABLE, "");
    for (id, version) in [V1, V2].into_iter().enumerate() {
        let start = Instant::now();
        db.exec(&format!("INSERT INTO t VALUES ({id})"));
        let mut client = cluster.stream("s", &[version, "write-in-chunks", "delay=0.5s"]);
        client.data();
        assert!(start.elapsed() >= Duration::from_millis(500));
        client.data_through("public");
        drop(client);
        db.wait_for_free_slot("s");
        db.get("s", &[version]);
    }
}

#[test]
fn a_transaction_held_by_a_limit_is_sent_whole_or_not_at_all() {
    let (cluster, db) = recorded(TABLE, "INSERT INTO t SELECT generate_series(1, 6)");
    let approved = db.transaction("DELETE FROM t WHERE id <= 3");
    let skipped = db.transaction("TRUNCATE t; INSERT INTO t VALUES (7)");
    db.exec("INSERT INTO t VALUES (8)");
    let limits = ["hold-deletes=2", "hold-truncates"];
    let variants: [&[&str]; 3] = [&[V1], &[V1, "write-in-chunks"], &[V2]];
    for (number, variant) in variants.into_iter().enumerate() {
        let slot = &format!("copy_{number}");
        db.exec(&format!("SELECT pg_copy_logical_replication_slot('s', '{slot}')"));
        let mut expected = db.peek_changes(slot, variant);
        expected.retain(|change| change.xid != skipped);

        let mut client = cluster.stream(slot, &[variant, &limits].concat());
        for (xid, verb) in [(approved, "approve"), (skipped, "skip")] {
            db.wait_until(&format!(
                "SELECT held_xid::text = '{xid}' FROM walgate.slots WHERE slot_name = '{slot}'"
            ));
            db.exec(&format!("SELECT walgate.{verb}('{slot}', {xid})"));
        }
        let sent: Vec<_> = client.data_until(db.flush_lsn()).iter().map(|r| r.text()).collect();
        assert_eq!(sent, expected.into_iter().map(|change| change.data).collect::<Vec<_>>());
    }
}
