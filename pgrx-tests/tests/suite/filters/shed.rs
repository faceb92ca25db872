//! A large transaction's changes to tables that are not sent are dropped before the server queues them.

use walgate_tests::{Cluster, Lsn, Options, Session, major};

const LISTED: Options = &["format=json", "tables=wanted*, lab.*"];
const EXCLUDED: Options = &["format=text", "exclude-tables=bulk*", "hold-copies=off"];
const ADDED: Options = &["format-version=2", "add-tables=public.wanted"];
const PUBLISHED: Options = &["proto_version=1", "publication_names=p"];
const BINARY: Options = &["proto_version=1", "publication_names=p", "binary=on"];

/// Several times `logical_decoding_work_mem`.
const LOAD: &str = "INSERT INTO bulk (body) SELECT repeat('x', 500) FROM generate_series(1, 2000)";

fn set_up() -> (Cluster, Session) {
    let cluster = Cluster::with(&[("logical_decoding_work_mem", "256kB")]);
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate;
         CREATE TABLE wanted (id serial, body text) PARTITION BY RANGE (id);
         CREATE TABLE wanted_low PARTITION OF wanted FOR VALUES FROM (MINVALUE) TO (0);
         CREATE SCHEMA dock;
         CREATE TABLE dock.bulk (id serial PRIMARY KEY, body text);
         ALTER TABLE dock.bulk ALTER body SET STORAGE EXTERNAL;
         CREATE PUBLICATION p FOR TABLE wanted;
         ALTER DATABASE postgres SET search_path = public, dock, lab;
         SET search_path = public, dock, lab",
    );
    db.create_slot("s");
    (cluster, db)
}

fn stream(cluster: &Cluster, options: Options, fast_paths: &str) -> Vec<(Lsn, Vec<u8>)> {
    let (db, mut client) =
        (cluster.connect(), cluster.replication_with(&[("walgate.fast_paths", fast_paths)]));
    client.start("s", Lsn(0), options).unwrap();
    let records = client.data_until(db.flush_lsn());
    drop(client);
    db.wait_for_free_slot("s");
    records.into_iter().map(|it| (it.lsn, it.data)).collect()
}

fn marks(records: &[(Lsn, Vec<u8>)], mark: &str) -> usize {
    records.iter().filter(|(_, data)| String::from_utf8_lossy(data).contains(mark)).count()
}

#[test]
fn a_load_into_another_table_is_not_spilled() {
    let (cluster, db) = set_up();
    db.exec(&format!(
        "BEGIN; INSERT INTO wanted VALUES (-1, '<<kept>>'); {LOAD};
         CREATE TEMP TABLE first_of_the_session (); CREATE SCHEMA unrelated; ANALYZE wanted_low;
         INSERT INTO bulk (body) SELECT repeat('x', 100000) FROM generate_series(1, 20);
         COPY bulk (body) FROM PROGRAM 'for n in $(seq 200); do seq -s, 2000; done';
         INSERT INTO wanted VALUES (-2, '<<kept>>');
         INSERT INTO bulk SELECT n, repeat('y', 9000) FROM generate_series(2100, 2400) n
             ON CONFLICT (id) DO UPDATE SET body = excluded.body;
         SAVEPOINT s; UPDATE bulk SET body = body || repeat('z', 3000) WHERE id % 4 = 0; DELETE FROM bulk;
         INSERT INTO wanted VALUES (-3, '<<kept>>' || (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 500) n));
         COMMIT"
    ));
    let with_schemas = [LISTED, &["include-schema-changes=on"]].concat();
    let readers = [LISTED, &with_schemas, EXCLUDED, ADDED, PUBLISHED, BINARY];
    db.exec("SET walgate.fast_paths = on");
    let fast = readers.map(|options| {
        assert!(!db.peek_binary("s", options).is_empty());
        stream(&cluster, options, "on")
    });
    let statistics = "SELECT spill_count FROM pg_stat_replication_slots";
    db.wait_until(&format!(
        "SELECT total_txns >= {} FROM pg_stat_replication_slots",
        2 * readers.len()
    ));
    assert_eq!(db.value(statistics), "0");
    for (options, fast) in readers.into_iter().zip(fast) {
        assert!(fast == stream(&cluster, options, "off"), "{options:?}");
        assert_eq!(marks(&fast, "<<kept>>"), if options == ADDED { 0 } else { 3 }, "{options:?}");
    }
    db.wait_until(&format!("SELECT ({statistics}) > 0"));
}

