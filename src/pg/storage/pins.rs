//! Locks that keep the files which a transaction has dropped from being removed under a reader.
//!
//! They are locks on relations, as only those reach a standby, where replay then waits for the reader
//! as it would for a `DROP TABLE`. They last until the transaction ends.

use pgrx::pg_sys;
use walgate_core::model::Xid;

use crate::pg::catalog::Catalog;

/// PostgreSQL sets the oids from 8000 to 9999 aside for its development, so no relation has one.
fn stand_in(dropper: Xid) -> pg_sys::Oid {
    (9900 + dropper % 32).into()
}

pub fn pin(_: Catalog, dropper: Xid) {
    // SAFETY: a transaction is open, and the server does not look the relation up.
    unsafe { pg_sys::LockRelationOid(stand_in(dropper), pg_sys::AccessShareLock as _) }
}

/// Waits until the files are not pinned.
pub fn exclude_readers(_: Catalog, dropper: Xid) {
    // SAFETY: a transaction is open, and the server does not look the relation up.
    unsafe { pg_sys::LockRelationOid(stand_in(dropper), pg_sys::AccessExclusiveLock as _) }
}

/// Returns false if the files are pinned.
pub fn try_exclude_readers(_: Catalog, dropper: Xid) -> bool {
    let mode = pg_sys::AccessExclusiveLock as _;
    // SAFETY: a transaction is open, and the server does not look the relation up.
    unsafe { pg_sys::ConditionalLockRelationOid(stand_in(dropper), mode) }
}
