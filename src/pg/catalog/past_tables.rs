//! The table that a WAL record is about, even if that has since been rewritten or dropped.
//!
//! These lookups see dead rows too. A slot's `catalog_xmin` keeps those that its pending WAL needs.

use pgrx::pg_sys;
use walgate_core::heap::record::FileId;
use walgate_core::model::{Oid, TableName};

use super::scan::scan_rows;
use super::tables::{CLASSES_BY_OID, NAMESPACES, Namespace, is_users_table};
use super::token::Catalog;
use crate::pg::backend::strings::name_bytes;

/// `pg_class`, by tablespace and file.
const CLASSES_BY_FILE: Oid = 3455;

impl Catalog<'_> {
    /// `None` if the file is not that of one of the users' tables, as with TOAST and the catalog.
    pub fn table_with_file(self, file: FileId) -> Option<Oid> {
        let (mut keys, mut found) = ([pg_sys::ScanKeyData::default(); 2], None);
        // SAFETY: the keys are the index's two columns, both oids, and the rows are those of pg_class.
        unsafe {
            let is_default = file.tablespace == pg_sys::MyDatabaseTableSpace.to_u32();
            let values = [
                (pg_sys::Anum_pg_class_reltablespace, if is_default { 0 } else { file.tablespace }),
                (pg_sys::Anum_pg_class_relfilenode, file.number),
            ];
            for (key, (column, value)) in keys.iter_mut().zip(values) {
                let strategy = pg_sys::BTEqualStrategyNumber as u16;
                pg_sys::ScanKeyInit(
                    key,
                    column as i16,
                    strategy,
                    pg_sys::F_OIDEQ.into(),
                    value.into(),
                );
            }
            let any = &raw mut pg_sys::SnapshotAnyData;
            scan_rows(any, CLASSES_BY_OID.catalog, Some(CLASSES_BY_FILE), &mut keys, |tuple| {
                let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple);
                found = found.or(is_users_table(class).then(|| class.oid.to_u32()));
            });
        }
        found
    }

    /// Its present name, or else one that it has had.
    pub fn last_table_name(self, table: Oid) -> Option<TableName> {
        self.table_name(table).or_else(|| {
            let (any, mut found, mut schema) = (&raw mut pg_sys::SnapshotAnyData, None, vec![]);
            // SAFETY: both keys are oids, and the rows are those of pg_class and pg_namespace.
            unsafe {
                self.scan_as_of(
                    any,
                    CLASSES_BY_OID,
                    table.into(),
                    |class: &pg_sys::FormData_pg_class| {
                        found = Some((class.relnamespace, name_bytes(&class.relname).into()));
                    },
                );
                let (namespace, table) = found?;
                self.scan_as_of(any, NAMESPACES, namespace.into(), |row: &Namespace| {
                    schema = name_bytes(&row.name).into();
                });
                Some(TableName { schema, table })
            }
        })
    }
}
