//! The writes that `ALTER COLUMN … TYPE` could have made, for a decoder, whose slot keeps the dead rows.

use pgrx::pg_sys;
use rustc_hash::FxHashMap;
use walgate_core::model::{Oid, Xid};

use super::catalog_rows::{CatalogReader, CatalogRow, SystemCatalog};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::{Index, writers};
use crate::pg::datum::tuple::StoredTuple;
use crate::pg::datum::versions::tid_of;

impl Catalog<'_> {
    /// The positions of the columns in whose rows one of `xids` changed nothing but the type, if that. One
    /// that they added counts too.
    pub fn retyped_columns(self, table: Oid, xids: &[Xid]) -> Vec<usize> {
        let index =
            Index::by_oid(SystemCatalog::Attribute.oid(), pg_sys::AttributeRelidNumIndexId, 1);
        let mut reader = CatalogReader::new(self);
        let (mut written, mut replaced) = (vec![], FxHashMap::default());
        // SAFETY: the index starts with the table's oid, and a tuple stays pinned while it is visited.
        unsafe {
            self.scan_tuples(&raw mut pg_sys::SnapshotAnyData, index, table.into(), |tuple| {
                let [is_written, is_replaced] = writers(tuple).map(|xid| xids.contains(&xid));
                if (is_written || is_replaced)
                    && let Some(CatalogRow::Attribute(row)) =
                        reader.parse(SystemCatalog::Attribute, StoredTuple::of(tuple))
                    && row.number > 0
                {
                    let [own, next] = [tuple.t_self, (*tuple.t_data).t_ctid]
                        .map(tid_of)
                        .map(|it| (it.block, it.offset));
                    replaced.extend(is_replaced.then_some((next, row.untyped_part)));
                    written.extend(is_written.then_some((own, row)));
                }
            });
        }
        written.retain(|(tid, row)| replaced.get(tid).is_none_or(|old| *old == row.untyped_part));
        written.into_iter().map(|(_, row)| row.number as usize - 1).collect()
    }
}
