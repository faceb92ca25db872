//! The locks on the server's array of slots. They are macros in C, so the bindings lack them.

use std::sync::atomic::{Ordering, fence};

use pgrx::pg_sys;

/// `ReplicationSlotControlLock`, whose number is the same in every release.
const CONTROL_LOCK: usize = 37;

/// While it is held, no slot is created or dropped. Nothing that can raise an error runs under it.
pub struct ControlLock(*mut pg_sys::LWLock);

impl ControlLock {
    pub fn shared() -> Self {
        Self::acquire(pg_sys::LWLockMode::LW_SHARED)
    }

    /// This also keeps the server from working out anew what WAL and rows the slots need.
    pub fn exclusive() -> Self {
        Self::acquire(pg_sys::LWLockMode::LW_EXCLUSIVE)
    }

    fn acquire(mode: pg_sys::LWLockMode::Type) -> Self {
        // SAFETY: the array starts with the named locks, and `drop` releases this one.
        unsafe {
            let lock = &raw mut (*pg_sys::MainLWLockArray.add(CONTROL_LOCK)).lock;
            pg_sys::LWLockAcquire(lock, mode);
            Self(lock)
        }
    }

    /// A copy of each slot that is in use.
    pub fn slots(&self) -> impl Iterator<Item = pg_sys::ReplicationSlot> {
        // SAFETY: a backend has one thread.
        let count = unsafe { pg_sys::max_replication_slots } as usize;
        // SAFETY: the array has `count` entries. This lock guards `in_use`, a spinlock the rest.
        (0..count).filter_map(|at| unsafe {
            let slots = &raw mut (*pg_sys::ReplicationSlotCtl).replication_slots;
            let slot = slots.cast::<pg_sys::ReplicationSlot>().add(at);
            (*slot).in_use.then(|| read_spinlocked(slot, &raw mut (*slot).mutex))
        })
    }
}

impl Drop for ControlLock {
    fn drop(&mut self) {
        // SAFETY: this process holds the lock.
        unsafe { pg_sys::LWLockRelease(self.0) };
    }
}

/// # Safety
/// `value` is valid for reading while `mutex` is held.
pub unsafe fn read_spinlocked<T>(value: *const T, mutex: *mut pg_sys::slock_t) -> T {
    // SAFETY: the caller's promise.
    unsafe { spinlocked(mutex, || value.read()) }
}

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
