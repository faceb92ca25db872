//! Where the executor differs between PostgreSQL's major versions.

use std::ptr;

use pgrx::pg_sys::{self, Bitmapset, EState, RangeTblEntry};

/// Makes `entry` the whole range table, with the columns that an update sets.
///
/// # Safety
/// `state` is new, and its memory is current and has the other two.
pub(super) unsafe fn set_range_table(
    state: *mut EState,
    entry: *mut RangeTblEntry,
    updated: *mut Bitmapset,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let table = pg_sys::lappend(ptr::null_mut(), entry.cast());
        cfg_select! {
            any(feature = "pg14", feature = "pg15") => {
                (*entry).updatedCols = updated;
                pg_sys::ExecInitRangeTable(state, table);
            }
            _ => {
                let mut permissions = ptr::null_mut();
                (*pg_sys::addRTEPermissionInfo(&mut permissions, entry)).updatedCols = updated;
                cfg_select! {
                    feature = "pg18" => { pg_sys::ExecInitRangeTable(state, table, permissions, pg_sys::bms_make_singleton(1)); }
                    _ => { pg_sys::ExecInitRangeTable(state, table, permissions); }
                }
            }
        }
    }
}

/// # Safety
/// Both are valid, and `recheck` is zeroed.
pub(super) unsafe fn start_recheck(recheck: *mut pg_sys::EPQState, state: *mut EState) {
    // SAFETY: the caller's promise. An apply worker gives it no plan either.
    unsafe {
        cfg_select! {
            any(feature = "pg14", feature = "pg15") => pg_sys::EvalPlanQualInit(recheck, state, ptr::null_mut(), ptr::null_mut(), -1),
            _ => pg_sys::EvalPlanQualInit(recheck, state, ptr::null_mut(), ptr::null_mut(), -1, ptr::null_mut()),
        }
    }
}

/// Before PostgreSQL 16 the executor keeps one list of the generated columns to compute, and an
/// update leaves some out of it. This has it made again.
///
/// # Safety
/// `_result` is valid.
pub(super) unsafe fn prepare_for_insert(_result: *mut pg_sys::ResultRelInfo) {
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    // SAFETY: the caller's promise. The executor makes the list when it finds none.
    unsafe {
        (*_result).ri_GeneratedExprs = ptr::null_mut();
    }
}

/// Runs `f` as a table's owner, as an apply worker does from PostgreSQL 16 on. It raises an error
/// unless the current user may become that role.
pub(super) fn as_table_owner<R>(_owner: pg_sys::Oid, f: impl FnOnce() -> R) -> R {
    cfg_select! {
        any(feature = "pg14", feature = "pg15") => f(),
        _ => {{
            /// The server's `UserContext`.
            #[repr(C)]
            #[derive(Default)]
            struct Saved(u32, i32, i32);
            unsafe extern "C-unwind" {
                fn SwitchToUntrustedUser(user: pg_sys::Oid, saved: *mut Saved);
                fn RestoreUserContext(saved: *mut Saved);
            }
            let mut saved = Saved::default();
            // SAFETY: the calls are paired. After an error, the transaction's abort restores the user.
            unsafe {
                pg_sys::ffi::pg_guard_ffi_boundary(|| SwitchToUntrustedUser(_owner, &mut saved));
                let result = f();
                pg_sys::ffi::pg_guard_ffi_boundary(|| RestoreUserContext(&mut saved));
                result
            }
        }}
    }
}
