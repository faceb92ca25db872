//! What tables have on their pages now, dead rows too, read with no lock and no snapshot.

use pgrx::pg_sys;
use walgate_core::error::Result;
use walgate_core::model::{Oid, RelFileNode, Tid};
use walgate_core::wal::btree;

use super::reader::PageImage;
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::Index;
use crate::pg::catalog::schema::Class;
use crate::pg::internals::required::buffers::Files;

#[derive(Default)]
pub struct TablePages(Files);

impl TablePages {
    /// `file` is or was a heap's.
    pub fn page(
        &mut self,
        catalog: Catalog,
        file: RelFileNode,
        block: u32,
    ) -> Result<Option<PageImage>> {
        Ok(self.0.page(catalog, file, block)?.map(PageImage))
    }

    /// As [`btree::chunks_of`].
    pub fn chunks_of(
        &mut self,
        catalog: Catalog,
        index: RelFileNode,
        value: Oid,
    ) -> Result<Vec<Tid>> {
        btree::chunks_of(value, |block| self.0.page(catalog, index, block))
    }
}

/// Every file that a TOAST table has had since the slot's `catalog_xmin`, whichever catalog is being
/// decoded. `VACUUM FULL` and `CLUSTER` give it another, in which each value keeps its oid.
#[derive(Default, PartialEq, Eq)]
pub struct ToastFiles {
    pub heaps: Vec<RelFileNode>,
    pub indexes: Vec<RelFileNode>,
}

impl ToastFiles {
    pub fn of(catalog: Catalog, toast: Oid) -> Self {
        const INDEXES: Index = Index::by_oid(pg_sys::IndexRelationId.to_u32(), 2678, 2);
        let mut indexes = vec![];
        let visit = |row: &pg_sys::FormData_pg_index| indexes.push(row.indexrelid.to_u32());
        // SAFETY: the index starts with the table's oid, and the rows are those of pg_index.
        unsafe {
            catalog.scan_as_of(&raw mut pg_sys::SnapshotAnyData, INDEXES, toast.into(), visit)
        };
        indexes.dedup();
        let indexes = indexes.into_iter().flat_map(|index| versions(catalog, index)).collect();
        Self { heaps: newest_first(versions(catalog, toast)), indexes: newest_first(indexes) }
    }
}

/// The file of each version of a relation's row in `pg_class`.
fn versions(catalog: Catalog, relation: Oid) -> Vec<RelFileNode> {
    const CLASSES: Index = Index::by_oid(pg_sys::RelationRelationId.to_u32(), 2662, 1);
    let mut found = vec![];
    let visit = |row: &pg_sys::FormData_pg_class| found.extend(Class::of(row).file);
    // SAFETY: the index starts with the relation's oid, and the rows are those of pg_class.
    unsafe {
        catalog.scan_as_of(&raw mut pg_sys::SnapshotAnyData, CLASSES, relation.into(), visit)
    };
    found
}

fn newest_first(mut files: Vec<RelFileNode>) -> Vec<RelFileNode> {
    files.sort_unstable_by_key(|file| std::cmp::Reverse((file.number, file.tablespace)));
    files.dedup();
    files
}
