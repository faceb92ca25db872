//! Migrations that create and drop tables, or change which table is part of which.

use super::Table;
use super::draw::{Draw, Kind, Statement};
use super::label::Effect;
use super::values::{RANGE_WIDTH, RANGES};

pub(super) const KINDS: &[Kind] = &[
    Kind::new(3, "create a partition", create_partition),
    Kind::new(2, "create a default partition", create_default_partition),
    Kind::new(2, "create, fill and attach", create_fill_and_attach),
    Kind::new(1, "detach", |draw| detach(draw, "")),
    Kind::new(2, "attach", attach),
    Kind::new(1, "create a child", create_child),
    Kind::new(1, "disinherit", disinherit),
    Kind::new(1, "inherit", inherit),
    Kind::new(1, "create, fill and inherit", create_fill_and_inherit),
    Kind::new(3, "drop a table", drop_table),
    Kind::new(1, "replace a table by a copy", replace_by_copy),
    Kind::new(1, "exchange the names of tables", exchange_names),
];

const MOST_TABLES: usize = 18;
const FEWEST_TABLES: usize = 10;

/// Gives nothing if there are enough tables.
fn new_name(draw: &mut Draw) -> Option<String> {
    (draw.catalog.tables.len() < MOST_TABLES).then(|| draw.name("t"))
}

/// A range of keys, as a partition's bound and as a condition.
struct KeyRange {
    bound: String,
    condition: String,
}

fn key_range(draw: &mut Draw, table: &Table) -> KeyRange {
    let start = draw.rng.u32(..RANGES) * RANGE_WIDTH;
    let end = start + RANGE_WIDTH;
    KeyRange {
        bound: format!("FOR VALUES FROM ({start}) TO ({end})"),
        condition: format!("{} BETWEEN {start} AND {}", table.key().name, end - 1),
    }
}

fn root<'a>(draw: &mut Draw<'a>) -> Option<&'a Table> {
    draw.table(|table| table.has_ranges)
}

/// A statement that takes a table into or out of its parent. It is harmless to the parent's other members.
fn regroup(draw: &Draw, table: &Table, parent: Option<&Table>, sql: String) -> Statement {
    let mut statement = draw.on(table, Effect::Harmful, sql).constraining();
    statement.tables.extend(parent.map(|parent| parent.oid));
    statement
}

/// The range is first cleared, since the default partition may have rows in it.
fn create_partition(draw: &mut Draw) -> Option<Statement> {
    let parent = root(draw)?;
    let name = new_name(draw)?;
    let KeyRange { bound, condition } = key_range(draw, parent);
    let mut sql = format!(
        "DELETE FROM {0} WHERE {condition} AND {1}; CREATE TABLE {name} PARTITION OF {0} {bound}",
        parent.name,
        draw.open_rows(parent)
    );
    if draw.one_in(4) {
        sql += &format!(" PARTITION BY HASH ({})", parent.key().name);
        for remainder in 0..2 {
            let bound = format!("FOR VALUES WITH (MODULUS 2, REMAINDER {remainder})");
            sql += &format!("; CREATE TABLE {name}_{remainder} PARTITION OF {name} {bound}");
        }
    }
    Some(Statement::harmless(sql))
}

fn create_default_partition(draw: &mut Draw) -> Option<Statement> {
    let parent = root(draw)?;
    let name = draw.name("t");
    Some(Statement::harmless(format!("CREATE TABLE {name} PARTITION OF {} DEFAULT", parent.name)))
}

fn create_fill_and_attach(draw: &mut Draw) -> Option<Statement> {
    let table = root(draw)?;
    let parent = &table.name;
    let name = new_name(draw)?;
    let KeyRange { bound, condition } = key_range(draw, table);
    let columns = table.stored_columns();
    let open = draw.open_rows(table);
    let sql = format!(
        "CREATE TABLE {name} (LIKE {parent} INCLUDING CONSTRAINTS INCLUDING GENERATED); \
         WITH moved AS (DELETE FROM {parent} WHERE {condition} AND {open} RETURNING {columns}) \
         INSERT INTO {name} ({columns}) TABLE moved; \
         ALTER TABLE {parent} ATTACH PARTITION {name} {bound}"
    );
    Some(Statement::new(Effect::Harmful, vec![table.oid], sql))
}

pub(super) fn detach(draw: &mut Draw, manner: &str) -> Option<Statement> {
    let catalog = draw.catalog;
    let is_range = |table: &Table| {
        table.parent.and_then(|oid| catalog.table(oid)).is_some_and(|parent| parent.has_ranges)
    };
    let table = draw.table(is_range)?;
    let parent = catalog.table(table.parent?)?;
    let sql = format!("ALTER TABLE {} DETACH PARTITION {} {manner}", parent.name, table.name);
    Some(regroup(draw, table, Some(parent), sql))
}

/// Whether `table` stands alone, and has a column of each name that `parent` has.
fn could_join(table: &Table, parent: &Table) -> bool {
    let has = |name: &str| table.columns.iter().any(|column| column.name == name);
    let is_free = table.parent.is_none() && table.oid != parent.oid;
    is_free && parent.columns.iter().all(|column| has(&column.name))
}

