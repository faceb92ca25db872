//! Reads a table's description: as of the decoded change in a callback, and otherwise as of now.
//!
//! It goes past the system caches, so any snapshot will do, and takes no lock on the table.

use std::collections::BTreeSet;
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{direct_function_call_as_datum, pg_sys};
use walgate_core::model::{Oid, RelFileNode, TableName, Xid};
use walgate_core::schema::{Column, Declared, Key, NewFile, TableKind, TableSchema};
use walgate_core::wal::tuple::Layout;

use super::oids;
use super::scan::{Index, writers};
use super::settings::Settings;
use super::tables::ATTRIBUTES;
use super::token::Catalog;
use crate::pg::backend::strings::{c_string, copied, name_bytes};

/// `pg_index`, by table.
pub(super) const INDEXES: Index =
    Index::by_oid(pg_sys::IndexRelationId.to_u32(), pg_sys::IndexIndrelidIndexId, 2);
/// `pg_attrdef`, by table and column.
pub(super) const DEFAULTS: Index =
    Index::by_oid(oids::AttrDefaultRelationId, oids::AttrDefaultIndexId, 2);
/// Where the elements start in an array of one dimension with no nulls.
const ARRAY_HEADER: usize = 24;

/// The start of a row of `pg_attrdef`, up to its expression.
#[repr(C)]
pub(super) struct AttrDefault {
    pub oid: Oid,
    _table: Oid,
    pub number: i16,
}
/// The number of that expression's column.
pub(super) const ADBIN: i32 = 4;

/// What a row of `pg_class` says.
#[derive(Clone, PartialEq, Eq)]
pub struct Class {
    pub oid: Oid,
    pub namespace: Oid,
    pub name: Vec<u8>,
    pub owner: Oid,
    /// `relkind` and `relpersistence`.
    pub kind: u8,
    pub persistence: u8,
    pub file: Option<RelFileNode>,
    pub toast: Option<Oid>,
    pub is_partition: bool,
    pub is_transient: bool,
    pub replica_identity: u8,
    /// Whether `reltuples` has been set, as `VACUUM FULL` and `CLUSTER` do for their copy.
    pub has_row_count: bool,
}

impl Class {
    pub(in crate::pg) fn of(row: &pg_sys::FormData_pg_class) -> Self {
        let tablespace = match row.reltablespace.to_u32() {
            0 => default_tablespace(),
            own => own,
        };
        let number = row.relfilenode.to_u32();
        Self {
            oid: row.oid.to_u32(),
            namespace: row.relnamespace.to_u32(),
            name: name_bytes(&row.relname).into(),
            owner: row.relowner.to_u32(),
            kind: row.relkind as u8,
            persistence: row.relpersistence as u8,
            file: (number != 0).then_some(RelFileNode { tablespace, number }),
            toast: Some(row.reltoastrelid.to_u32()).filter(|&oid| oid != 0),
            is_partition: row.relispartition,
            is_transient: row.relrewrite != pg_sys::InvalidOid,
            replica_identity: row.relreplident as u8,
            has_row_count: row.reltuples >= 0.0,
        }
    }

    pub fn is_users(&self) -> bool {
        self.oid >= pg_sys::FirstNormalObjectId
    }

    pub fn is_logged(&self) -> bool {
        self.persistence == pg_sys::RELPERSISTENCE_PERMANENT
    }

    pub fn is_temporary(&self) -> bool {
        self.persistence == pg_sys::RELPERSISTENCE_TEMP
    }

    pub fn is_index(&self) -> bool {
        [pg_sys::RELKIND_INDEX, pg_sys::RELKIND_PARTITIONED_INDEX].contains(&self.kind)
    }

    pub fn is_sequence(&self) -> bool {
        self.kind == pg_sys::RELKIND_SEQUENCE
    }

    pub fn is_toast(&self) -> bool {
        self.kind == pg_sys::RELKIND_TOASTVALUE
    }

