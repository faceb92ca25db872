//! Under `walgate.keep`, gives an author to each writing transaction that has none from a statement.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys::{self, XactEvent};
use walgate_core::model::Xid;

use super::session;
use crate::pg::backend::local::Local;
use crate::pg::backend::{guard, transaction};
use crate::pg::slot::settings;
use crate::pg::xlog::cluster;

/// The earliest subtransaction that has a statement's author and has not been rolled back. A
/// rollback that takes it takes all later ones too.
static AUTHORED_IN: Local<Cell<Xid>> = Local(Cell::new(0));

pub fn install() {
    // SAFETY: the library is never unloaded.
    unsafe { pg_sys::RegisterXactCallback(Some(on_event), ptr::null_mut()) };
}

/// The subtransaction `xid` has written a statement's author.
pub fn set_authored(xid: Xid) {
    if !transaction::is_current(AUTHORED_IN.get()) {
        AUTHORED_IN.set(xid);
    }
}

/// The mark is written last and by the top-level transaction, so no rollback to a savepoint takes it.
unsafe extern "C-unwind" fn on_event(event: XactEvent::Type, _: *mut c_void) {
    if !matches!(event, XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE) {
        return;
    }
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe {
        guard::entry(|| {
            if has_written_wal()
                && !transaction::is_current(AUTHORED_IN.take())
                && settings::is_keep_on()
            {
                cluster::write_author(&session::author(b""));
            }
            Ok(())
        });
    }
}

/// This is the server's own test of whether a commit must be flushed, so a mark never causes a flush.
fn has_written_wal() -> bool {
    // SAFETY: a backend has one thread.
    let last_record = unsafe { pg_sys::XactLastRecEnd };
    last_record != 0 && transaction::own_xid().is_some()
}
