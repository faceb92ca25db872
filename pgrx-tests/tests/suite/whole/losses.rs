//! What is nowhere any more stops the stream, with a way past.

use walgate_tests::{Cluster, Options, Stop, server_program};

use super::{JSON, TABLES, Twins};

#[track_caller]
fn assert_stops(twins: &Twins, options: Options, xid: u32, reason: &str) {
    let report = twins.plain().connect().get_error("plain", options);
    let expected =
        format!("option \"whole-rows\" failed for table \"public.t\" in transaction {xid}");
    assert_eq!((&*report.code, &report.message), ("55000", &expected));
    assert!(report.detail.contains(reason) && report.hint.contains("walgate.skip"));
}

#[test]
fn without_page_images_a_row_comes_from_its_page_until_that_is_pruned() {
    let twins = Twins::start(&[]);
    twins.cluster.set("full_page_writes", "off");
    twins.let_wal_go();
    (0..2).for_each(|_| _ = twins.assert_equal());
    twins.run("DELETE FROM t WHERE id IN (1, 100)");
    twins.cluster.restart();
    twins.plain().exec("DROP PUBLICATION p");
    assert_eq!(twins.assert_equal(), 2);

    // Another row takes the place of the one that is deleted.
    let db = twins.plain().connect();
    let xid = db.transaction("DELETE FROM t WHERE id = 101");
    twins.plain().psql(
        "VACUUM t; INSERT INTO t SELECT generate_series(400, 700); DELETE FROM t WHERE id >= 400",
    );
    assert_stops(&twins, JSON, xid, "full_page_writes");
    db.exec(&format!("SELECT walgate.skip('plain', {xid})"));
    assert_eq!(db.get("plain", JSON).iter().filter(|it| it.contains(r#""old":"#)).count(), 301);
    let refusal = db.error("SELECT walgate.configure('plain', 'whole-rows', 'on')");
    assert!(refusal.message.contains("full_page_writes"), "{refusal:?}");
}

#[test]
fn a_value_that_went_with_its_file_stops_only_a_stream_that_would_send_it() {
    let twins = Twins::without_slots(&[("wal_recycle", "off")]);
    twins.let_wal_go();
    twins.create_slots();
    let db = twins.plain().connect();
    db.exec("CREATE PUBLICATION nothing");
    let xid = db.transaction("UPDATE t SET n = 1 WHERE id = 1");
    db.exec("TRUNCATE t; INSERT INTO t VALUES (1, 1, large(99), repeat(large(98), 9))");
    assert_stops(&twins, JSON, xid, "TOASTed value");
    assert_stops(&twins, &["proto_version=1", "publication_names=p"], xid, "TOASTed value");
    db.peek_binary("plain", &["proto_version=1", "publication_names=nothing"]);
    db.peek("plain", &["where=t: n = 5"]);
    let rest = db.peek("plain", &[JSON[0], "exclude-columns=t.body, t.packed"]).concat();
    assert!(rest.contains(r#""old":{"id":1,"n":0},"new":{"id":1,"n":1}"#), "{rest}");
}

#[test]
fn under_keep_a_value_comes_from_the_file_of_a_dropped_table() {
    let twins =
        Twins::without_slots(&[("shared_preload_libraries", "walgate"), ("walgate.keep", "1 day")]);
    twins.plain().connect().wait_until("SELECT bool_and(protected) FROM walgate.protection");
    twins.let_wal_go();
    twins.create_slots();
    twins.run("UPDATE t SET n = 1 WHERE id < 3; ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET n = 2 WHERE id = 3; DROP TABLE t");
    twins.cluster.restart();
    assert_eq!(twins.assert_equal(), 3);
}

#[test]
fn values_are_found_through_an_index_of_several_levels_on_disk() {
    let twins = Twins::without_slots(&[("wal_recycle", "off")]);
    twins.run("INSERT INTO t SELECT g, 0, large(g % 7) FROM generate_series(1000, 1700) g");
    twins.run("UPDATE t SET body = (SELECT string_agg(large(g), '') FROM generate_series(1, 400) g) WHERE id = 1300");
    twins.let_wal_go();
    twins.create_slots();
    twins.run("UPDATE t SET n = 1 WHERE id >= 1000 AND id % 10 = 0");
    twins.cluster.restart();
    assert_eq!(twins.assert_equal(), 71);
}

#[test]
fn a_later_value_with_the_same_oid_and_size_is_not_taken() {
    let cluster = Cluster::with(&[("wal_recycle", "off")]);
    cluster.psql(TABLES);
    let toast = cluster.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'");
    let first_oid = format!("SELECT min(chunk_id) FROM {toast}");
    let oid = cluster.value(&first_oid);
    cluster.stop(Stop::Fast);
    let reset = server_program("pg_resetwal").args(["-o", &oid]).arg(cluster.data_dir()).output();
    assert!(reset.unwrap().status.success());
    cluster.start_again();
    let db = cluster.connect();
    db.create_slot("s");
    cluster.psql(
        "UPDATE t SET n = 1 WHERE id < 3; DELETE FROM t WHERE id = 1; VACUUM t;
         INSERT INTO t VALUES (0, 0, large(99))",
    );
    assert_eq!(db.value(&first_oid), oid);
    for later in ["ANALYZE t", "VACUUM FREEZE t", "VACUUM FULL t", "DELETE FROM t; VACUUM t"] {
        cluster.psql(later);
        let right = db.column(
            "SELECT new->>'body' = large((new->>'id')::int)
             FROM walgate.peek_changes('s', 'format', 'json', 'whole-rows', 'on'),
                 LATERAL (SELECT data::json->'new' AS new) AS record
             WHERE data::json->>'op' = 'update'",
        );
        assert_eq!(right, ["t", "t"], "{later}");
    }
}
