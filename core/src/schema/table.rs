//! A table as the catalog has it at one moment.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::{Oid, RelFileNode, TableName, Xid};
use crate::wal::tuple::Layout;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableSchema {
    pub oid: Oid,
    pub name: TableName,
    pub kind: TableKind,
    /// `None` for a partitioned or foreign table.
    pub file: Option<RelFileNode>,
    pub toast: Option<Oid>,
    pub is_logged: bool,
    /// Whether it is the copy that a rewrite fills.
    pub is_transient: bool,
    pub is_partition: bool,
    /// Its top-level table if it is a partition, and otherwise itself.
    pub root: Oid,
    /// `None` unless it has one that is valid and is a btree.
    pub primary_key: Option<Key>,
    /// `pg_class.relreplident`.
    pub replica_identity: u8,
    /// The positions of the columns that tell a consumer which row has changed.
    pub identity_key: Vec<usize>,
    /// In the order of their numbers, with the dropped ones.
    pub columns: Vec<Column>,
    /// The transaction that created the table.
    pub creator: Xid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum TableKind {
    Ordinary,
    Partitioned,
    Foreign,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub index: Oid,
    pub positions: Vec<usize>,
    pub is_deferrable: bool,
}

/// A type with its modifier, such as a length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Declared {
    pub oid: Oid,
    pub typmod: i32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: Vec<u8>,
    pub ty: Declared,
    pub parts: TypeParts,
    pub layout: Layout,
    pub is_dropped: bool,
    pub is_not_null: bool,
    pub has_default: bool,
    /// Its default or its generation expression, as the catalog stores that.
    pub default: Option<Vec<u8>>,
    pub is_generated: bool,
    pub is_virtual: bool,
    /// `pg_attribute.attidentity`.
    pub identity: u8,
    /// Its value in the rows that are older than the column, as a tuple would store that.
    pub missing: Option<Vec<u8>>,
    /// The transaction that last wrote its row in the catalog.
    pub xmin: Xid,
}

/// The users' types that a column's type is made of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TypeParts {
    /// The type without its domains.
    pub base: Oid,
    /// The schema and the name of each.
    pub names: Vec<Vec<u8>>,
    /// The enum labels and the composites' fields that its values are written with.
    pub spelling: BTreeSet<(Oid, Vec<u8>)>,
}

impl Column {
    pub fn is_stored(&self) -> bool {
        !self.is_dropped && !self.is_virtual
    }
}

impl TableSchema {
    /// What it would be under `REPLICA IDENTITY FULL`.
    pub fn with_full_identity(self) -> Self {
        let identity_key = self.primary_key.as_ref().map_or(vec![], |key| key.positions.clone());
        Self { replica_identity: b'f', identity_key, ..self }
    }

    /// Whether its changes are in the WAL as its own.
    pub fn is_streamed(&self) -> bool {
        self.is_logged && self.kind != TableKind::Foreign && !self.is_transient
    }

    /// The positions of the columns that a row stores.
    pub fn stored_columns(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.columns.len()).filter(|&position| self.columns[position].is_stored())
    }

    pub fn position_of(&self, name: &[u8]) -> Option<usize> {
        self.columns.iter().position(|column| !column.is_dropped && column.name == name)
    }

    pub fn layouts(&self) -> Vec<Layout> {
        self.columns.iter().map(|column| column.layout).collect()
    }
}
