//! Each kind of wait, against each kind of client.
//!
//! A wait here lasts for minutes, and the server's timeout is off unless a test sets it. So a test
//! that ends shows that its client was attended to during the wait.

use std::time::Duration;

use walgate_tests::{Cluster, Event, Lsn, Options, Replication, Session, Stop, wait_until};

use super::{set_up, slow_decoding};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Wait {
    Hold,
    Counting,
    Skipped,
    FilteredTable,
    FilteredOrigin,
    Unpublished,
    /// wal2json's version 1 sends nothing of a transaction until its commit.
    OneRecord,
    StoredStateLocked,
}

const WAITS: [Wait; 8] = [
    Wait::Hold,
    Wait::Counting,
    Wait::Skipped,
    Wait::FilteredTable,
    Wait::FilteredOrigin,
    Wait::Unpublished,
    Wait::OneRecord,
    Wait::StoredStateLocked,
];

struct Scene {
    cluster: Cluster,
    db: Session,
    client: Replication,
    /// The transaction that the reader waits at starts after the one and ends at the other.
    before: Lsn,
    end: Lsn,
    _lock: Option<std::fs::File>,
}

impl Scene {
    fn new(wait: Wait, timeout: &str) -> Self {
        let (cluster, db) = set_up(&[("wal_sender_timeout", timeout)]);
        db.exec("CREATE PUBLICATION nothing");
        db.get("s", &[]);
        let before = db.flush_lsn();
        let xid = db.transaction("INSERT INTO t SELECT generate_series(1, 20000)");
        let end = db.flush_lsn();
        let options: Options = match wait {
            Wait::Hold => &["delay=1h"],
            Wait::Counting => &["hold-deletes=0"],
            Wait::FilteredTable => &["format=json", "exclude-tables=t"],
            Wait::FilteredOrigin => &["exclude-origins=local"],
            Wait::Unpublished => &["proto_version=1", "publication_names=nothing"],
            Wait::OneRecord => &["format-version=1"],
            Wait::Skipped | Wait::StoredStateLocked => &[],
        };
        if wait == Wait::Skipped {
            db.exec(&format!("SELECT walgate.skip('s', {xid})"));
        }
        let _lock = (wait == Wait::StoredStateLocked).then(|| {
            let folder = std::fs::File::open(cluster.data_dir().join("pg_replslot/s")).unwrap();
            folder.lock().unwrap();
            folder
        });
        let path = slow_decoding(&cluster);
        let mut client = cluster.replication_with(&[("dynamic_library_path", &path)]);
        client.start("s", Lsn(0), options).unwrap();
        // The reader has a transaction of its own only while it replays one.
        db.wait_until("SELECT count(*) > 0 FROM pg_locks JOIN pg_stat_replication USING (pid)");
        Self { cluster, db, client, before, end, _lock }
    }

    /// Asks for more keepalives than the socket holds, and reads none of them.
    fn freeze(&mut self) {
        (0..20_000).for_each(|_| self.client.status(Lsn(0), true));
        self.client.status(self.before, false);
        self.db.wait_until("SELECT flush_lsn IS NOT NULL FROM pg_stat_replication");
    }

    /// The next keepalive, which must be safe to acknowledge.
    #[track_caller]
    fn keepalive(&mut self) -> Lsn {
        loop {
            match self.client.event() {
                Event::Keepalive(keepalive) => {
                    assert!(keepalive.wal_end < self.end, "{keepalive:?}");
                    return keepalive.wal_end;
                }
                // PostgreSQL 14's pgoutput begins a transaction that it will send nothing of.
                Event::Data(begin) if begin.data.starts_with(b"B\0") => {}
                other => panic!("expected a keepalive, got {other:?}"),
            }
        }
    }

    #[track_caller]
    fn assert_nothing_is_lost(&self) {
        let db = self.cluster.connect();
        db.wait_for_free_slot("s");
        assert_eq!(db.value("SELECT sum(inserts) FROM walgate.pending('s')"), "20000");
    }
}

fn for_each_wait(timeout: &str, test: impl Fn(Scene)) {
    for wait in WAITS {
        println!("{wait:?}");
        test(Scene::new(wait, timeout));
    }
}

