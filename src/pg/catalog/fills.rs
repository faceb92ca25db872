//! What a transaction has filled a new column with. It is for a decoder, whose slot keeps the dead rows that
//! show this.

use pgrx::pg_sys;
use walgate_core::model::{Oid, Xid, precedes};
use walgate_core::schema::TableSchema;

use super::scan::writers;
use super::schema::{ADBIN, AttrDefault, DEFAULTS};
use super::tables::CLASSES_BY_OID;
use super::token::Catalog;
use crate::pg::backend::guard;
use crate::pg::backend::strings::{c_string, copied};

impl Catalog<'_> {
    /// How many columns a table was created with, if one of `xids` has done that.
    pub fn first_column_count(self, table: Oid, xids: &[Xid]) -> Option<usize> {
        let mut counts = vec![];
        // SAFETY: the key is an oid, and the rows are those of pg_class.
        unsafe {
            let any = &raw mut pg_sys::SnapshotAnyData;
            self.scan_tuples(any, CLASSES_BY_OID, table.into(), |tuple| {
                let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple);
                counts.extend(xids.contains(&writers(tuple)[0]).then_some(class.relnatts as usize));
            });
        }
        counts.into_iter().min()
    }

    /// Whether the rows that were there got values in this new column that another server would not compute.
    /// It uses the system caches.
    pub fn has_mutable_fill(
        self,
        table: &TableSchema,
        position: usize,
        is_rewritten: bool,
        xids: &[Xid],
    ) -> bool {
        let column = &table.columns[position];
        if column.missing.is_none() && !is_rewritten {
            return false;
        } else if column.identity != 0 && column.missing.is_none() {
            return true;
        }
        // Files are numbered from the oids' counter, so this tells a default that was set after the rewrite.
        let has_filled = |oid| {
            column.missing.is_some() || table.file.is_some_and(|file| precedes(oid, file.number))
        };
        let own = self.first_default(table.oid, position, xids).filter(|it| has_filled(it.0));
        // SAFETY: the tree is one that the server stored. The look-ups fail only for a function or a type
        // that has been dropped since, and then hold nothing.
        let is_mutable = guard::catch(|| unsafe {
            Ok(pg_sys::contain_mutable_functions(match &own {
                Some((_, tree)) => pg_sys::stringToNode(c_string(tree).as_ptr()).cast(),
                None => pg_sys::get_typdefault(column.ty.oid.into()),
            }))
        });
        is_mutable.unwrap_or(true)
    }

    /// The oid and the expression of the first default that one of `xids` gave the column.
    fn first_default(self, table: Oid, position: usize, xids: &[Xid]) -> Option<(Oid, Vec<u8>)> {
        let mut first: Option<(Oid, Vec<u8>)> = None;
        let lock = pg_sys::AccessShareLock as i32;
        // SAFETY: the key is an oid, and the rows are those of pg_attrdef, whose expression is text.
        unsafe {
            let relation = pg_sys::table_open(DEFAULTS.catalog.into(), lock);
            self.scan_tuples(&raw mut pg_sys::SnapshotAnyData, DEFAULTS, table.into(), |tuple| {
                let row = &*pg_sys::heap_tuple_get_struct::<AttrDefault>(tuple);
                if row.number as usize != position + 1
                    || !xids.contains(&writers(tuple)[0])
                    || first.as_ref().is_some_and(|it| precedes(it.0, row.oid))
                {
                    return;
                }
                let mut is_null = false;
                let tree = pg_sys::heap_getattr(tuple, ADBIN, (*relation).rd_att, &mut is_null);
                if !is_null {
                    let text = copied(pg_sys::text_to_cstring(tree.cast_mut_ptr()));
                    first = text.map(|text| (row.oid, text));
                }
            });
            pg_sys::table_close(relation, lock);
        }
        first
    }
}
