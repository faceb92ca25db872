//! What the catalog's rows say of the transactions that wrote them.
//!
//! Those for a decoder see dead rows too. A slot's `catalog_xmin` keeps the ones that its pending WAL needs.

use std::collections::BTreeSet;

use pgrx::pg_sys;
use walgate_core::model::{Oid, TableName, Xid};

use super::scan::{scan_rows, writers};
use super::schema::INDEXES;
use super::tables::{ATTRIBUTES, CLASSES_BY_OID, NAMESPACES, Namespace, is_users_table};
use super::token::Catalog;
use crate::pg::backend::strings::name_bytes;

impl Catalog<'_> {
    /// The name that a logged table had before a transaction dropped it, detached it or dropped a column
    /// of it. `None` if it did none of these. `xids` are the transaction's, less those that rolled back.
    pub fn dropped_by(self, xids: &[Xid], table: Oid) -> Option<TableName> {
        let (any, own) = (&raw mut pg_sys::SnapshotAnyData, |tuple: &pg_sys::HeapTupleData| {
            writers(tuple).map(|xid| xids.contains(&xid))
        });
        let (mut before, mut is_partition_after) = (None, None);
        let (mut had, mut dropped, mut was_logged) = (vec![], vec![], true);
        // SAFETY: both keys are the table's oid, and the rows are those of pg_class and pg_attribute.
        unsafe {
            self.scan_tuples(any, CLASSES_BY_OID, table.into(), |tuple| {
                let (own, class) = (
                    own(tuple),
                    &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple),
                );
                let is_logged = is_users_table(class)
                    && class.relkind as u8 != b'm'
                    && class.relpersistence as u8 == b'p';
                match own {
                    [false, true] if is_logged => {
                        before = Some((
                            class.relnamespace,
                            name_bytes(&class.relname).to_vec(),
                            class.relispartition,
                        ))
                    }
                    [false, true] => was_logged = false,
                    [true, false] => is_partition_after = Some(class.relispartition),
                    _ => {}
                }
            });
            self.scan_tuples(any, ATTRIBUTES, table.into(), |tuple| {
                let (own, column) = (
                    own(tuple),
                    &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_attribute>(tuple),
                );
                match (own, column.attisdropped) {
                    ([false, true], false) => had.push(column.attnum),
                    ([true, _], true) => dropped.push(column.attnum),
                    _ => {}
                }
            });
        }
        match before {
            Some((schema, table, was_partition))
                if is_partition_after.is_none_or(|is| was_partition && !is) =>
            {
                Some(TableName { schema: self.last_schema_name(schema), table })
            }
            _ if was_logged && dropped.iter().any(|number| had.contains(number)) => {
                let is_left_out = self
                    .read_class(table, |it| !is_users_table(it) || it.relpersistence as u8 != b'p');
                self.last_table_name(table).filter(|_| is_left_out != Some(true))
            }
            _ => None,
        }
    }

    /// Whether one of `xids` created it unlogged or made it so.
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

    fn last_schema_name(self, schema: pg_sys::Oid) -> Vec<u8> {
        let mut name = self.schema_name(schema);
        if name.is_empty() {
            let visit = |row: &Namespace| name = name_bytes(&row.name).into();
            // SAFETY: the key is an oid, and the rows start as `Namespace`.
            unsafe {
                self.scan_as_of(&raw mut pg_sys::SnapshotAnyData, NAMESPACES, schema.into(), visit)
            };
        }
        name
    }

    /// Its present name, or else one that it has had.
    fn last_table_name(self, table: Oid) -> Option<TableName> {
        self.table_name(table).or_else(|| {
            let mut found = None;
            let visit = |class: &pg_sys::FormData_pg_class| {
                found = Some((class.relnamespace, name_bytes(&class.relname).into()))
            };
            // SAFETY: the key is an oid, and the rows are those of pg_class.
            unsafe {
                self.scan_as_of(
                    &raw mut pg_sys::SnapshotAnyData,
                    CLASSES_BY_OID,
                    table.into(),
                    visit,
                )
            };
            found.map(|(schema, table)| TableName { schema: self.last_schema_name(schema), table })
        })
    }
}
