//! Replication origins and the subscriptions that own them.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::catalog::{self, c_string, copied};
use super::context::{Context, RecordKind};
use super::{callbacks, transaction};
use crate::model::{Oid, OriginId, OriginNames};

/// `pg_replication_origin` and its index by id.
const ORIGINS: (Oid, Oid) = (6000, 6001);

unsafe extern "C-unwind" {
    fn get_subscription_name(subscription: Oid, missing_ok: bool) -> *mut c_char;
    fn get_subscription_oid(name: *const c_char, missing_ok: bool) -> Oid;
}

/// The origin's names at the point being decoded. Ids are reused, so the answer is never kept.
/// Works in every callback.
pub fn names(id: OriginId) -> OriginNames {
    // The highest id stands for "do not replicate". It has no row, and may not be looked up.
    let Some(context) = callbacks::current_context().filter(|_| id != 0 && id != OriginId::MAX)
    else {
        return OriginNames::default();
    };
    transaction::while_decoding(context, || {
        // SAFETY: while decoding, this gives the snapshot of the change being decoded.
        let is_behind =
            unsafe { pg_sys::GetCatalogSnapshot(ORIGINS.0.into()) } != context.snapshot();
        // A session can take up an origin that was created after its transaction's first change.
        let origin = match context.record_kind() {
            RecordKind::End if is_behind => newest_name(context, id),
            // A prepared transaction's own origin is not committed yet.
            RecordKind::Prepare if is_behind => newest_name(context, id).or_else(|| name(id)),
            _ => name(id),
        };
        with_subscription(origin)
    })
}

/// Every origin that there is now. Needs a transaction.
pub fn all() -> Vec<OriginNames> {
    let mut ids = vec![];
    // SAFETY: a row starts with the id, which is stored as an oid.
    unsafe { catalog::scan_all(ORIGINS.0, |id: &Oid| ids.push(*id as OriginId)) };
    ids.into_iter().map(|id| with_subscription(name(id))).collect()
}

fn with_subscription(origin: Option<Vec<u8>>) -> OriginNames {
    let subscription = origin.as_deref().and_then(owner).and_then(|subscription| {
        // SAFETY: a lookup by oid, which gives a string or null.
        unsafe { copied(pg_guard_ffi_boundary(|| get_subscription_name(subscription, true))) }
    });
    OriginNames { origin, subscription }
}

fn name(id: OriginId) -> Option<Vec<u8>> {
    let mut name = ptr::null_mut();
    // SAFETY: a lookup by id, which leaves a string or null.
    unsafe {
        pg_sys::replorigin_by_oid(id, true, &mut name);
        copied(name)
    }
}

/// Goes past the server's caches, which must stay as of the change that is being decoded.
fn newest_name(context: Context, id: OriginId) -> Option<Vec<u8>> {
    let mut name = None;
    // SAFETY: the index starts with the id, which is the row's first field, and a text follows it.
    unsafe {
        let visit =
            |row: &[Oid; 1]| name = copied(pg_sys::text_to_cstring(row.as_ptr_range().end.cast()));
        catalog::scan_as_of(
            context.snapshot(),
            ORIGINS,
            1,
            pg_sys::F_OIDEQ,
            Oid::from(id).into(),
            visit,
        );
    }
    name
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
