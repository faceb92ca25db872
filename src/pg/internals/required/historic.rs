//! The catalog as of the record being decoded, in the callbacks where the server does not provide it.

use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::{OriginId, OriginNames, Xid, precedes};

use super::record::{RawRecord, RecordKind};
use crate::pg::catalog::Catalog;
use crate::pg::decode::context::Context;

/// Runs `f` with the catalog as of the change being decoded or, outside a transaction's changes, with
/// every transaction so far committed. For any callback but startup and shutdown.
pub fn with_catalog<R>(context: Context, f: impl FnOnce(Catalog<'_>) -> R) -> R {
    struct Teardown;
    impl Drop for Teardown {
        fn drop(&mut self) {
            // SAFETY: this only clears what was set up below.
            unsafe { pg_sys::TeardownHistoricSnapshot(std::thread::panicking()) };
        }
    }
    // SAFETY: a snapshot is set up only where there is none, and outlives the callback.
    let _teardown = unsafe {
        (!pg_sys::HistoricSnapshotActive()).then(|| {
            pg_sys::SetupHistoricSnapshot(latest_snapshot(context), ptr::null_mut());
            Teardown
        })
    };
    Catalog::open(f)
}

/// The origin's names at the point being decoded. Ids are reused, so the answer is never kept.
pub fn origin_names(context: Context, id: OriginId) -> OriginNames {
    // The highest id stands for "do not replicate". It has no row, and may not be looked up.
    if id == 0 || id == OriginId::MAX {
        return OriginNames::default();
    }
    with_catalog(context, |catalog| {
        let latest = latest_snapshot(context);
        let is_behind = catalog.origins_snapshot() != latest;
        // SAFETY: the snapshot builder keeps the snapshot until the next record.
        let newest_name = || unsafe { catalog.origin_name_as_of(latest, id) };
        // A session can take up an origin that was created after its transaction's first change.
        catalog.with_subscription(match RawRecord::current(context).kind() {
            RecordKind::End if is_behind => newest_name(),
            // A prepared transaction's own origin is not committed yet.
            RecordKind::Prepare if is_behind => newest_name().or_else(|| catalog.origin_name(id)),
            _ => catalog.origin_name(id),
        })
    })
}

/// Whether the snapshot builder knows the catalog yet. It always does in a callback about a transaction.
#[inline]
pub fn is_consistent(context: Context) -> bool {
    const SNAPBUILD_CONSISTENT: i32 = 2;
    unsafe extern "C" {
        fn SnapBuildCurrentState(builder: *mut pg_sys::SnapBuild) -> i32;
    }
    // SAFETY: the function returns a field of the context's builder.
    unsafe { SnapBuildCurrentState(context.fields().snapshot_builder) == SNAPBUILD_CONSISTENT }
}

/// Whether the catalog can be read as of the current record, which it can in a callback about a transaction.
///
/// A reader can start further back than the slot's `catalog_xmin` protects. The server reads no catalog for the
/// confirmed transactions there, and crashes if `VACUUM` has removed the row of one of its own catalogs.
#[inline]
pub fn is_catalog_whole(context: Context) -> bool {
    /// The first fields of `SnapBuild`.
    #[repr(C)]
    struct Builder {
        _state: i32,
        _memory: pg_sys::MemoryContext,
        /// All earlier transactions have ended.
        xmin: Xid,
    }
    // SAFETY: the context's builder starts with those fields in every major.
    let xmin = unsafe { (*context.fields().snapshot_builder.cast::<Builder>()).xmin };
    is_consistent(context) && !precedes(xmin, context.catalog_xmin())
}

/// The catalog with every transaction so far committed, that of the current record too.
pub(in crate::pg) fn latest_snapshot(context: Context) -> pg_sys::Snapshot {
    let builder = context.fields().snapshot_builder;
    unsafe extern "C-unwind" {
        #[cfg(any(feature = "pg14", feature = "pg15"))]
        fn SnapBuildGetOrBuildSnapshot(
            builder: *mut pg_sys::SnapBuild,
            unused: u32,
        ) -> pg_sys::Snapshot;
        #[cfg(not(any(feature = "pg14", feature = "pg15")))]
        fn SnapBuildGetOrBuildSnapshot(builder: *mut pg_sys::SnapBuild) -> pg_sys::Snapshot;
    }
    // SAFETY: the server makes no callback about a transaction before the builder is consistent.
    unsafe {
        pg_guard_ffi_boundary(|| {
            cfg_select! {
                any(feature = "pg14", feature = "pg15") => SnapBuildGetOrBuildSnapshot(builder, 0),
                _ => SnapBuildGetOrBuildSnapshot(builder),
            }
        })
    }
}
