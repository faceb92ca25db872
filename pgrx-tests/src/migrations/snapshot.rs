//! Copies of the tables, in a form that no rename changes.

use std::collections::BTreeMap;

use super::{Catalog, Column, LANES, Oid, Table};
use crate::{Report, Session};

/// A column, or an attribute of a composite column, by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FieldId {
    pub column: u16,
    pub attribute: Option<u16>,
}

#[derive(Clone, Debug)]
pub struct Field {
    pub id: FieldId,
    /// The name at the time of the copy, such as `n` or `place.a`.
    pub name: String,
    expression: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub lane: u32,
    /// One for each field. An enum value is its OID, and a long value is its hash.
    pub values: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct TableCopy {
    pub fields: Vec<Field>,
    /// In order.
    pub rows: Vec<Row>,
}

impl TableCopy {
    /// Reads a `FROM` item that has the columns of `table`.
    pub fn read(
        db: &Session,
        catalog: &Catalog,
        table: &Table,
        source: &str,
    ) -> Result<Self, Report> {
        let fields = Vec::from_iter(table.columns.iter().flat_map(|it| fields_of(catalog, it)));
        let list = Vec::from_iter(fields.iter().map(|field| field.expression.as_str())).join(", ");
        let sql = format!("SELECT r.{} % {LANES}, {list} FROM {source} r", table.key().name);
        let row = |row: Vec<Option<String>>| {
            let mut values = row.into_iter().map(|value| value.unwrap_or_else(|| "NULL".into()));
            let lane = values.next().unwrap().parse().expect("a row has no key");
            Row { lane, values: values.collect() }
        };
        let mut rows = Vec::from_iter(db.try_rows(&sql)?.into_iter().map(row));
        rows.sort();
        Ok(Self { fields, rows })
    }

    pub fn has(&self, id: FieldId) -> bool {
        self.fields.iter().any(|field| field.id == id)
    }

    /// The rows with only these fields, in order.
    pub fn project(&self, ids: &[FieldId]) -> Vec<Row> {
        let position = |id: &FieldId| self.fields.iter().position(|field| field.id == *id).unwrap();
        let positions = Vec::from_iter(ids.iter().map(position));
        let project = |row: &Row| Row {
            lane: row.lane,
            values: positions.iter().map(|at| row.values[*at].clone()).collect(),
        };
        let mut rows = Vec::from_iter(self.rows.iter().map(project));
        rows.sort();
        rows
    }
}

fn fields_of(catalog: &Catalog, column: &Column) -> Vec<Field> {
    let value = format!("r.{}", column.name);
    let enumeration = &catalog.enumeration;
    let labels = format!("pg_enum WHERE enumtypid = {} AND enumlabel", enumeration.oid);
    let expression = match column.type_oid {
        oid if oid == enumeration.oid => format!("(SELECT oid FROM {labels} = {value}::text)"),
        oid if oid == enumeration.array => {
            format!("(SELECT array_agg(oid ORDER BY oid) FROM {labels} = ANY ({value}::text[]))")
        }
        oid if oid == catalog.composite.oid => format!("num_nulls({value})"),
        _ => format!(
            "CASE WHEN length({value}::text) > 40 THEN md5({value}::text) ELSE {value}::text END"
        ),
    };
    let id = FieldId { column: column.number, attribute: None };
    let mut fields = vec![Field { id, name: column.name.clone(), expression }];
    if column.type_oid == catalog.composite.oid {
        fields.extend(catalog.composite.attributes.iter().map(|attribute| Field {
            id: FieldId { attribute: Some(attribute.number), ..id },
            name: format!("{}.{}", column.name, attribute.name),
            expression: format!("({value}).{}", attribute.name),
        }));
    }
    fields
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// A time at which the tables were so.
    pub moment: String,
    pub catalog: Catalog,
    /// The rows that each table stores itself.
    pub own: BTreeMap<Oid, TableCopy>,
    /// The rows of each table, with those of its partitions and children.
    pub whole: BTreeMap<Oid, TableCopy>,
}

impl Snapshot {
    /// Nothing else may write meanwhile.
    pub fn take(db: &Session) -> Self {
        let catalog = Catalog::read(db);
        let mut own = BTreeMap::new();
        let mut whole = BTreeMap::new();
        for table in &catalog.tables {
            let read = |source: &str| TableCopy::read(db, &catalog, table, source).unwrap();
            let stored = read(&format!("ONLY {}", table.name));
            let is_alone = catalog.members(table.oid).len() == 1;
            whole.insert(table.oid, if is_alone { stored.clone() } else { read(&table.name) });
            own.insert(table.oid, stored);
        }
        Self { moment: db.value("SELECT clock_timestamp()"), catalog, own, whole }
    }

    /// Whether every table stores the same rows in both.
    pub fn has_same_rows(&self, other: &Self) -> bool {
        let rows =
            |snapshot: &Self| Vec::from_iter(snapshot.own.values().map(|it| it.rows.clone()));
        rows(self) == rows(other)
    }
}
