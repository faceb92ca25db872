//! `heartbeat`.

use walgate_tests::{Event, Lsn, Replication};

use super::{parsed, start};

#[test]
fn it_follows_another_databases_wal_and_never_passes_a_hold() {
    for fast_paths in ["on", "off"] {
        let (cluster, db) = start(
            &[("walgate.fast_paths", fast_paths)],
            "CREATE TABLE t (id int); INSERT INTO t VALUES (1)",
            &["heartbeat=50ms", "hold-deletes=0"],
        );
        let (other, mut reader) =
            (cluster.create_database("other").connect(), cluster.stream("s", &[]));
        let next = |reader: &mut Replication| {
            other.exec("SELECT pg_logical_emit_message(true, 'filler', '')");
            match reader.poll(std::time::Duration::from_millis(20)) {
                Some(Event::Data(data)) => Some((data.lsn, parsed(vec![data.text()]).remove(0))),
                _ => None,
            }
        };
        let start = db.flush_lsn();
        let (lsn, record) = walgate_tests::wait_for("a heartbeat", || {
            next(&mut reader).filter(|(lsn, _)| *lsn > start)
        });
        assert_eq!(
            (&record["op"], record["end_lsn"].as_str().unwrap().parse()),
            (&"heartbeat".into(), Ok(lsn))
        );

        let xid = db.transaction("DELETE FROM t");
        let held: Lsn = db.value("SELECT commit_lsn FROM walgate.pending('s')").parse().unwrap();
        let later = db.value("SELECT now() + '0.4s'");
        walgate_tests::wait_until("some intervals", || {
            next(&mut reader)
                .inspect(|(lsn, record)| assert!(*lsn <= held && record["op"] == "heartbeat"));
            db.value(&format!("SELECT now() > '{later}'")) == "t"
        });
        db.exec(&format!("SELECT walgate.approve('s', {xid})"));
        reader.data_through("commit\"");
        walgate_tests::wait_for("a later heartbeat", || {
            next(&mut reader).filter(|(lsn, _)| *lsn > held)
        });
    }
}
