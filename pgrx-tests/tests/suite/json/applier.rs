//! Replays a stream into another database, knowing only what the manual says of the format.

use std::collections::HashMap;

use walgate_tests::{Session, identifier, literal};

use super::{Object, members, op, parse};

pub struct Applier {
    pub db: Session,
    /// The changes of each unfinished transaction, each with its (sub)transaction's xid.
    open: HashMap<u32, Vec<(u32, String)>>,
    current: Option<u32>,
    /// How many streamed changes the abort of a subtransaction has taken back.
    pub taken_back: usize,
}

fn number(record: &Object, name: &str) -> Option<u32> {
    record.get(name).map(|value| value.get().parse().unwrap())
}

fn table_name(record: &Object) -> String {
    let part = |name: &str| identifier(parse(record[name].get()).as_str().unwrap());
    format!("{}.{}", part("schema"), part("table"))
}

impl Applier {
    pub fn new(db: Session) -> Self {
        Self { db, open: HashMap::new(), current: None, taken_back: 0 }
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    pub fn receive(&mut self, line: String) {
        let record = members(&line);
        let xid = number(&record, "xid").or(self.current).expect("a change outside a transaction");
        match op(&line) {
            "begin" | "begin_prepare" | "stream_start" => {
                assert_eq!(self.current.replace(xid), None);
                self.open.entry(xid).or_default();
            }
            "prepare" | "stream_stop" => assert_eq!(self.current.take(), Some(xid)),
            "stream_prepare" => assert!(self.open.contains_key(&xid)),
            "commit" | "stream_commit" | "commit_prepared" => {
                self.current = None;
                for (_, change) in self.open.remove(&xid).expect("a commit of nothing") {
                    self.apply(&change);
                }
            }
            "rollback_prepared" => drop(self.open.remove(&xid).expect("a rollback of nothing")),
            "stream_abort" => {
                let top = number(&record, "top_xid").unwrap();
                let mut changes = self.open.remove(&top).expect("an abort of nothing");
                if xid != top {
                    self.taken_back += changes.extract_if(.., |(owner, _)| *owner == xid).count();
                    self.open.insert(top, changes);
                }
            }
            _ => self.open.get_mut(&self.current.unwrap()).unwrap().push((xid, line)),
        }
    }

    fn apply(&self, line: &str) {
        let record = members(line);
        if op(line) == "truncate" {
            let tables: Vec<Object> = serde_json::from_str(record["tables"].get()).unwrap();
            let names: Vec<_> = tables.iter().map(table_name).collect();
            return self.db.exec(&format!("TRUNCATE {}", names.join(", ")));
        }
        let table = table_name(&record);
        let sql = match (op(line), Row::of(&record, "new")) {
            ("insert", Some(Row { columns, values, source })) => {
                format!("INSERT INTO {table} ({columns}) SELECT {values} FROM {source}")
            }
            ("update", Some(Row { columns, values, source })) => format!(
                "UPDATE {table} SET ({columns}) = ROW({values}) FROM {source} WHERE ctid = {}",
                locate(&record)
            ),
            ("delete", None) => format!("DELETE FROM {table} WHERE ctid = {}", locate(&record)),
            _ => panic!("cannot apply {line}"),
        };
        assert_eq!(self.db.rows(&format!("{sql} RETURNING 1")).len(), 1, "no row for {line}");
    }
}

/// One row that has both the record's key and its old row. Not every type has an equality.
fn locate(record: &Object) -> String {
    let matches = |Row { columns, values, source }| {
        format!("ROW({columns})::text = (SELECT ROW({values})::text FROM {source})")
    };
    let rows = ["key", "old"].into_iter().filter_map(|part| Row::of(record, part));
    let conditions: Vec<_> = rows.map(matches).collect();
    format!("(SELECT ctid FROM {} WHERE {} LIMIT 1)", table_name(record), conditions.join(" AND "))
}

/// A record's `key`, `old` or `new` as pieces of SQL.
struct Row {
    columns: String,
    values: String,
    source: String,
}

impl Row {
    fn of(record: &Object, part: &str) -> Option<Self> {
        let row = record.get(part).map(|row| row.get()).filter(|&row| row != "null")?;
        let json_nulls = record.get("json_nulls").map_or("{}", |lists| lists.get());
        let mut json_nulls: HashMap<String, Vec<String>> =
            serde_json::from_str(json_nulls).unwrap();
        let json_nulls = json_nulls.remove(part).unwrap_or_default();
        let value = |name: &String| match json_nulls.contains(name) {
            true => "'null'".into(),
            false => format!("r.{}", identifier(name)),
        };
        let names: Vec<_> = members(row).into_keys().collect();
        Some(Self {
            columns: names.iter().map(|name| identifier(name)).collect::<Vec<_>>().join(", "),
            values: names.iter().map(value).collect::<Vec<_>>().join(", "),
            source: format!(
                "json_populate_record(NULL::{}, {}) r",
                table_name(record),
                literal(row)
            ),
        })
    }
}
