//! Advisory locks, in a range of keys that SQL's functions cannot reach. They need no transaction.

use pgrx::pg_sys;
use walgate_core::model::Oid;

#[derive(Clone, Copy)]
pub enum Key {
    /// Held by a database's lookout.
    Lookout(Oid),
    /// Held by the launcher.
    Launcher,
    /// Held to create, move or drop the physical slot.
    PhysicalSlot,
}

/// Released when it is dropped.
pub struct Lock(pg_sys::LOCKTAG);

const MODE: i32 = pg_sys::ExclusiveLock as i32;

impl Key {
    pub fn lock(self) -> Lock {
        let tag = self.tag();
        // SAFETY: the server copies the tag.
        unsafe { pg_sys::LockAcquire(&tag, MODE, true, false) };
        Lock(tag)
    }

    pub fn try_lock(self) -> Option<Lock> {
        let tag = self.tag();
        // SAFETY: the server copies the tag.
        let outcome = unsafe { pg_sys::LockAcquire(&tag, MODE, true, true) };
        (outcome != pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL).then(|| Lock(tag))
    }

    /// Whether another process holds it. Two that ask at once do not see each other.
    pub fn is_held(self) -> bool {
        let (tag, mode) = (self.tag(), pg_sys::ShareLock as i32);
        // SAFETY: the server copies the tag, and the lock is released only if it was granted.
        unsafe {
            let outcome = pg_sys::LockAcquire(&tag, mode, true, true);
            outcome == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL
                || !pg_sys::LockRelease(&tag, mode, true)
        }
    }

    fn tag(self) -> pg_sys::LOCKTAG {
        let (database, number) = match self {
            Self::Lookout(database) => (database, 0),
            Self::Launcher => (0, 1),
            Self::PhysicalSlot => (0, 2),
        };
        pg_sys::LOCKTAG {
            locktag_field1: database,
            locktag_field2: number,
            locktag_field3: 0,
            locktag_field4: u16::from_be_bytes(*b"wg"),
            locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
            locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // SAFETY: this process holds the lock.
        unsafe { pg_sys::LockRelease(&self.0, MODE, true) };
    }
}