fn attach(draw: &mut Draw) -> Option<Statement> {
    let parent = root(draw)?;
    let table = draw.table(|table| could_join(table, parent))?;
    let KeyRange { bound, condition } = key_range(draw, parent);
    let open = draw.open_rows(parent);
    let sql = format!(
        "DELETE FROM {0} WHERE {condition} AND {open}; DELETE FROM {1} WHERE NOT {condition} AND {open}; \
         ALTER TABLE {0} ATTACH PARTITION {1} {bound}",
        parent.name, table.name
    );
    Some(regroup(draw, table, Some(parent), sql))
}

fn is_ordinary(table: &Table) -> bool {
    !table.is_partitioned && !table.is_partition
}

fn create_child(draw: &mut Draw) -> Option<Statement> {
    let parent = draw.table(is_ordinary)?;
    let name = new_name(draw)?;
    let column = draw.name("c");
    Some(Statement::harmless(format!(
        "CREATE TABLE {name} ({column} text) INHERITS ({})",
        parent.name
    )))
}

fn disinherit(draw: &mut Draw) -> Option<Statement> {
    let table = draw.table(|table| is_ordinary(table) && table.parent.is_some())?;
    let parent = draw.catalog.table(table.parent?)?;
    let sql = format!("ALTER TABLE {} NO INHERIT {}", table.name, parent.name);
    Some(regroup(draw, table, Some(parent), sql))
}

fn inherit(draw: &mut Draw) -> Option<Statement> {
    let tables = &draw.catalog.tables;
    let has_heir = |parent: &Table| tables.iter().any(|table| could_join(table, parent));
    let parent = draw.table(|parent| is_ordinary(parent) && has_heir(parent))?;
    let table = draw.table(|table| could_join(table, parent))?;
    let sql = format!("ALTER TABLE {} INHERIT {}", table.name, parent.name);
    Some(regroup(draw, table, Some(parent), sql))
}

fn create_fill_and_inherit(draw: &mut Draw) -> Option<Statement> {
    let table = draw.table(is_ordinary)?;
    let parent = &table.name;
    let name = new_name(draw)?;
    let columns = table.stored_columns();
    let rows = draw.some_rows(table);
    let sql = format!(
        "CREATE TABLE {name} (LIKE {parent} INCLUDING CONSTRAINTS INCLUDING GENERATED); \
         WITH moved AS (DELETE FROM {parent} WHERE {rows} RETURNING {columns}) \
         INSERT INTO {name} ({columns}) TABLE moved; \
         ALTER TABLE {name} INHERIT {parent}"
    );
    Some(Statement::new(Effect::Harmful, vec![table.oid], sql))
}

/// A hash partition stays, because its parent would reject rows without it.
fn drop_table(draw: &mut Draw) -> Option<Statement> {
    let catalog = draw.catalog;
    let parent_of = |table: &Table| table.parent.and_then(|oid| catalog.table(oid));
    let can_go = |table: &Table| {
        let is_hashed = table.is_partition && parent_of(table).is_some_and(|it| !it.has_ranges);
        let remaining = catalog.tables.len() - catalog.members(table.oid).len();
        !table.has_ranges && !is_hashed && remaining >= FEWEST_TABLES
    };
    let table = draw.table(can_go)?;
    Some(regroup(draw, table, parent_of(table), format!("DROP TABLE {} CASCADE", table.name)))
}

/// If the old table stays, it has only been renamed.
fn replace_by_copy(draw: &mut Draw) -> Option<Statement> {
    let table = draw.table(|table| is_ordinary(table) && table.parent.is_none())?;
    let Table { name, bare_name, schema, .. } = table;
    let copy = format!("{schema}.{}", new_name(draw)?);
    let columns = table.stored_columns();
    let is_dropped = draw.rng.bool() && draw.catalog.members(table.oid).len() == 1;
    let (effect, removal) = match is_dropped {
        true => (Effect::Harmful, format!("DROP TABLE {name} CASCADE")),
        false => (Effect::Harmless, format!("ALTER TABLE {name} RENAME TO {}", draw.name("t"))),
    };
    let sql = format!(
        "CREATE TABLE {copy} (LIKE {name} INCLUDING ALL); \
         INSERT INTO {copy} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM ONLY {name}; \
         {removal}; ALTER TABLE {copy} RENAME TO {bare_name}"
    );
    Some(draw.on(table, effect, sql))
}

fn exchange_names(draw: &mut Draw) -> Option<Statement> {
    let one = draw.any_table()?;
    let other = draw.table(|table| table.oid != one.oid && table.schema == one.schema)?;
    let renames = [
        (&*one.bare_name, "aside"),
        (&other.bare_name, &one.bare_name),
        ("aside", &other.bare_name),
    ];
    let renames =
        renames.map(|(from, to)| format!("ALTER TABLE {}.{from} RENAME TO {to}", one.schema));
    Some(Statement::harmless(renames.join("; ")))
}
