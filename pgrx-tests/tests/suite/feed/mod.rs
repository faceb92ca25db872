//! Schema records, drops, snapshots, backfills and heartbeats.

mod backfill;
mod drops;
mod generated;
mod guides;
mod heartbeat;
mod live;
mod schema;
mod snapshot;

use std::collections::BTreeMap;

use serde_json::Value;
use walgate_tests::{Cluster, Options, Session, option_arguments};

use crate::json::validated;

/// A cluster with the extension, some tables, and then the slot `s` with these options stored.
fn start(settings: &[(&str, &str)], tables: &str, options: Options) -> (Cluster, Session) {
    let cluster = Cluster::with(settings);
    let db = cluster.connect();
    db.exec(&format!("CREATE EXTENSION walgate; {tables}"));
    db.create_slot("s");
    db.exec(&format!(
        "SELECT walgate.configure('s', 'format', 'json'{})",
        option_arguments(options)
    ));
    (cluster, db)
}

fn parsed(records: Vec<String>) -> Vec<Value> {
    validated(records).iter().map(|record| record.parse().unwrap()).collect()
}

/// A consumer's copy of one table whose key is `id`, kept by the rules for a consumer.
#[derive(Default)]
struct Copy {
    /// Each with whether it has been written since the last start.
    rows: BTreeMap<i64, (Value, bool)>,
    starts: usize,
    ends: usize,
    reads: usize,
}

impl Copy {
    fn apply(&mut self, records: Vec<String>) {
        for record in records.iter().map(|record| record.parse::<Value>().unwrap()) {
            let old = record["key"]["id"].as_i64().and_then(|id| self.rows.remove(&id));
            match record["op"].as_str().unwrap() {
                "backfill_start" => {
                    self.starts += 1;
                    self.rows.values_mut().for_each(|row| row.1 = false);
                }
                "backfill_end" => {
                    self.ends += 1;
                    self.rows.retain(|_, row| row.1);
                }
                "truncate" => self.rows.clear(),
                op @ ("read" | "insert" | "update") => {
                    self.reads += usize::from(op == "read");
                    let mut row = old.map_or(Value::Object(Default::default()), |row| row.0);
                    row.as_object_mut().unwrap().extend(record["new"].as_object().unwrap().clone());
                    self.rows.insert(row["id"].as_i64().unwrap(), (row, true));
                }
                _ => {}
            }
        }
    }

    #[track_caller]
    fn assert_equals(&self, db: &Session, table: &str) {
        let rows = db.column(&format!("SELECT to_json(t) FROM {table} t ORDER BY id"));
        assert_eq!(self.rows.len(), rows.len());
        for ((found, _), expected) in self.rows.values().zip(rows) {
            assert!(
                *found == expected.parse::<Value>().unwrap(),
                "{:.300} is not {expected:.300}",
                found.to_string()
            );
        }
    }
}
