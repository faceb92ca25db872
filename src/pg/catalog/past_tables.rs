//! What the catalog's rows say of earlier transactions, and of what may have been dropped.

use std::collections::BTreeSet;

use pgrx::pg_sys;
use walgate_core::model::{Oid, Xid};

use super::scan::{scan_rows, writers};
use super::schema::INDEXES;
use super::tables::{ATTRIBUTES, CLASSES_BY_OID};
use super::token::Catalog;
use crate::pg::backend::strings::name_bytes;

impl Catalog<'_> {
    /// Whether a type has a relation's row type in it. `None` if there is no such type any more.
    pub fn is_made_of(self, ty: Oid, relation: Oid) -> Option<bool> {
        let parts = self.type_parts(ty);
        let row_type = self.read_class(relation, |it| it.reltype.to_u32());
        let mut composites = parts.spelling.iter().map(|(oid, _)| *oid).chain([parts.base]);
        (!parts.names.is_empty()).then(|| composites.any(|it| Some(it) == row_type))
    }

    /// `None` if it has been dropped.
    pub fn database_name(self, database: Oid) -> Option<Vec<u8>> {
        let name = |row: &pg_sys::FormData_pg_database| name_bytes(&row.datname).into();
        // SAFETY: that is the cache's row type.
        unsafe { self.read_cached(pg_sys::SysCacheIdentifier::DATABASEOID, database.into(), name) }
    }

    /// Whether one of `xids` created it unlogged or made it so. It is for a decoder, whose slot keeps the
    /// dead rows that show this.
    pub fn was_unlogged_by(self, xids: &[Xid], table: Oid) -> bool {
        let mut found = false;
        // SAFETY: the key is an oid, and the rows are those of pg_class.
        unsafe {
            self.scan_tuples(
                &raw mut pg_sys::SnapshotAnyData,
                CLASSES_BY_OID,
                table.into(),
                |tuple| {
                    let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple);
                    found |=
                        class.relpersistence as u8 == b'u' && xids.contains(&writers(tuple)[0]);
                },
            );
        }
        found
    }

    /// The table that a relation was made to be the rewritten copy of. Likewise for a decoder.
    pub fn copied_table(self, relation: Oid) -> Option<Oid> {
        let mut found = None;
        let visit = |class: &pg_sys::FormData_pg_class| {
            found = found.or(Some(class.relrewrite.to_u32()).filter(|&table| table != 0));
        };
        // SAFETY: the key is an oid, and the rows are those of pg_class.
        unsafe {
            self.scan_as_of(
                &raw mut pg_sys::SnapshotAnyData,
                CLASSES_BY_OID,
                relation.into(),
                visit,
            )
        };
        found
    }

    /// The transactions that wrote the present rows of these columns, of the table's indexes and, if asked, of any function.
    pub fn definers(self, table: Oid, columns: &[i16], has_functions: bool) -> Vec<Xid> {
        let (now, mut found) = (std::ptr::null_mut(), BTreeSet::new());
        // SAFETY: both keys are the table's oid, and the first rows are those of pg_attribute.
        unsafe {
            self.scan_tuples(now, ATTRIBUTES, table.into(), |tuple| {
                let number =
                    (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(tuple)).attnum;
                found.extend(columns.contains(&number).then(|| writers(tuple)[0]));
            });
            self.scan_tuples(now, INDEXES, table.into(), |tuple| {
                _ = found.insert(writers(tuple)[0])
            });
            if has_functions {
                scan_rows(now, pg_sys::ProcedureRelationId.to_u32(), None, &mut [], |tuple| {
                    _ = found.insert(writers(tuple)[0])
                });
            }
        }
        found
            .into_iter()
            .filter(|&xid| xid >= pg_sys::FirstNormalTransactionId.into_inner())
            .collect()
    }
}
