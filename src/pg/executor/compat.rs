//! Where the executor differs between PostgreSQL's major versions.

use std::ptr;

use pgrx::pg_sys::{self, Bitmapset, EState, RangeTblEntry};

/// The executor's state for writing to one table, with its indexes open, as `create_edata_for_relation`
/// of the server's apply worker makes it. `updated` has the numbers of the columns that an update sets.
///
/// # Safety
/// `state` is new and its memory is current. The table stays open and locked while that is used.
pub(in crate::pg) unsafe fn open_result_relation(
    state: *mut EState,
    table: pg_sys::Relation,
    updated: impl IntoIterator<Item = i16>,
) -> *mut pg_sys::ResultRelInfo {
    // SAFETY: the caller's promise.
    unsafe {
        let updated = updated.into_iter().fold(ptr::null_mut(), |set, number| {
            let member = i32::from(number) - pg_sys::FirstLowInvalidHeapAttributeNumber;
            pg_sys::bms_add_member(set, member)
        });
        let entry = node::<RangeTblEntry>(pg_sys::NodeTag::T_RangeTblEntry);
        (*entry).relid = (*table).rd_id;
        (*entry).relkind = pg_sys::RELKIND_RELATION as _;
        (*entry).rellockmode = pg_sys::AccessShareLock as i32;
        set_range_table(state, entry, updated);
        let result = node::<pg_sys::ResultRelInfo>(pg_sys::NodeTag::T_ResultRelInfo);
        pg_sys::InitResultRelInfo(result, table, 1, ptr::null_mut(), 0);
        (*state).es_opened_result_relations =
            pg_sys::lappend((*state).es_opened_result_relations, result.cast());
        pg_sys::ExecOpenIndices(result, false);
        result
    }
}

/// # Safety
/// `T` is the node type of `tag`.
pub(in crate::pg) unsafe fn node<T>(tag: pg_sys::NodeTag) -> *mut T {
    // SAFETY: every node starts with its tag, and may otherwise be zeroed.
    unsafe {
        let node = pg_sys::palloc0(size_of::<T>());
        node.cast::<pg_sys::NodeTag>().write(tag);
        node.cast()
    }
}

/// Writes the slot's row over the one at `old`, with the index entries that it needs. Returns the
/// deferrable indexes in which it may have a duplicate.
///
/// # Safety
/// The slot has a row of the table, and `snapshot` shows the one at `old`.
pub(in crate::pg) unsafe fn update_row(
    (state, result): (*mut EState, *mut pg_sys::ResultRelInfo),
    old: &mut pg_sys::ItemPointerData,
    slot: *mut pg_sys::TupleTableSlot,
    snapshot: pg_sys::Snapshot,
) -> *mut pg_sys::List {
    let mut indexes = Default::default();
    // SAFETY: the caller's promise.
    unsafe {
        let table = (*result).ri_RelationDesc;
        pg_sys::simple_table_tuple_update(table, old, slot, snapshot, &mut indexes);
        let (needs_entries, only_summarizing) = cfg_select! {
            any(feature = "pg14", feature = "pg15") => (indexes, false),
            _ => (indexes != pg_sys::TU_UpdateIndexes::TU_None, indexes == pg_sys::TU_UpdateIndexes::TU_Summarizing),
        };
        match needs_entries {
            true => insert_index_entries((state, result), slot, true, only_summarizing),
            false => ptr::null_mut(),
        }
    }
}

/// Returns the deferrable indexes in which the row may have a duplicate.
///
/// # Safety
/// The slot has a row that has just been written to the table.
pub(super) unsafe fn insert_index_entries(
    (state, result): (*mut EState, *mut pg_sys::ResultRelInfo),
    slot: *mut pg_sys::TupleTableSlot,
    is_update: bool,
    _only_summarizing: bool,
) -> *mut pg_sys::List {
    // SAFETY: the caller's promise.
    unsafe {
        if (*result).ri_NumIndices == 0 {
            return ptr::null_mut();
        }
        pg_sys::ExecInsertIndexTuples(
            result,
            slot,
            state,
            is_update,
            false,
            ptr::null_mut(),
            ptr::null_mut(),
            #[cfg(not(any(feature = "pg14", feature = "pg15")))]
            _only_summarizing,
        )
    }
}

/// Makes `entry` the whole range table, with the columns that an update sets.
///
/// # Safety
/// `state` is new, and its memory is current and has the other two.
unsafe fn set_range_table(state: *mut EState, entry: *mut RangeTblEntry, updated: *mut Bitmapset) {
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
pub(in crate::pg) unsafe fn start_recheck(recheck: *mut pg_sys::EPQState, state: *mut EState) {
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
pub(in crate::pg) unsafe fn prepare_for_insert(_result: *mut pg_sys::ResultRelInfo) {
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    // SAFETY: the caller's promise. The executor makes the list when it finds none.
    unsafe {
        (*_result).ri_GeneratedExprs = ptr::null_mut();
    }
}

/// Runs `f` as a table's owner, as an apply worker does from PostgreSQL 16 on. It raises an error
/// unless the current user may become that role.
pub(in crate::pg) fn as_table_owner<R>(_owner: pg_sys::Oid, f: impl FnOnce() -> R) -> R {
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
