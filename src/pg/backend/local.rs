//! State that belongs to the backend.

use std::ops::Deref;

/// A `static` without the cost of thread-local storage.
pub(in crate::pg) struct Local<T>(pub(in crate::pg) T);

// SAFETY: a backend has one thread, and walgate starts no other.
unsafe impl<T> Sync for Local<T> {}

impl<T> Deref for Local<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}
