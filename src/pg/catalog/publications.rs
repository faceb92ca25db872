//! What publications say of a table.

use std::ptr;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};
use walgate_core::model::Oid;

use super::token::Catalog;

/// `pg_publication_rel.prqual`, which came with PostgreSQL 15.
const ROW_FILTER: i32 = 4;

impl Catalog<'_> {
    /// Whether any publication has a row filter for the table. It asks the cache that pgoutput asks,
    /// because a scan would cut the decoding of an aborted transaction short where pgoutput does not.
    pub fn has_row_filter(self, table: Oid) -> bool {
        // SAFETY: the cache's first key is a table's oid, and the list is pinned until it is released.
        // With no descriptor, an attribute that a row lacks counts as null.
        unsafe {
            let list = pg_sys::SearchSysCacheList(
                Cache::PUBLICATIONRELMAP as i32,
                1,
                table.into(),
                Datum::null(),
                Datum::null(),
            );
            let rows = (*list).members.as_slice((*list).n_members as usize);
            let is_found = rows.iter().any(|&row| {
                !pg_sys::heap_attisnull(&raw mut (*row).tuple, ROW_FILTER, ptr::null_mut())
            });
            pg_sys::ReleaseCatCacheList(list);
            is_found
        }
    }
}
