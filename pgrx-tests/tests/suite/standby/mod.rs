//! More than one server: standbys, failover, and slots that share out the tables.

mod upgrade;

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::thread;

use walgate_tests::{Cluster, Stop, wait_until};

use crate::filters::{insert, marks, under_origin};
use crate::replicas::guide::Guide;
use crate::replicas::{wait_for_holds, wait_for_rows};

const PAGE: &str = include_str!("../../../../docs/operations.md");

fn primary_and_standby() -> (Cluster, Cluster) {
    let primary = Cluster::start();
    primary.psql(
        "CREATE EXTENSION walgate; CREATE TABLE t (mark text); CREATE PUBLICATION p FOR TABLE t;
         SELECT pg_create_physical_replication_slot('standby', true);",
    );
    let standby = Cluster::builder().set("primary_slot_name", "standby").start_standby_of(&primary);
    (primary, standby)
}

#[test]
fn since_16_a_standby_decodes_behind_its_gate_and_is_promoted_during_a_hold() {
    let (primary, standby) = primary_and_standby();
    let db = standby.connect();
    thread::scope(|scope| {
        let creating =
            scope.spawn(|| Guide::new(PAGE, &[("standby", &standby)]).run("Decode on a standby"));
        wait_until("the slot", || {
            primary.exec("SELECT pg_log_standby_snapshot()");
            creating.is_finished()
        });
    });
    db.exec("SELECT walgate.configure('feed', 'exclude-origins', 'app*', 'delay', '100ms')");
    let mut reader = standby.recvlogical("feed", &[]);
    under_origin(&primary, "app", &insert("foreign"));
    primary.exec(&insert("due"));
    reader.wait_for_line("<<due>>");

    db.exec("SELECT walgate.configure('feed', 'delay', '1 hour')");
    let held = primary.connect().transaction(&insert("held"));
    wait_for_holds(&standby, 1);
    assert_eq!(
        db.column("SELECT xid FROM walgate.pending('feed')").last(),
        Some(&held.to_string())
    );
    primary.psql("ALTER TABLE t ADD note text; VACUUM FULL t; VACUUM pg_class, pg_attribute;");
    standby.catch_up_with(&primary);
    standby.promote();
    db.exec(&insert("promoted"));
    assert_eq!(db.value("SELECT held_xid FROM walgate.slots WHERE active"), held.to_string());
    assert_eq!(marks(&reader.lines()), ["due"]);

    db.exec("SELECT walgate.reset('feed', 'delay')");
    reader.wait_for_line("<<promoted>>");
    assert_eq!(marks(&reader.lines()), ["due", "held", "promoted"]);
}

#[test]
fn since_17_a_failover_slot_refuses_to_stream_until_configured_and_loses_nothing() {
    let (primary, standby) = primary_and_standby();
    let create = "SELECT pg_create_logical_replication_slot(name, 'walgate', failover => true)
                  FROM unnest('{plain,prepared,declared}'::name[]) name";
    primary.set("synchronized_standby_slots", "standby");
    let guide = Guide::new(PAGE, &[("primary", &primary), ("standby", &standby)]);
    primary.exec(create);
    guide.run("From PostgreSQL 17");
    primary.exec(
        r#"ALTER DATABASE postgres SET walgate.slot_options = '{"declared": {"delay": "1h"}}'"#,
    );
    let replica = Cluster::start();
    replica.exec("CREATE TABLE t (mark text)");
    let with = "create_slot = false, slot_name = 'delayed', failover = true, copy_data = false";
    let subscription = replica.subscribe("delayed", &primary, "p", with);
    let rows = "SELECT btrim(mark, '<>') FROM t";

    primary.exec("SELECT walgate.configure('delayed', 'delay', '10ms')");
    primary.exec(&insert("early"));
    wait_for_rows(&replica, rows, "early");
    standby.set("sync_replication_slots", "on");
    wait_until("the slots to be synchronised", || {
        // A slot is first synchronised once it has moved past what the standby has kept.
        primary.exec(
            "SELECT pg_log_standby_snapshot();
             SELECT pg_replication_slot_advance(slot_name, pg_current_wal_flush_lsn())
             FROM pg_replication_slots WHERE slot_name IN ('plain', 'prepared', 'declared')",
        );
        standby.value("SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary")
            == "4"
    });
    standby.exec("SELECT walgate.configure('prepared', 'hide-xids', 'on')");
    primary.exec("SELECT walgate.configure('delayed', 'delay', '1 hour')");
    primary.exec(&insert("held"));
    wait_for_holds(&primary, 1);
    standby.catch_up_with(&primary);
    primary.stop(Stop::Immediate);
    standby.promote();
    standby.set("synchronized_standby_slots", "");

    let db = standby.connect();
    db.exec(&insert("promoted"));
    subscription.alter(&format!("CONNECTION '{}'", standby.conninfo()));
    standby.wait_for_log("slot \"delayed\" was synchronized from another server");
    db.exec("SELECT walgate.pause('plain'); SELECT walgate.resume('plain')");
    let refusal = db.get_error("plain", &[]);
    assert_eq!(refusal.code, "55000");
    assert!(refusal.hint.contains("walgate.configure"), "{refusal:?}");
    assert_eq!(db.error("SELECT * FROM walgate.get_changes('plain')").code, "55000");
    assert_eq!(db.column("SELECT data FROM walgate.get_changes('declared')"), [""; 0]);
    db.exec("SELECT walgate.reset('plain')");
    for slot in ["plain", "prepared"] {
        assert!(marks(&db.get(slot, &[])).ends_with(&["held".into(), "promoted".into()]), "{slot}");
    }

    db.exec("SELECT walgate.configure('delayed', 'delay', '1 hour')");
    wait_for_holds(&standby, 1);
    assert_eq!(replica.connect().column(rows), ["early"]);
    db.exec("SELECT walgate.configure('delayed', 'delay', '10ms')");
    wait_for_rows(&replica, rows, "early held promoted");
}

