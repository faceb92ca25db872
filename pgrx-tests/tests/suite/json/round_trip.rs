//! Generated changes, replayed from the stream, leave a second database equal to the first.

use walgate_tests::{Options, Replication, Rng, XLogData, seeded};

use super::applier::Applier;
use super::{Feed, in_json, op, validated};
use crate::generate::{Identity, Schema};

struct RoundTrip {
    rng: Rng,
    schema: Schema,
    stream: Replication,
    applier: Applier,
    ops: Vec<String>,
    feed: Feed,
}

impl RoundTrip {
    fn new(feed: Feed, seed: u64, options: Options) -> Self {
        let mut rng = seeded(seed);
        let schema = Schema::new(&mut rng, 12, &Identity::REPLAYABLE);
        let copy = feed.cluster.create_database("copy").connect();
        copy.exec(&schema.ddl());
        feed.exec(&schema.ddl());
        let stream = feed.cluster.stream("s", &in_json(options));
        Self { rng, schema, stream, applier: Applier::new(copy), ops: Vec::new(), feed }
    }

    fn run(&mut self, before: &str, changes: usize, after: &str) {
        let changes = self.schema.changes(&mut self.rng, changes);
        self.feed.exec(&format!("{before}; {changes}; {after}"));
    }

    /// Commits rows in another session, which also flushes the WAL, and applies what has come.
    fn interleave(&mut self) {
        self.feed.cluster.exec(&self.schema.tables[0].insert(&mut self.rng, 1));
        let records = self.stream.data_until(self.feed.flush_lsn());
        for record in validated(records.iter().map(XLogData::text).collect()) {
            self.ops.push(op(&record).into());
            self.applier.receive(record);
        }
    }

    #[track_caller]
    fn check(&mut self, expected_ops: &[&str]) {
        self.interleave();
        assert!(self.applier.is_idle());
        let [source, copy] = [&self.feed, &self.applier.db].map(|db| self.schema.contents(db));
        for (source, copy) in source.iter().zip(&copy) {
            assert_eq!(source, copy);
        }
        assert_eq!(source.len(), copy.len());
        for op in expected_ops {
            assert!(self.ops.iter().any(|seen| seen == op), "the stream had no {op}");
        }
    }
}

#[test]
fn committed_transactions_replay_exactly() {
    for (seed, options) in [(1, &[][..]), (2, &["numeric-data-types-as-string"])] {
        let mut trip = RoundTrip::new(Feed::start(), seed, options);
        for _ in 0..25 {
            trip.feed.exec(&trip.schema.transaction(&mut trip.rng, 10));
        }
        trip.check(&["insert", "update", "delete"]);
    }
}

#[test]
fn transactions_streamed_in_progress_replay_exactly_past_aborted_subtransactions() {
    let mut trip = RoundTrip::new(Feed::start(), 3, &["stream-changes"]);
    for ending in ["COMMIT", "ROLLBACK"] {
        trip.run("BEGIN", 50, "SAVEPOINT doomed");
        trip.run("SAVEPOINT nested", 50, "RELEASE nested");
        trip.run("", 50, "");
        trip.interleave();
        trip.run("ROLLBACK TO doomed; SAVEPOINT kept", 50, "RELEASE kept");
        trip.interleave();
        trip.run("", 5, ending);
    }
    trip.check(&["stream_commit", "stream_abort"]);
    assert!(trip.applier.taken_back > 0);
}

#[test]
fn prepared_transactions_replay_exactly() {
    let mut trip = RoundTrip::new(Feed::two_phase(), 4, &["stream-changes"]);
    for changes in [3, 120, 5] {
        for outcome in ["COMMIT", "ROLLBACK"] {
            trip.run("BEGIN", changes, "PREPARE TRANSACTION 'g'");
            trip.interleave();
            trip.feed.exec(&format!("{outcome} PREPARED 'g'"));
        }
    }
    trip.check(&["prepare", "stream_prepare", "commit_prepared", "rollback_prepared"]);
}