    pub fn is_composite_type(&self) -> bool {
        self.kind == pg_sys::RELKIND_COMPOSITE_TYPE
    }

    pub fn is_materialized_view(&self) -> bool {
        self.kind == pg_sys::RELKIND_MATVIEW
    }

    /// `None` unless it is one of the users' tables.
    pub fn table_kind(&self) -> Option<TableKind> {
        match self.kind {
            _ if !self.is_users() => None,
            pg_sys::RELKIND_RELATION => Some(TableKind::Ordinary),
            pg_sys::RELKIND_PARTITIONED_TABLE => Some(TableKind::Partitioned),
            pg_sys::RELKIND_FOREIGN_TABLE => Some(TableKind::Foreign),
            _ => None,
        }
    }

    /// A description with no columns or keys. `schema` is the name of its namespace.
    pub fn describe(&self, schema: Vec<u8>) -> Option<TableSchema> {
        Some(TableSchema {
            oid: self.oid,
            name: TableName { schema, table: self.name.clone() },
            kind: self.table_kind()?,
            file: self.file,
            toast: self.toast,
            is_logged: self.is_logged(),
            is_transient: self.is_transient,
            is_partition: self.is_partition,
            root: self.oid,
            primary_key: None,
            replica_identity: self.replica_identity,
            identity_key: vec![],
            columns: vec![],
            creator: 0,
        })
    }
}

pub fn default_tablespace() -> Oid {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyDatabaseTableSpace }.to_u32()
}

