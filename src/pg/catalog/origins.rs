//! Replication origins and the subscriptions that own them.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::{Oid, OriginId, OriginNames};

use super::scan::Index;
use super::token::Catalog;
use crate::pg::backend::strings::{c_string, copied};

/// `pg_replication_origin`, by id.
const ORIGINS: Index = Index::by_oid(
    pg_sys::ReplicationOriginRelationId.to_u32(),
    pg_sys::ReplicationOriginIdentIndex,
    1,
);

unsafe extern "C-unwind" {
    fn get_subscription_name(subscription: Oid, missing_ok: bool) -> *mut c_char;
    fn get_subscription_oid(name: *const c_char, missing_ok: bool) -> Oid;
}

impl Catalog<'_> {
    pub fn origins(self) -> Vec<OriginNames> {
        let mut ids = vec![];
        // SAFETY: a row starts with the id, which is stored as an oid.
        unsafe { self.scan_all(ORIGINS.catalog, |id: &Oid| ids.push(*id as OriginId)) };
        ids.into_iter().map(|id| self.with_subscription(self.origin_name(id))).collect()
    }

    pub fn has_origin(self, name: &[u8]) -> bool {
        let name = c_string(name);
        // SAFETY: a lookup by name, which only reads it.
        unsafe { pg_sys::replorigin_by_name(name.as_ptr().cast_mut(), true) != 0 }
    }

    pub fn has_schema(self, name: &str) -> bool {
        // SAFETY: a lookup by name, which only reads it.
        unsafe {
            pg_sys::get_namespace_oid(c_string(name.as_bytes()).as_ptr(), true)
                != pg_sys::InvalidOid
        }
    }

    pub fn has_subscription(self, name: &[u8]) -> bool {
        let name = c_string(name);
        // SAFETY: a lookup by name. A longer one would overrun the server's key.
        name.count_bytes() < pg_sys::NAMEDATALEN as usize
            && unsafe { pg_guard_ffi_boundary(|| get_subscription_oid(name.as_ptr(), true)) != 0 }
    }

    pub(in crate::pg) fn origin_name(self, id: OriginId) -> Option<Vec<u8>> {
        let mut name = ptr::null_mut();
        // SAFETY: a lookup by id, which leaves a string or null.
        unsafe {
            pg_sys::replorigin_by_oid(id, true, &mut name);
            copied(name)
        }
    }

    /// Goes past the system caches, which must stay as of the change that is being decoded.
    ///
    /// # Safety
    /// `snapshot` is valid.
    pub(in crate::pg) unsafe fn origin_name_as_of(
        self,
        snapshot: pg_sys::Snapshot,
        id: OriginId,
    ) -> Option<Vec<u8>> {
        let mut name = None;
        // SAFETY: a row is the id, stored as an oid, and then a text.
        unsafe {
            let visit = |row: &[Oid; 1]| {
                name = copied(pg_sys::text_to_cstring(row.as_ptr_range().end.cast()))
            };
            self.scan_as_of(snapshot, ORIGINS, Oid::from(id).into(), visit);
        }
        name
    }

    /// The snapshot under which origins are looked up at present.
    pub(in crate::pg) fn origins_snapshot(self) -> pg_sys::Snapshot {
        // SAFETY: a transaction is open.
        unsafe { pg_sys::GetCatalogSnapshot(ORIGINS.catalog.into()) }
    }

    pub(in crate::pg) fn with_subscription(self, origin: Option<Vec<u8>>) -> OriginNames {
        let subscription = origin.as_deref().and_then(owner).and_then(|subscription| {
            // SAFETY: a lookup by oid, which gives a string or null.
            unsafe { copied(pg_guard_ffi_boundary(|| get_subscription_name(subscription, true))) }
        });
        OriginNames { origin, subscription }
    }
}

/// A subscription's origin is `pg_SUBSCRIPTION`; that of a table it copies, `pg_SUBSCRIPTION_TABLE`.
pub(in crate::pg) fn owner(origin: &[u8]) -> Option<Oid> {
    let oids = str::from_utf8(origin.strip_prefix(b"pg_")?).ok()?;
    oids.split('_').next()?.parse().ok()
}
