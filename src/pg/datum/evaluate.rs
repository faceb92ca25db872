//! Running an expression that the executor has prepared.

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Datum};

/// An expression's value, and whether that is null. No expression gives a null.
///
/// # Safety
/// `expression` is null or was prepared for `context`, which has the rows that it reads.
pub(in crate::pg) unsafe fn evaluate(
    expression: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
) -> (Datum, bool) {
    let mut is_null = true;
    // SAFETY: the caller's promise.
    let value = unsafe {
        expression.as_ref().and_then(|it| it.evalfunc).map_or(Datum::null(), |evaluate| {
            pg_guard_ffi_boundary(|| evaluate(expression, context, &mut is_null))
        })
    };
    (value, is_null)
}
