//! `walgate.keep` protects every database through one physical slot.

use std::os::unix::fs::FileExt;

use walgate_tests::{Cluster, wait_until};

use super::*;

#[test]
fn it_protects_every_database_at_both_wal_levels_and_holds_back_no_row() {
    for level in ["replica", "logical"] {
        let cluster = protected(&[("wal_level", level)]);
        let other = cluster.create_database("other");
        other.exec(TABLE);
        let xids = [accident(&cluster), accident(&other)];
        let start = cluster.connect().flush_lsn();
        turn_over(&cluster);
        cluster.crash();
        turn_over(&cluster);
        assert!(has_segment_of(&cluster, start));
        rescue(&cluster, xids[0]);
        rescue(&other, xids[1]);
        assert_eq!(
            slot_column(&cluster, "walgate", "concat(slot_type, xmin, catalog_xmin)"),
            "physical"
        );
        let well = "SELECT string_agg(database, ' ' ORDER BY database) FROM walgate.protection
                    WHERE protected AND problems = '{}' AND kept_bytes > 0 AND reaches_back <= clock_timestamp()";
        wait_until("the view", || cluster.value(well) == "other postgres template1");
        assert!(!cluster.log().contains("WARNING"), "{}", cluster.log());
    }
}

#[test]
fn old_wal_is_let_go_and_the_slot_is_dropped_with_the_setting() {
    let cluster = protected(&[("walgate.keep", " 1 S ")]);
    let start = cluster.connect().flush_lsn();
    wait_for_advance(&cluster, "walgate");
    cluster.exec("CHECKPOINT");
    assert!(!has_segment_of(&cluster, start));
    cluster.set("walgate.keep", "OFF");
    wait_until("the drop", || slot_column(&cluster, "walgate", "1") == "NULL");
    wait_for_problem(&cluster, "walgate.keep is off", false);
    cluster.set("walgate.keep", "1h");
    wait_for_protection(&cluster);
    rescue(&cluster, accident(&cluster));
}

#[test]
fn a_mistyped_value_lets_nothing_go() {
    let cluster = protected(&[]);
    for statement in [
        "walgate.keep = 24",
        "walgate.keep = '1h30'",
        "walgate.keep = 'on'",
        "walgate.keep_size = '5 GiG'",
    ] {
        assert_eq!(cluster.error(&format!("ALTER SYSTEM SET {statement}")).code, "22023");
    }
    let xid = accident(&cluster);
    cluster.configure("walgate.keep", "24 huors");
    cluster.restart();
    wait_for_problem(&cluster, "24 huors", true);
    cluster.set("walgate.keep", "1");
    wait_for_problem(&cluster, "with its unit", true);
    assert_eq!(cluster.value("SELECT value FROM walgate.options"), "100 years");
    turn_over(&cluster);
    rescue(&cluster, xid);
}

#[test]
fn a_standby_keeps_its_own_past_through_a_failover() {
    let primary = protected(&[]);
    let standby = primary.standby();
    wait_for_protection(&standby);
    let (xid, start) = (accident(&primary), primary.connect().flush_lsn());
    for _ in 0..2 {
        turn_over(&primary);
        standby.catch_up_with(&primary);
        standby.exec("CHECKPOINT");
    }
    standby.promote();
    turn_over(&standby);
    assert!(restart_lsn(&standby, "walgate") < start);
    assert_eq!(protection(&standby, "protected"), "t");
    rescue(&standby, xid);
    standby.set("walgate.keep", "1s");
    wait_for_advance(&standby, "walgate");
}

#[test]
fn a_standby_lets_old_wal_go() {
    let primary = protected(&[("walgate.keep", "1s")]);
    let (standby, start) = (primary.standby(), primary.connect().flush_lsn());
    wait_for_protection(&standby);
    wait_until("the standby's slot to move", || {
        primary.exec("CHECKPOINT");
        restart_lsn(&standby, "walgate") > start
    });
}

