//! Debezium's PostgreSQL connector, on a `pgoutput` slot for which walgate answers.

use std::fs;

use serde_json::{Value, json};
use walgate_tests::{Cluster, wait_for};

use crate::{CHANGES, Client, SCHEMA, connected, in_checkout, installed};

/// The slot and the role have the same name.
fn start(cluster: &Cluster, name: &str) -> Client {
    start_with(cluster, name, &[])
}

fn start_with(cluster: &Cluster, name: &str, more: &[(&str, &str)]) -> Client {
    let file = |suffix| cluster.dir().join(format!("{name}.{suffix}"));
    let mut properties = json!({
        "name": name, "topic.prefix": "shop", "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "127.0.0.1", "database.port": cluster.port(), "database.dbname": "postgres",
        "database.user": name, "database.password": "", "plugin.name": "pgoutput", "slot.name": name,
        "snapshot.mode": "no_data", "tombstones.on.delete": "false", "converter.schemas.enable": "false",
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": file("offsets"), "offset.flush.interval.ms": 0,
        "status.update.interval.ms": 200,
    });
    more.iter().for_each(|&(name, value)| properties[name] = value.into());
    fs::write(file("json"), properties.to_string()).unwrap();
    let mut engine = connected(installed("requirements-debezium/bin/python"), cluster);
    // The engine writes its log under the working directory.
    engine.current_dir(cluster.dir());
    Client::spawn(
        engine.arg(in_checkout("clients/debezium.py")).args([file("json"), file("events")]),
    )
}

/// The key of each event so far.
fn keys(cluster: &Cluster, name: &str) -> String {
    fs::read_to_string(cluster.dir().join(format!("{name}.events.keys"))).unwrap_or_default()
}

/// The events so far, without the times at which Debezium made them.
fn events(cluster: &Cluster, name: &str) -> Vec<Value> {
    let text = fs::read_to_string(cluster.dir().join(format!("{name}.events"))).unwrap_or_default();
    let event = |it: Value| {
        json!([
            it["op"],
            it["before"],
            it["after"],
            it["source"]["txId"],
            it["source"]["lsn"],
            it["source"]["ts_us"]
        ])
    };
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).map(event).collect()
}

fn events_through(cluster: &Cluster, name: &str, note: &str) -> Vec<Value> {
    wait_for(note, || {
        Some(events(cluster, name)).filter(|all| all.iter().any(|it| it[2]["note"] == note))
    })
}

#[test]
fn debezium_gives_the_same_events_and_is_delayed_held_skipped_and_restarted() {
    let cluster = Cluster::builder().tcp().start();
    cluster.psql(SCHEMA);
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate; CREATE PUBLICATION dbz_publication FOR ALL TABLES;
         CREATE ROLE plain LOGIN SUPERUSER; CREATE ROLE gated LOGIN SUPERUSER;
         ALTER ROLE gated SET dynamic_library_path = '$libdir/walgate:$libdir'",
    );
    ["plain", "gated"].iter().for_each(|slot| db.create_slot_with(slot, "pgoutput"));
    db.exec("SELECT walgate.configure('gated', 'delay', '1 hour', 'hold-deletes', '20')");
    cluster.psql(CHANGES);
    let (_plain, gated) = (start(&cluster, "plain"), start(&cluster, "gated"));
    let expected = events_through(&cluster, "plain", "the end");
    assert_eq!(expected.len(), 234);
    let wait_for_hold = |condition: &str| {
        db.wait_until(&format!("SELECT {condition} FROM walgate.slots WHERE slot_name = 'gated'"))
    };
    wait_for_hold("held_reason = 'delay'");
    assert_eq!(events(&cluster, "gated"), [""; 0]);
    db.exec("SELECT walgate.reset('gated', 'delay')");
    assert_eq!(events_through(&cluster, "gated", "the end"), expected);

    let accident = db.transaction("DELETE FROM orders WHERE id <= 100");
    let purge = db.transaction("DELETE FROM orders");
    db.exec("INSERT INTO notes VALUES (3, 'afterwards')");
    wait_for_hold(&format!("held_xid = '{accident}'"));
    drop(gated);
    db.wait_for_free_slot("gated");
    let _gated = start(&cluster, "gated");
    wait_for_hold(&format!("held_xid = '{accident}'"));
    db.exec(&format!(
        "SELECT walgate.skip('gated', {accident}); SELECT walgate.approve('gated', {purge})"
    ));

    // Debezium delivers at least once, so a restart may repeat events.
    let mut found = vec![];
    for event in events_through(&cluster, "gated", "afterwards") {
        if !found.contains(&event) {
            found.push(event);
        }
    }
    let mut expected = events_through(&cluster, "plain", "afterwards");
    expected.retain(|event| event[3] != accident);
    assert_eq!(found, expected);
}

