//! One reader's options cost the next reader nothing.

use walgate_tests::{Lsn, Session};

use super::set_up;

const JSON: &str = "format=json";

fn prepare(db: &Session) {
    db.exec("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'p'");
}

fn ops(records: Vec<String>) -> String {
    records.iter().filter_map(|record| record.split('"').nth(3)).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_prepare_that_one_format_left_for_its_commit_is_sent_whole_by_another() {
    let (cluster, db) = set_up(&[]);
    db.exec("CREATE EXTENSION walgate");
    let consumers: [&dyn Fn() -> usize; 3] = [
        &|| db.get("s", &["format-version=2"]).len(),
        &|| cluster.drain("s", &[JSON, "include-transaction=false"]).len(),
        &|| db.rows("SELECT walgate.get_changes('s', 'format', 'wal2json')").len(),
    ];
    db.get("s", &[]);
    for consume in consumers {
        prepare(&db);
        assert_eq!(consume(), 0);
        db.exec("COMMIT PREPARED 'p'");
        assert_eq!(ops(db.get("s", &[JSON])), "begin insert commit");
    }
}

#[test]
fn a_peek_does_not_change_whether_an_outcome_is_sent() {
    let (cluster, db) = set_up(&[]);
    db.exec("CREATE EXTENSION walgate");
    db.get("s", &[]);
    prepare(&db);
    let received = cluster.stream("s", &[JSON]).data_through("\"op\":\"prepare\"");
    db.wait_for_free_slot("s");
    assert!(db.peek("s", &[JSON, "actions=delete"]).is_empty());
    assert!(db.peek("s", &["format-version=2"]).is_empty());
    assert!(
        db.rows("SELECT walgate.peek_changes('s', 'format', 'json', 'actions', 'delete')")
            .is_empty()
    );
    db.exec("COMMIT PREPARED 'p'");

    let mut resumed = cluster.replication();
    resumed.start("s", received[2].lsn, &[JSON]).unwrap();
    assert_eq!(ops(vec![resumed.data().text()]), "commit_prepared");
}

#[test]
fn a_moment_that_would_move_with_each_connection_draws_a_warning() {
    let (cluster, db) = set_up(&[]);
    db.peek("s", &["hold-after=2027-01-15"]);
    assert_eq!(db.notices(), []);
    db.peek("s", &["hold-after=Now"]);
    assert!(db.notices()[0].hint.contains("walgate.configure"));
    cluster.replication().start("s", Lsn(0), &["delay-until=tomorrow 09:00"]).unwrap();
    cluster.wait_for_log("\"tomorrow 09:00\" will mean another moment");
}
