//! Random filters, and the query that they stand for.

use std::collections::BTreeSet;

use serde_json::Value;
use walgate_tests::migrations::{Catalog, Column, Oid, Table};
use walgate_tests::{Rng, Session};

use super::consumer::Row;

const CONDITIONS: [&str; 3] = [
    "coalesce(OTHER::text, '') < '5'",
    "wanted(OTHER::text)",
    "length(OTHER::text) % 2 = 1 OR OTHER IS NULL",
];
const REPLACEMENTS: [&str; 3] = ["md5(OWN::text)", "weight(OTHER::text)::text", "NULL"];

/// An entry of `where`, `replace` or a list of columns, with all that it has ever matched.
struct Entry {
    table: String,
    column: Option<String>,
    /// `OWN` stands for the column that it replaces.
    expression: String,
    pins: BTreeSet<(Oid, u16)>,
}

pub struct Filters {
    tables: Option<Vec<String>>,
    conditions: Vec<Entry>,
    replacements: Vec<Entry>,
    /// `columns` or `exclude-columns`, as an option.
    columns: Option<String>,
    /// The tables that it names.
    listed: Vec<Entry>,
    shard: Option<(u64, u64)>,
    by_root: bool,
    only_changes: bool,
    whole_rows: bool,
}

/// The table and all that it inherits from.
fn lineage<'a>(catalog: &'a Catalog, table: &'a Table) -> Vec<&'a Table> {
    std::iter::successors(Some(table), |it| catalog.table(it.parent?)).collect()
}

impl Entry {
    fn for_table(name: &str) -> Self {
        Self { table: name.into(), column: None, expression: String::new(), pins: BTreeSet::new() }
    }

    fn covers(&self, lineage: &[&Table]) -> bool {
        lineage
            .iter()
            .any(|it| it.bare_name == self.table || self.pins.iter().any(|pin| pin.0 == it.oid))
    }

    fn matches(&self, lineage: &[&Table], column: &Column) -> bool {
        let is_pinned = |table: &&Table| {
            table
                .columns
                .iter()
                .any(|it| it.name == column.name && self.pins.contains(&(table.oid, it.number)))
        };
        self.covers(lineage)
            && (self.column.as_ref().is_none_or(|it| *it == column.name)
                || lineage.iter().any(is_pinned))
    }
}

impl Filters {
    pub fn draw(rng: &mut Rng, catalog: &Catalog) -> Self {
        // Their text is immutable.
        let is_plain = |column: &&Column| {
            ["integer", "bigint", "text", "character", "numeric"]
                .iter()
                .any(|it| column.type_name.starts_with(it))
                && !column.type_name.ends_with("[]")
                && !column.is_generated
        };
        let (mut conditions, mut replacements, mut listed) = (vec![], vec![], vec![]);
        let [selects, replaces, allows] = [3, 2, 2].map(|of| rng.u8(..of) != 0);
        for table in catalog.tables.iter().filter(|it| it.parent.is_none()) {
            let plain = Vec::from_iter(table.columns.iter().filter(is_plain));
            let entry = |rng: &mut Rng, forms: [&str; 3], column| Entry {
                table: table.bare_name.clone(),
                column,
                expression: rng
                    .choice(forms)
                    .unwrap()
                    .replace("OTHER", &rng.choice(&plain).unwrap().name),
                pins: BTreeSet::new(),
            };
            if selects && rng.bool() {
                conditions.push(entry(rng, CONDITIONS, None));
            }
            let Some(column) = rng.choice(Vec::from_iter(plain.iter().filter(|it| !it.is_key())))
            else {
                continue;
            };
            match rng.u8(..3) {
                0 if replaces => {
                    let mut entry = entry(rng, REPLACEMENTS, Some(column.name.clone()));
                    entry.expression =
                        entry.expression.replace(&format!("({}::", column.name), "(OWN::");
                    replacements.push(entry);
                }
                1 if allows => {
                    listed.push(format!("{0}.id*, {0}.c*, {0}.{1}", table.bare_name, column.name))
                }
                1 => listed.push(format!("{}.{}", table.bare_name, column.name)),
                _ => {}
            }
        }
        let names = catalog.tables.iter().filter(|_| rng.bool()).map(|it| it.bare_name.clone());
        let names = Vec::from_iter(names.chain(["t1*".into()]));
        let option = if allows { "columns" } else { "exclude-columns" };
        let mut filters = Self {
            tables: (rng.u8(..3) == 0).then_some(names),
            conditions,
            replacements,
            listed: listed
                .iter()
                .map(|it| Entry::for_table(it.split('.').next().unwrap()))
                .collect(),
            columns: (rng.bool() && !listed.is_empty())
                .then(|| format!("{option}={}", listed.join(", "))),
            shard: (rng.u8(..3) == 0).then(|| (rng.u64(1..=2), 2)),
            by_root: rng.bool(),
            only_changes: rng.u8(..4) == 0,
            whole_rows: rng.u8(..4) == 0,
        };
        filters.follow(catalog);
        filters
    }

