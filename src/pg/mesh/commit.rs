//! Commit timestamps, and the end of the current transaction.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys::{self, XactEvent};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, OriginId, Timestamp, Xid};

use crate::pg::backend::guard;
use crate::pg::backend::local::Local;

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