impl Catalog<'_> {
    pub fn class(self, relation: Oid) -> Option<Class> {
        self.read_class(relation, Class::of)
    }

    /// `None` unless it is one of the users' tables.
    pub fn table_schema(self, table: Oid) -> Option<TableSchema> {
        let class = self.class(table)?;
        let mut schema = class.describe(self.schema_name(class.namespace.into()))?;
        // SAFETY: the key is the table's oid, and the rows are those of pg_attribute.
        unsafe {
            self.scan_tuples(ptr::null_mut(), ATTRIBUTES, table.into(), |tuple| {
                match attribute_number(tuple) {
                    // A system column's row is written with its table, and then left alone.
                    ..=0 => schema.creator = writers(tuple)[0],
                    _ => schema.columns.push(column(tuple)),
                }
            });
        }
        for column in &mut schema.columns {
            column.parts = self.type_parts(column.ty.oid);
        }
        if class.is_partition {
            schema.root = self.ancestors(table).pop().unwrap_or(table);
        }
        self.add_keys(&mut schema);
        self.add_defaults(&mut schema);
        Some(schema)
    }

    /// Whether a table is a default partition, or a partition of one.
    pub fn is_in_default_partition(self, table: Oid) -> bool {
        unsafe extern "C-unwind" {
            fn get_default_partition_oid(parent: Oid) -> Oid;
        }
        let parents = if self.is_partition(table) { self.ancestors(table) } else { vec![] };
        // SAFETY: a lookup by oid.
        let default =
            |parent| unsafe { pg_guard_ffi_boundary(|| get_default_partition_oid(parent)) };
        [table]
            .iter()
            .chain(&parents)
            .zip(&parents)
            .any(|(&child, &parent)| default(parent) == child)
    }

    /// Whether it may have any, such as those of a foreign key.
    pub fn has_triggers(self, table: Oid) -> bool {
        self.read_class(table, |it| {
            it.relhastriggers || it.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE
        }) == Some(true)
    }

    /// Whether the table has a primary key that is not deferrable.
    pub fn has_immediate_primary_key(self, table: Oid) -> bool {
        let mut has_one = false;
        let visit = |it: &pg_sys::FormData_pg_index| {
            has_one |= it.indisprimary && it.indisvalid && it.indimmediate;
        };
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_index.
        unsafe { self.scan(INDEXES, table.into(), visit) };
        has_one
    }

    /// As [`Self::table_schema`], if its changes are in the stream.
    pub fn streamed_schema(self, table: Oid) -> Option<TableSchema> {
        self.table_schema(table).filter(TableSchema::is_streamed)
    }

    fn add_keys(self, schema: &mut TableSchema) {
        let table = schema.oid;
        let visit = |index: &pg_sys::FormData_pg_index| {
            let is_identity = match schema.replica_identity {
                pg_sys::REPLICA_IDENTITY_DEFAULT => index.indisprimary && index.indimmediate,
                pg_sys::REPLICA_IDENTITY_FULL => index.indisprimary,
                pg_sys::REPLICA_IDENTITY_INDEX => index.indisreplident,
                _ => false,
            };
            if is_identity && index.indisvalid {
                schema.identity_key = key_positions(index);
            }
            schema.primary_key = primary_key(index).or(schema.primary_key.take());
        };
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_index.
        unsafe { self.scan(INDEXES, table.into(), visit) };
    }

    fn add_defaults(self, schema: &mut TableSchema) {
        if !schema.columns.iter().any(|column| column.has_default) {
            return;
        }
        let lock = pg_sys::AccessShareLock as i32;
        // SAFETY: the key is an oid, and the rows are those of pg_attrdef, whose fourth column is text.
        unsafe {
            let relation = pg_sys::table_open(DEFAULTS.catalog.into(), lock);
            self.scan_tuples(ptr::null_mut(), DEFAULTS, schema.oid.into(), |tuple| {
                let number = (*pg_sys::heap_tuple_get_struct::<AttrDefault>(tuple)).number;
                let mut is_null = false;
                let tree = pg_sys::heap_getattr(tuple, ADBIN, (*relation).rd_att, &mut is_null);
                if let (Some(column), false) =
                    (schema.columns.get_mut(number as usize - 1), is_null)
                {
                    column.default = copied(pg_sys::text_to_cstring(tree.cast_mut_ptr()));
                }
            });
            pg_sys::table_close(relation, lock);
        }
    }

    /// A column's default, as SQL that means the same in any session. `None` for a generated column:
    /// the expression is printed without the table's columns, which spares a lock on the table.
    pub fn default_text(self, column: &Column) -> Option<Vec<u8>> {
        let tree = c_string(column.default.as_ref().filter(|_| !column.is_generated)?);
        // SAFETY: the tree is one that the server stored.
        Settings::Portable.apply(Some(self), || unsafe {
            let tree = pg_sys::cstring_to_text(tree.as_ptr());
            let arguments = [Some(tree.into()), Some(pg_sys::InvalidOid.into())];
            let text = direct_function_call_as_datum(pg_sys::pg_get_expr, &arguments)?;
            copied(pg_sys::text_to_cstring(text.cast_mut_ptr()))
        })
    }

    /// What the rewrite between two descriptions may have done, for a decoder, which knows only the
    /// `xids` of the transaction and the dead rows of the catalog.
    ///
    /// `ALTER COLUMN … TYPE … USING` can change every value and keep the type. It then shows only as a
    /// write to the column's row that nothing else accounts for.
    pub fn decoded_rewrite(self, [before, after]: [&TableSchema; 2], xids: &[Xid]) -> NewFile {
        let mut writes: Vec<Vec<Column>> = vec![vec![]; before.columns.len()];
        // SAFETY: the key is the table's oid, and the rows are those of pg_attribute.
        unsafe {
            let any = &raw mut pg_sys::SnapshotAnyData;
            self.scan_tuples(any, ATTRIBUTES, after.oid.into(), |tuple| {
                let position = usize::try_from(attribute_number(tuple) - 1).ok();
                if let Some(versions) = position.and_then(|it| writes.get_mut(it))
                    && xids.contains(&writers(tuple)[0])
                {
                    versions.push(column(tuple));
                }
            });
        }
        let is_retyped = |&position: &usize| {
            let old = &before.columns[position];
            let mut seen = BTreeSet::new();
            let is_repeat = |it: &Column| {
                !seen.insert((
                    it.name.clone(),
                    it.is_not_null,
                    it.has_default,
                    it.missing.is_some(),
                ))
            };
            let versions = &writes[position];
            after.columns.get(position).is_some_and(|new| new.xmin != old.xmin)
                && (versions.is_empty() || [old].into_iter().chain(versions).any(is_repeat))
        };
        NewFile::Rewrite {
            retyped: (0..before.columns.len()).filter(is_retyped).collect(),
            computed: (before.columns.len()..after.columns.len()).collect(),
        }
    }
}

