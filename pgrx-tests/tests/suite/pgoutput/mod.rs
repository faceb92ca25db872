//! `format=pgoutput`, with the server's own pgoutput as the oracle.

mod gated;
mod name;
mod rows;

use std::collections::BTreeSet;

use walgate_tests::{Change, Cluster, Database, Lsn, Options, major};

use crate::replicas::guide::Guide;

const SCHEMA: &str = "
    CREATE TYPE mood AS ENUM ('calm', 'cross');
    CREATE TABLE plain (id int PRIMARY KEY, body text, mood mood, at timestamptz, amounts numeric[]);
    ALTER TABLE plain ALTER body SET STORAGE EXTERNAL;
    CREATE TABLE whole (id int, twice int GENERATED ALWAYS AS (id * 2) STORED);
    CREATE TABLE parted (id int PRIMARY KEY, body text) PARTITION BY LIST (id);
    CREATE TABLE part (body text, id int NOT NULL);
    ALTER TABLE parted ATTACH PARTITION part DEFAULT;
    CREATE TABLE unpublished (id int, body text);
    CREATE PUBLICATION a FOR TABLE plain, whole;
    CREATE PUBLICATION \"B b\" FOR TABLE parted WITH (publish_via_partition_root);
    SELECT pg_replication_origin_create('app');";

const WORKLOAD: &str = include_str!("workload.sql");

/// The records of a slot by both routes, each with its position.
type Records = [Vec<Change<Vec<u8>>>; 2];

fn read(cluster: &Database, slot: &str, options: Options) -> Records {
    let db = cluster.connect();
    let by_sql = db.peek_binary(slot, options);
    let streamed = cluster.stream(slot, options).data_until(db.flush_lsn());
    db.wait_for_free_slot(slot);
    let change = |record: walgate_tests::XLogData| {
        assert_eq!(record.lsn, record.wal_end);
        Change { lsn: record.lsn, xid: 0, data: record.data }
    };
    [by_sql, streamed.into_iter().map(change).collect()]
}

/// Checks that two slots give the same records, and returns the kinds of those.
#[track_caller]
fn assert_same(cluster: &Cluster, [ours, theirs]: [&str; 2], options: Options) -> BTreeSet<char> {
    assert_alike(&read(cluster, ours, options), &read(cluster, theirs, options), options)
}

#[track_caller]
fn assert_alike(found: &Records, expected: &Records, options: Options) -> BTreeSet<char> {
    for ((found, expected), route) in found.iter().zip(expected).zip(["SQL", "streaming"]) {
        let show = |change: Option<&Change<Vec<u8>>>| {
            change.map(|it| format!("{} {} {}", it.lsn, it.xid, it.data.escape_ascii()))
        };
        if let Some(n) =
            (0..found.len().max(expected.len())).find(|&n| found.get(n) != expected.get(n))
        {
            assert_eq!(
                show(found.get(n)),
                show(expected.get(n)),
                "record {n} by {route}: {options:?}"
            );
        }
    }
    expected[0].iter().map(|change| char::from(change.data[0])).collect()
}

fn newest_protocol() -> u32 {
    (major() - 12).min(4)
}

#[test]
fn its_bytes_and_positions_are_pgoutputs() {
    let cluster = Cluster::with(&[("logical_decoding_work_mem", "64kB")]);
    let db = cluster.connect();
    cluster.psql(SCHEMA);
    if major() >= 15 {
        db.exec("ALTER PUBLICATION a SET TABLE plain WHERE (id <> 3), whole (id)");
    }
    db.create_slot("ours");
    db.create_slot_with("theirs", "pgoutput");
    db.create_two_phase_slot("ours_2pc", "walgate");
    db.create_two_phase_slot("theirs_2pc", "pgoutput");
    cluster.psql(WORKLOAD);

    let mut kinds = BTreeSet::new();
    for version in 1..=newest_protocol() {
        let mut variants = vec![vec![], vec!["binary=on", "messages=on"]];
        if version >= 2 {
            variants.push(vec!["streaming=on", "messages=on"]);
        }
        if version >= 3 {
            variants
                .extend([vec!["two_phase=on"], vec!["two_phase=on", "streaming=on", "binary=on"]]);
        }
        if version >= 4 {
            variants.push(vec!["streaming=parallel", "origin=any"]);
            variants.push(vec!["streaming=parallel", "two_phase=on", "origin=none", "messages=on"]);
        }
        let version = format!("proto_version={version}");
        for variant in variants {
            let is_two_phase = variant.contains(&"two_phase=on");
            let slots = if is_two_phase { ["ours_2pc", "theirs_2pc"] } else { ["ours", "theirs"] };
            let options = [&[&version[..], "publication_names=a,\"B b\""], &variant[..]].concat();
            kinds.extend(assert_same(&cluster, slots, &options));
        }
    }
    let expected = if major() >= 15 { "ABCDEIKMOPRSTUYbcpr" } else { "ABCDEIMORSTUYc" };
    assert_eq!(String::from_iter(kinds), expected, "the workload must give every kind of message");
    assert_same(&cluster, ["ours_2pc", "theirs_2pc"], &["proto_version=1", "publication_names=a"]);
}

