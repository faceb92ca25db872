//! `format=json`. Every record that these tests read is checked against the published schema.

mod applier;
mod peer_faults;
mod records;
mod relations;
mod round_trip;
mod settings;
mod transactions;
mod validation;

use std::ops::Deref;

use serde_json::Value;
use walgate_tests::{Cluster, Options, Session};

pub use self::validation::{Object, members, validated};

/// A cluster and a session on it, with the walgate slot `s`.
pub struct Feed {
    db: Session,
    pub cluster: Cluster,
}

impl Feed {
    pub fn start() -> Self {
        let cluster = Cluster::with(&[("logical_decoding_work_mem", "64kB")]);
        let db = cluster.connect();
        db.create_slot("s");
        Self { db, cluster }
    }

    pub fn two_phase() -> Self {
        let feed = Self::start();
        feed.drop_slot("s");
        feed.create_two_phase_slot("s", "walgate");
        feed
    }

    /// The pending records, consuming nothing.
    #[track_caller]
    pub fn pending(&self, options: Options) -> Vec<String> {
        validated(self.peek("s", &in_json(options)))
    }

    /// The pending records, consumed.
    #[track_caller]
    pub fn take(&self, options: Options) -> Vec<String> {
        validated(self.get("s", &in_json(options)))
    }

    /// Runs `sql`, and consumes the records. Those of `begin` and `commit` are left out.
    #[track_caller]
    pub fn changes(&self, sql: &str, options: Options) -> Vec<String> {
        self.exec(sql);
        without_boundaries(self.take(options))
    }
}

impl Deref for Feed {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.db
    }
}

fn in_json<'a>(options: &[&'a str]) -> Vec<&'a str> {
    [&["format=json"], options].concat()
}

fn without_boundaries(mut records: Vec<String>) -> Vec<String> {
    records.retain(|record| !matches!(op(record), "begin" | "commit"));
    records
}

fn op(record: &str) -> &str {
    record.split('"').nth(3).unwrap()
}

fn ops(records: &[String]) -> Vec<&str> {
    records.iter().map(|record| op(record)).collect()
}

fn parse(record: &str) -> Value {
    serde_json::from_str(record).unwrap()
}

/// The record of a change to `public.t`, given the fields that follow the table's name.
fn on_t(op: &str, fields: &str) -> String {
    format!(r#"{{"op":"{op}","schema":"public","table":"t",{fields}}}"#)
}
