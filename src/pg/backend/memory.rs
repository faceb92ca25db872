//! Memory contexts that Rust values own.

use std::ffi::CStr;

use pgrx::pg_sys;

/// A memory context that is deleted when this value is dropped, and at no other time.
///
/// Its parent is `TopMemoryContext`: the server deletes a context's children before it runs the
/// context's reset callbacks, so a child of any other could be gone before its owner is dropped.
///
/// Whatever points into it borrows it, so the compiler keeps `reset` away from values in use.
pub struct MemoryContext(pg_sys::MemoryContext);

impl MemoryContext {
    pub fn new(name: &'static CStr) -> Self {
        // SAFETY: the server keeps the name's pointer, which is static.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::TopMemoryContext,
                name.as_ptr(),
                pg_sys::ALLOCSET_DEFAULT_MINSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_INITSIZE as usize,
                pg_sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
            )
        })
    }

    /// Runs `f` with this context current.
    #[inline]
    pub(in crate::pg) fn run<R>(&self, f: impl FnOnce() -> R) -> R {
        struct Restore(pg_sys::MemoryContext);
        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                // SAFETY: a backend has one thread, and this context was current before.
                unsafe { pg_sys::CurrentMemoryContext = self.0 };
            }
        }
        // SAFETY: a backend has one thread, and `self` outlives the switch.
        let _restore = Restore(unsafe { (&raw mut pg_sys::CurrentMemoryContext).replace(self.0) });
        f()
    }

    /// Frees all that was allocated in the context.
    #[inline]
    pub fn reset(&mut self) {
        // SAFETY: the context is alive, and `&mut self` shows that no `run` is in progress.
        unsafe {
            if !(*self.0).isReset || !(*self.0).firstchild.is_null() {
                pg_sys::MemoryContextReset(self.0);
            }
        }
    }

    pub(in crate::pg) fn as_ptr(&self) -> pg_sys::MemoryContext {
        self.0
    }
}

impl Drop for MemoryContext {
    fn drop(&mut self) {
        // SAFETY: nothing else deletes the context, and it is current only during `run`.
        unsafe { pg_sys::MemoryContextDelete(self.0) };
    }
}

/// Raises the server's "stack depth limit exceeded" error if the stack is nearly used up.
pub fn check_stack_depth() {
    // SAFETY: the function has no preconditions.
    unsafe { pg_sys::check_stack_depth() };
}