#[test]
fn a_slot_that_a_failover_manager_copied_has_only_the_options_stored_for_it_there() {
    let (primary, standby) = primary_and_standby();
    for slot in ["forgotten", "configured", "made_anew"] {
        primary.connect().create_slot(slot);
        primary.exec(&format!("SELECT walgate.configure('{slot}', 'delay', '1 hour')"));
        let [from, to] =
            [&primary, &standby].map(|it| it.data_dir().join("pg_replslot").join(slot));
        fs::create_dir(&to).unwrap();
        fs::copy(from.join("state"), to.join("state")).unwrap();
        let owner = from.metadata().unwrap();
        for path in [to.join("state"), to] {
            chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
        }
    }
    primary.exec(&insert("recent"));
    standby.restart();
    standby.catch_up_with(&primary);
    standby.exec("SELECT walgate.configure('configured', 'delay', '1 hour')");
    standby.promote();

    let db = standby.connect();
    db.exec("SELECT pg_copy_logical_replication_slot('configured', 'copied')");
    let due = |slot| marks(&db.column(&format!("SELECT data FROM walgate.peek_changes('{slot}')")));
    assert_eq!(due("configured"), [""; 0]);
    assert_eq!(due("copied"), ["recent"]);
    db.exec("SELECT pg_drop_replication_slot('made_anew')");
    db.create_slot("made_anew");
    db.exec(&insert("later"));
    for slot in ["forgotten", "made_anew"] {
        for call in [format!("get_changes('{slot}')"), format!("snapshot('{slot}', 't')")] {
            let refusal = db.error(&format!("SELECT walgate.{call}"));
            assert!(
                refusal.code == "55000" && refusal.hint.contains("walgate.reset"),
                "{refusal:?}"
            );
        }
        let refusal = standby.replication().start(slot, Default::default(), &[]).unwrap_err();
        assert!(refusal.message.contains("before a promotion"), "{refusal:?}");
        db.wait_for_free_slot(slot);
        db.exec(&format!("SELECT walgate.reset('{slot}')"));
        assert_eq!(due(slot).last().unwrap(), "later");
    }
}

#[test]
fn a_slot_that_is_recreated_on_a_promoted_standby_has_its_gate_from_the_first_byte() {
    let (primary, standby) = primary_and_standby();
    let guide = Guide::new(PAGE, &[("primary", &primary)]);
    primary.connect().create_slot("delayed");
    assert!(
        guide
            .run("Options that follow the database")
            .contains("delayed|delay|1 hour|walgate.slot_options")
    );
    standby.catch_up_with(&primary);
    primary.stop(Stop::Immediate);
    standby.promote();
    standby.connect().create_slot("delayed");
    standby.exec(&insert("held"));
    let _reader = standby.stream("delayed", &[]);
    wait_for_holds(&standby, 1);
}

#[test]
fn slots_that_split_the_tables_carry_each_change_once_between_them() {
    let primary = Cluster::start();
    let db = primary.connect();
    let shares: [(&str, &[&str]); 3] = [
        ("orders", &["orders", "order_lines"]),
        ("events", &["events_1", "events_2"]),
        ("rest", &["people", "created_later"]),
    ];
    let tables: Vec<_> = shares.iter().flat_map(|(_, tables)| tables.iter()).collect();
    let create = |table| db.exec(&format!("CREATE TABLE {table} (mark text)"));
    db.exec("CREATE EXTENSION walgate");
    tables[..5].iter().for_each(create);
    Guide::new(include_str!("../../../../docs/feed.md"), &[("primary", &primary)]).run("By table");
    let readers = shares.map(|(slot, _)| primary.recvlogical(slot, &["format=json"]));
    create(&tables[5]);

    let mut written = vec![];
    let mut random = walgate_tests::seeded(7);
    for _ in 0..100 {
        let mut transaction = String::new();
        for _ in 0..random.usize(1..5) {
            let table = *random.choice(&tables).unwrap();
            let mark = format!("{table}_{}", written.len());
            transaction += &format!("INSERT INTO {table} VALUES ('<<{mark}>>');");
            written.push((table, mark));
        }
        db.exec(&transaction);
    }
    db.transaction("SELECT pg_logical_emit_message(true, 'p', 'the end'); CREATE TABLE flushed ()");

    for (mut reader, (slot, share)) in readers.into_iter().zip(shares) {
        reader.wait_for_line("the end");
        let expected = written.iter().filter(|(table, _)| share.contains(table));
        let expected: Vec<_> = expected.map(|(_, mark)| mark.as_str()).collect();
        assert_eq!(marks(&reader.lines()), expected, "{slot}");
    }
}

#[test]
fn since_17_a_peek_at_a_failover_slot_that_is_in_use_stays_behind_its_standby() {
    let (primary, standby) = primary_and_standby();
    let db = primary.connect();
    db.exec("SELECT pg_create_logical_replication_slot('s', 'walgate', failover => true)");
    primary.set("synchronized_standby_slots", "standby");
    standby.stop(Stop::Fast);
    db.exec(&insert("ahead"));
    let peek = || marks(&db.column("SELECT data FROM walgate.peek_changes('s')"));
    assert_eq!(peek(), [""; 0]);
    let _reader = primary.stream("s", &[]);
    assert_eq!(peek(), [""; 0]);
    assert_eq!(db.value("SELECT sum(inserts) FROM walgate.pending('s')"), "1");
    standby.start_again();
    wait_until("the standby to catch up", || peek() == ["ahead"]);
}
