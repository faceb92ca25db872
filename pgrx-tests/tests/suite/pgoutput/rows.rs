//! The row messages that walgate spells itself, through all that makes pgoutput spell them otherwise.

use walgate_tests::{Cluster, Lsn, Session, literal, major, seeded};

use super::{assert_same, newest_protocol};
use crate::generate::{Identity, Schema};

const SLOTS: [&str; 2] = ["ours", "theirs"];
const EVERYTHING: &[&str] = &["proto_version=1", "publication_names=p"];

fn create_slots(db: &Session) {
    db.create_slot("ours");
    db.create_slot_with("theirs", "pgoutput");
}

#[test]
fn every_built_in_type_matches_under_the_readers_settings_and_encoding() {
    let cluster = Cluster::start();
    let (db, mut rng) = (cluster.connect(), seeded(19));
    let mut schema = Schema::new(&mut rng, 12, &Identity::REPLAYABLE);
    db.exec(&(schema.ddl() + "; CREATE PUBLICATION p FOR ALL TABLES"));
    create_slots(&db);
    for table in &mut schema.tables {
        db.exec(&table.insert(&mut rng, 12));
    }
    for _ in 0..30 {
        db.exec(&schema.transaction(&mut rng, 10));
    }
    let cases: [&[(&str, &str)]; 6] = [
        &[],
        &[("DateStyle", "SQL, DMY"), ("TimeZone", "Asia/Kolkata"), ("IntervalStyle", "iso_8601")],
        &[
            ("TimeZone", "America/St_Johns"),
            ("bytea_output", "escape"),
            ("extra_float_digits", "-3"),
        ],
        &[("search_path", ""), ("quote_all_identifiers", "on")],
        &[("client_encoding", "GB18030")],
        &[("client_encoding", "SQL_ASCII")],
    ];
    for settings in cases {
        let [ours, theirs] = SLOTS.map(|slot| {
            let mut client = cluster.replication();
            for (name, value) in settings {
                client
                    .query(&format!("SELECT set_config('{name}', {}, false)", literal(value)))
                    .unwrap();
            }
            client.start(slot, Lsn(0), EVERYTHING).unwrap();
            Vec::from_iter(
                client
                    .data_until(db.flush_lsn())
                    .into_iter()
                    .map(|it| (it.lsn, it.data.escape_ascii().to_string())),
            )
        });
        assert!(theirs.len() > 400 && ours.len() == theirs.len(), "{settings:?}");
        ours.iter()
            .zip(&theirs)
            .for_each(|(ours, theirs)| assert_eq!(ours, theirs, "{settings:?}"));
        SLOTS.iter().for_each(|slot| db.wait_for_free_slot(slot));
    }
}

/// Changes of the catalog, each with the first major that has it.
const ALTERATIONS: &[(u32, &str)] = &[
    (14, "ALTER PUBLICATION p SET (publish = 'insert')"),
    (14, "ALTER PUBLICATION p SET (publish = 'insert, update, delete, truncate')"),
    // On 14, pgoutput itself goes on with a stale map of the columns after this, and can crash.
    (15, "ALTER PUBLICATION p SET (publish_via_partition_root = true)"),
    (14, "ALTER PUBLICATION p SET (publish_via_partition_root = false)"),
    (14, "ALTER PUBLICATION p SET TABLE t, parted"),
    (14, "ALTER PUBLICATION p SET TABLE part, app.u"),
    (
        14,
        "ALTER PUBLICATION p RENAME TO x; ALTER PUBLICATION q RENAME TO p; ALTER PUBLICATION x RENAME TO q",
    ),
    (14, "ALTER TABLE t REPLICA IDENTITY FULL"),
    (14, "ALTER TABLE t REPLICA IDENTITY DEFAULT"),
    (14, "ALTER TABLE parted REPLICA IDENTITY FULL"),
    (14, "ALTER TABLE part REPLICA IDENTITY FULL"),
    (14, "ALTER TABLE t DROP IF EXISTS added, ADD added int DEFAULT 7"),
    (14, "ALTER TABLE parted DROP IF EXISTS added, ADD added text DEFAULT 'old'"),
    (14, "ALTER SCHEMA app RENAME TO x; ALTER SCHEMA x RENAME TO app"),
    (
        14,
        "ALTER TYPE mood RENAME VALUE 'a' TO 'x'; ALTER TYPE mood RENAME VALUE 'b' TO 'a'; ALTER TYPE mood RENAME VALUE 'x' TO 'b'",
    ),
    (14, "CREATE TEMP TABLE passing () ON COMMIT DROP"),
    (14, "TRUNCATE t"),
    (15, "ALTER PUBLICATION p SET TABLE t WHERE (id % 2 = 0), app.u"),
    (
        15,
        "ALTER PUBLICATION p SET (publish_via_partition_root = true); ALTER PUBLICATION p SET TABLE parted WHERE (id % 3 = 0)",
    ),
    (15, "ALTER PUBLICATION p SET TABLE t (id, mood), app.u"),
    (15, "ALTER PUBLICATION p SET TABLES IN SCHEMA app"),
    (18, "ALTER PUBLICATION p SET (publish_generated_columns = stored)"),
    (18, "ALTER PUBLICATION p SET (publish_generated_columns = none)"),
];

