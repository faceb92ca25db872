//! A table as a stream shows it.

use std::any::Any;
use std::cell::OnceCell;
use std::rc::Rc;

use walgate_core::limits::Lineage;
use walgate_core::model::{Oid, TableName};
use walgate_core::schema::Declared;

use super::types::Type;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaIdentity {
    Default,
    Index,
    Full,
    Nothing,
}

impl ReplicaIdentity {
    /// From `pg_class.relreplident`.
    pub fn of(code: u8) -> Self {
        match code {
            b'd' => Self::Default,
            b'i' => Self::Index,
            b'f' => Self::Full,
            _ => Self::Nothing,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generated {
    Stored,
    Virtual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Identity {
    Always,
    ByDefault,
}

impl Identity {
    /// From `pg_attribute.attidentity`.
    pub fn of(code: u8) -> Option<Self> {
        match code {
            0 => None,
            b'a' => Some(Self::Always),
            _ => Some(Self::ByDefault),
        }
    }
}

/// The number and the type say how to read a datum, so only a relation can set them.
#[derive(Clone)]
pub struct Column {
    pub(super) number: i16,
    pub(super) ty: Rc<Type>,
    /// Whether an expression gives its values, in which case no tuple has them.
    pub(super) is_replaced: bool,
    /// Its number in the table that its rows go by.
    pub id: i16,
    pub name: Vec<u8>,
    pub typmod: i32,
    pub not_null: bool,
    pub generated: Option<Generated>,
    pub identity: Option<Identity>,
    /// A key column of the index that is the replica identity. Never set under FULL.
    pub in_identity_index: bool,
    /// A key column of the primary key, be it deferrable or not.
    pub in_primary_key: bool,
}

impl Column {
    /// `pg_attribute.attnum`.
    pub fn number(&self) -> i16 {
        self.number
    }

    pub fn ty(&self) -> &Type {
        &self.ty
    }

    pub fn is_replaced(&self) -> bool {
        self.is_replaced
    }

    /// From now on its values are those of an expression of this type.
    pub fn replace(&mut self, ty: Rc<Type>) {
        (self.ty, self.typmod, self.is_replaced) = (ty, -1, true);
        (self.not_null, self.identity) = (false, None);
    }

    pub fn declared(&self) -> Declared {
        Declared { oid: self.ty.oid, typmod: self.typmod }
    }
}

/// Valid until the table's definition changes.
pub struct Table {
    pub oid: Oid,
    /// The name that its rows go by: its root's under `partition-root`.
    pub name: TableName,
    pub own_name: TableName,
    /// The top-level table, for a partition under `partition-root`.
    pub root: Option<Oid>,
    /// For the row limits. It has no columns.
    pub lineage: Lineage,
    pub is_materialized_view: bool,
    /// Whether it is the copy or the log that `pg_repack` keeps of another table.
    pub is_repack_copy: bool,
    pub replica_identity: ReplicaIdentity,
    /// Whether an index serves as the replica identity, even if its columns are filtered out.
    pub has_identity_index: bool,
    /// Whether two rows that go by its name can have one key: for a moment, or in two partitions.
    pub has_ambiguous_key: bool,
    /// Without dropped and filtered columns. Empty for a reader that looks at no rows.
    pub columns: Vec<Column>,
    pub layout: Layout,
}

impl Table {
    /// Makes it what it would be under `REPLICA IDENTITY FULL`.
    pub fn assume_full_identity(&mut self) {
        (self.replica_identity, self.has_identity_index) = (ReplicaIdentity::Full, false);
        self.columns.iter_mut().for_each(|column| column.in_identity_index = false);
    }

    /// Whether the column is one of those that tell a consumer which row has changed.
    pub fn is_key(&self, column: &Column) -> bool {
        match self.replica_identity {
            ReplicaIdentity::Full => column.in_primary_key,
            _ => column.in_identity_index,
        }
    }
}

/// The parts of a table's records that never change, built by the stream's format on first use.
#[derive(Default)]
pub struct Layout(OnceCell<Box<dyn Any>>);

impl Layout {
    /// A table belongs to one stream and so to one format, which always asks for the same type.
    pub fn get_or_build<T: 'static>(&self, build: impl FnOnce() -> T) -> &T {
        match self.0.get_or_init(|| Box::new(build())).downcast_ref() {
            Some(layout) => layout,
            None => unreachable!("two formats share a table"),
        }
    }
}
