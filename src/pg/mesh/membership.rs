//! The tables that the subscription of this apply worker has been told of, in `pg_subscription_rel`.

use std::ffi::c_char;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::Oid;

use super::commit;
use crate::pg::catalog::scan::Index;
use crate::pg::catalog::{Catalog, oids, origins};

unsafe extern "C-unwind" {
    fn GetSubscriptionRelState(subscription: Oid, table: Oid, lsn: *mut u64) -> c_char;
    #[cfg(any(feature = "pg14", feature = "pg15", feature = "pg16"))]
    fn AddSubscriptionRelState(subscription: Oid, table: Oid, state: c_char, lsn: u64);
    #[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
    fn AddSubscriptionRelState(subscription: Oid, table: Oid, state: c_char, lsn: u64, locks: bool);
}

/// `pg_subscription_rel`, by table.
const BY_TABLE: Index = Index::by_oid(6102, 6117, 2);

/// Whether the table's changes can arrive in another order than any one sender has them.
pub fn has_several_subscriptions(catalog: Catalog, table: Oid) -> bool {
    let mut count = 0;
    // SAFETY: the key is an oid, and a row starts with one.
    unsafe { catalog.scan(BY_TABLE, table.into(), |_: &Oid| count += 1) };
    count > 1
}

pub struct Membership<'a> {
    pub subscription: Oid,
    _catalog: Catalog<'a>,
}

impl<'a> Membership<'a> {
    /// `None` unless the session's origin is a subscription's.
    pub fn of_worker(catalog: Catalog<'a>) -> Option<Self> {
        let subscription = origins::owner(&catalog.origin_name(commit::session_origin().0)?)?;
        Some(Self { subscription, _catalog: catalog })
    }

    /// A table that is still being copied counts. Before it says no, it waits for a refresh that is under way.
    pub fn has(&self, table: Oid) -> bool {
        // SAFETY: lookups and a lock by oids, in a transaction. The lock lasts until that ends.
        unsafe {
            let is_listed = || {
                pg_guard_ffi_boundary(|| GetSubscriptionRelState(self.subscription, table, &mut 0))
                    != 0
            };
            is_listed() || {
                let (class, lock) = (oids::SubscriptionRelationId, pg_sys::AccessShareLock as i32);
                pg_sys::LockSharedObject(class.into(), self.subscription.into(), 0, lock);
                is_listed()
            }
        }
    }

    /// Does for one table what a refresh with `copy_data = false` would.
    pub fn add(&self, table: Oid) {
        let ready = b'r' as c_char;
        // SAFETY: it writes a row of the catalog, in a transaction.
        unsafe {
            pg_guard_ffi_boundary(|| {
                cfg_select! {
                    any(feature = "pg14", feature = "pg15", feature = "pg16") => AddSubscriptionRelState(self.subscription, table, ready, 0),
                    _ => AddSubscriptionRelState(self.subscription, table, ready, 0, true),
                }
            });
            pg_sys::CommandCounterIncrement();
        }
    }
}
