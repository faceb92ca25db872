//! Waiting on the process's latch, and acting on the signals that set it.

use std::ffi::c_long;
use std::time::Duration;

use pgrx::pg_sys;

/// Waits for at most `pause`. It can be cancelled.
pub fn sleep(pause: Duration) {
    wait(pause, pg_sys::PG_WAIT_EXTENSION, None);
}

/// As [`sleep`], under a wait event, and perhaps also until one of some events on a socket.
pub(in crate::pg) fn wait(
    pause: Duration,
    wait_event: u32,
    socket: Option<(pg_sys::pgsocket, u32)>,
) {
    let (socket, socket_events) = socket.unwrap_or((-1, 0));
    let wakers =
        pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH | socket_events;
    let milliseconds = pause.as_micros().div_ceil(1000) as c_long;
    // SAFETY: the latch is this process's own. Reading a client's replies sets it, so it is reset
    // first; the check that follows sees a signal that came earlier.
    unsafe {
        pg_sys::ResetLatch(pg_sys::MyLatch);
        check_for_interrupts();
        pg_sys::WaitLatchOrSocket(pg_sys::MyLatch, wakers as i32, socket, milliseconds, wait_event);
    }
    check_for_interrupts();
}

/// Raises the error of a cancel or a termination, if one is pending.
pub fn check_for_interrupts() {
    pg_sys::check_for_interrupts!();
}