    pub fn options(&self) -> Vec<String> {
        let rules = |option: &str, entries: &[Entry]| {
            let rule = |it: &Entry| match &it.column {
                Some(column) => {
                    format!("{}.{column}: {}", it.table, it.expression.replace("OWN", column))
                }
                None => format!("{}: {}", it.table, it.expression),
            };
            (!entries.is_empty()).then(|| {
                format!("{option}={}", Vec::from_iter(entries.iter().map(rule)).join("; "))
            })
        };
        let options = [
            self.tables.as_ref().map(|it| format!("tables={}", it.join(", "))),
            rules("where", &self.conditions),
            rules("replace", &self.replacements),
            self.columns.clone(),
            self.shard.map(|(number, count)| format!("shard={number}/{count}")),
            self.by_root.then(|| "partition-root".into()),
            self.only_changes.then(|| "changed-columns".into()),
            self.whole_rows.then(|| "whole-rows".into()),
            // The query knows of no copies, so nobody could rule on one.
            Some("hold-copies=off".into()),
        ];
        options.into_iter().flatten().collect()
    }

    /// A rule stays with what it has matched, whatever is renamed.
    pub fn follow(&mut self, catalog: &Catalog) {
        for entry in
            self.conditions.iter_mut().chain(&mut self.replacements).chain(&mut self.listed)
        {
            for table in &catalog.tables {
                let lineage = lineage(catalog, table);
                let matched =
                    Vec::from_iter(table.columns.iter().filter(|it| entry.matches(&lineage, it)));
                entry.pins.extend(matched.iter().map(|it| (table.oid, it.number)));
            }
        }
    }

    pub fn leaves_out_columns(&self) -> bool {
        self.columns.is_some()
    }

    /// Whether rows can go by its name.
    pub fn has_rows(&self, table: &Table) -> bool {
        self.by_root || !table.is_partitioned
    }

    /// The table whose name the rows of `table` go by, if they are sent.
    pub fn sent_as<'a>(&self, catalog: &'a Catalog, table: &'a Table) -> Option<&'a Table> {
        let matches = |entry: &String, name: &str| {
            entry.strip_suffix('*').map_or(entry == name, |it| name.starts_with(it))
        };
        let is_listed = |list: &Vec<String>| {
            lineage(catalog, table)
                .iter()
                .any(|it| list.iter().any(|entry| matches(entry, &it.bare_name)))
        };
        let is_sent = !table.is_partitioned
            && !table.is_unlogged
            && self.tables.as_ref().is_none_or(is_listed);
        let sent_as =
            if self.by_root { catalog.table(catalog.partition_root(table.oid))? } else { table };
        is_sent.then_some(sent_as)
    }

    /// The rows that `table` stores, with these columns of the table that they go by. `None` if a
    /// rule names a column that is not there, or a list may give the partitions different columns.
    pub fn select(
        &self,
        db: &Session,
        catalog: &Catalog,
        table: &Table,
        columns: &[&Column],
    ) -> Option<Vec<Row>> {
        let lineage = lineage(catalog, table);
        let is_uneven =
            |it: &Entry| it.covers(&lineage) && !it.covers(&lineage[lineage.len() - 1..]);
        if self.by_root && table.is_partition && self.listed.iter().any(is_uneven) {
            return None;
        }
        let value = |column: &&Column| {
            let rule = self.replacements.iter().find(|it| it.matches(&lineage, column));
            let value = rule.map_or("OWN", |it| &it.expression).replace("OWN", &column.name);
            format!("'{}', {value}", column.number)
        };
        let conditions = self.conditions.iter().filter(|it| it.covers(&lineage));
        let sql = format!(
            "SELECT json_build_object({}), {}, EXISTS (
                 SELECT FROM pg_index JOIN pg_class ON pg_class.oid = indrelid WHERE indrelid = {}
                 AND CASE {} WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END)
             FROM ONLY {} WHERE true{}",
            Vec::from_iter(columns.iter().map(value)).join(", "),
            table.key().name,
            table.oid,
            if self.whole_rows { "'f'" } else { "relreplident" },
            table.name,
            String::from_iter(conditions.map(|it| format!(" AND ({})", it.expression))),
        );
        let rows = match db.try_rows(&sql) {
            Err(error) if error.code == "42703" => return None,
            rows => rows.unwrap(),
        };
        let rows = rows.into_iter().map(|row| Vec::from_iter(row.into_iter().flatten()));
        let is_here = |row: &Vec<String>| {
            self.shard.is_none_or(|(number, count)| {
                number == if row[2] == "t" { share(&row[1], count) } else { 1 }
            })
        };
        let parse = |row: Vec<String>| {
            let Value::Object(values) = row[0].parse().unwrap() else { panic!("{row:?}") };
            values.into_iter().map(|(id, value)| (id.parse().unwrap(), value)).collect()
        };
        Some(rows.filter(is_here).map(parse).collect())
    }
}

/// By the manual's description.
fn share(key: &str, count: u64) -> u64 {
    let bit = |crc: u32, _| (crc >> 1) ^ (0xEDB8_8320 * (crc & 1));
    let crc = !key.bytes().chain([0]).fold(!0, |crc, byte| (0..8).fold(crc ^ u32::from(byte), bit));
    ((u64::from(crc.wrapping_mul(0x9E37_79B1)) * count) >> 32) + 1
}