#[test]
fn a_stream_that_turns_two_phase_on_midway_is_pgoutputs() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    cluster.psql(SCHEMA);
    db.create_slot("ours");
    db.create_slot_with("theirs", "pgoutput");
    cluster.psql(
        "BEGIN; INSERT INTO whole VALUES (1); PREPARE TRANSACTION 'kept';
         BEGIN; INSERT INTO whole VALUES (2); PREPARE TRANSACTION 'undone';
         INSERT INTO whole VALUES (3);",
    );
    let end = db.flush_lsn();
    db.exec(&format!(
        "SELECT pg_replication_slot_advance(slot_name, '{end}') FROM pg_replication_slots"
    ));
    cluster.psql("COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'undone';");

    let options = ["proto_version=3", "publication_names=a", "two_phase=on"];
    if major() >= 15 {
        assert_eq!(
            String::from_iter(assert_same(&cluster, ["ours", "theirs"], &options)),
            "IKPRbr"
        );
    } else {
        assert_eq!(db.get_error("ours", &options).code, "22023");
    }
}

#[test]
fn what_pgoutput_refuses_is_refused() {
    let cluster = Cluster::start();
    let db = cluster.connect();
    cluster.psql(SCHEMA);
    db.create_slot("ours");
    db.create_slot_with("theirs", "pgoutput");
    db.exec("INSERT INTO whole VALUES (1)");
    let too_new = format!("proto_version={}", newest_protocol() + 1);
    let mut refused = vec![
        vec![&too_new[..], "publication_names=a"],
        vec!["proto_version=0", "publication_names=a"],
        vec!["proto_version=1"],
        vec!["proto_version=1", "publication_names=\"a"],
        vec!["proto_version=1", "publication_names=a", "streaming=on"],
        vec!["proto_version=2", "publication_names=a", "two_phase=on"],
        vec!["proto_version=2", "publication_names=a", "streaming=parallel"],
    ];
    if major() < 16 {
        refused.push(vec!["proto_version=1", "publication_names=a", "origin=none"]);
    }
    for options in refused {
        let (ours, theirs) = (db.get_error("ours", &options), db.get_error("theirs", &options));
        assert_eq!(ours.code, "22023", "{ours:?}");
        assert!(
            ours.message.ends_with(&theirs.message) || options.contains(&"streaming=parallel"),
            "{ours:?}\n{theirs:?}"
        );
        let mut client = cluster.replication();
        let streamed = client.start("ours", Lsn(0), &options).expect_err("expected a refusal");
        assert_eq!(streamed.message, ours.message);
        db.wait_for_free_slot("ours");
    }
    assert_eq!(db.get_error("ours", &["format=pgoutput"]).code, "22023");
    let as_text = "SELECT pg_logical_slot_get_changes('ours', NULL, NULL,
                   'proto_version', '1', 'publication_names', 'a')";
    assert!(db.error(as_text).message.contains("binary output"));
    assert_same(&cluster, ["ours", "theirs"], &["proto_version=1", "publication_names=a"]);
}

#[test]
fn the_example_in_the_docs_gives_its_four_messages() {
    let cluster = Cluster::start();
    let page =
        Guide::new(include_str!("../../../../docs/formats/pgoutput.md"), &[("shop", &cluster)]);
    assert!(page.run("The `pgoutput` format").ends_with(")\nB\nR\nI\nC\n"));
}
