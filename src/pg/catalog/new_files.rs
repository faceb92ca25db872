//! The relations to which the calling transaction has given new files.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::scan::{scan_rows, writers};
use super::token::Catalog;
use crate::pg::backend::transaction;

impl Catalog<'_> {
    /// Fails if the calling transaction has truncated, rewritten or reindexed an older relation.
    ///
    /// `InvalidateSystemCaches` skips the relcache entry of such a relation. Decoding would read old
    /// rows with its new columns, and could leave it with the old file, which the commit removes.
    pub fn require_no_new_files(self) -> Result<()> {
        if transaction::own_xid().is_none() {
            return Ok(());
        }
        let (mut candidates, classes) = (vec![], pg_sys::RelationRelationId.to_u32());
        // SAFETY: the rows are those of pg_class.
        unsafe {
            scan_rows(std::ptr::null_mut(), classes, None, &mut [], |tuple| {
                let class = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(tuple);
                // A mapped catalog gets a new file with no write to its row.
                let is_mapped = class.relfilenode == pg_sys::InvalidOid
                    && class.oid.to_u32() < pg_sys::FirstNormalObjectId
                    && b"rit".contains(&(class.relkind as u8));
                if is_mapped || transaction::is_current(writers(tuple)[0]) {
                    candidates.push(class.oid.to_u32());
                }
            });
        }
        let found = candidates.into_iter().find(|&relation| has_new_file(relation));
        match found.and_then(|relation| self.table_name(relation)) {
            Some(name) => Err(Error::DecodingAfterRewrite(name)),
            None => Ok(()),
        }
    }
}

fn has_new_file(relation: Oid) -> bool {
    // SAFETY: the entry is read while it is open. The transaction has locked what it has altered.
    unsafe {
        let Some(entry) = pg_sys::RelationIdGetRelation(relation.into()).as_mut() else {
            return false;
        };
        let first_new_file = cfg_select! {
            any(feature = "pg14", feature = "pg15") => entry.rd_firstRelfilenodeSubid,
            _ => entry.rd_firstRelfilelocatorSubid,
        };
        let found = first_new_file != 0 && entry.rd_createSubid == 0;
        pg_sys::RelationClose(entry);
        found
    }
}