#[test]
fn debezium_gets_a_full_before_and_no_placeholder_under_whole_rows() {
    let cluster = Cluster::builder().tcp().start();
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate; CREATE PUBLICATION dbz_publication FOR ALL TABLES;
         CREATE TABLE notes (id int PRIMARY KEY, note text, body text);
         ALTER TABLE notes ALTER body SET STORAGE EXTERNAL;
         INSERT INTO notes VALUES (1, 'first', repeat('long ', 2000));
         CREATE ROLE whole LOGIN SUPERUSER;
         ALTER ROLE whole SET dynamic_library_path = '$libdir/walgate:$libdir'",
    );
    db.create_slot_with("whole", "pgoutput");
    db.exec("SELECT walgate.configure('whole', 'whole-rows', 'on')");
    cluster.psql(
        "UPDATE notes SET note = 'second'; DELETE FROM notes; VACUUM notes;
         INSERT INTO notes VALUES (2, 'the end')",
    );
    let _engine = start(&cluster, "whole");
    let events = events_through(&cluster, "whole", "the end");
    let row = |note| json!({"id": 1, "note": note, "body": "long ".repeat(2000)});
    let found = Vec::from_iter(events[..2].iter().map(|it| json!([it[0], it[1], it[2]])));
    assert_eq!(
        found,
        [json!(["u", row("first"), row("second")]), json!(["d", row("second"), null])]
    );
}

#[test]
fn debezium_keeps_the_keys_of_a_table_that_is_renamed_within_the_delay() {
    let cluster = Cluster::builder().tcp().start();
    let db = cluster.connect();
    db.exec(
        "CREATE EXTENSION walgate; CREATE PUBLICATION dbz_publication FOR ALL TABLES;
         CREATE TABLE notes (id int PRIMARY KEY, note text);
         CREATE ROLE plain LOGIN SUPERUSER; CREATE ROLE gated LOGIN SUPERUSER;
         ALTER ROLE gated SET dynamic_library_path = '$libdir/walgate:$libdir'",
    );
    ["plain", "gated"].iter().for_each(|slot| db.create_slot_with(slot, "pgoutput"));
    db.exec("SELECT walgate.configure('gated', 'delay', '1s')");
    let xid = db.transaction("INSERT INTO notes VALUES (1, 'late')");
    db.exec("ALTER TABLE notes RENAME TO remarks");
    let (_plain, gated) = (start(&cluster, "plain"), start(&cluster, "gated"));
    events_through(&cluster, "plain", "late");
    assert_eq!(keys(&cluster, "plain"), "None\n");
    db.wait_until("SELECT stopped = 1 FROM walgate.metrics WHERE slot_name = 'gated'");
    assert_eq!(events(&cluster, "gated"), [""; 0]);

    drop(gated);
    db.wait_for_free_slot("gated");
    db.exec(&format!("SELECT walgate.approve('gated', {xid})"));
    let _gated = start_with(&cluster, "gated", &[("message.key.columns", "public.notes:id")]);
    events_through(&cluster, "gated", "late");
    assert_eq!(keys(&cluster, "gated"), "{\"id\":1}\n");
}
