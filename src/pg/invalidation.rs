//! Hears what has changed in the catalog.
//!
//! The server calls at any time: in the middle of a callback, and long after decoding has ended.
//! So a change is only noted here, in bounded memory, and acted on between two rows.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::sync::Once;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};

use super::local::Local;
use crate::model::Oid;

const MOST_RELATIONS: usize = 4096;

/// What may have changed.
#[derive(Default)]
pub struct Stale {
    pub relations: Vec<Oid>,
    /// Any relation, beyond those that are listed. A schema's name is part of its tables'.
    pub any_relation: bool,
    /// A type, an enum's label, or a setting that names are written under.
    pub any_type: bool,
}

static STALE: Local<RefCell<Option<Stale>>> = Local(RefCell::new(None));
static NAMES_VERSION: Local<Cell<u64>> = Local(Cell::new(0));

pub struct Watch {
    /// A reload can change the settings that names are written under.
    reloaded_at: pg_sys::TimestampTz,
}

impl Watch {
    pub fn start() -> Self {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            // SAFETY: the library is never unloaded.
            unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null()) };
            // Renaming a type, a schema or a label invalidates no relation.
            listen(&[Cache::TYPEOID, Cache::ENUMOID], type_changed);
            listen(&[Cache::NAMESPACEOID], schema_changed);
        });
        Self { reloaded_at: reloaded_at() }
    }

    /// Whether [`Self::take`] would give nothing.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.reloaded_at == reloaded_at() && STALE.borrow().is_none()
    }

    /// What has changed since the last call.
    #[inline]
    pub fn take(&mut self) -> Option<Stale> {
        if std::mem::replace(&mut self.reloaded_at, reloaded_at()) != self.reloaded_at {
            STALE.borrow_mut().get_or_insert_default().any_type = true;
        }
        STALE.take()
    }
}

#[inline]
fn reloaded_at() -> pg_sys::TimestampTz {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::PgReloadTime }
}

/// A number that changes whenever something that a column's default can name may have been renamed.
///
/// Renaming a sequence or a function does not invalidate the tables whose defaults use it.
pub fn names_version() -> u64 {
    static REGISTER: Once = Once::new();
    REGISTER.call_once(|| {
        use Cache::{COLLOID, OPEROID, PROCOID, RELOID, TSCONFIGOID, TSDICTOID};
        listen(&[RELOID, PROCOID, OPEROID, COLLOID, TSCONFIGOID, TSDICTOID], count_name_change);
    });
    NAMES_VERSION.get()
}

/// To be called once in a process: the server has room for few callbacks, and never removes one.
fn listen(caches: &[Cache::Type], callback: unsafe extern "C-unwind" fn(Datum, c_int, u32)) {
    for &cache in caches {
        // SAFETY: the library is never unloaded.
        unsafe {
            pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(callback), Datum::null())
        };
    }
}

/// Tells every cache in this process, pgoutput's too, that a relation has changed.
pub(super) fn announce(relation: Oid) {
    let message = pg_sys::SharedInvalRelcacheMsg {
        id: pg_sys::SHAREDINVALRELCACHE_ID as i8,
        dbId: pg_sys::InvalidOid,
        relId: relation.into(),
    };
    // SAFETY: a well-formed message, of the kind that the server replays while it decodes.
    unsafe {
        pg_sys::LocalExecuteInvalidationMessage(&mut pg_sys::SharedInvalidationMessage {
            rc: message,
        });
    }
}

/// Drops the lists that a catalog cache has built. No callback hears of it.
pub(super) fn forget_lists(cache: Cache::Type) {
    unsafe extern "C" {
        /// Unguarded: for a cache that exists, it only frees memory.
        fn SysCacheInvalidate(cache: c_int, hash: u32);
    }
    // SAFETY: any entry's invalidation drops every list, and one that is in use stays until it is not.
    unsafe { SysCacheInvalidate(cache as c_int, 0) };
}

/// No oid stands for every relation.
unsafe extern "C-unwind" fn relation_changed(_: Datum, relation: pg_sys::Oid) {
    let mut stale = STALE.borrow_mut();
    let stale = stale.get_or_insert_default();
    if relation != pg_sys::InvalidOid && stale.relations.len() < MOST_RELATIONS {
        stale.relations.push(relation.to_u32());
    } else {
        stale.any_relation = true;
    }
}

unsafe extern "C-unwind" fn type_changed(_: Datum, _cache: c_int, _hash: u32) {
    STALE.borrow_mut().get_or_insert_default().any_type = true;
}

unsafe extern "C-unwind" fn schema_changed(_: Datum, _cache: c_int, _hash: u32) {
    STALE.borrow_mut().get_or_insert_default().any_relation = true;
}

unsafe extern "C-unwind" fn count_name_change(_: Datum, _cache: c_int, _hash: u32) {
    NAMES_VERSION.set(NAMES_VERSION.get() + 1);
}
