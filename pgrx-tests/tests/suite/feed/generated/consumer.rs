//! A consumer that does what the manual says, and no more.

use std::collections::BTreeMap;

use serde_json::Value;
use walgate_tests::Lsn;
use walgate_tests::migrations::Oid;

/// Values by column id.
pub type Row = BTreeMap<u64, Value>;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Whole,
    Stale,
    Loading,
}

#[derive(Default)]
pub struct Copy {
    pub columns: Vec<u64>,
    /// Each with whether it has been written since the last start.
    pub rows: Vec<(Row, bool)>,
    pub state: State,
}

#[derive(Default)]
pub struct Consumer {
    pub tables: BTreeMap<Oid, Copy>,
    /// The latest `relation` record for each name.
    relations: BTreeMap<String, Value>,
    applied: Lsn,
}

fn name(record: &Value) -> String {
    format!("{}.{}", record["schema"], record["table"])
}

fn id(record: &Value) -> u64 {
    record["id"].as_u64().unwrap()
}

fn columns(shape: &Value) -> &[Value] {
    shape["columns"].as_array().unwrap()
}

impl Consumer {
    /// A crash can make the slot repeat transactions.
    pub fn follow(&mut self, records: &[Value]) {
        for transaction in records.split_inclusive(|it| it["op"] == "commit") {
            let end = transaction.last().unwrap()["end_lsn"].as_str().unwrap().parse().unwrap();
            let is_new = end > self.applied;
            transaction
                .iter()
                .filter(|it| is_new || it["op"] == "relation")
                .for_each(|it| self.apply(it));
            self.applied = self.applied.max(end);
        }
    }

    pub fn apply(&mut self, record: &Value) {
        match record["op"].as_str().unwrap() {
            "relation" => _ = self.relations.insert(name(record), record.clone()),
            "schema" => self.migrate(record),
            "read" | "insert" | "update" | "delete" => self.write(record),
            "truncate" => {
                let whole =
                    record["tables"].as_array().unwrap().iter().filter(|it| it["root"].is_null());
                whole.for_each(|table| self.copy(table).rows.clear());
            }
            "backfill_start" => {
                let copy = self.copy(record);
                copy.rows.iter_mut().for_each(|row| row.1 = false);
                copy.state = State::Loading;
            }
            "backfill_end" => {
                let copy = self.copy(record);
                copy.rows.retain(|row| row.1);
                if copy.state == State::Loading {
                    copy.state = State::Whole;
                }
            }
            _ => {}
        }
    }

    fn copy(&mut self, record: &Value) -> &mut Copy {
        let relation = &self.relations[&name(record)];
        let new =
            || Copy { columns: columns(relation).iter().map(id).collect(), ..Copy::default() };
        self.tables.entry(id(relation) as Oid).or_insert_with(new)
    }

    fn migrate(&mut self, record: &Value) {
        if record["after"].is_null() {
            self.tables.remove(&(id(record) as Oid));
            return;
        }
        let copy = self.tables.entry(id(record) as Oid).or_default();
        let after = columns(&record["after"]);
        copy.columns = after.iter().map(id).collect();
        for (row, _) in &mut copy.rows {
            row.retain(|column, _| copy.columns.contains(column));
            row.extend(after.iter().filter_map(|it| Some((id(it), it.get("fill")?.clone()))));
        }
        if record["stale"] == true {
            copy.state = State::Stale;
        }
    }

    fn write(&mut self, record: &Value) {
        let shape = columns(&self.relations[&name(record)]).to_vec();
        let by_id = |part: &str| -> Option<Row> {
            let values = record[part].as_object()?;
            let column = |name: &str| id(shape.iter().find(|it| it["name"] == name).unwrap());
            Some(values.iter().map(|(name, value)| (column(name), value.clone())).collect())
        };
        let copy = self.copy(record);
        let mut take = |wanted: &Row| {
            let has =
                |row: &Row| wanted.iter().all(|(column, value)| row.get(column) == Some(value));
            copy.rows.iter().position(|it| has(&it.0)).map(|at| copy.rows.swap_remove(at).0)
        };
        let old = by_id("key").or_else(|| by_id("old"));
        let mut row = old.as_ref().and_then(&mut take).unwrap_or_default();
        if let Some(new) = by_id("new") {
            row.extend(new);
            let key = shape.iter().filter(|it| it["key"] == true).map(id);
            let key = Row::from_iter(key.map(|it| (it, row.get(&it).cloned().unwrap_or_default())));
            if !key.is_empty() {
                take(&key);
            }
            copy.rows.push((row, true));
        }
        if old.is_none() && record.get("key").is_some() {
            copy.state = State::Stale;
        }
    }
}