#[test]
fn a_long_load_into_another_table_stops_being_streamed() {
    let (cluster, db) = set_up();
    db.exec(&format!(
        "{LOAD}; SELECT pg_switch_wal(); {LOAD}; SELECT pg_switch_wal(); {LOAD}; {LOAD};
                      INSERT INTO wanted VALUES (-1, '<<kept>>')"
    ));
    let options = ["proto_version=2", "publication_names=p", "streaming=on"];
    let [fast, plain] = ["on", "off"].map(|setting| stream(&cluster, &options, setting));
    assert!(marks(&fast, "<<kept>>") == 1 && fast.len() * 3 < plain.len() * 2, "{fast:?}");
}

#[test]
fn schema_records_between_loads_keep_their_places() {
    let (cluster, db) = set_up();
    // The index of `bulk_racy` passes an insert's check and then rejects it.
    db.exec(
        "CREATE SEQUENCE calls;
         CREATE FUNCTION flaky(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS $$BEGIN RETURN CASE WHEN $1 > 0 THEN $1 ELSE -(nextval('calls') = 1)::int END; END$$;
         CREATE TABLE bulk_racy (id int); CREATE UNIQUE INDEX ON bulk_racy (flaky(id));
         SELECT nextval('calls'); INSERT INTO bulk_racy VALUES (0);
         INSERT INTO bulk VALUES (-1, repeat('x', 9000))",
    );
    let options = [LISTED, &["include-schema-changes=on"]].concat();
    // The last three each start with a record that never reaches the plugin.
    for between in [
        LOAD,
        &format!("SAVEPOINT s; INSERT INTO bulk DEFAULT VALUES; ROLLBACK TO s; {LOAD}"),
        "UPDATE bulk SET body = NULL WHERE id = -1",
        "SELECT setval('calls', 1, false); INSERT INTO bulk_racy VALUES (0), (1) ON CONFLICT DO NOTHING",
    ] {
        db.exec("SELECT pg_replication_slot_advance('s', pg_current_wal_lsn())");
        db.exec(&format!(
            "BEGIN; {LOAD}; ALTER TABLE wanted ADD a int; {between}; ALTER TABLE wanted DROP a; {LOAD};
             INSERT INTO wanted VALUES (-1, '<<kept>>'); COMMIT"
        ));
        let [fast, plain] = ["on", "off"].map(|setting| stream(&cluster, &options, setting));
        assert!(marks(&plain, r#""op":"schema""#) >= 2 && fast == plain, "{between}");
    }
}

/// The server would apply chunks that no row has claimed to the next change, whatever that is.
#[test]
fn a_row_whose_chunks_make_its_transaction_large_is_queued_whole() {
    let (cluster, db) = set_up();
    db.exec(
        "ALTER TABLE wanted_low REPLICA IDENTITY FULL; INSERT INTO wanted VALUES (-1, '<<kept>>')",
    );
    db.exec("INSERT INTO bulk (body) VALUES (repeat('x', 100000)); DELETE FROM wanted");
    assert_eq!(db.peek("s", LISTED).iter().filter(|it| it.contains("<<kept>>")).count(), 2);
    assert!(stream(&cluster, LISTED, "on") == stream(&cluster, LISTED, "off"));
}

/// `whole-rows` keeps the slot's start at the last checkpoint, while its `catalog_xmin` moves on.
#[test]
fn a_confirmed_load_is_not_looked_up_in_a_catalog_that_has_been_vacuumed() {
    let (cluster, db) = set_up();
    db.exec("SELECT walgate.configure('s', 'whole-rows', 'on'); CHECKPOINT");
    let before = db.flush_lsn();
    db.exec(LOAD);
    db.exec("VACUUM FULL pg_class");
    let later = db.transaction("INSERT INTO wanted VALUES (-1)");
    for _ in 0..3 {
        // Creating a slot logs the running transactions.
        db.create_slot("other");
        db.drop_slot("other");
        db.get("s", LISTED);
    }
    let is_apart = format!(
        "SELECT restart_lsn <= '{before}' AND catalog_xmin::text::bigint >= {later} FROM pg_replication_slots"
    );
    assert_eq!(db.value(&is_apart), "t");
    db.exec("VACUUM pg_class");
    db.exec("INSERT INTO wanted VALUES (-2, '<<kept>>')");
    assert!(cluster.connect().get("s", LISTED).concat().contains("<<kept>>"));
}

/// Each with its reverse, and a reader that it brings the table to.
fn migrations() -> Vec<(&'static str, &'static str, Options<'static>)> {
    const ATTACH: &str =
        "ALTER TABLE wanted ATTACH PARTITION bulk FOR VALUES FROM (0) TO (MAXVALUE)";
    let mut all = vec![
        (
            "ALTER TABLE bulk RENAME TO wanted_too; CREATE VIEW bulk AS TABLE wanted_too",
            "DROP VIEW bulk; ALTER TABLE wanted_too RENAME TO bulk",
            LISTED,
        ),
        (ATTACH, "ALTER TABLE wanted DETACH PARTITION bulk", LISTED),
        (ATTACH, "ALTER TABLE wanted DETACH PARTITION bulk", PUBLISHED),
        ("ALTER SCHEMA dock RENAME TO lab", "ALTER SCHEMA lab RENAME TO dock", LISTED),
        ("ALTER PUBLICATION p ADD TABLE bulk", "ALTER PUBLICATION p DROP TABLE bulk", PUBLISHED),
        ("ALTER PUBLICATION p ADD TABLE bulk", "ALTER PUBLICATION p DROP TABLE bulk", BINARY),
    ];
    if major() >= 15 {
        let reverse = "ALTER PUBLICATION p DROP TABLES IN SCHEMA dock";
        all.push(("ALTER PUBLICATION p ADD TABLES IN SCHEMA dock", reverse, BINARY));
    }
    all
}

#[test]
fn a_table_that_comes_to_be_sent_in_the_middle_of_a_load_loses_no_later_row() {
    let (cluster, db) = set_up();
    let other = cluster.connect();
    let later = "INSERT INTO bulk (body) SELECT '<<later>>' FROM generate_series(1, 500)";
    for (migration, reverse, options) in migrations() {
        // Only these can commit while another transaction is writing the table.
        let can_be_concurrent = migration.contains("SCHEMA") || migration.contains("PUBLICATION");
        for migrator in [&db, &other].into_iter().take(1 + usize::from(can_be_concurrent)) {
            db.exec(&format!("BEGIN; {LOAD}"));
            migrator.exec(migration);
            db.exec(&format!("{later}; COMMIT"));
            db.exec(&format!("{reverse}; TRUNCATE bulk"));
            let [fast, plain] = ["on", "off"].map(|setting| stream(&cluster, options, setting));
            // Earlier minor releases do not show a transaction what others have committed meanwhile.
            assert!(marks(&fast, "<<later>>") >= marks(&plain, "<<later>>"), "{migration}");
            assert!(
                migrator.pid() != db.pid() || (fast == plain && marks(&fast, "<<later>>") == 500),
                "{migration}"
            );
            db.exec("SELECT pg_replication_slot_advance('s', pg_current_wal_lsn())");
        }
    }
}

#[test]
fn a_partition_that_comes_to_be_sent_by_its_parents_schema_loses_no_later_row() {
    let (cluster, db) = set_up();
    db.exec(
        "CREATE SCHEMA yard; CREATE TABLE yard.parent (LIKE bulk) PARTITION BY RANGE (id);
         ALTER TABLE yard.parent ATTACH PARTITION bulk DEFAULT",
    );
    db.exec(&format!(
        "{LOAD}; ALTER SCHEMA yard RENAME TO lab;
         INSERT INTO bulk (body) SELECT '<<later>>' FROM generate_series(1, 500)"
    ));
    let [fast, plain] = ["on", "off"].map(|setting| stream(&cluster, LISTED, setting));
    assert!(fast == plain && marks(&fast, "<<later>>") == 500);
}

#[test]
fn a_table_that_is_added_to_a_running_reader_loses_no_row() {
    let (cluster, db) = set_up();
    let writer = cluster.connect();
    db.exec("SELECT walgate.configure('s', 'format', 'json', 'tables', 'wanted')");
    let connect = || {
        let mut client = cluster.replication_with(&[("walgate.fast_paths", "on")]);
        client.start("s", Lsn(0), &[]).unwrap();
        client
    };
    let mut client = connect();
    writer.exec(&format!("BEGIN; {LOAD}"));
    db.exec("INSERT INTO wanted VALUES (-1)");
    client.data_through("commit\",");
    db.exec("SELECT walgate.configure('s', 'tables', 'wanted, bulk')");
    writer.exec("COMMIT");
    assert!(client.error().message.contains("a table was added to the slot"));
    drop(client);
    db.wait_for_free_slot("s");
    let mut client = connect();
    assert_eq!(client.data_until(db.flush_lsn()).len(), 3 + 2002);

    // A small transaction needs no new connection, even if it has nothing else to send.
    db.exec("SELECT walgate.configure('s', 'tables', 'wanted')");
    db.exec("INSERT INTO wanted VALUES (-2)");
    client.data_through("commit\",");
    db.exec("SELECT walgate.configure('s', 'tables', 'wanted, bulk')");
    db.exec("INSERT INTO bulk (body) VALUES ('<<small>>')");
    client.data_through("<<small>>");
}