#[test]
fn its_slot_takes_options_from_any_database() {
    let cluster = protected(&[("walgate.slot_options", r#"{"walgate": {"hold-updates": 7}}"#)]);
    let other = cluster.create_database("other");
    other.exec("CREATE EXTENSION walgate; SELECT walgate.configure('walgate', 'hold-deletes', '5'), walgate.pause('walgate')");
    let options = "SELECT string_agg(concat_ws(' ', name, value, source), ', ' ORDER BY name) FROM walgate.options";
    assert_eq!(
        cluster.value(options),
        "hold-deletes 5 stored, hold-updates 7 walgate.slot_options, keep 1 hour walgate.keep"
    );
    assert_eq!(
        cluster.value("SELECT slot_name || ' ' || paused FROM walgate.slots"),
        "walgate true"
    );
    cluster.exec("SELECT walgate.reset('walgate'), walgate.resume('walgate')");
    assert_eq!(other.value("SELECT concat(paused, options) FROM walgate.slots"), "f{}");
    for call in [
        "configure('walgate', 'keep', '1s')",
        "configure('walgate', 'delay', '7 days')",
        "configure('walgate', 'hold-deletes', '5', 'format', 'json')",
        "reset('walgate', 'keep')",
        "peek_changes('walgate')",
        "get_changes('walgate')",
    ] {
        assert_eq!(other.error(&format!("SELECT walgate.{call}")).code, "55000", "{call}");
    }
}

#[test]
fn a_standbys_slot_of_the_same_name_is_left_alone() {
    let cluster = Cluster::with(&[PRELOAD]);
    cluster.exec(TABLE);
    cluster.exec("SELECT pg_create_physical_replication_slot('walgate', true)");
    let start = restart_lsn(&cluster, "walgate");
    turn_over(&cluster);
    cluster.set("walgate.keep", "1s");
    wait_for_problem(&cluster, "another slot has that name", false);
    assert_eq!(cluster.error("SELECT walgate.preserve()").code, "42710");
    cluster.set("walgate.keep", "off");
    cluster.exec("SELECT walgate.tend(), walgate.release()");
    assert_eq!(restart_lsn(&cluster, "walgate"), start);
}

#[test]
fn a_mistyped_alert_option_is_a_problem_that_ends_no_protection() {
    let typo = ("walgate.slot_options", r#"{"walgate": {"hold-delets": 1}}"#);
    let cluster = protected(&[typo]);
    wait_for_problem(&cluster, "hold-delets", true);
    rescue(&cluster, accident(&cluster));
    cluster.set("walgate.keep", "1s");
    wait_for_advance(&cluster, "walgate");
}

#[test]
fn an_option_that_means_nothing_for_its_slot_is_a_problem() {
    let options =
        r#"{"*": {"format": "json"}, "walgate": {"delay": "1h", "keep": "2h", "hold-deletes": 1}}"#;
    let cluster = protected(&[("walgate.slot_options", options)]);
    wait_for_problem(&cluster, "means nothing", true);
    let names = "ARRAY(SELECT split_part(p, '\"', 2) FROM unnest(problems) p)";
    assert_eq!(protection(&cluster, names), "{delay,keep}");
}

#[test]
fn a_stored_keep_is_followed_under_an_invalid_declaration() {
    let cluster = with_logical_slot(&[PRELOAD], "1h");
    cluster.set("walgate.slot_options", r#"{"s": {"hold-delets": 1}}"#);
    wait_for_problem(&cluster, "hold-delets", true);
    rescue(&cluster, accident(&cluster));
    cluster.exec("SELECT walgate.configure('s', 'keep', '1s')");
    wait_for_advance(&cluster, "s");
}

#[test]
fn tending_goes_on_if_the_wal_cannot_be_indexed() {
    let cluster = Cluster::with(&[("wal_keep_size", "1GB")]);
    cluster.exec(TABLE);
    let segment = cluster.value("SELECT pg_walfile_name(pg_current_wal_lsn())");
    (0..2).for_each(|_| turn_over(&cluster));
    let db = cluster.connect();
    db.create_slot("s");
    db.exec("SELECT walgate.configure('s', 'keep', '1us')");
    let path = cluster.data_dir().join("pg_wal").join(segment);
    std::fs::File::options().write(true).open(path).unwrap().write_all_at(b"damage", 9000).unwrap();
    std::fs::remove_dir_all(cluster.data_dir().join("walgate/index")).ok();
    let start = db.flush_lsn();
    wait_until("the slot to move", || {
        db.exec("CHECKPOINT; SELECT walgate.tend()");
        db.confirmed_lsn("s") > start
    });
    assert!(db.notices().iter().any(|it| it.message.contains("could not index the WAL")));
}

#[test]
fn a_slot_that_is_created_again_is_logged() {
    let cluster = protected(&[]);
    cluster.exec("SELECT pg_drop_replication_slot('walgate')");
    wait_until("the log", || cluster.log().matches("which has no stored options").count() == 2);
}

#[test]
fn the_index_goes_with_the_last_slot() {
    let cluster = protected(&[("wal_level", "logical")]);
    let index = cluster.data_dir().join("walgate/index");
    cluster.connect().create_slot("s");
    turn_over(&cluster);
    wait_until("the index", || index.exists());
    cluster.set("walgate.keep", "off");
    cluster.wait_for_log("has dropped its slot");
    assert!(index.exists());
    cluster.set("walgate.keep", "1h");
    wait_for_protection(&cluster);
    cluster.connect().drop_slot("s");
    cluster.set("walgate.keep", "off");
    wait_until("the index to go", || !index.exists());
}