#[test]
fn a_slow_client_is_sent_keepalives_unasked_and_its_replies_are_read() {
    for_each_wait("1h", |mut scene| {
        let reported = [scene.keepalive(), scene.keepalive()].into_iter().max().unwrap();
        assert!(reported > scene.before);
        scene.client.status(reported, false);
        wait_until("the reply to be read", || scene.db.confirmed_lsn("s") == reported);
        scene.db.exec("SELECT pg_terminate_backend(pid) FROM pg_stat_replication");
        scene.assert_nothing_is_lost();
    });
}

#[test]
fn a_silent_client_is_timed_out() {
    for_each_wait("1h", |scene| {
        scene.cluster.set("wal_sender_timeout", "500ms");
        scene.cluster.wait_for_log("replication timeout");
        scene.assert_nothing_is_lost();
    });
}

#[test]
fn a_frozen_client_does_not_hold_up_a_shutdown() {
    for_each_wait("0", |mut scene| {
        scene.freeze();
        scene.cluster.stop(Stop::Fast);
        scene.cluster.start_again();
        scene.assert_nothing_is_lost();
    });
}

#[test]
fn a_frozen_client_does_not_keep_the_slot_of_a_reader_that_is_ended() {
    for (function, wait) in [("terminate", Wait::Hold), ("cancel", Wait::Counting)] {
        let mut scene = Scene::new(wait, "0");
        scene.freeze();
        scene.db.exec(&format!("SELECT pg_{function}_backend(pid) FROM pg_stat_replication"));
        scene.assert_nothing_is_lost();
    }
}

#[test]
fn a_client_that_closes_its_socket_frees_the_slot() {
    for_each_wait("0", |mut scene| {
        scene.client = scene.cluster.replication();
        scene.assert_nothing_is_lost();
    });
}

#[test]
fn a_client_that_ends_the_stream_has_its_command_completed() {
    for_each_wait("0", |mut scene| {
        scene.client.copy_done();
        loop {
            match scene.client.event() {
                Event::CommandComplete(_) => break,
                Event::Keepalive(keepalive) => assert!(keepalive.wal_end < scene.end),
                Event::Data(begin) if begin.data.starts_with(b"B\0") => {}
                Event::CopyDone => {}
                other => panic!("unexpected {other:?}"),
            }
        }
        scene.assert_nothing_is_lost();
    });
}

/// A hold that slept through the close would still have the slot nearly every time.
#[test]
fn a_client_can_reconnect_at_once_during_a_hold() {
    let (cluster, db) = set_up(&[]);
    db.exec("INSERT INTO t VALUES (1)");
    let accepted = (0..30).filter(|_| {
        db.wait_for_free_slot("s");
        let mut first = cluster.stream("s", &["delay=1h"]);
        db.wait_until("SELECT held_xid IS NOT NULL FROM walgate.slots");
        // With a keepalive just sent, the hold has a whole turn of its loop ahead of it.
        first.status(Lsn(0), true);
        while first.poll(Duration::from_millis(5)).is_some() {}
        drop(first);
        cluster.replication().start("s", Lsn(0), &["delay=1h"]).is_ok()
    });
    assert!(accepted.count() >= 15);
}

#[test]
fn warnings_for_a_frozen_client_do_not_block_its_reader() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "0"), ("log_min_messages", "error")]);
    db.exec("DROP PUBLICATION p; INSERT INTO t SELECT generate_series(1, 20000)");
    db.get("s", &[]);
    db.exec("DELETE FROM t");
    // Each deleted row draws a warning, since the table has no replica identity.
    let _client = cluster.stream("s", &["format-version=2", "skip-empty-xacts"]);
    db.wait_until(&format!("SELECT sent_lsn >= '{}' FROM pg_stat_replication", db.flush_lsn()));
}

#[test]
fn a_wait_for_a_full_socket_ends_at_a_timeout_a_close_or_a_shutdown() {
    let (cluster, db) = set_up(&[("wal_sender_timeout", "0")]);
    db.exec("INSERT INTO t SELECT generate_series(1, 50000)");
    let blocked = |options: Options| {
        db.wait_for_free_slot("s");
        let client = cluster.stream("s", options);
        db.wait_until(
            "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'WalSenderWriteData'",
        );
        client
    };
    for options in [&["proto_version=1", "publication_names=p"][..], &["hold-deletes=0"]] {
        drop(blocked(options));
        let _silent = blocked(options);
        cluster.set("wal_sender_timeout", "500ms");
        db.wait_for_free_slot("s");
        cluster.set("wal_sender_timeout", "0");
    }
    let _frozen = blocked(&[]);
    cluster.restart();
    assert_eq!(cluster.connect().get("s", &[]).len(), 50002);
}
