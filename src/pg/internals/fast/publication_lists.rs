//! Keeps pgoutput's time linear in the number of tables.
//!
//! pgoutput looks up the publications of each table that it meets. The server caches each answer as
//! a list, and before 16 it searches those lists one by one. So they are dropped now and then.

use std::ffi::c_int;

use pgrx::pg_sys;

const CACHES: &[pg_sys::SysCacheIdentifier::Type] = &[
    #[cfg(any(feature = "pg14", feature = "pg15"))]
    pg_sys::SysCacheIdentifier::PUBLICATIONRELMAP,
    #[cfg(feature = "pg15")]
    pg_sys::SysCacheIdentifier::PUBLICATIONNAMESPACEMAP,
];

unsafe extern "C" {
    /// Unguarded: for a cache that exists, it only frees memory.
    fn SysCacheInvalidate(cache: c_int, hash: u32);
}

#[derive(Default)]
pub struct PublicationLists {
    changes: u8,
}

impl PublicationLists {
    #[inline]
    pub fn count_change(&mut self) {
        self.changes = self.changes.wrapping_add(1);
        for &cache in CACHES.iter().filter(|_| self.changes == 0) {
            // SAFETY: any entry's invalidation drops every list, and one that is in use stays until
            // it is not. No callback hears of it.
            unsafe { SysCacheInvalidate(cache as c_int, 0) };
        }
    }
}