/// `None` unless the index is that of a primary key by which a row can be found.
pub(in crate::pg) fn primary_key(index: &pg_sys::FormData_pg_index) -> Option<Key> {
    (index.indisprimary && index.indisvalid && !index.indisexclusion).then(|| Key {
        index: index.indexrelid.to_u32(),
        positions: key_positions(index),
        is_deferrable: !index.indimmediate,
    })
}

fn key_positions(index: &pg_sys::FormData_pg_index) -> Vec<usize> {
    // SAFETY: the row is one of the catalog's, in which `indkey` has an entry for each key column.
    let numbers = unsafe { index.indkey.values.as_slice(index.indnkeyatts as usize) };
    numbers.iter().map(|&number| number as usize - 1).collect()
}

/// # Safety
/// `tuple` is one of `pg_attribute`.
unsafe fn attribute_number(tuple: pg_sys::HeapTuple) -> i16 {
    // SAFETY: the caller's promise.
    unsafe { (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(tuple)).attnum }
}

/// A column without its type's parts or its default, which other catalogs have.
///
/// # Safety
/// `tuple` is one of `pg_attribute`.
pub(in crate::pg) unsafe fn column(tuple: pg_sys::HeapTuple) -> Column {
    // SAFETY: the caller's promise.
    let row = unsafe { &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(tuple) };
    // SAFETY: the value is an array of one element, and its header gives its size.
    let missing = row.atthasmissing.then(|| unsafe {
        let cache = pg_sys::SysCacheIdentifier::ATTNUM as _;
        let number = pg_sys::Anum_pg_attribute_attmissingval as i16;
        let mut is_null = false;
        let array = pg_sys::SysCacheGetAttr(cache, tuple, number, &mut is_null);
        let array = pg_sys::pg_detoast_datum((!is_null).then_some(array)?.cast_mut_ptr());
        let bytes = std::slice::from_raw_parts(array.cast::<u8>(), pgrx::varsize(array));
        bytes.get(ARRAY_HEADER..).map(Vec::from)
    });
    Column {
        name: name_bytes(&row.attname).into(),
        ty: Declared { oid: row.atttypid.to_u32(), typmod: row.atttypmod },
        parts: Default::default(),
        layout: layout_of(row),
        is_dropped: row.attisdropped,
        is_not_null: row.attnotnull,
        has_default: row.atthasdef,
        default: None,
        is_generated: row.attgenerated != 0,
        is_virtual: row.attgenerated as u8 == b'v',
        identity: row.attidentity as u8,
        missing: missing.flatten(),
        // SAFETY: the caller's promise.
        xmin: writers(unsafe { &*tuple })[0],
    }
}

pub(in crate::pg) fn layout_of(row: &pg_sys::FormData_pg_attribute) -> Layout {
    let alignment = match row.attalign as u8 {
        pg_sys::TYPALIGN_CHAR => 1,
        pg_sys::TYPALIGN_SHORT => 2,
        pg_sys::TYPALIGN_INT => 4,
        _ => pg_sys::ALIGNOF_DOUBLE as usize,
    };
    Layout { length: row.attlen.try_into().ok(), alignment }
}
