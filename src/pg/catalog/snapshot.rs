//! Which transactions had committed at one moment.

use pgrx::pg_sys;
use walgate_core::model::Xid;

use super::token::Catalog;

/// Registered with the server for as long as it lives, which is within one transaction. So the rows
/// that it shows, and their later versions, are not pruned meanwhile.
pub struct Snapshot<'a> {
    pub(in crate::pg) raw: pg_sys::Snapshot,
    owner: pg_sys::ResourceOwner,
    pub catalog: Catalog<'a>,
}

impl<'a> Snapshot<'a> {
    /// Of this moment, whatever the transaction's isolation level, with the caller's own changes.
    pub fn take(catalog: Catalog<'a>) -> Self {
        // SAFETY: a transaction has a resource owner, and registering makes a copy.
        unsafe {
            let raw = pg_sys::RegisterSnapshot(pg_sys::GetLatestSnapshot());
            Self { raw, owner: pg_sys::CurrentResourceOwner, catalog }
        }
    }

    /// For a decoding callback, where the usual lookups see the past. It serves only for the catalog.
    pub fn of_present_catalog(catalog: Catalog<'a>) -> Self {
        // SAFETY: as above. The server's own copy is dropped before, as it may be old, and after, so
        // that it holds nothing back.
        unsafe {
            pg_sys::InvalidateCatalogSnapshot();
            let present = pg_sys::GetNonHistoricCatalogSnapshot(pg_sys::RelationRelationId);
            let raw = pg_sys::RegisterSnapshot(present);
            pg_sys::InvalidateCatalogSnapshot();
            Self { raw, owner: pg_sys::CurrentResourceOwner, catalog }
        }
    }

    /// Every earlier transaction had ended.
    pub fn xmin(&self) -> Xid {
        // SAFETY: the snapshot is registered.
        unsafe { (*self.raw).xmin }.into_inner()
    }

    /// Whether this transaction had ended. It must have been assigned.
    pub fn has_ended(&self, xid: Xid) -> bool {
        // SAFETY: the snapshot is registered.
        !unsafe { pg_sys::XidInMVCCSnapshot(xid.into(), self.raw) }
    }
}

impl Clone for Snapshot<'_> {
    fn clone(&self) -> Self {
        // SAFETY: a registered snapshot is not copied again, but counted.
        unsafe { pg_sys::RegisterSnapshotOnOwner(self.raw, self.owner) };
        Self { raw: self.raw, owner: self.owner, catalog: self.catalog }
    }
}

impl Drop for Snapshot<'_> {
    fn drop(&mut self) {
        // SAFETY: the owner lasts as long as the statement, or until the process exits.
        unsafe {
            if !pg_sys::proc_exit_inprogress {
                pg_sys::UnregisterSnapshotFromOwner(self.raw, self.owner);
            }
        }
    }
}
