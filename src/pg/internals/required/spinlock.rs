//! The server's spinlocks. They are macros in C, so the bindings lack them.

use std::sync::atomic::{Ordering, fence};

use pgrx::pg_sys;

/// # Safety
/// `mutex` is a spinlock that this process does not hold, and `f` is brief and cannot fail.
pub unsafe fn spinlocked<R>(mutex: *mut pg_sys::slock_t, f: impl FnOnce() -> R) -> R {
    // SAFETY: `s_lock` returns with the lock taken, and a free spinlock is zero.
    unsafe {
        pg_sys::s_lock(mutex, c"walgate".as_ptr(), 0, c"spinlocked".as_ptr());
        let result = f();
        fence(Ordering::Release);
        mutex.write_volatile(0);
        result
    }
}
