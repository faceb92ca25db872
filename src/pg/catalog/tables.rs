//! Tables, their columns, and what they inherit from.
//!
//! These lookups go past the system caches. One transaction may be asked about a table that another
//! has altered and not yet committed. The server would keep the answer, and give it to that other
//! transaction when its next block is streamed.

use pgrx::pg_sys::{self, Datum};
use rustc_hash::{FxHashMap, FxHashSet};
use walgate_core::model::{Oid, TableName, Xid};

use super::oids;
use super::scan::{Index, writers};
use super::token::Catalog;
use crate::pg::backend::strings::{c_string, name_bytes};

/// `pg_inherits`, by child and order.
pub(super) const INHERITS: Index =
    Index::by_oid(oids::InheritsRelationId, oids::InheritsRelidSeqnoIndexId, 1);
/// `pg_inherits`, by parent.
pub(super) const INHERITORS: Index =
    Index::by_oid(oids::InheritsRelationId, oids::InheritsParentIndexId, 2);
/// `pg_trigger`, by table and name.
const TRIGGERS: Index =
    Index::by_oid(pg_sys::TriggerRelationId.to_u32(), pg_sys::TriggerRelidNameIndexId, 2);
/// `pg_attribute`, by table and number.
pub(super) const ATTRIBUTES: Index =
    Index::by_oid(pg_sys::AttributeRelationId.to_u32(), pg_sys::AttributeRelidNumIndexId, 1);
/// `pg_class`, by name and schema.
const CLASSES: Index = Index {
    catalog: pg_sys::RelationRelationId.to_u32(),
    index: pg_sys::ClassNameNspIndexId,
    column: 2,
    equals: pg_sys::F_NAMEEQ,
};

/// `pg_class`, by oid.
pub(super) const CLASSES_BY_OID: Index =
    Index::by_oid(pg_sys::RelationRelationId.to_u32(), pg_sys::ClassOidIndexId, 1);
/// `pg_namespace`, by oid.
pub(super) const NAMESPACES: Index =
    Index::by_oid(pg_sys::NamespaceRelationId.to_u32(), pg_sys::NamespaceOidIndexId, 1);

/// The start of a row of `pg_namespace`.
#[repr(C)]
pub(super) struct Namespace {
    _oid: Oid,
    pub(super) name: pg_sys::NameData,
}

/// The start of a row of `pg_inherits`.
#[repr(C)]
struct Inheritance {
    child: Oid,
    parent: Oid,
}

