//! A stream that sends nothing lets go of its WAL. `waits::clients` shows that it stays in touch.

use walgate_tests::{Recvlogical, wait_until};

use super::{JSON, PGOUTPUT, Source, TEXT, WAL2JSON_2, insert, under_origin};

#[test]
fn a_wholly_filtered_slot_advances() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    let filters = [
        [TEXT, &["exclude-tables=t", "skip-empty-xacts"]].concat(),
        [PGOUTPUT, &["origins=local"]].concat(),
        [JSON, &["actions=delete"]].concat(),
        [WAL2JSON_2, &["only-local"]].concat(),
    ];
    let start = |(n, options): (usize, &Vec<&str>)| {
        let slot = format!("s{n}");
        source.db.create_slot(&slot);
        let mut command = source.cluster.recvlogical_command(&slot, options);
        (slot, Recvlogical::spawn(command.args(["--status-interval=1", "--fsync-interval=1"])))
    };
    let mut readers: Vec<_> = filters.iter().enumerate().map(start).collect();
    under_origin(&source.cluster, "app", &insert("row"));
    let end = source.db.flush_lsn();

    for (slot, reader) in &mut readers {
        wait_until("the slot to advance", || {
            assert!(reader.is_running(), "{}", reader.stderr());
            source.db.confirmed_lsn(slot) >= end
        });
        assert_eq!(reader.output(), b"");
    }
    assert_eq!(source.db.get("s", &filters[0]), [""; 0]);
    assert!(source.db.confirmed_lsn("s") >= end);
}
