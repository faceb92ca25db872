//! The executor's slots for rows.

use std::slice;

use pgrx::pg_sys::{self, Datum};

/// All the values of the slot's row, and which are null.
///
/// # Safety
/// The slot has a row, and nothing else uses it while the result lives.
pub(in crate::pg) unsafe fn values<'a>(
    slot: *mut pg_sys::TupleTableSlot,
) -> (&'a mut [Datum], &'a mut [bool]) {
    // SAFETY: the caller's promise. The arrays have an entry for each attribute.
    unsafe {
        let count = (*(*slot).tts_tupleDescriptor).natts;
        if i32::from((*slot).tts_nvalid) < count {
            pg_sys::slot_getsomeattrs_int(slot, count);
        }
        (
            slice::from_raw_parts_mut((*slot).tts_values, count as usize),
            slice::from_raw_parts_mut((*slot).tts_isnull, count as usize),
        )
    }
}

/// Makes the slot hold a row of nulls, and returns that for filling in.
///
/// # Safety
/// Nothing else uses the slot while the result lives.
pub(in crate::pg) unsafe fn fresh_row<'a>(
    slot: *mut pg_sys::TupleTableSlot,
) -> (&'a mut [Datum], &'a mut [bool]) {
    // SAFETY: the caller's promise.
    unsafe {
        pg_sys::ExecStoreAllNullTuple(slot);
        values(slot)
    }
}
