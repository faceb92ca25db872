//! The backend's connection to its client.

use std::ffi::{c_char, c_int};

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

/// `PQcommMethods` of libpq.h, which the bindings lack. `pq_flush` and its kin are macros for these.
#[repr(C)]
pub(in crate::pg) struct Methods {
    pub reset: unsafe extern "C-unwind" fn(),
    pub flush: unsafe extern "C-unwind" fn() -> c_int,
    pub flush_if_writable: unsafe extern "C-unwind" fn() -> c_int,
    pub is_send_pending: unsafe extern "C-unwind" fn() -> bool,
    pub put: unsafe extern "C-unwind" fn(c_char, *const c_char, usize) -> c_int,
    pub put_without_blocking: unsafe extern "C-unwind" fn(c_char, *const c_char, usize),
}

unsafe extern "C" {
    pub(in crate::pg) static mut PqCommMethods: &'static Methods;
}

/// In a walsender, sends as much of what is queued as the socket will take now. Call it before a
/// lock is waited for: a synchronous commit that holds the lock may be waiting for those bytes.
///
/// The server drops what it fails to send, and a later send could succeed and leave a gap. So a
/// failure ends the process, as it does in the walsender's own writer.
pub fn flush() {
    // SAFETY: a walsender has a client, and exits like this inside callbacks too.
    unsafe {
        if pg_sys::am_walsender
            && pg_guard_ffi_boundary(|| (PqCommMethods.flush_if_writable)()) != 0
        {
            pg_sys::whereToSendOutput = pg_sys::CommandDest::DestNone;
            pg_sys::proc_exit(0);
        }
    }
}
