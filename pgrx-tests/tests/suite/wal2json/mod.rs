//! `format=wal2json`. Only `oracle` needs the real wal2json; the rest runs on every major.

pub mod alias;
mod filters;
mod name;
mod options;
mod oracle;
mod peer_faults;
mod records;

use walgate_tests::{Cluster, Database, Options, Session};

const V1: &str = "format-version=1";
const V2: &str = "format-version=2";
const NO_TRANSACTIONS: &str = "include-transaction=off";

/// Runs `schema`, creates the slot `s`, and runs `changes`. Each statement is a transaction.
fn record(database: &Database, schema: &str, changes: &str) -> Session {
    database.psql(schema);
    let db = database.connect();
    db.create_slot("s");
    database.psql(changes);
    db
}

fn recorded(schema: &str, changes: &str) -> (Cluster, Session) {
    let cluster = Cluster::start();
    let db = record(&cluster, schema, changes);
    (cluster, db)
}

/// The records of slot `s` in version 1, without empty transactions.
#[track_caller]
fn v1(db: &Session, options: Options) -> Vec<String> {
    db.peek("s", &[&[V1, "include-empty-transaction=off"], options].concat())
}

/// The records of slot `s` in version 2, without those that begin and commit.
#[track_caller]
fn v2(db: &Session, options: Options) -> Vec<String> {
    db.peek("s", &[&[V2, NO_TRANSACTIONS], options].concat())
}

/// The member `key` of each record, as JSON text.
#[track_caller]
fn members(records: &[String], key: &str) -> Vec<String> {
    let member = |record: &String| {
        let parsed: serde_json::Value = serde_json::from_str(record).expect(record);
        parsed[key].to_string()
    };
    records.iter().map(member).collect()
}
