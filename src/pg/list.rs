//! The server's lists.

use pgrx::pg_sys;

/// # Safety
/// `list` is null, which is the empty list, or stays unchanged for `'a`.
pub(super) unsafe fn cells<'a>(list: *const pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list that is not null has `length` cells, and at least one.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}
