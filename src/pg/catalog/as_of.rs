//! Lookups under a given snapshot, for relations that the caller has not locked.

use std::collections::BTreeSet;

use pgrx::pg_sys;
use walgate_core::model::{Oid, OriginId, RelFileNode};
use walgate_core::schema::TableKind;

use super::scan::writers;
use super::schema::{Class, INDEXES, default_tablespace};
use super::snapshot::Snapshot;
use super::tables::{ATTRIBUTES, CLASSES_BY_OID, INHERITORS, INHERITS, NAMESPACES, Namespace};
use super::token::Catalog;
use crate::pg::backend::strings::name_bytes;

/// A row of `pg_inherits`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Inherits {
    pub child: Oid,
    pub parent: Oid,
    _order: i32,
    pub is_detach_pending: bool,
}

impl Snapshot<'_> {
    pub fn class(&self, relation: Oid) -> Option<Class> {
        let mut found = None;
        let visit = |row: &pg_sys::FormData_pg_class| found = Some(Class::of(row));
        // SAFETY: the key is an oid, and the rows are those of pg_class.
        unsafe { self.catalog.scan_as_of(self.raw, CLASSES_BY_OID, relation.into(), visit) };
        found
    }

    pub fn class_with_file(&self, file: RelFileNode) -> Option<Class> {
        // SAFETY: the snapshot is registered.
        unsafe { self.catalog.class_with_file(self.raw, file) }
    }

    /// Whether it shows the rows that a table has now in `pg_class`, `pg_attribute` and `pg_index`.
    pub fn shows_present_table(&self, table: Oid) -> bool {
        let versions = |snapshot| {
            let mut found = BTreeSet::new();
            for index in [CLASSES_BY_OID, ATTRIBUTES, INDEXES] {
                // SAFETY: each index starts with the table's oid.
                unsafe {
                    self.catalog.scan_tuples(snapshot, index, table.into(), |tuple| {
                        found.insert((index.catalog, writers(tuple)[0]));
                    });
                }
            }
            found
        };
        versions(self.raw) == versions(std::ptr::null_mut())
    }

    /// The number and name of each column of a table.
    pub fn columns(&self, table: Oid) -> Vec<(i16, Vec<u8>)> {
        let mut found = vec![];
        let visit = |column: &pg_sys::FormData_pg_attribute| {
            if column.attnum > 0 && !column.attisdropped {
                found.push((column.attnum, name_bytes(&column.attname).into()));
            }
        };
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_attribute.
        unsafe { self.catalog.scan_as_of(self.raw, ATTRIBUTES, table.into(), visit) };
        found
    }

    pub fn namespace_name(&self, namespace: Oid) -> Option<Vec<u8>> {
        let mut name = None;
        let visit = |row: &Namespace| name = Some(name_bytes(&row.name).into());
        // SAFETY: the key is an oid, and the rows start as `Namespace`.
        unsafe { self.catalog.scan_as_of(self.raw, NAMESPACES, namespace.into(), visit) };
        name
    }

    pub fn children(&self, parent: Oid) -> Vec<Inherits> {
        let mut found = vec![];
        let visit = |row: &Inherits| found.push(*row);
        // SAFETY: the index starts with the parent, and the rows are those of pg_inherits.
        unsafe { self.catalog.scan_as_of(self.raw, INHERITORS, parent.into(), visit) };
        found
    }

    pub fn parents(&self, child: Oid) -> Vec<Oid> {
        let mut found = vec![];
        let visit = |row: &Inherits| found.push(row.parent);
        // SAFETY: the index starts with the child, and the rows are those of pg_inherits.
        unsafe { self.catalog.scan_as_of(self.raw, INHERITS, child.into(), visit) };
        found
    }

    pub fn origin_name(&self, origin: OriginId) -> Option<Vec<u8>> {
        // SAFETY: the snapshot is registered.
        unsafe { self.catalog.origin_name_as_of(self.raw, origin) }
    }
}

impl Catalog<'_> {
    /// The ordinary table of a user's whose rows or TOASTed values are in this file, past the caches.
    pub fn table_with_file(self, file: RelFileNode) -> Option<Class> {
        // SAFETY: no snapshot stands for the usual one.
        let mut class = unsafe { self.class_with_file(std::ptr::null_mut(), file) }?;
        if class.is_toast() {
            let owner =
                str::from_utf8(class.name.strip_prefix(b"pg_toast_")?).ok()?.parse().ok()?;
            class = self.class(owner).filter(|owner| owner.toast == Some(class.oid))?;
        }
        (class.table_kind() == Some(TableKind::Ordinary) && !class.is_transient).then_some(class)
    }

    /// A temporary relation does not count, since its file can have the number of another's.
    ///
    /// # Safety
    /// `snapshot` is null or valid.
    unsafe fn class_with_file(
        self,
        snapshot: pg_sys::Snapshot,
        file: RelFileNode,
    ) -> Option<Class> {
        let tablespace = if file.tablespace == default_tablespace() { 0 } else { file.tablespace };
        let values = [
            (pg_sys::Anum_pg_class_reltablespace, tablespace),
            (pg_sys::Anum_pg_class_relfilenode, file.number),
        ];
        let index = (CLASSES_BY_OID.catalog, pg_sys::ClassTblspcRelfilenodeIndexId);
        let mut found = None;
        // SAFETY: the keys are the index's two columns, both oids, and the rows are those of pg_class.
        unsafe {
            self.scan_by_oids(snapshot, index, values, |tuple| {
                let class = Class::of(&*pg_sys::heap_tuple_get_struct(tuple));
                if class.persistence != pg_sys::RELPERSISTENCE_TEMP {
                    found = Some(class);
                }
            });
        }
        found
    }
}
