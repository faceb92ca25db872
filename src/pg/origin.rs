//! Replication origins and the subscriptions that own them.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::catalog::{c_string, copied};
use super::transaction;
use crate::model::{Oid, OriginId, OriginNames};

unsafe extern "C-unwind" {
    fn get_subscription_name(subscription: Oid, missing_ok: bool) -> *mut c_char;
    fn get_subscription_oid(name: *const c_char, missing_ok: bool) -> Oid;
}

/// The origin's names at the point being decoded. Ids are reused, so the answer is never kept.
/// Works in every callback.
pub fn names(id: OriginId) -> OriginNames {
    // The id that stands for "do not replicate" has no row, and may not be looked up.
    if id == 0 || id == OriginId::MAX {
        return OriginNames::default();
    }
    transaction::while_decoding(|| {
        let mut name = ptr::null_mut();
        // SAFETY: lookups by id, which leave a string or null.
        unsafe {
            pg_sys::replorigin_by_oid(id, true, &mut name);
            let origin = copied(name);
            let subscription = origin.as_deref().and_then(owner).and_then(|subscription| {
                copied(pg_guard_ffi_boundary(|| get_subscription_name(subscription, true)))
            });
            OriginNames { origin, subscription }
        }
    })
}

/// A subscription's origin is `pg_SUBSCRIPTION`; that of a table it copies, `pg_SUBSCRIPTION_TABLE`.
fn owner(origin: &[u8]) -> Option<Oid> {
    let oids = str::from_utf8(origin.strip_prefix(b"pg_")?).ok()?;
    oids.split('_').next()?.parse().ok()
}

/// Needs a transaction.
pub fn exists(name: &[u8]) -> bool {
    let name = c_string(name);
    // SAFETY: a lookup by name, which only reads it.
    unsafe { pg_sys::replorigin_by_name(name.as_ptr().cast_mut(), true) != 0 }
}

/// Needs a transaction.
pub fn subscription_exists(name: &[u8]) -> bool {
    let name = c_string(name);
    // SAFETY: a lookup by name. A longer one would overrun the server's key.
    name.count_bytes() < pg_sys::NAMEDATALEN as usize
        && unsafe { pg_guard_ffi_boundary(|| get_subscription_oid(name.as_ptr(), true)) != 0 }
}
