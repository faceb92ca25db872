//! A stream that sends nothing is still alive, and lets go of its WAL.

use std::thread::sleep;
use std::time::Duration;

use walgate_tests::{Event, Lsn, Options, Recvlogical, wait_until};

use super::{JSON, PGOUTPUT, Source, TEXT, WAL2JSON_2, insert, under_origin};

const WAL_PAGE: u64 = 8192;

/// Pings the server until it has read up to `end`, where a transaction commits. Returns the most
/// answers that came from one position just short of that, where it stands while it replays.
fn most_answers_from_one_position(source: &Source, options: Options, end: Lsn) -> usize {
    // With no timeout the server answers at its first chance, instead of after half of it.
    let mut client = source.cluster.replication_with(&[("wal_sender_timeout", "0")]);
    client.start("s", Lsn(0), options).unwrap();
    let mut positions = vec![];
    loop {
        // An instant ping would keep the server in its loop over replies, wherever it stands.
        sleep(Duration::from_micros(500));
        client.status(Lsn(0), true);
        match client.event() {
            Event::Keepalive(keepalive) if keepalive.wal_end >= end => break,
            Event::Keepalive(keepalive) => positions.push(keepalive.wal_end),
            other => panic!("{options:?} sent {other:?}"),
        }
    }
    drop(client);
    source.db.wait_for_free_slot("s");
    positions.retain(|position| end.0 - position.0 <= WAL_PAGE);
    positions.chunk_by(Lsn::eq).map(<[Lsn]>::len).max().unwrap_or(0)
}

#[test]
fn the_client_is_answered_during_a_long_run_of_filtered_changes() {
    let source = Source::start("SELECT pg_replication_origin_create('app')");
    source.cluster.set("logical_decoding_work_mem", "64MB");
    under_origin(&source.cluster, "app", "INSERT INTO t SELECT '' FROM generate_series(1, 100000)");
    let end = source.db.flush_lsn();
    for (format, filter) in [
        (TEXT, &["exclude-tables=t", "skip-empty-xacts"][..]),
        (PGOUTPUT, &["exclude-origins=app"]),
        (JSON, &["actions=delete"]),
    ] {
        let options = [format, filter].concat();
        // On a busy machine the transaction can go by while the client is not running.
        wait_until(&format!("answers with {options:?}"), || {
            most_answers_from_one_position(&source, &options, end) >= 5
        });
    }
}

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
