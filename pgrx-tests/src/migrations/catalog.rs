//! The user's tables and types, as a session sees them now.

use crate::Session;

pub type Oid = u32;

const TABLES: &str = "
    SELECT c.oid, c.oid::regclass, relname, relnamespace::regnamespace, relkind, relispartition,
           relpersistence, relfilenode, inhparent, partstrat,
           (SELECT min(relname) FROM pg_index JOIN pg_class i ON i.oid = indexrelid WHERE indrelid = c.oid),
           (SELECT conname FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p'),
           (SELECT max(conname) FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('c', 'u', 'f'))
    FROM pg_class c LEFT JOIN pg_inherits ON inhrelid = c.oid LEFT JOIN pg_partitioned_table ON partrelid = c.oid
    WHERE c.oid >= 16384 AND relkind IN ('r', 'p') AND relnamespace::regnamespace::text NOT LIKE 'walgate%'
      AND relpersistence <> 't'
    ORDER BY c.oid";

const COLUMNS: &str = "
    SELECT attrelid, attnum, attname, atttypid, format_type(atttypid, atttypmod), attnotnull,
           attgenerated <> '', attidentity <> ''
    FROM pg_attribute WHERE attrelid >= 16384 AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum";

/// The generator neither creates nor drops types, so there is one of each kind.
const TYPES: &str = "
    SELECT t.oid, t.oid::regtype, typarray, typrelid,
           (SELECT string_agg(enumlabel, ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid)
    FROM pg_type t LEFT JOIN pg_class c ON c.oid = typrelid
    WHERE t.oid >= 16384 AND (typtype IN ('d', 'e') OR relkind = 'c')
      AND typnamespace::regnamespace::text NOT LIKE 'walgate%'
    ORDER BY typtype";

#[derive(Clone, Debug)]
pub struct Column {
    pub number: u16,
    pub name: String,
    pub type_oid: Oid,
    pub type_name: String,
    pub is_not_null: bool,
    pub is_generated: bool,
    pub is_identity: bool,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub oid: Oid,
    /// The name for a statement, with its schema if it needs one.
    pub name: String,
    pub bare_name: String,
    pub schema: String,
    pub is_partitioned: bool,
    pub is_partition: bool,
    pub is_unlogged: bool,
    pub has_ranges: bool,
    pub parent: Option<Oid>,
    pub columns: Vec<Column>,
    pub primary_key: Option<String>,
    pub(super) file: Oid,
    /// One of its indexes.
    pub(super) index: Option<String>,
    /// One of its constraints, other than the primary key.
    pub(super) constraint: Option<String>,
}

impl Column {
    /// Whether this is the column that tells the rows apart, be it a primary key or not.
    pub fn is_key(&self) -> bool {
        self.name.starts_with("id")
    }
}

impl Table {
    pub fn key(&self) -> &Column {
        self.columns.iter().find(|column| column.is_key()).expect("a table has lost its key column")
    }

    /// The columns that an `INSERT` can fill, as a list.
    pub(super) fn stored_columns(&self) -> String {
        let stored = self.columns.iter().filter(|column| !column.is_generated);
        Vec::from_iter(stored.map(|column| column.name.as_str())).join(", ")
    }
}

#[derive(Clone, Debug)]
pub(super) struct Type {
    pub oid: Oid,
    pub name: String,
    pub array: Oid,
    pub attributes: Vec<Column>,
    pub labels: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Catalog {
    pub tables: Vec<Table>,
    pub(super) composite: Type,
    pub(super) domain: Type,
    pub(super) enumeration: Type,
    /// The present name of the schema that is not `public`.
    pub(super) other_schema: String,
}

impl Catalog {
    pub fn read(db: &Session) -> Self {
        let columns = db.rows(COLUMNS);
        let columns_of = |relation: &str| {
            columns.iter().filter(|row| row[0] == relation).map(|row| column(row)).collect()
        };
        let user_type = |row: &Vec<String>| Type {
            oid: row[0].parse().unwrap(),
            name: row[1].clone(),
            array: row[2].parse().unwrap(),
            attributes: columns_of(&row[3]),
            labels: row[4].split(',').map(String::from).collect(),
        };
        let types = Vec::from_iter(db.rows(TYPES).iter().map(user_type));
        let [composite, domain, enumeration] = types.try_into().expect("expected three types");
        Self {
            tables: db.rows(TABLES).iter().map(|row| table(row, columns_of(&row[0]))).collect(),
            composite,
            domain,
            enumeration,
            other_schema: db.value("SELECT nspname FROM pg_namespace WHERE nspname LIKE 'annex%'"),
        }
    }

    pub fn table(&self, oid: Oid) -> Option<&Table> {
        self.tables.iter().find(|table| table.oid == oid)
    }

    /// A table, with its partitions or children at every depth.
    pub fn members(&self, oid: Oid) -> Vec<Oid> {
        let children = self.tables.iter().filter(|table| table.parent == Some(oid));
        [oid].into_iter().chain(children.flat_map(|child| self.members(child.oid))).collect()
    }

    /// The topmost table that a table is a partition of, or else the table itself.
    pub fn partition_root(&self, oid: Oid) -> Oid {
        match self.table(oid) {
            Some(Table { is_partition: true, parent: Some(parent), .. }) => {
                self.partition_root(*parent)
            }
            _ => oid,
        }
    }

    pub fn is_any_unlogged(&self, tables: &[Oid]) -> bool {
        self.tables.iter().any(|table| table.is_unlogged && tables.contains(&table.oid))
    }

    /// Whether a table has been rewritten since this was read.
    pub(super) fn has_other_files_now(&self, db: &Session) -> bool {
        let files = |catalog: &Self| Vec::from_iter(catalog.tables.iter().map(|table| table.file));
        files(self) != files(&Self::read(db))
    }
}

fn column(row: &[String]) -> Column {
    Column {
        number: row[1].parse().unwrap(),
        name: row[2].clone(),
        type_oid: row[3].parse().unwrap(),
        type_name: row[4].clone(),
        is_not_null: row[5] == "t",
        is_generated: row[6] == "t",
        is_identity: row[7] == "t",
    }
}

fn table(row: &[String], columns: Vec<Column>) -> Table {
    let optional = |at: usize| (row[at] != "NULL").then(|| row[at].clone());
    Table {
        oid: row[0].parse().unwrap(),
        name: row[1].clone(),
        bare_name: row[2].clone(),
        schema: row[3].clone(),
        is_partitioned: row[4] == "p",
        is_partition: row[5] == "t",
        is_unlogged: row[6] == "u",
        file: row[7].parse().unwrap(),
        parent: row[8].parse().ok(),
        has_ranges: row[9] == "r",
        index: optional(10),
        primary_key: optional(11),
        constraint: optional(12),
        columns,
    }
}
