//! Locks on the users' tables, and the caller's right to read them.

use pgrx::pg_sys;
use walgate_core::error::{Error, Result};
use walgate_core::model::Oid;

use super::token::Catalog;

impl Catalog<'_> {
    /// Keeps a table from being altered or dropped until the transaction ends.
    pub fn lock_for_reading(self, table: Oid) {
        // SAFETY: any oid can be locked.
        unsafe { pg_sys::LockRelationOid(table.into(), pg_sys::AccessShareLock as i32) };
    }

    /// The relation whose row type this is.
    pub fn relation_of_type(self, ty: Oid) -> Option<Oid> {
        // SAFETY: a lookup by oid.
        Some(unsafe { pg_sys::get_typ_typrelid(ty.into()) }.to_u32()).filter(|&oid| oid != 0)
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
