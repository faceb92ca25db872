//! Waiting inside a callback without becoming a hazard to the client or the server.

use std::cell::Cell;
use std::ffi::c_long;
use std::time::{Duration, Instant};

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::context::Context;
use super::local::Local;
use super::{compat, wire};
use crate::error::{Error, Result};

unsafe extern "C-unwind" {
    fn pq_check_connection() -> bool;
}

/// How long a client that has ended the stream waits for the server to pass over the held rows.
const LONGEST_LEAVING: Duration = Duration::from_millis(250);

static LEAVING_SINCE: Local<Cell<Option<Instant>>> = Local(Cell::new(None));

#[derive(PartialEq, Eq)]
pub enum Client {
    Waiting,
    /// It has ended the stream.
    Done,
}

/// Attends to the client and the server, then waits for at most `pause`.
pub fn at_gate(context: Context, mut pause: Duration) -> Result<Client> {
    // SAFETY: no catalog scan is open. The snapshot's xmin would block CREATE INDEX CONCURRENTLY.
    unsafe { pg_sys::InvalidateCatalogSnapshot() };
    if context.is_replication_stream() {
        compat::disable_transaction_timeout();
        reload_configuration();
        attend_to_client(context);
        if wire::is_client_done() {
            wire::mute();
            LEAVING_SINCE.set(Some(Instant::now()));
            return Ok(Client::Done);
        } else if is_server_stopping() {
            return Err(Error::ServerStopping);
        }
        // SAFETY: a backend has one thread.
        if let Ok(timeout @ 1..) = u64::try_from(unsafe { pg_sys::wal_sender_timeout }) {
            pause = pause.min(Duration::from_millis(timeout) / 4);
        }
    } else {
        notice_lost_connection();
    }
    wait_on_latch(pause, compat::hold_wait_event());
    Ok(Client::Waiting)
}

/// Waits for at most `pause`. It can be cancelled.
pub fn sleep(pause: Duration) {
    wait_on_latch(pause, pg_sys::PG_WAIT_EXTENSION);
}

/// The server cannot leave a transaction midway. If passing over the rest takes long after the
/// client has ended the stream, this completes the command and exits, as a shutdown does.
pub fn while_leaving(context: Context) {
    let is_overdue = LEAVING_SINCE.get().is_some_and(|since| since.elapsed() > LONGEST_LEAVING);
    if context.is_replication_stream() && is_overdue {
        wire::complete_command();
        // SAFETY: a walsender exits like this from inside callbacks when its client hangs up.
        unsafe { pg_sys::proc_exit(0) };
    }
}

fn wait_on_latch(pause: Duration, event: u32) {
    let wakers = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    let milliseconds = pause.as_micros().div_ceil(1000) as c_long;
    // SAFETY: the latch is this process's own. Attending to the client sets it, so it is reset
    // first; a signal that came before that is seen by the check that follows.
    unsafe {
        pg_sys::ResetLatch(pg_sys::MyLatch);
        pg_sys::check_for_interrupts!();
        pg_sys::WaitLatch(pg_sys::MyLatch, wakers as i32, milliseconds, event);
        pg_sys::check_for_interrupts!();
    }
}

fn reload_configuration() {
    // SAFETY: a walsender does the same whenever it waits for its client inside a callback.
    unsafe {
        let pending = &raw mut pg_sys::ConfigReloadPending;
        if pending.read_volatile() != 0 {
            pending.write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
            pg_sys::SyncRepInitConfig();
        }
    }
}

fn attend_to_client(context: Context) {
    struct Restore(i32);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: a backend has one thread. Any other value comes from a reload, and stays.
            unsafe {
                if pg_sys::wal_sender_timeout == 0 {
                    pg_sys::wal_sender_timeout = self.0;
                }
            }
        }
    }
    wire::push_out();
    // The server reads the client's messages only after half the timeout, so that is zeroed for
    // one call. With bytes unsent, the call would then wait for the client without end.
    if !wire::has_unsent_bytes() {
        // SAFETY: a backend has one thread.
        let _restore = Restore(unsafe { (&raw mut pg_sys::wal_sender_timeout).replace(0) });
        context.report_progress();
    }
    // This one sends a keepalive when it is due, and drops a client that has fallen silent.
    context.report_progress();
}

/// A shutdown waits for walsenders, and the flag that tells them is private to walsender.c.
fn is_server_stopping() -> bool {
    let lock_file = std::fs::read("postmaster.pid").unwrap_or_default();
    let status = lock_file.split(|&byte| byte == b'\n').nth(7);
    status.is_some_and(|status| status.starts_with(b"stopping"))
}

/// A backend that runs a query does not otherwise learn that its client has gone.
fn notice_lost_connection() {
    // SAFETY: the check needs a client's socket; the flags are those that the server's own sets.
    unsafe {
        if !pg_sys::MyProcPort.is_null() && !pg_guard_ffi_boundary(|| pq_check_connection()) {
            (&raw mut pg_sys::ClientConnectionLost).write_volatile(1);
            (&raw mut pg_sys::InterruptPending).write_volatile(1);
        }
    }
}
