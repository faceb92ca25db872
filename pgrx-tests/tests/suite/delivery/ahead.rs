//! Records that are decoded between two turns of the walsender's loop count as sent like any other.

use walgate_tests::{Event, Lsn};

use super::set_up;

#[test]
fn a_hold_in_the_middle_of_a_page_reports_all_that_precedes_it_and_no_more() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    db.exec("SELECT pg_switch_wal()");
    db.exec("INSERT INTO t VALUES (1), (2), (3)");
    let sent = db.flush_lsn();
    db.exec("TRUNCATE t");
    let held = db.flush_lsn();
    db.exec("INSERT INTO t VALUES (4), (5), (6)");
    assert_eq!(sent.0 / 8192, db.flush_lsn().0 / 8192, "the records must share a page");

    let mut stream = cluster.stream("s", &["hold-truncates"]);
    stream.data_through("COMMIT");
    cluster.wait_for_log("walgate.approve");
    stream.status(Lsn(0), true);
    let Event::Keepalive(keepalive) = stream.event() else { panic!("expected a keepalive") };
    assert!((sent..held).contains(&keepalive.wal_end), "{keepalive:?}");
    assert_eq!(db.value("SELECT sent_lsn FROM pg_stat_replication"), keepalive.wal_end.to_string());
}

#[test]
fn an_idle_stream_reports_the_end_of_the_wal_wherever_in_a_page_that_is() {
    let (cluster, db) = set_up();
    db.create_slot("s");
    let mut stream = cluster.stream("s", &[]);
    for rows in 1..150 {
        db.exec(&format!("INSERT INTO t SELECT generate_series(1, {rows})"));
        assert_eq!(stream.data_until(db.flush_lsn()).len(), rows + 2);
    }
}
