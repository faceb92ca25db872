//! The server's lists.

use std::ptr;

use pgrx::pg_sys;
use walgate_core::user_text;

use super::strings::c_string;

/// # Safety
/// `list` is null, which is the empty list, or stays unchanged for `'a`.
pub(in crate::pg) unsafe fn cells<'a>(list: *const pg_sys::List) -> &'a [pg_sys::ListCell] {
    // SAFETY: a list that is not null has `length` cells, and at least one.
    unsafe {
        list.as_ref()
            .map_or(&[], |list| std::slice::from_raw_parts(list.elements, list.length as usize))
    }
}

/// Names and values as the server hands them to a plugin, in the current memory context.
pub(in crate::pg) fn of_options<'a>(
    options: impl Iterator<Item = (&'a str, Option<&'a str>)>,
) -> *mut pg_sys::List {
    // SAFETY: each node takes over a new copy of its string.
    options.fold(ptr::null_mut(), |list, (name, value)| unsafe {
        let copy = |text| pg_sys::pstrdup(c_string(&user_text::to_bytes(text)).as_ptr());
        let value = value.map_or(ptr::null_mut(), |value| pg_sys::makeString(copy(value)));
        pg_sys::lappend(list, pg_sys::makeDefElem(copy(name), value.cast(), -1).cast())
    })
}
