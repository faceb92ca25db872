//! The locks that DDL takes on objects.

use std::ffi::CString;
use std::time::Duration;

use pgrx::pg_sys;
use walgate_core::model::Oid;

use super::row::Address;
use crate::pg::backend::setting;
use crate::pg::catalog::Catalog;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockMode {
    /// Keeps the object from being dropped.
    AccessShare = pg_sys::AccessShareLock as isize,
    AccessExclusive = pg_sys::AccessExclusiveLock as isize,
}

impl Catalog<'_> {
    /// It lasts until the transaction ends. It waits for at most `patience`, or else as `lock_timeout` allows.
    pub fn lock_object(self, object: Address, mode: LockMode, patience: Option<Duration>) {
        let (class, oid, mode) = (object.class.into(), object.oid.into(), mode as i32);
        // SAFETY: any oid can be locked.
        let lock = || unsafe {
            if class == pg_sys::RelationRelationId {
                pg_sys::LockRelationOid(oid, mode);
            } else if pg_sys::IsSharedRelation(class) {
                pg_sys::LockSharedObject(class, oid, 0, mode);
            } else {
                pg_sys::LockDatabaseObject(class, oid, 0, mode);
            }
        };
        match patience {
            None => lock(),
            Some(patience) => {
                let timeout = CString::new(patience.as_millis().max(1).to_string());
                setting::with(&[(c"lock_timeout", &timeout.unwrap_or_default())], lock)
            }
        }
    }

    /// Keeps `VACUUM` from advancing a database's `datfrozenxid` and `datminmxid` until the transaction ends.
    pub fn lock_frozen_ids(self, database: Oid) {
        let tag = pg_sys::LOCKTAG {
            locktag_field1: database,
            locktag_type: pg_sys::LockTagType::LOCKTAG_DATABASE_FROZEN_IDS as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        // SAFETY: a transaction is open, and the server copies the tag.
        unsafe {
            pg_sys::LockAcquire(&tag, pg_sys::ExclusiveLock as i32, false, false);
            pg_sys::InvalidateCatalogSnapshot();
        }
    }
}
