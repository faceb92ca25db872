//! The subscription that this process applies, and its rights.

use std::ffi::{CStr, c_char};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, SysCacheIdentifier as Cache};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Oid, TableName};

use super::{commit, trigger};
use crate::pg::backend::strings::c_string;
use crate::pg::catalog::{Catalog, oids, origins};
use crate::pg::executor::compat;

unsafe extern "C-unwind" {
    fn GetSubscriptionRelState(subscription: Oid, table: Oid, lsn: *mut u64) -> c_char;
}

pub struct Subscription<'a> {
    oid: Oid,
    owner: pg_sys::Oid,
    runs_as_owner: bool,
    catalog: Catalog<'a>,
}

/// The name of the subscription that this session's origin belongs to.
pub fn name(catalog: Catalog) -> Option<Vec<u8>> {
    catalog.with_subscription(catalog.origin_name(commit::session_origin().0)).subscription
}

impl<'a> Subscription<'a> {
    /// `None` unless an apply worker has itself inserted the row that `relation`'s trigger has now.
    /// Users' functions run in that process too, and must not gain its rights.
    pub fn inserting_into(catalog: Catalog<'a>, relation: Oid) -> Option<Self> {
        // SAFETY: these only read the process's state. A column that the catalog has is never null.
        unsafe {
            let origin = commit::session_origin().0;
            if !pg_sys::IsLogicalWorker() || trigger::depth() != 1 || origin == 0 {
                return None;
            }
            let oid = origins::owner(&catalog.origin_name(origin)?)?;
            let cache = Cache::SUBSCRIPTIONOID as i32;
            let row = pg_sys::SearchSysCache1(cache, oid.into()).as_mut()?;
            let mut column = |name: &CStr| {
                let number = pg_sys::get_attnum(oids::SubscriptionRelationId.into(), name.as_ptr());
                (number != 0)
                    .then(|| pg_sys::SysCacheGetAttr(cache, row, number, &mut false).value())
            };
            let owner = column(c"subowner");
            let runs_as_owner = column(c"subrunasowner").is_none_or(|it| it != 0);
            pg_sys::ReleaseSysCache(row);
            let owner = pg_sys::Oid::from(owner? as Oid);
            let is_worker = pg_sys::GetUserId()
                == if runs_as_owner { owner } else { owner_of(catalog, relation)? };
            is_worker.then_some(Self { oid, owner, runs_as_owner, catalog })
        }
    }

    /// Locks the table for writing. `None` if there is none of that name.
    pub fn lock_table(&self, name: &TableName) -> Option<Oid> {
        // The protocol leaves this schema's name out.
        let schema = c_string(if name.schema.is_empty() { b"pg_catalog" } else { &name.schema });
        let table = c_string(&name.table);
        // SAFETY: the names outlive the lookup, which only reads them.
        let found = self.as_owner(|| unsafe {
            let name =
                pg_sys::makeRangeVar(schema.as_ptr().cast_mut(), table.as_ptr().cast_mut(), -1);
            pg_sys::RangeVarGetRelidExtended(
                name,
                pg_sys::RowExclusiveLock as i32,
                pg_sys::RVROption::RVR_MISSING_OK,
                None,
                std::ptr::null_mut(),
            )
        });
        Some(found.to_u32()).filter(|&oid| oid != 0)
    }

    /// As the apply worker decides it. The table's first copy has what committed before its position.
    pub fn applies_to(&self, table: Oid, commit: Lsn) -> bool {
        let mut copied_through = 0;
        // SAFETY: a lookup by oids.
        match unsafe {
            pg_guard_ffi_boundary(|| GetSubscriptionRelState(self.oid, table, &mut copied_through))
        } as u8
        {
            b'r' => true,
            b's' => copied_through <= commit.0,
            _ => false,
        }
    }

    /// Runs `f` as the user that the apply worker would write to `table` as, if that may insert,
    /// update and delete. A resolved change can become any of those.
    pub fn with_rights_on<R>(&self, table: Oid, f: impl FnOnce() -> Result<R>) -> Result<R> {
        let checked = || {
            let name =
                || self.catalog.table_name(table).map(|it| it.to_string()).unwrap_or_default();
            // SAFETY: lookups by oid.
            unsafe {
                let is_granted = |right| {
                    pg_sys::pg_class_aclcheck(table.into(), pg_sys::GetUserId(), right as _)
                        == pg_sys::AclResult::ACLCHECK_OK
                };
                if ![pg_sys::ACL_SELECT, pg_sys::ACL_INSERT, pg_sys::ACL_UPDATE, pg_sys::ACL_DELETE]
                    .into_iter()
                    .all(is_granted)
                {
                    return Err(Error::Denied(format!(
                        "for shared table {}, which needs SELECT, INSERT, UPDATE and DELETE",
                        name()
                    )));
                } else if pg_sys::check_enable_rls(table.into(), pg_sys::InvalidOid, false)
                    == pg_sys::CheckEnableRlsResult::RLS_ENABLED as i32
                {
                    return Err(Error::Denied(format!(
                        "to replicate past the row-level security of table {}",
                        name()
                    )));
                }
            }
            f()
        };
        let table_owner = owner_of(self.catalog, table).ok_or(Error::NoSuchTable(table))?;
        self.as_owner(|| {
            if self.runs_as_owner {
                checked()
            } else {
                compat::as_table_owner(table_owner, checked)
            }
        })
    }

    fn as_owner<R>(&self, f: impl FnOnce() -> R) -> R {
        let mut user = pg_sys::InvalidOid;
        let mut context = 0;
        // SAFETY: the calls are paired. After an error, the transaction's abort restores the user.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            pg_sys::SetUserIdAndSecContext(self.owner, context);
            let result = f();
            pg_sys::SetUserIdAndSecContext(user, context);
            result
        }
    }
}

pub(super) fn owner_of(catalog: Catalog, table: Oid) -> Option<pg_sys::Oid> {
    // SAFETY: that cache has rows of pg_class.
    unsafe {
        catalog.read_cached(Cache::RELOID, table.into(), |class: &pg_sys::FormData_pg_class| {
            class.relowner
        })
    }
}
