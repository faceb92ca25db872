//! Migrations of a whole table.

use super::Table;
use super::draw::{Draw, Kind, Statement};
use super::label::Effect;

pub(super) const KINDS: &[Kind] = &[
    Kind::new(2, "rename a table", rename),
    Kind::new(1, "set the schema", set_schema),
    Kind::new(1, "rename the schema", rename_schema),
    Kind::new(3, "set the owner or an option", set_option),
    Kind::new(1, "grant", grant),
    Kind::new(2, "add a constraint", add_constraint),
    Kind::new(2, "drop a constraint", drop_constraint),
    Kind::new(3, "drop or add the primary key", primary_key),
    Kind::new(3, "set the replica identity", replica_identity),
    Kind::new(1, "create an index", create_index),
    Kind::new(1, "create a trigger", create_trigger),
    Kind::new(2, "set the tablespace", set_tablespace),
    Kind::new(1, "set logged or unlogged", toggle_persistence),
    Kind::new(2, "write while unlogged", write_while_unlogged),
    Kind::new(1, "cluster on", cluster_on),
    Kind::new(3, "cluster", cluster),
    Kind::new(2, "truncate", truncate),
    Kind::new(1, "analyze", analyze),
];

fn rename(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let action = format!("RENAME TO {}", draw.name("t"));
    Some(draw.alter(table, Effect::Harmless, &action))
}

fn set_schema(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let schema = if table.schema == "public" { &draw.catalog.other_schema } else { "public" };
    Some(draw.alter(table, Effect::Harmless, &format!("SET SCHEMA {schema}")))
}

fn rename_schema(draw: &mut Draw) -> Option<Statement> {
    let name = draw.name("annex");
    Some(Statement::harmless(format!(
        "ALTER SCHEMA {} RENAME TO {name}",
        draw.catalog.other_schema
    )))
}

fn set_option(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let action = draw.one_of(&[
        "OWNER TO app",
        "OWNER TO postgres",
        "SET (fillfactor = 50)",
        "SET (toast_tuple_target = 256)",
        "RESET (fillfactor, toast_tuple_target)",
        "SET WITHOUT CLUSTER",
        "ENABLE ALWAYS TRIGGER idle",
        "DISABLE TRIGGER USER",
    ]);
    Some(draw.alter(table, Effect::Harmless, action))
}

fn grant(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let privilege = draw.one_of(&["SELECT", &format!("UPDATE ({})", table.key().name)]).to_owned();
    Some(Statement::harmless(format!("GRANT {privilege} ON {} TO app", table.name)))
}

/// No constraint is on a value that a later write could take from an earlier row.
fn add_constraint(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let key = &table.key().name;
    let constraint = match draw.rng.u32(..5) {
        0 => format!("CHECK ({key} >= 0)"),
        1 => format!("CHECK ({key} >= 0) NOT VALID"),
        2 => format!("CHECK (num_nulls({}) = 0)", draw.column(table, |it| !it.is_generated)?.name),
        3 => format!("UNIQUE ({key})"),
        _ if table.is_partitioned || table.is_partition => return None,
        _ => format!("FOREIGN KEY ({key}) REFERENCES {} ({key})", table.name),
    };
    let action = format!("ADD CONSTRAINT {} {constraint}", draw.name("rule"));
    Some(draw.alter(table, Effect::Harmless, &action).constraining())
}

fn drop_constraint(draw: &mut Draw) -> Option<Statement> {
    let table = draw.table(|table| table.constraint.is_some())?;
    let action = format!("DROP CONSTRAINT {} CASCADE", table.constraint.as_ref()?);
    Some(draw.alter(table, Effect::Harmless, &action))
}

fn primary_key(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let Some(name) = &table.primary_key else {
        let action = format!("ADD PRIMARY KEY ({})", table.key().name);
        return Some(draw.alter(table, Effect::Harmless, &action).constraining());
    };
    Some(draw.alter(table, Effect::Harmless, &format!("DROP CONSTRAINT {name} CASCADE")))
}

fn replica_identity(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let identity = match &table.index {
        Some(index) if draw.one_in(4) => format!("USING INDEX {index}"),
        _ => draw.one_of(&["DEFAULT", "FULL", "NOTHING"]).into(),
    };
    Some(draw.alter(table, Effect::Harmless, &format!("REPLICA IDENTITY {identity}")))
}

fn create_index(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    Some(Statement::harmless(format!("CREATE INDEX ON {} ({} DESC)", table.name, table.key().name)))
}

fn create_trigger(draw: &mut Draw) -> Option<Statement> {
    Some(Statement::harmless(format!(
        "CREATE TRIGGER idle AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW EXECUTE FUNCTION do_nothing()",
        draw.any_table()?.name
    )))
}

fn set_tablespace(draw: &mut Draw) -> Option<Statement> {
    let table = draw.stored_table()?;
    let action = draw.one_of(&["SET TABLESPACE spare", "SET TABLESPACE pg_default"]);
    Some(draw.alter(table, Effect::Harmless, action))
}

pub(super) fn set_persistence(table: &Table, persistence: &str) -> Statement {
    let sql = format!("ALTER TABLE {} SET {persistence}", table.name);
    Statement::new(Effect::Persistence, vec![table.oid], sql)
}

fn toggle_persistence(draw: &mut Draw) -> Option<Statement> {
    match draw.table(|table| table.is_unlogged) {
        Some(table) => Some(set_persistence(table, "LOGGED")),
        None => Some(set_persistence(draw.stored_table()?, "UNLOGGED")),
    }
}

/// The table ends as it began in the catalog, and the WAL has no record of the delete.
fn write_while_unlogged(draw: &mut Draw) -> Option<Statement> {
    let table = draw.stored_table()?;
    let name = &table.name;
    let rows = draw.some_rows(table);
    let mut statement = set_persistence(table, "UNLOGGED");
    statement.sql += &format!("; DELETE FROM {name} WHERE {rows}; ALTER TABLE {name} SET LOGGED");
    Some(statement)
}

fn indexed_table<'a>(draw: &mut Draw<'a>) -> Option<&'a Table> {
    draw.table(|table| table.index.is_some() && !table.is_partitioned)
}

fn cluster_on(draw: &mut Draw) -> Option<Statement> {
    let table = indexed_table(draw)?;
    Some(draw.alter(table, Effect::Harmless, &format!("CLUSTER ON {}", table.index.as_ref()?)))
}

fn cluster(draw: &mut Draw) -> Option<Statement> {
    let table = indexed_table(draw)?;
    Some(Statement::harmless(format!("CLUSTER {} USING {}", table.name, table.index.as_ref()?)))
}

/// The server empties a file in place if the same transaction made it, so some of these first
/// give the table a new file.
fn truncate(draw: &mut Draw) -> Option<Statement> {
    let table = draw.any_table()?;
    let name = &table.name;
    let sql = match (draw.rng.u32(..4), &table.index) {
        (0, _) => format!("TRUNCATE {name}; TRUNCATE {name}"),
        (1, Some(index)) => format!("CLUSTER {name} USING {index}; TRUNCATE {name}"),
        (2, _) => format!("TRUNCATE {name} RESTART IDENTITY"),
        _ => format!("TRUNCATE {name}"),
    };
    Some(draw.on(table, Effect::Truncate, sql))
}

fn analyze(draw: &mut Draw) -> Option<Statement> {
    Some(Statement::harmless(format!("ANALYZE {}", draw.any_table()?.name)))
}
