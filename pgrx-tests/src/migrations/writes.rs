//! Statements that change rows.

use super::draw::{Draw, Kind, Statement};
use super::label::Effect;
use super::values::{RANGE_WIDTH, RANGES};
use super::{Column, Table};

pub(super) const INSERTS: &[Kind] = &[
    Kind::new(4, "insert", insert),
    Kind::new(2, "insert equal rows", insert_equal_rows),
    Kind::new(2, "copy", copy),
];

pub(super) const CHANGES: &[Kind] = &[
    Kind::new(7, "update", update),
    Kind::new(3, "update the key", update_key),
    Kind::new(2, "upsert", upsert),
];

pub(super) const DELETES: &[Kind] = &[Kind::new(5, "delete", delete)];

/// A list of columns, and a `VALUES` list of new rows for them.
struct NewRows {
    columns: String,
    values: String,
}

fn new_rows(draw: &mut Draw, table: &Table) -> NewRows {
    let is_given = |column: &&Column| {
        let can_be_given = !column.is_generated && !column.is_identity;
        can_be_given && (column.is_key() || column.is_not_null || !draw.one_in(6))
    };
    let columns = Vec::from_iter(table.columns.iter().filter(is_given));
    let mut rows = Vec::new();
    for _ in 0..draw.rng.u32(2..=6) {
        let range = draw.rng.u32(..RANGES);
        let value = |column: &&Column| {
            if column.is_key() { draw.key(range).to_string() } else { draw.value(column) }
        };
        rows.push(format!("({})", Vec::from_iter(columns.iter().map(value)).join(", ")));
    }
    NewRows {
        columns: Vec::from_iter(columns.iter().map(|column| column.name.as_str())).join(", "),
        values: format!("VALUES {}", rows.join(", ")),
    }
}

/// A partition would reject most new keys, so its rows go in through its root.
fn table_for_new_rows<'a>(draw: &mut Draw<'a>) -> Option<&'a Table> {
    draw.table(|table| !table.is_partition)
}

fn insert(draw: &mut Draw) -> Option<Statement> {
    let table = table_for_new_rows(draw)?;
    let NewRows { columns, values } = new_rows(draw, table);
    Some(draw.on(table, Effect::Write, format!("INSERT INTO {} ({columns}) {values}", table.name)))
}

fn insert_equal_rows(draw: &mut Draw) -> Option<Statement> {
    let table = draw.table(|table| table.primary_key.is_none() && !table.is_partition)?;
    let NewRows { columns, values } = new_rows(draw, table);
    let rows = format!("SELECT given.* FROM ({values}) given, generate_series(1, 2)");
    Some(draw.on(table, Effect::Write, format!("INSERT INTO {} ({columns}) {rows}", table.name)))
}

fn copy(draw: &mut Draw) -> Option<Statement> {
    let table = table_for_new_rows(draw)?;
    let NewRows { columns, values } = new_rows(draw, table);
    let file = draw.folder.join("generated-rows");
    let file = file.display();
    let sql = format!("COPY ({values}) TO '{file}'; COPY {} ({columns}) FROM '{file}'", table.name);
    Some(draw.on(table, Effect::Write, sql))
}

fn assignment<'a>(draw: &mut Draw<'a>, table: &'a Table) -> Option<String> {
    let column = draw.column(table, |column| !column.is_generated)?;
    let value = if column.is_identity { "DEFAULT".into() } else { draw.value(column) };
    Some(format!("{} = {value}", column.name))
}

fn update(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let assignment = assignment(draw, table)?;
    let sql = format!("UPDATE {} SET {assignment} WHERE {}", table.name, draw.some_rows(table));
    Some(draw.on(table, Effect::Write, sql))
}

/// On a partitioned table, this moves most rows to another partition.
fn update_key(draw: &mut Draw) -> Option<Statement> {
    let table = table_for_new_rows(draw)?;
    let key = &table.key().name;
    let distance = draw.rng.u32(1..5) * RANGE_WIDTH / 2;
    let assignment = format!("{key} = ({key} + {distance}) % {}", RANGES * RANGE_WIDTH);
    let sql = format!("UPDATE {} SET {assignment} WHERE {}", table.name, draw.some_rows(table));
    Some(draw.on(table, Effect::Write, sql))
}

/// Some of the rows that it offers are there already, and some are new.
fn upsert(draw: &mut Draw) -> Option<Statement> {
    let table = draw.table(|table| table.primary_key.is_some() && !table.is_partition)?;
    let name = &table.name;
    let key = &table.key().name;
    let stored = table.stored_columns();
    let action = format!("ON CONFLICT ({key}) DO UPDATE SET {}", assignment(draw, table)?);
    let present = format!("SELECT {stored} FROM {name} WHERE {}", draw.some_rows(table));
    let NewRows { columns, values } = new_rows(draw, table);
    let sql = format!(
        "INSERT INTO {name} ({stored}) OVERRIDING SYSTEM VALUE {present} {action}; \
         INSERT INTO {name} ({columns}) {values} {action}"
    );
    Some(draw.on(table, Effect::Write, sql))
}

fn delete(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let sql = format!("DELETE FROM {} WHERE {}", table.name, draw.some_rows(table));
    Some(draw.on(table, Effect::Delete, sql))
}