impl Catalog<'_> {
    pub(in crate::pg) fn schema_name(self, schema: pg_sys::Oid) -> Vec<u8> {
        let mut name = vec![];
        let visit = |row: &Namespace| name = name_bytes(&row.name).into();
        // SAFETY: the key is an oid, and the rows start as `Namespace`.
        unsafe { self.scan(NAMESPACES, schema.into(), visit) };
        name
    }

    pub(super) fn read_class<T>(
        self,
        oid: Oid,
        read: impl Fn(&pg_sys::FormData_pg_class) -> T,
    ) -> Option<T> {
        let mut result = None;
        // SAFETY: the key is an oid, and the rows are those of pg_class.
        unsafe { self.scan(CLASSES_BY_OID, oid.into(), |class| result = Some(read(class))) };
        result
    }

    pub fn table_name(self, table: Oid) -> Option<TableName> {
        let (schema, table) = self
            .read_class(table, |class| (class.relnamespace, name_bytes(&class.relname).into()))?;
        Some(TableName { schema: self.schema_name(schema), table })
    }

    /// The hash by which an invalidation names the table's schema.
    pub fn schema_hash(self, table: Oid) -> Option<u32> {
        let schema = self.read_class(table, |class| class.relnamespace)?;
        let (cache, none) = (pg_sys::SysCacheIdentifier::NAMESPACEOID as i32, Datum::null());
        // SAFETY: the cache's only key is an oid. No row is looked up.
        Some(unsafe { pg_sys::GetSysCacheHashValue(cache, schema.into(), none, none, none) })
    }

    /// Whether it is a logged table, and no materialized view.
    pub fn is_streamed(self, table: Oid) -> bool {
        self.read_class(table, |it| it.relpersistence as u8 == b'p' && it.relkind as u8 != b'm')
            == Some(true)
    }

    /// The transaction that has created or last altered a trigger, if the table has one of that name.
    pub fn trigger_writer(self, table: Oid, name: &std::ffi::CStr) -> Option<Xid> {
        let mut writer = None;
        // SAFETY: the key is an oid, and the rows are those of `pg_trigger`.
        unsafe {
            self.scan_tuples(std::ptr::null_mut(), TRIGGERS, table.into(), |tuple| {
                let trigger = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_trigger>(tuple);
                if name_bytes(&trigger.tgname) == name.to_bytes() {
                    writer = Some(writers(tuple)[0]);
                }
            });
        }
        writer
    }

    pub fn is_partition(self, table: Oid) -> bool {
        self.read_class(table, |class| class.relispartition) == Some(true)
    }

    /// Everything that a table inherits from. A partition's top-level table comes last.
    pub fn ancestors(self, table: Oid) -> Vec<Oid> {
        self.relatives(table, INHERITS, |row| row.parent)
    }

    /// The table itself comes first.
    pub fn with_ancestors(self, table: Oid) -> Vec<Oid> {
        [vec![table], self.ancestors(table)].concat()
    }

    /// Everything that inherits from a table.
    pub fn descendants(self, table: Oid) -> Vec<Oid> {
        self.relatives(table, INHERITORS, |row| row.child)
    }

    /// Follows `pg_inherits` from the column that `index` starts with to the other one.
    fn relatives(self, table: Oid, index: Index, other: fn(&Inheritance) -> Oid) -> Vec<Oid> {
        let mut found = vec![table];
        let mut seen = FxHashSet::default();
        let mut next = 0;
        while let Some(&from) = found.get(next) {
            let visit =
                |row: &Inheritance| found.extend(seen.insert(other(row)).then(|| other(row)));
            // SAFETY: the index starts with that column, an oid, and the rows start as `Inheritance`.
            unsafe { self.scan(index, from.into(), visit) };
            next += 1;
        }
        found.split_off(1)
    }

    /// Whether this is one of [`Self::tables`].
    pub fn is_table(self, oid: Oid) -> bool {
        self.read_class(oid, is_users_table) == Some(true)
    }

    /// The users' tables and materialized views, but for temporary ones.
    pub fn tables(self) -> Vec<(Oid, TableName)> {
        let mut found = vec![];
        let mut schemas = FxHashMap::default();
        let visit = |class: &pg_sys::FormData_pg_class| {
            if is_users_table(class) {
                let oid = class.relnamespace;
                let table = name_bytes(&class.relname).into();
                let schema = schemas.entry(oid).or_insert_with(|| self.schema_name(oid)).clone();
                found.push((class.oid.to_u32(), TableName { schema, table }));
            }
        };
        // SAFETY: the rows are those of pg_class.
        unsafe { self.scan_all(CLASSES.catalog, visit) };
        found
    }

    /// The number and name of each column of a table. This takes no lock on the table.
    pub fn columns(self, table: Oid) -> Vec<(i16, Vec<u8>)> {
        let mut found = vec![];
        let visit = |column: &pg_sys::FormData_pg_attribute| {
            if column.attnum > 0 && !column.attisdropped {
                found.push((column.attnum, name_bytes(&column.attname).into()));
            }
        };
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_attribute.
        unsafe { self.scan(ATTRIBUTES, table.into(), visit) };
        found
    }

    /// The tables of this name, in one schema or in all.
    pub fn tables_named(self, schema: Option<&[u8]>, table: &[u8]) -> Vec<Oid> {
        let mut name = pg_sys::NameData::default();
        let mut found = vec![];
        let visit = |class: &pg_sys::FormData_pg_class| {
            if b"rpm".contains(&(class.relkind as u8))
                && name_bytes(&class.relname) == table
                && schema.is_none_or(|schema| self.schema_name(class.relnamespace) == schema)
            {
                found.push(class.oid.to_u32());
            }
        };
        // SAFETY: the index starts with `relname`, and the key is a name that outlives the scan.
        unsafe {
            pg_sys::namestrcpy(&mut name, c_string(table).as_ptr());
            self.scan(CLASSES, Datum::from(&raw const name), visit);
        }
        found
    }
}

/// Whether a filter can meet its rows: now, or once it is logged.
pub(super) fn is_users_table(class: &pg_sys::FormData_pg_class) -> bool {
    b"rpm".contains(&(class.relkind as u8))
        && class.relpersistence as u8 != pg_sys::RELPERSISTENCE_TEMP
        && class.relrewrite == pg_sys::InvalidOid
        && class.oid.to_u32() >= pg_sys::FirstNormalObjectId
}
