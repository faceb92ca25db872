//! The parts of a table's records that are built once.

use std::cell::{Cell, OnceCell};
use std::rc::Rc;

use walgate_core::buffer::{Buffer, Snippet};
use walgate_core::model::TableName;
use walgate_core::spelling::escape::json_string;

use crate::pg::datum::table::{Column, Table};
use crate::pg::datum::types::Kind;

pub struct Layout {
    /// `,"schema":"public","table":"t"`
    pub name: Snippet,
    /// The columns of `new` and `old`.
    pub fields: Vec<ColumnLayout>,
    /// Those of `key`.
    pub key: Vec<ColumnLayout>,
    pub definition: OnceCell<Definition>,
}

/// The table's `relation` record.
pub struct Definition {
    pub record: Rc<[u8]>,
    /// The last epoch of announcements in which the client was known to have it.
    pub known_in: Cell<Option<u64>>,
}

#[derive(Clone)]
pub struct ColumnLayout {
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
        let field = |(position, column): (usize, &Column)| ColumnLayout {
            label: Snippet::build(|label| {
                label.push(b',');
                json_string(label, &column.name);
                label.push(b':');
            }),
            position,
            is_key: table.is_key(column) && !table.has_ambiguous_key,
            holds_json: matches!(column.ty().kind(), Kind::Json | Kind::Jsonb),
        };
        let fields: Vec<_> = table.columns.iter().enumerate().map(field).collect();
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
