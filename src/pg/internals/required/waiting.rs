//! What a process must see to when it waits inside a callback, where the server does not expect it to.

use std::time::Duration;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use crate::pg::backend::latch;

unsafe extern "C-unwind" {
    fn pq_check_connection() -> bool;
}

/// What `pg_stat_activity` shows.
#[derive(Clone, Copy)]
pub enum WaitEvent {
    Hold,
    WriteData,
}

/// Waits for at most `pause`, or until the client's socket is readable or writeable as asked.
pub fn wait(pause: Duration, event: WaitEvent, until_readable: bool, until_writeable: bool) {
    let event = match event {
        WaitEvent::WriteData => pg_sys::WaitEventClient::WAIT_EVENT_WAL_SENDER_WRITE_DATA,
        WaitEvent::Hold => hold_event(),
    };
    let socket_events = (u32::from(until_readable) * pg_sys::WL_SOCKET_READABLE)
        | (u32::from(until_writeable) * pg_sys::WL_SOCKET_WRITEABLE);
    // SAFETY: a `Port` starts with its socket.
    let socket = unsafe { pg_sys::MyProcPort.cast::<pg_sys::pgsocket>().as_ref() };
    latch::wait(pause, event, socket.map(|&socket| (socket, socket_events)));
}

fn hold_event() -> u32 {
    cfg_select! {
        any(feature = "pg14", feature = "pg15", feature = "pg16") => pg_sys::PG_WAIT_EXTENSION,
        // SAFETY: the server copies the name, and gives the same number for it each time.
        _ => unsafe { pg_sys::WaitEventExtensionNew(c"WalgateHold".as_ptr()) },
    }
}

/// Lets go of the catalog snapshot, whose xmin would block CREATE INDEX CONCURRENTLY.
pub fn release_catalog_snapshot() {
    // SAFETY: a scan that is open has registered the snapshot, and so keeps it.
    unsafe { pg_sys::InvalidateCatalogSnapshot() };
}

/// As `SET LOCAL transaction_timeout = 0`, for the transaction that the server decodes in.
pub fn disable_transaction_timeout() {
    #[cfg(not(any(feature = "pg14", feature = "pg15", feature = "pg16")))]
    // SAFETY: a transaction is open, and the server copies both strings.
    unsafe {
        if pg_sys::TransactionTimeout > 0 && pg_sys::IsTransactionState() {
            pg_sys::set_config_option(
                c"transaction_timeout".as_ptr(),
                c"0".as_ptr(),
                pg_sys::GucContext::PGC_USERSET,
                pg_sys::GucSource::PGC_S_SESSION,
                pg_sys::GucAction::GUC_ACTION_LOCAL,
                true,
                0,
                false,
            );
        }
    }
}

/// For a walsender, which does the same whenever it waits for its client inside a callback.
pub fn reload_configuration() {
    // SAFETY: the flag is set by a signal handler, and cleared only here and in the server's loops.
    unsafe {
        let pending = &raw mut pg_sys::ConfigReloadPending;
        if pg_sys::am_walsender && pending.read_volatile() != 0 {
            pending.write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
            pg_sys::SyncRepInitConfig();
        }
    }
}

/// A shutdown waits for walsenders, and the flag that tells them is private to walsender.c. So this
/// reads the status line of `postmaster.pid`, as `pg_ctl` does.
pub fn is_server_stopping() -> bool {
    const STATUS_LINE: usize = 8;
    let lock_file = std::fs::read("postmaster.pid").unwrap_or_default();
    let status = lock_file.split(|&byte| byte == b'\n').nth(STATUS_LINE - 1);
    status.is_some_and(|status| status.starts_with(b"stopping"))
}

/// A backend that runs a query does not otherwise learn that its client has gone.
pub fn notice_lost_connection() {
    // SAFETY: the check needs a client's socket; the flags are those that the server's own sets.
    unsafe {
        if !pg_sys::MyProcPort.is_null() && !pg_guard_ffi_boundary(|| pq_check_connection()) {
            (&raw mut pg_sys::ClientConnectionLost).write_volatile(1);
            (&raw mut pg_sys::InterruptPending).write_volatile(1);
        }
    }
}
