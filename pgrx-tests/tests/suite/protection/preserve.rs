//! `preserve`, `release`, and `pause` on a slot with `keep`.

use walgate_tests::{Cluster, wait_until};

use super::*;

const LAUNCHERS: &str =
    "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walgate launcher'";

#[test]
fn an_unprepared_server_holds_all_that_it_still_has() {
    let cluster = Cluster::with(&[REPLICA, ("wal_keep_size", "1GB")]);
    cluster.exec(TABLE);
    let (xid, start) = (accident(&cluster), cluster.connect().flush_lsn());
    turn_over(&cluster);
    let reaches_back = cluster.value("SELECT walgate.preserve()");
    assert_eq!(protection(&cluster, "reaches_back"), reaches_back);
    cluster.set("wal_keep_size", "0");
    turn_over(&cluster);
    let late = cluster.connect().flush_lsn();
    turn_over(&cluster);
    wait_until("the worker's copy", || restart_lsn(&cluster, "walgate") > late);
    cluster.crash();
    // Nothing would limit a slot now.
    assert_eq!(cluster.value("SELECT count(*) FROM pg_replication_slots"), "0");
    wait_for_problem(&cluster, "no longer preserved", false);
    assert!(!has_segment_of(&cluster, start));
    assert_eq!(cluster.value("SELECT walgate.preserve()"), reaches_back);
    assert_eq!(cluster.value(LAUNCHERS), "1");
    (0..2).for_each(|_| turn_over(&cluster));
    rescue(&cluster, xid);

    cluster.exec("SELECT walgate.release(), walgate.release()");
    assert_eq!(protection(&cluster, "cardinality(problems)"), "1");
    assert_eq!(cluster.value("SELECT count(*) FROM pg_replication_slots"), "0");
    wait_until("the worker to end", || cluster.value(LAUNCHERS) == "0");
}

#[test]
fn recycled_segments_are_saved_and_are_the_first_to_go() {
    let cluster = Cluster::with(&[PRELOAD, REPLICA, ("min_wal_size", "1GB")]);
    cluster.exec(TABLE);
    let (xid, start) = (accident(&cluster), cluster.connect().flush_lsn());
    let committed = cluster.value("SELECT clock_timestamp()");
    turn_over(&cluster);
    assert!(!has_segment_of(&cluster, start));
    assert_eq!(cluster.value(&format!("SELECT walgate.preserve() <= '{committed}'")), "t");
    (0..2).for_each(|_| turn_over(&cluster));
    rescue(&cluster, xid);

    let copies = || {
        let files = cluster.data_dir().join("walgate/wal").read_dir().unwrap().flatten();
        files.filter(|file| file.file_name().len() == 24).count()
    };
    let (held, saved) = (restart_lsn(&cluster, "walgate"), copies());
    cluster.set("walgate.keep_size", "40MB");
    cluster.wait_for_log("of saved WAL go early");
    assert!(copies() < saved && restart_lsn(&cluster, "walgate") == held);
    cluster.exec("SELECT walgate.release()");
    assert!(!cluster.data_dir().join("walgate/wal").exists());
}

#[test]
fn a_pause_keeps_one_slot_in_place_and_preserve_keeps_all() {
    let cluster = with_logical_slot(&[PRELOAD, ("walgate.keep", "1s")], "1s");
    wait_until("the physical slot", || slot_column(&cluster, "walgate", "restart_lsn") != "NULL");
    for (slot, other) in [("s", "walgate"), ("walgate", "s")] {
        cluster.exec(&format!("SELECT walgate.pause('{slot}')"));
        let (start, xid) = (restart_lsn(&cluster, slot), accident(&cluster));
        wait_for_advance(&cluster, other);
        cluster.exec("SELECT walgate.tend()");
        assert_eq!(restart_lsn(&cluster, slot), start);
        rescue(&cluster, xid);
        cluster.exec(&format!("SELECT walgate.resume('{slot}')"));
    }

    cluster.exec("SELECT walgate.preserve()");
    let positions = || ["s", "walgate"].map(|slot| restart_lsn(&cluster, slot));
    let (before, db) = (positions(), cluster.connect());
    (0..2).for_each(|_| turn_over(&cluster));
    db.wait_until("SELECT clock_timestamp() > checkpoint_time + '2s' FROM pg_control_checkpoint()");
    db.exec("SELECT walgate.tend()");
    assert_eq!(positions(), before);
    wait_for_problem(&cluster, "walgate.release()", true);
    cluster.exec("SELECT walgate.release()");
    ["s", "walgate"].into_iter().for_each(|slot| wait_for_advance(&cluster, slot));
}

#[test]
fn neither_a_limit_nor_a_pause_ends_a_peek_at_a_slot_with_keep() {
    let cluster = with_logical_slot(&[], "1h");
    cluster.exec("SELECT walgate.configure('s', 'hold-deletes', '1'), walgate.pause('s')");
    accident(&cluster);
    assert_eq!(cluster.value("SELECT count(*) FROM walgate.peek_changes('s')"), "11");
}

#[test]
fn it_is_refused_where_no_slot_can_be_made() {
    let cluster = Cluster::with(&[("wal_level", "minimal"), ("max_wal_senders", "0")]);
    cluster.exec(TABLE);
    assert!(cluster.error("SELECT walgate.preserve()").hint.contains("wal_level"));
}
