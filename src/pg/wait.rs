//! Waiting on the process's latch.

use std::ffi::c_long;
use std::time::Duration;

use pgrx::pg_sys;

/// Waits for at most `pause`. It can be cancelled.
pub fn sleep(pause: Duration) {
    on_latch(pause, pg_sys::PG_WAIT_EXTENSION, 0);
}

/// As [`sleep`], but also wakes for these events on the client's socket.
pub(super) fn on_latch(pause: Duration, wait_event: u32, socket_events: u32) {
    let wakers =
        pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH | socket_events;
    let milliseconds = pause.as_micros().div_ceil(1000) as c_long;
    // SAFETY: the latch is this process's own, and a `Port` starts with its socket. Attending to the
    // client sets the latch, so it is reset first; the check that follows sees an earlier signal.
    unsafe {
        let socket = pg_sys::MyProcPort.cast::<pg_sys::pgsocket>().as_ref().map_or(-1, |&it| it);
        pg_sys::ResetLatch(pg_sys::MyLatch);
        pg_sys::check_for_interrupts!();
        pg_sys::WaitLatchOrSocket(pg_sys::MyLatch, wakers as i32, socket, milliseconds, wait_event);
        pg_sys::check_for_interrupts!();
    }
}
