//! Each way to be unprotected shows in `walgate.protection` and `walgate.metrics`, or is refused.

use walgate_tests::{Cluster, wait_until};

use super::*;

#[test]
fn a_logical_slot_protects_only_its_own_database() {
    let cluster = with_logical_slot(&[PRELOAD], "1h");
    let other = cluster.create_database("other");
    other.exec("CREATE EXTENSION walgate; CREATE ROLE monitor LOGIN IN ROLE pg_monitor; CREATE ROLE app LOGIN");
    assert!(
        other.error("SELECT walgate.configure('s', 'keep', '1h')").message.contains("database")
    );
    wait_for_protection(&cluster);
    assert!(rules::fires(&other, "WalgateDatabaseUnprotected"));
    let all = "SELECT string_agg(database, ' ') FROM walgate.protection WHERE protected";
    assert_eq!(other.as_user("monitor").value(all), "postgres");
    assert_eq!(other.as_user("app").error(all).code, "42501");
    for call in ["preserve", "release"] {
        assert_eq!(
            other.as_user("monitor").error(&format!("SELECT walgate.{call}()")).code,
            "42501"
        );
    }
    rescue(&cluster, accident(&cluster));
}

#[test]
fn the_window_starts_again_after_a_time_without_full_page_writes() {
    let cluster = protected(&[("wal_level", "logical")]);
    cluster.connect().create_slot("s");
    cluster.set("full_page_writes", "off");
    wait_for_problem(&cluster, "full_page_writes is off", false);
    assert!(
        cluster
            .error("SELECT walgate.configure('s', 'keep', '1h')")
            .message
            .contains("full_page_writes")
    );
    cluster.connect().wait_until("SELECT NOT full_page_writes FROM pg_control_checkpoint()");
    let written = cluster.value("UPDATE t SET n = 2; SELECT clock_timestamp()");
    cluster.set("full_page_writes", "on");
    wait_for_protection(&cluster);
    assert_eq!(protection(&cluster, &format!("reaches_back > '{written}'")), "t");
    rescue(&cluster, accident(&cluster));
}

#[test]
fn the_setting_protects_nothing_without_a_spare_slot_or_a_worker() {
    let cluster = Cluster::with(&[("max_replication_slots", "1"), ("walgate.keep", "1h")]);
    cluster.exec(TABLE);
    wait_for_problem(&cluster, "Add walgate to shared_preload_libraries", false);
    cluster.connect().create_slot("taken");
    cluster.configure("shared_preload_libraries", "walgate");
    cluster.restart();
    wait_for_problem(&cluster, "raise max_replication_slots", false);
    cluster.wait_for_log("all replication slots are in use");
    cluster.connect().drop_slot("taken");
    wait_for_protection(&cluster);
    rescue(&cluster, accident(&cluster));
}

#[test]
fn a_transaction_from_before_the_setting_counts_against_its_own_database() {
    let cluster = Cluster::with(&[PRELOAD, REPLICA]);
    let other = cluster.create_database("other");
    [&*cluster, &other].iter().for_each(|db| db.exec(TABLE));
    other.exec("BEGIN; UPDATE t SET n = 2; PREPARE TRANSACTION 'old'");
    turn_over(&cluster);
    cluster.set("walgate.keep", "1h");
    wait_for_protection(&cluster);
    wait_for_problem(&other, "began before the WAL that is kept", false);
    other.exec("ROLLBACK PREPARED 'old'");
    assert_eq!(protection(&other, "protected"), "t");
}

#[test]
fn since_16_a_logical_slot_on_a_standby_needs_a_checkpoint_first() {
    let primary = Cluster::start();
    primary.exec(TABLE);
    let standby = primary.standby();
    primary.exec("UPDATE t SET n = 2");
    standby.catch_up_with(&primary);
    std::thread::scope(|scope| {
        let creation = scope.spawn(|| standby.connect().create_slot("s"));
        wait_until("the slot", || {
            primary.exec("SELECT pg_log_standby_snapshot(), pg_current_xact_id()");
            creation.is_finished()
        });
    });
    let configure = "SELECT walgate.configure('s', 'keep', '1h')";
    assert!(standby.error(configure).hint.contains("CHECKPOINT on the primary"));
    primary.exec("CHECKPOINT");
    standby.catch_up_with(&primary);
    standby.exec(configure);
    assert_eq!(protection(&standby, "protected"), "t");
    let xid = accident(&primary);
    standby.catch_up_with(&primary);
    standby.promote();
    rescue(&standby, xid);
}

#[test]
fn since_17_a_failover_slot_is_not_given_keep() {
    let cluster = Cluster::start();
    cluster.exec(TABLE);
    cluster.exec("SELECT pg_create_logical_replication_slot('s', 'walgate', failover => true)");
    assert!(
        cluster.error("SELECT walgate.configure('s', 'keep', '1h')").hint.contains("walgate.keep")
    );
}

#[test]
fn since_17_a_failover_slot_with_a_declared_keep_shows_the_way_through_a_failover() {
    let primary = Cluster::with(&[PRELOAD, ("walgate.slot_options", r#"{"s": {"keep": "1h"}}"#)]);
    primary.exec(TABLE);
    primary.exec("SELECT pg_create_logical_replication_slot('s', 'walgate', failover => true)");
    wait_for_protection(&primary);
    wait_for_problem(&primary, "Set walgate.keep on the standby", true);
    let standby = primary.standby();
    wait_for_problem(&standby, "walgate.keep is off", false);
    standby.set("walgate.keep", "1h");
    wait_for_protection(&standby);
    let xid = accident(&primary);
    turn_over(&primary);
    standby.catch_up_with(&primary);
    standby.promote();
    (0..2).for_each(|_| turn_over(&standby));
    rescue(&standby, xid);
}