#[test]
fn rows_match_while_publications_and_tables_change() {
    let cluster = Cluster::with(&[("logical_decoding_work_mem", "64kB")]);
    let (db, mut rng) = (cluster.connect(), seeded(20));
    db.exec(
        "CREATE TYPE mood AS ENUM ('a', 'b'); CREATE SCHEMA app; CREATE SEQUENCE ids;
         CREATE TABLE t (id int PRIMARY KEY, body text, mood mood DEFAULT 'a', twice int GENERATED ALWAYS AS (id * 2) STORED);
         ALTER TABLE t ALTER body SET STORAGE EXTERNAL;
         CREATE TABLE app.u (id int PRIMARY KEY, body text);
         CREATE TABLE parted (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
         CREATE TABLE part (body text, id int NOT NULL); ALTER TABLE parted ATTACH PARTITION part DEFAULT;
         CREATE PUBLICATION p FOR TABLE t, parted; CREATE PUBLICATION q FOR TABLE app.u;",
    );
    create_slots(&db);
    let alterations =
        Vec::from_iter(ALTERATIONS.iter().filter(|it| it.0 <= major()).map(|it| it.1));
    for _ in 0..300 {
        let mut statements = vec![];
        for _ in 0..rng.usize(1..8) {
            let table = rng.choice(["t", "app.u", "parted"]).unwrap();
            let last = format!("id IN (SELECT id FROM {table} ORDER BY id DESC LIMIT 3)");
            let insert = |rows, length| {
                format!(
                    "INSERT INTO {table} (id, body) SELECT nextval('ids'), repeat('x', {length}) FROM generate_series(1, {rows})"
                )
            };
            statements.push(match rng.u8(..24) {
                0 | 1 => rng.choice(&alterations).unwrap().to_string(),
                2 => insert(60, 1500),
                // The server stops decoding rolled-back rows at a look at the catalog, so the caches are filled first.
                3 => format!("{}; SAVEPOINT s; {}; ROLLBACK TO s", insert(2, 5), insert(60, 1500)),
                4 => "SELECT pg_logical_emit_message(true, 'p', 'm')".into(),
                5..8 => insert(2, 3000),
                8..11 => format!("UPDATE {table} SET id = nextval('ids') WHERE {last}"),
                11..15 => format!("UPDATE {table} SET id = id WHERE {last}"),
                15..18 => format!("DELETE FROM {table} WHERE {last}"),
                _ => insert(3, 5),
            });
        }
        db.exec("BEGIN");
        for statement in statements {
            // Some combinations are refused, such as a column list that lacks the replica identity.
            if db.try_rows(&format!("SAVEPOINT attempt; {statement}")).is_err() {
                db.exec("ROLLBACK TO attempt");
            }
        }
        db.exec("COMMIT");
    }
    let kinds = assert_same(&cluster, SLOTS, EVERYTHING);
    assert!("BCDIRUY".chars().all(|kind| kinds.contains(&kind)), "{kinds:?}");
    let version = format!("proto_version={}", newest_protocol());
    let streamed = [&version, "publication_names=p", "streaming=on", "messages=on"];
    assert!(assert_same(&cluster, SLOTS, &streamed).contains(&'S'));
}
