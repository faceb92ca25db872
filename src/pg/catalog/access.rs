//! Locks on the users' tables, and the caller's right to read them.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::oids;
use super::tables::{ATTRIBUTES, CLASSES_BY_OID};
use super::token::Catalog;
use crate::pg::backend::strings::name_bytes;

impl Catalog<'_> {
    /// Keeps a table from being altered or dropped until the transaction ends.
    pub fn lock_for_reading(self, table: Oid) {
        // SAFETY: any oid can be locked.
        unsafe { pg_sys::LockRelationOid(table.into(), pg_sys::AccessShareLock as i32) };
    }

    /// As [`Self::lock_for_reading`], unless that would wait. Returns whether it has the lock.
    pub fn try_lock_for_reading(self, table: Oid) -> bool {
        // SAFETY: any oid can be locked.
        unsafe { pg_sys::ConditionalLockRelationOid(table.into(), pg_sys::AccessShareLock as i32) }
    }

    /// Whether the table has the same file, name and columns now as under the calling statement's
    /// snapshot. `None` if it did not exist then.
    pub fn is_as_in_snapshot(self, table: Oid) -> Option<bool> {
        let outline = |snapshot| {
            let mut class = None;
            let mut columns = vec![];
            // SAFETY: both keys are the table's oid, and the rows are those of pg_class and pg_attribute.
            unsafe {
                self.scan_as_of(
                    snapshot,
                    CLASSES_BY_OID,
                    table.into(),
                    |it: &pg_sys::FormData_pg_class| {
                        class = Some((
                            it.relfilenode,
                            it.relnamespace,
                            it.relispartition,
                            name_bytes(&it.relname).to_vec(),
                        ));
                    },
                );
                self.scan_as_of(
                    snapshot,
                    ATTRIBUTES,
                    table.into(),
                    |it: &pg_sys::FormData_pg_attribute| {
                        columns.push((it.atttypid, name_bytes(&it.attname).to_vec()));
                    },
                );
            }
            class.map(|class| (class, columns))
        };
        // SAFETY: a function runs under its statement's snapshot.
        let then = outline(unsafe { pg_sys::GetActiveSnapshot() })?;
        Some(Some(then) == outline(std::ptr::null_mut()))
    }

    /// Whether a partition that it had under the calling statement's snapshot has been detached or dropped.
    pub fn has_lost_partition(self, table: Oid) -> bool {
        const INHERITS_BY_PARENT: (Oid, Oid) =
            (oids::InheritsRelationId, oids::InheritsParentIndexId);
        let now = self.descendants(table);
        let mut has_lost = false;
        for &parent in now.iter().chain([&table]) {
            // SAFETY: this is the index's column, and a row of pg_inherits starts with the child.
            unsafe {
                self.scan_by_oids(
                    pg_sys::GetActiveSnapshot(),
                    INHERITS_BY_PARENT,
                    [(2, parent)],
                    |tuple| {
                        has_lost |= !now.contains(&*pg_sys::heap_tuple_get_struct::<Oid>(tuple));
                    },
                );
            }
        }
        has_lost
    }

    /// The relation whose row type this is.
    pub fn relation_of_type(self, ty: Oid) -> Option<Oid> {
        // SAFETY: a lookup by oid.
        Some(unsafe { pg_sys::get_typ_typrelid(ty.into()) }.to_u32()).filter(|&oid| oid != 0)
    }

    pub fn is_superuser(self) -> bool {
        // SAFETY: a lookup of the current role.
        unsafe { pg_sys::superuser() }
    }

    /// A superuser has those of every role.
    pub fn has_privileges_of(self, role: Oid) -> bool {
        // SAFETY: a lookup by oid, which bears a role that does not exist.
        unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), role.into()) }
    }

    /// Fails unless the caller could select every row of the table.
    pub fn require_select(self, table: Oid) -> Result<()> {
        let name = self.table_name(table).ok_or(Error::NoSuchTable(table))?;
        // SAFETY: lookups by oid.
        let (verdict, row_security) = unsafe {
            (
                pg_sys::pg_class_aclcheck(
                    table.into(),
                    pg_sys::GetUserId(),
                    pg_sys::ACL_SELECT as _,
                ),
                pg_sys::check_enable_rls(table.into(), pg_sys::InvalidOid, true),
            )
        };
        if verdict != pg_sys::AclResult::ACLCHECK_OK {
            Err(Error::Denied(format!("for table {name}")))
        } else if row_security == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32 {
            Err(Error::Denied(format!("to read past the row-level security of table {name}")))
        } else {
            Ok(())
        }
    }
}
