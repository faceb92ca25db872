//! The right to write to a table below SQL, and the lock that keeps its other writers out.

use std::ffi::CString;
use std::time::Duration;

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;
use walgate_core::schema::TableSchema;

use crate::pg::backend::setting;
use crate::pg::backend::strings::quote_identifier;
use crate::pg::catalog::Catalog;

const EXCLUSIVE: i32 = pg_sys::ExclusiveLock as i32;

impl Catalog<'_> {
    /// Keeps every writer out until the transaction ends. It waits for at most `patience`, or else as
    /// `lock_timeout` allows.
    pub fn lock_out_writers(self, table: Oid, patience: Option<Duration>) {
        // SAFETY: any oid can be locked.
        let lock = || unsafe { pg_sys::LockRelationOid(table.into(), EXCLUSIVE) };
        match patience {
            None => lock(),
            // SAFETY: any oid can be locked.
            Some(_) if unsafe { pg_sys::ConditionalLockRelationOid(table.into(), EXCLUSIVE) } => {}
            Some(patience) => {
                let timeout = CString::new(patience.as_millis().max(1).to_string());
                setting::with(&[(c"lock_timeout", &timeout.unwrap_or_default())], lock)
            }
        }
    }

    /// Fails unless the caller could read and change every row of the table by SQL, with none of its
    /// triggers and rules firing.
    pub fn require_full_access(self, table: &TableSchema) -> Result<()> {
        let all = pg_sys::ACL_SELECT | pg_sys::ACL_INSERT | pg_sys::ACL_UPDATE | pg_sys::ACL_DELETE;
        let lock = pg_sys::AccessShareLock as i32;
        // SAFETY: the relation is open while its triggers and rules are read, each with its count.
        let is_allowed = unsafe {
            let user = pg_sys::GetUserId();
            let granted = pg_sys::pg_class_aclmask(
                table.oid.into(),
                user,
                all as _,
                pg_sys::AclMaskHow::ACLMASK_ALL,
            );
            let relation = pg_sys::table_open(table.oid.into(), lock);
            let fires_on_replica = |mode| b"AR".contains(&(mode as u8));
            let has_trigger = (*relation).trigdesc.as_ref().is_some_and(|all| {
                (0..all.numtriggers as usize)
                    .any(|nth| fires_on_replica((*all.triggers.add(nth)).tgenabled))
            });
            let has_rule = (*relation).rd_rules.as_ref().is_some_and(|all| {
                (0..all.numLocks as usize)
                    .any(|nth| fires_on_replica((**all.rules.add(nth)).enabled))
            });
            let is_owner = pg_sys::has_privs_of_role(user, (*(*relation).rd_rel).relowner);
            pg_sys::table_close(relation, lock);
            // Only its owner could turn those off.
            granted as u64 == u64::from(all) && (is_owner || !(has_trigger || has_rule))
        };
        if !is_allowed {
            let name = walgate_core::user_text::from_bytes(&quote_identifier(&table.name.table));
            return Err(Error::Denied(format!("for table {name}")));
        }
        self.require_select(table.oid)
    }
}

/// How long the server lets a lock wait before it looks for a deadlock.
pub fn deadlock_timeout() -> Duration {
    // SAFETY: a backend has one thread.
    Duration::from_millis(unsafe { pg_sys::DeadlockTimeout }.unsigned_abs().into())
}

/// Raises the server's error in a read-only transaction, and on a standby.
pub fn require_writable() {
    // SAFETY: the server only reads the name.
    unsafe { pg_sys::PreventCommandIfReadOnly(c"an undo".as_ptr()) };
}
