//! Hears what has changed in the catalog.
//!
//! The server calls at any time: in the middle of a callback, and long after decoding has ended.
//! So a change is only noted here, in bounded memory, and acted on between two rows.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier as Cache};
use walgate_core::model::Oid;

use crate::pg::backend::local::Local;

const MOST_RELATIONS: usize = 4096;

/// What may have changed.
#[derive(Default)]
pub struct Stale {
    pub relations: Vec<Oid>,
    /// Any relation, beyond those that are listed. A schema's name is part of its tables'.
    pub any_relation: bool,
    /// Anything else that a table's description has: a type, an enum's label, a name in a default.
    pub any_description: bool,
}

/// This belongs to the process, because the server has room for few callbacks and never removes one.
struct Listener {
    stale: RefCell<Option<Stale>>,
    changes: Cell<u64>,
    is_registered: Cell<bool>,
    is_registered_for_defaults: Cell<bool>,
    is_registered_for_functions: Cell<bool>,
    wants_defaults: Cell<bool>,
    wants_publications: Cell<bool>,
}

static LISTENER: Local<Listener> = Local(Listener {
    stale: RefCell::new(None),
    changes: Cell::new(0),
    is_registered: Cell::new(false),
    is_registered_for_defaults: Cell::new(false),
    is_registered_for_functions: Cell::new(false),
    wants_defaults: Cell::new(false),
    wants_publications: Cell::new(false),
});

/// A process decodes one slot at a time, so it has one of these in use.
pub struct Watch {
    /// A reload can change the settings that names are written under.
    reloaded_at: pg_sys::TimestampTz,
}

impl Watch {
    /// `wants_defaults` adds the objects that a column's default can name. Renaming a sequence or a
    /// function does not invalidate the tables whose defaults use it.
    /// `wants_publications` adds all that makes pgoutput judge a table anew.
    pub fn start(wants_defaults: bool, wants_publications: bool) -> Self {
        if !LISTENER.is_registered.replace(true) {
            // SAFETY: the library is never unloaded.
            unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(relation_changed), Datum::null()) };
            // Renaming a type, a label or a schema invalidates no relation.
            listen(&[Cache::TYPEOID, Cache::ENUMOID], type_changed);
            listen(&[Cache::NAMESPACEOID], schema_changed);
            listen_to_publications();
        }
        if wants_defaults && !LISTENER.is_registered_for_defaults.replace(true) {
            use Cache::{COLLOID, OPEROID, PROCOID, RELOID, TSCONFIGOID, TSDICTOID};
            listen(&[RELOID, PROCOID, OPEROID, COLLOID, TSCONFIGOID, TSDICTOID], name_changed);
        }
        LISTENER.wants_defaults.set(wants_defaults);
        LISTENER.wants_publications.set(wants_publications);
        Self { reloaded_at: reloaded_at() }
    }

    /// What has changed since the last call.
    #[inline]
    pub fn take(&mut self) -> Option<Stale> {
        if std::mem::replace(&mut self.reloaded_at, reloaded_at()) != self.reloaded_at {
            note(|stale| stale.any_description = true);
        }
        LISTENER.stale.borrow().as_ref()?;
        LISTENER.stale.take()
    }
}

/// A number that grows whenever a relation, a schema or a publication may have changed, once there is a [`Watch`].
#[inline]
pub fn count_of_changes() -> u64 {
    LISTENER.changes.get()
}

/// From now on, a change to a function, an operator or a cast makes every description stale.
pub fn watch_functions() {
    if !LISTENER.is_registered_for_functions.replace(true) {
        listen(&[Cache::PROCOID, Cache::OPEROID, Cache::CASTSOURCETARGET], type_changed);
    }
}

#[inline]
fn reloaded_at() -> pg_sys::TimestampTz {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::PgReloadTime }
}

fn listen(caches: &[Cache::Type], callback: unsafe extern "C-unwind" fn(Datum, c_int, u32)) {
    for &cache in caches {
        // SAFETY: the library is never unloaded.
        unsafe {
            pg_sys::CacheRegisterSyscacheCallback(cache as c_int, Some(callback), Datum::null())
        };
    }
}

fn listen_to_publications() {
    listen(&[Cache::PUBLICATIONOID, Cache::PUBLICATIONRELMAP], publication_changed);
    #[cfg(not(feature = "pg14"))]
    listen(&[Cache::PUBLICATIONNAMESPACEMAP], publication_changed);
    // SAFETY: the library is never unloaded.
    #[cfg(feature = "pg18")]
    unsafe {
        pg_sys::CacheRegisterRelSyncCallback(Some(published_table_changed), Datum::null());
    }
}

#[cfg(feature = "pg18")]
unsafe extern "C-unwind" fn published_table_changed(argument: Datum, _: pg_sys::Oid) {
    // SAFETY: it uses none of its arguments.
    unsafe { publication_changed(argument, 0, 0) }
}

unsafe extern "C-unwind" fn publication_changed(_: Datum, _cache: c_int, _hash: u32) {
    note(|stale| stale.any_relation |= LISTENER.wants_publications.get());
}

fn note(change: impl FnOnce(&mut Stale)) {
    LISTENER.changes.set(LISTENER.changes.get() + 1);
    change(LISTENER.stale.borrow_mut().get_or_insert_default());
}

/// No oid stands for every relation.
unsafe extern "C-unwind" fn relation_changed(_: Datum, relation: pg_sys::Oid) {
    note(|stale| {
        if relation != pg_sys::InvalidOid && stale.relations.len() < MOST_RELATIONS {
            stale.relations.push(relation.to_u32());
        } else {
            stale.any_relation = true;
        }
    });
}

unsafe extern "C-unwind" fn type_changed(_: Datum, _cache: c_int, _hash: u32) {
    note(|stale| stale.any_description = true);
}

unsafe extern "C-unwind" fn schema_changed(_: Datum, _cache: c_int, _hash: u32) {
    note(|stale| stale.any_relation = true);
}

unsafe extern "C-unwind" fn name_changed(_: Datum, _cache: c_int, _hash: u32) {
    if LISTENER.wants_defaults.get() {
        note(|stale| stale.any_description = true);
    }
}
