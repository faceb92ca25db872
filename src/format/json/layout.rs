//! The parts of a table's records that are built once.

use std::cell::OnceCell;

use super::relation::Definition;
use crate::buffer::{Buffer, Snippet};
use crate::format::escape::json_string;
use crate::model::{Column, Generated, ReplicaIdentity, Table, TableName};
use crate::pg::types::Kind;

pub struct Layout {
    /// `,"schema":"public","table":"t"`
    pub name: Snippet,
    /// The columns of `new` and `old`.
    pub fields: Vec<Field>,
    /// Those of `key`.
    pub key: Vec<Field>,
    pub definition: OnceCell<Definition>,
}

#[derive(Clone)]
pub struct Field {
    /// `,"name":`
    pub label: Snippet,
    /// Among the table's columns.
    pub position: usize,
    pub is_key: bool,
    pub holds_json: bool,
}

impl Layout {
    #[inline]
    pub fn of(table: &Table) -> &Self {
        table.layout.get_or_build(|| Self::new(table))
    }

    #[cold]
    fn new(table: &Table) -> Self {
        let field = |(position, column): (usize, &Column)| Field {
            label: Snippet::build(|label| {
                label.push(b',');
                json_string(label, &column.name);
                label.push(b':');
            }),
            position,
            is_key: match table.replica_identity {
                ReplicaIdentity::Full => column.in_primary_key,
                _ => column.in_identity_index,
            },
            holds_json: matches!(column.ty.kind, Kind::Json | Kind::Jsonb),
        };
        // A virtual column is stored as null, whatever it reads as.
        let is_stored =
            |(_, column): &(usize, &Column)| column.generated != Some(Generated::Virtual);
        let fields: Vec<_> =
            table.columns.iter().enumerate().filter(is_stored).map(field).collect();
        Self {
            name: Snippet::build(|name| {
                name.push(b',');
                write_name(name, &table.name);
            }),
            key: fields.iter().filter(|field| field.is_key).cloned().collect(),
            fields,
            definition: OnceCell::new(),
        }
    }
}

pub fn write_name(record: &mut Buffer, name: &TableName) {
    record.extend(b"\"schema\":");
    json_string(record, &name.schema);
    record.extend(b",\"table\":");
    json_string(record, &name.table);
}
