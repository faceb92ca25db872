//! `whole-rows`, against a twin database whose tables have `REPLICA IDENTITY FULL`.

mod generated;
mod losses;
mod records;
mod retention;
mod rules;

use serde_json::Value;
use walgate_tests::{Cluster, Database, Options, Session};

const TABLES: &str = "
    CREATE EXTENSION walgate;
    CREATE FUNCTION large(seed int) RETURNS text IMMUTABLE
        RETURN (SELECT string_agg(md5(seed || ' ' || n), '') FROM generate_series(1, 150) n);
    CREATE TABLE t (id int PRIMARY KEY, n int, body text, packed text);
    CREATE TABLE keyless (n int, body text);
    CREATE PUBLICATION p FOR TABLE t;
    INSERT INTO t SELECT g, 0, large(g), repeat(large(-g), 9) FROM generate_series(1, 6) g;
    INSERT INTO t SELECT g, 0, 'small' FROM generate_series(7, 300) g;
    INSERT INTO keyless SELECT g, large(g) FROM generate_series(1, 4) g";

const JSON: Options = &["format=json"];

/// Two databases that get the same SQL. Each has the slot of its own name.
struct Twins {
    cluster: Cluster,
}

impl Twins {
    fn start(settings: &[(&str, &str)]) -> Self {
        let twins = Self::without_slots(settings);
        twins.create_slots();
        twins
    }

    fn without_slots(settings: &[(&str, &str)]) -> Self {
        let twins = Self { cluster: Cluster::with(settings) };
        ["plain", "twin"].into_iter().for_each(|name| drop(twins.cluster.create_database(name)));
        twins.run(TABLES);
        twins
            .twin()
            .psql("ALTER TABLE t REPLICA IDENTITY FULL; ALTER TABLE keyless REPLICA IDENTITY FULL");
        twins
    }

    fn create_slots(&self) {
        self.both().iter().for_each(|db| db.connect().create_slot(db.name()));
        self.plain().exec("SELECT walgate.configure('plain', 'whole-rows', 'on')");
    }

    fn plain(&self) -> Database {
        self.cluster.database("plain")
    }

    fn twin(&self) -> Database {
        self.cluster.database("twin")
    }

    fn both(&self) -> [Database; 2] {
        [self.plain(), self.twin()]
    }

    fn run(&self, script: &str) {
        self.both().iter().for_each(|db| drop(db.psql(script)));
    }

    /// Ends the WAL's segment and a checkpoint a few times, so that all WAL goes which no slot retains.
    fn let_wal_go(&self) {
        for _ in 0..3 {
            self.cluster
                .psql("SELECT pg_logical_emit_message(true, '', ''), pg_switch_wal(); CHECKPOINT");
        }
    }

    /// Consumes both slots as JSON, and checks that a walsender and the twin give the same. Returns how many
    /// updates and deletes there were.
    #[track_caller]
    fn assert_equal(&self) -> usize {
        let db = self.plain().connect();
        let streamed = stream(&self.plain(), &db, "plain", JSON);
        let found = comparable(db.get("plain", JSON));
        assert_same(&comparable(streamed), &found);
        assert_same(&found, &comparable(self.twin().connect().get("twin", JSON)));
        found.iter().filter(|record| record.contains(r#""old":"#)).count()
    }
}

fn stream(database: &Database, db: &Session, slot: &str, options: Options) -> Vec<String> {
    let data = database.stream(slot, options).data_until(db.flush_lsn());
    db.wait_for_free_slot(slot);
    data.iter().map(|it| it.text()).collect()
}

/// The JSON records that are about a table, without what differs between twins.
fn comparable(records: Vec<String>) -> Vec<String> {
    let strip = |record: String| {
        let Ok(Value::Object(mut fields)) = record.parse() else { panic!("{record}") };
        fields.retain(|name, _| !["xid", "lsn", "id", "top_xid"].contains(&name.as_str()));
        for shape in ["before", "after"] {
            fields.get_mut(shape).and_then(Value::as_object_mut).map(|it| it.remove("id"));
        }
        fields.contains_key("table").then(|| Value::Object(fields).to_string())
    };
    records.into_iter().filter_map(strip).collect()
}

/// The rows are too long to print all of them.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(found: &[T], expected: &[T]) {
    found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected));
    assert_eq!(found.len(), expected.len());
}
