//! The view `metrics`, who may read the two views, and the guide's check.

use std::process::Command;

use walgate_tests::bindir;

use super::{Shop, delete};
use crate::runbook::blocks_of;

#[test]
fn a_monitor_sees_every_databases_slots_and_can_do_nothing_else() {
    let shop = Shop::start(&["hold-deletes=0"]);
    shop.exec("CREATE ROLE watcher LOGIN IN ROLE pg_monitor; CREATE ROLE plain LOGIN");
    shop.exec(&delete("orders", 1));
    let watcher = shop.cluster.as_user("watcher").connect();
    assert_eq!(watcher.value("SELECT relation FROM walgate.alerts"), "public.orders");
    assert_eq!(watcher.error("SELECT walgate.pending('s')").code, "42501");
    for view in ["alerts", "metrics"] {
        assert_eq!(
            shop.cluster.as_user("plain").error(&format!("TABLE walgate.{view}")).code,
            "42501"
        );
    }
    let other = shop.cluster.create_database("other");
    other.exec("CREATE EXTENSION walgate");
    assert_eq!(
        other
            .as_user("watcher")
            .value("SELECT alerts = 1 AND lag_seconds > 0 FROM walgate.metrics"),
        "t"
    );
}

#[test]
fn the_figures_follow_a_hold_and_its_release() {
    let shop = Shop::with(&[("max_slot_wal_keep_size", "1GB")], &["hold-deletes=0"]);
    let flags = "SELECT concat_ws(' ', active, paused, alerts, sign(held_seconds), sign(lag_seconds), gate_bypassed) FROM walgate.metrics";
    shop.cluster.create_database("other").exec("CREATE TABLE t ()");
    shop.poll();
    shop.cluster.create_database("third").exec("CREATE TABLE t ()");
    shop.poll();
    assert_eq!(shop.value(flags), "0 0 0 0 0 0");

    let xid = shop.transaction(&delete("orders", 1));
    let committed = shop.value("SELECT commit_time FROM walgate.pending('s')");
    assert_eq!(shop.value(flags), "0 0 1 0 1 0");
    let reader = shop.cluster.stream("s", &[]);
    shop.exec("SELECT walgate.pause('s')");
    shop.wait_until(&format!("SELECT ({flags}) = '1 1 1 1 1 0'"));
    let age = |clock| format!("extract(epoch FROM {clock}() - '{committed}')");
    let (least, most) = (age("now"), age("clock_timestamp"));
    let figures = format!(
        "SELECT held_seconds BETWEEN {least} AND {most} AND lag_seconds BETWEEN {least} AND {most}
            AND undoable_seconds >= {least} AND retained_bytes > 0 AND safe_wal_size > 0 FROM walgate.metrics"
    );
    assert_eq!(shop.value(&figures), "t");

    drop(reader);
    shop.wait_for_free_slot("s");
    shop.exec(&format!("SELECT walgate.approve('s', {xid}), walgate.resume('s')"));
    shop.poll();
    assert_eq!(shop.value(flags), "0 0 0 0 0 0");
}

#[test]
fn a_slot_that_is_damaged_or_lost_keeps_its_row() {
    let shop = Shop::with(&[("max_slot_wal_keep_size", "0")], &["hold-deletes=0"]);
    shop.cluster.psql("DELETE FROM orders; SELECT pg_switch_wal(); CREATE TABLE t (); SELECT pg_switch_wal(); CHECKPOINT");
    shop.create_slot("damaged");
    std::fs::write(shop.cluster.data_dir().join("pg_replslot/damaged/walgate.state"), "?").unwrap();
    let unknown = "SELECT concat_ws(' ', slot_name, alerts IS NULL, retained_bytes IS NULL) FROM walgate.metrics";
    assert_eq!(shop.column(unknown), ["damaged t f", "s f t"]);
}

#[test]
fn the_guides_check_gives_nagios_its_states() {
    let shop = Shop::start(&["hold-deletes=0"]);
    let page = include_str!("../../../../docs/monitoring.md");
    shop.cluster.psql(blocks_of(page, "Who may look")[0].1);
    let check = |conninfo: &str| {
        let path = format!("{}:{}", bindir().display(), std::env::var("PATH").unwrap());
        let mut shell = Command::new("sh");
        let output = shell
            .args(["-c", blocks_of(page, "Nagios")[0].1, "check", conninfo])
            .env_clear()
            .env("PATH", path)
            .output()
            .unwrap();
        format!(
            "{} {}",
            output.status.code().unwrap(),
            String::from_utf8(output.stdout).unwrap().trim()
        )
    };
    let monitor = shop.cluster.as_user("monitor").conninfo();
    shop.poll();
    assert_eq!(check(&monitor), "0 OK");
    shop.exec("SELECT walgate.pause('s')");
    assert_eq!(check(&monitor), "1 WARNING: s is paused");
    shop.exec(&delete("orders", 1));
    assert_eq!(check(&monitor), "2 CRITICAL: s has an alert");
    assert!(check(&shop.cluster.as_user("absent").conninfo()).starts_with("3 UNKNOWN"));
}
