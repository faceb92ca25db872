//! The functions on a standby, and on a primary that must not overtake one.

use super::{NOTHING, Shop};

#[test]
fn since_16_the_functions_work_on_a_standby() {
    let primary = Shop::open();
    let cluster = primary.cluster.standby();
    let standby = Shop { db: cluster.connect(), cluster };
    std::thread::scope(|scope| {
        let creation = scope.spawn(|| standby.create_slot("s"));
        walgate_tests::wait_until("the slot", || {
            primary.exec("SELECT pg_log_standby_snapshot(), pg_current_xact_id()");
            creation.is_finished()
        });
    });
    standby.configure("s", &["hold-deletes=0", "tables=t"]);
    primary.insert("kept");
    let (held, behind) = (primary.transaction("DELETE FROM t"), primary.insert("skipped"));
    standby.cluster.catch_up_with(&primary.cluster);
    assert_eq!(standby.poll("s", &[]), ["kept"]);

    let mut reader = standby.read("s", &[]);
    reader.expect_hold(&standby, &[], held, "hold-deletes");
    assert_eq!(standby.show("s", "retained_bytes > 0"), "t");
    let pending = standby.column("SELECT xid FROM walgate.pending('s')");
    assert_eq!(pending, [held.to_string(), behind.to_string()]);
    standby.exec(&format!("SELECT walgate.skip('s', {behind}), walgate.approve('s', {held})"));
    reader.expect(&standby, &["kept"]);
}

#[test]
fn since_17_a_failover_slot_is_polled_only_as_far_as_the_synchronized_standbys_have_come() {
    let shop = Shop::open();
    shop.exec("SELECT pg_create_physical_replication_slot('standby', true)");
    shop.create_slot("ordinary");
    shop.exec("SELECT pg_create_logical_replication_slot('s', 'walgate', failover => true)");
    shop.cluster.set("synchronized_standby_slots", "standby");
    shop.wait_until("SELECT current_setting('synchronized_standby_slots') = 'standby'");
    shop.insert("first");
    let after_first = shop.flush_lsn();
    shop.insert("second");
    assert_eq!(shop.poll("ordinary", &[]), ["first", "second"]);
    assert_eq!(shop.poll("s", &[]), NOTHING);
    shop.exec(&format!("SELECT pg_replication_slot_advance('standby', '{after_first}')"));
    assert_eq!(shop.poll("s", &[]), ["first"]);
    assert_eq!(shop.column("SELECT inserts FROM walgate.pending('s')"), ["1"]);
    shop.exec("SELECT pg_replication_slot_advance('standby', pg_current_wal_flush_lsn())");
    assert_eq!(shop.poll("s", &[]), ["second"]);
}
