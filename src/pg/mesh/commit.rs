//! Commit timestamps, and the end of the current transaction.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, XactEvent};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Oid, OriginId, Timestamp, Xid};

use crate::pg::backend::guard;
use crate::pg::backend::local::Local;
use crate::pg::catalog::scan::writers;
use crate::pg::catalog::{Catalog, origins};

/// When a transaction committed, by its origin's clock if that gave a time. `None` if that is not on record.
pub fn time_and_origin(xid: Xid) -> Option<(Timestamp, OriginId)> {
    let (mut time, mut origin) = (0, 0);
    // SAFETY: the pointers are to locals. It raises an error if `track_commit_timestamp` is off.
    unsafe { pg_sys::TransactionIdGetCommitTsData(xid.into(), &mut time, &mut origin) }
        .then_some((Timestamp(time), origin))
}

/// The transaction that has committed last.
#[inline]
pub fn latest() -> Xid {
    // SAFETY: it takes null for what is not wanted.
    unsafe { pg_sys::GetLatestCommitTsData(ptr::null_mut(), ptr::null_mut()) }.into_inner()
}

/// This session's origin, with the position and the time that its commit will have. Each may be 0.
pub fn session_origin() -> (OriginId, Lsn, Timestamp) {
    // SAFETY: a backend has one thread.
    unsafe {
        (
            pg_sys::replorigin_session_origin,
            Lsn(pg_sys::replorigin_session_origin_lsn),
            Timestamp(pg_sys::replorigin_session_origin_timestamp),
        )
    }
}

/// The subscription that this session's origin belongs to.
pub fn session_subscription(catalog: Catalog) -> Option<Oid> {
    origins::owner(&catalog.origin_name(session_origin().0)?)
}

/// Whether this database has a logical slot or a subscription.
pub fn has_links(_: Catalog) -> bool {
    unsafe extern "C-unwind" {
        fn ReplicationSlotsCountDBSlots(
            database: pg_sys::Oid,
            all: *mut i32,
            active: *mut i32,
        ) -> bool;
        fn CountDBSubscriptions(database: pg_sys::Oid) -> i32;
    }
    // SAFETY: the pointers are to locals, and a transaction is open.
    unsafe {
        let database = pg_sys::MyDatabaseId;
        pg_guard_ffi_boundary(|| {
            ReplicationSlotsCountDBSlots(database, &mut 0, &mut 0)
                || CountDBSubscriptions(database) > 0
        })
    }
}

/// The transaction that has last changed a table's row in `pg_class`, as any swap of its file does.
pub fn class_writer(_: Catalog, table: Oid) -> Option<Xid> {
    // SAFETY: a lookup by oid. The row is pinned until it is released.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::RELOID as i32;
        let row = pg_sys::SearchSysCache1(cache, table.into()).as_mut()?;
        let writer = writers(row)[0];
        pg_sys::ReleaseSysCache(row);
        Some(writer)
    }
}

/// Whether this server has used every xid once.
pub fn has_wrapped_around() -> bool {
    // SAFETY: the function has no preconditions.
    unsafe { pg_sys::ReadNextFullTransactionId() }.value > Xid::MAX.into()
}

/// Gives the session, which has none, this origin until [`return_origin`].
pub fn borrow_origin(_: Catalog, name: &CStr) {
    // SAFETY: as `pg_replication_origin_session_setup`. The server raises an error for an origin that is missing or in use.
    unsafe {
        let origin = pg_sys::replorigin_by_name(name.as_ptr(), false);
        cfg_select! {
            any(feature = "pg14", feature = "pg15") => pg_sys::replorigin_session_setup(origin),
            _ => pg_sys::replorigin_session_setup(origin, 0),
        }
        pg_sys::replorigin_session_origin = origin;
        // Every commit leaves its time there.
        pg_sys::replorigin_session_origin_timestamp = 0;
    }
}

/// It needs no transaction.
pub fn return_origin() {
    if session_origin().0 != 0 {
        // SAFETY: as `pg_replication_origin_session_reset`, in a session that has an origin.
        unsafe {
            pg_sys::replorigin_session_reset();
            pg_sys::replorigin_session_origin = 0;
            pg_sys::replorigin_session_origin_lsn = 0;
            pg_sys::replorigin_session_origin_timestamp = 0;
        }
    }
}

/// For the current transaction's commit, in a session that has an origin.
pub fn set_origin_time(time: Timestamp) {
    // SAFETY: a backend has one thread, and `pg_replication_origin_xact_setup` does the same.
    unsafe { pg_sys::replorigin_session_origin_timestamp = time.0 };
}

/// The subtransactions that will commit with the current transaction.
pub fn subtransactions() -> Vec<Xid> {
    let mut children = ptr::null_mut();
    // SAFETY: the server points to that many xids.
    unsafe {
        (0..pg_sys::xactGetCommittedChildren(&mut children) as usize)
            .map(|at| (*children.add(at)).into_inner())
            .collect()
    }
}

#[derive(Clone, Copy)]
pub struct Hooks {
    /// Before a commit or a PREPARE. It can still write, and an error rolls the transaction back.
    pub before_commit: fn() -> Result<()>,
    /// However the transaction has ended.
    pub after_end: fn(),
}

static HOOKS: Local<Cell<Option<Hooks>>> = Local(Cell::new(None));

/// For every transaction of this process from now on.
pub fn install(hooks: Hooks) {
    if HOOKS.replace(Some(hooks)).is_none() {
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::RegisterXactCallback(Some(on_event), ptr::null_mut()) };
    }
}

unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _: *mut c_void) {
    let Some(hooks) = HOOKS.get() else { return };
    match event {
        // SAFETY: the server calls this, and the frame owns nothing.
        XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE => unsafe {
            guard::entry(hooks.before_commit)
        },
        XactEvent::XACT_EVENT_COMMIT
        | XactEvent::XACT_EVENT_ABORT
        | XactEvent::XACT_EVENT_PREPARE => (hooks.after_end)(),
        _ => {}
    }
}
