//! A slot with `keep` neither fills the disk nor is lost: its window shrinks.

use walgate_tests::{Cluster, compile_library, wait_until};

use super::*;

/// Writes segments, each once the slot is back within `megabytes`. Returns the most that `pg_wal` held.
fn write_segments(cluster: &Cluster, slot: &str, count: u32, megabytes: u32) -> u64 {
    let is_within = format!("pg_current_wal_lsn() - restart_lsn <= {megabytes} << 20");
    let write = |_| {
        cluster.exec("SELECT pg_logical_emit_message(true, 'filler', ''), pg_switch_wal()");
        wait_until("the cap", || slot_column(cluster, slot, &is_within) == "t");
        cluster.value("SELECT sum(size)::bigint >> 20 FROM pg_ls_waldir()").parse().unwrap()
    };
    (0..count).map(write).max().unwrap()
}

#[test]
fn an_open_transaction_shrinks_the_window_of_either_kind_of_slot() {
    let size = ("walgate.keep_size", "40 mb");
    for (slot, cluster) in
        [("walgate", protected(&[size])), ("s", with_logical_slot(&[PRELOAD, size], "1h"))]
    {
        let (open, start) = (cluster.connect(), cluster.connect().flush_lsn());
        let xid = begin(&open);
        write_segments(&cluster, slot, 5, 40);
        cluster.exec("CHECKPOINT");
        assert!(!has_segment_of(&cluster, start));
        cluster.wait_for_log("is letting its oldest WAL go early, as walgate.keep_size");
        wait_for_problem(&cluster, &format!("transaction {xid} began before"), false);
        let committed = open.value("SELECT clock_timestamp()");
        open.exec("COMMIT");
        wait_for_problem(&cluster, "because of walgate.keep_size", true);
        assert_eq!(protection(&cluster, &format!("reaches_back > '{committed}'")), "t");
        rescue(&cluster, accident(&cluster));
    }
}

#[test]
fn a_logical_slot_that_was_cut_is_not_decoded_until_it_is_whole_again() {
    let cluster = with_logical_slot(&[PRELOAD, ("walgate.keep_size", "40MB")], "1h");
    let open = cluster.connect();
    begin(&open);
    write_segments(&cluster, "s", 4, 40);
    open.exec("UPDATE t SET n = 5 WHERE id = 1; COMMIT");
    assert!(cluster.error("SELECT walgate.peek_changes('s')").message.contains("a part of"));
    cluster.exec("SELECT walgate.configure('s', 'keep', '1s')");
    wait_until("the slot to be whole", || {
        cluster.exec("SELECT pg_current_xact_id(); CHECKPOINT");
        cluster.connect().try_rows("SELECT walgate.peek_changes('s')").is_ok()
    });
}

#[test]
fn a_slot_stays_clear_of_max_slot_wal_keep_size() {
    let most = ("max_slot_wal_keep_size", "64MB");
    for (slot, cluster) in
        [("walgate", protected(&[most])), ("s", with_logical_slot(&[PRELOAD, most], "1h"))]
    {
        for _ in 0..3 {
            write_segments(&cluster, slot, 2, 32);
            cluster.exec("CHECKPOINT");
        }
        assert_eq!(slot_column(&cluster, slot, "wal_status"), "reserved");
        wait_for_problem(&cluster, "because of max_slot_wal_keep_size", true);
        rescue(&cluster, accident(&cluster));
    }
}

#[test]
fn the_physical_slot_goes_on_after_the_server_has_invalidated_it() {
    let cluster = protected(&[("max_slot_wal_keep_size", "16MB")]);
    cluster.configure("shared_preload_libraries", "");
    cluster.restart();
    wait_for_problem(&cluster, "no background worker", true);
    (0..3).for_each(|_| turn_over(&cluster));
    wait_for_problem(&cluster, "invalidated", false);
    cluster.configure("shared_preload_libraries", "walgate");
    cluster.configure("max_slot_wal_keep_size", "-1");
    cluster.restart();
    wait_for_protection(&cluster);
    wait_for_problem(&cluster, "because of max_slot_wal_keep_size", true);
    let xid = accident(&cluster);
    turn_over(&cluster);
    rescue(&cluster, xid);
}

#[test]
fn preserve_does_not_fill_the_small_disk_of_an_unprepared_server() {
    let mut cluster = Cluster::with(&[REPLICA]);
    let library = cluster.dir().join("small_disk.so");
    compile_library(include_str!("small_disk.c"), &library);
    cluster.restart_with("LD_PRELOAD", library);
    cluster.exec(TABLE);
    cluster.exec("SELECT walgate.preserve()");
    let most = write_segments(&cluster, "walgate", 20, 128);
    assert!(most < 256, "pg_wal had {most} MB");
    wait_for_problem(&cluster, "because of the room on the disk", true);
    rescue(&cluster, accident(&cluster));
}

#[test]
fn since_18_a_slot_with_keep_is_never_idle() {
    let cluster = with_logical_slot(&[PRELOAD, ("walgate.keep", "1h")], "1h");
    cluster.exec("SELECT pg_create_physical_replication_slot('idle', true)");
    cluster.configure("idle_replication_slot_timeout", "2s");
    cluster.restart();
    wait_until("the idle slot to be invalidated", || {
        cluster.exec("CHECKPOINT");
        slot_column(&cluster, "idle", "invalidation_reason") == "idle_timeout"
    });
    assert_eq!(cluster.value("SELECT count(invalidation_reason) FROM pg_replication_slots"), "1");
    assert!(!cluster.log().contains("has lost WAL"));
}

#[test]
fn a_standby_counts_the_wal_that_awaits_replay() {
    let primary = protected(&[]);
    let standby = primary.standby();
    wait_for_protection(&standby);
    turn_over(&primary);
    standby.catch_up_with(&primary);
    standby.exec("SELECT pg_wal_replay_pause()");
    standby.connect().wait_until("SELECT pg_get_wal_replay_pause_state() = 'paused'");
    standby.set("max_slot_wal_keep_size", "128MB");
    (0..9).for_each(|_| turn_over(&primary));
    let received =
        format!("SELECT pg_last_wal_receive_lsn() >= '{}'", primary.connect().flush_lsn());
    standby.connect().wait_until(&received);
    wait_for_problem(&standby, "because of max_slot_wal_keep_size", true);
    standby.exec("CHECKPOINT");
    assert_eq!(protection(&standby, "protected"), "t");
    assert!(!standby.log().contains("invalidating"), "{}", standby.log());
}
