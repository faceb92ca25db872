//! Attends to the client while a callback sends it nothing.
//!
//! The walsender does that only between WAL records and when it writes. During a hold, and in a
//! transaction whose rows are counted, skipped or filtered, it is done here, and never blocks.

use std::time::{Duration, Instant};

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::context::Context;
use super::{compat, time, wait, wire};
use crate::error::{Error, Result};
use crate::model::Lsn;

unsafe extern "C-unwind" {
    fn pq_check_connection() -> bool;
}

/// How often the client is attended to during a transaction.
const INTERVAL: Duration = Duration::from_millis(20);
/// A subscriber checks its timeout after a second without a message.
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(500);
/// A shutdown waits this long for a transaction that sends nothing or a client that takes nothing.
/// So a stream that is moving still delivers its backlog first, as it does with any plugin.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How long a client that has ended the stream waits for the server to pass over the unsent rows.
const LONGEST_LEAVING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Waiting,
    /// The client has ended the stream, and nothing further will reach it.
    Gone,
}

pub struct Client {
    context: Context,
    due_at: Duration,
    /// The count of records sent and the WAL record being decoded, when either last changed.
    progress: (u64, Lsn),
    progress_at: Instant,
    last_message_at: Instant,
    reported: Lsn,
    left_at: Option<Instant>,
}

impl Client {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            due_at: Duration::ZERO,
            progress: Default::default(),
            progress_at: Instant::now(),
            last_message_at: Instant::now(),
            reported: Lsn::default(),
            left_at: None,
        }
    }

    /// For each change, sent or not. It goes by the clock, as one change can take long.
    #[inline]
    pub fn is_due(&self) -> bool {
        time::coarse_uptime() >= self.due_at
    }

    #[cold]
    pub fn attend(&mut self) -> Result<Presence> {
        self.due_at = time::coarse_uptime() + INTERVAL;
        if !self.context.is_replication_stream() {
            return Ok(Presence::Waiting);
        }
        if let Some(left_at) = self.left_at {
            exit_if_overdue(left_at);
            return Ok(Presence::Gone);
        } else if self.note_progress() {
            wire::push_out_if_overdue();
            return Ok(Presence::Waiting);
        }
        self.exchange_messages(false, SHUTDOWN_GRACE)
    }

    /// One turn of a hold, which ends within `pause`.
    pub fn hold(&mut self, pause: Duration) -> Result<Presence> {
        self.wait(pause, Duration::ZERO)
    }

    /// As [`Self::hold`], for a wait that should soon be over.
    pub fn retry(&mut self, pause: Duration) -> Result<Presence> {
        self.wait(pause, SHUTDOWN_GRACE)
    }

    fn wait(&mut self, pause: Duration, shutdown_grace: Duration) -> Result<Presence> {
        // SAFETY: no catalog scan is open. The snapshot's xmin would block CREATE INDEX CONCURRENTLY.
        unsafe { pg_sys::InvalidateCatalogSnapshot() };
        if !self.context.is_replication_stream() {
            notice_lost_connection();
            wait::on_latch(pause, compat::hold_wait_event(), 0);
            return Ok(Presence::Waiting);
        }
        self.note_progress();
        let presence = self.exchange_messages(true, shutdown_grace)?;
        if presence == Presence::Waiting {
            let writeable = if wire::has_unsent_bytes() { pg_sys::WL_SOCKET_WRITEABLE } else { 0 };
            wait_on_socket(pause, compat::hold_wait_event(), writeable);
        }
        Ok(presence)
    }

    /// Returns whether a record has been sent since the last call.
    fn note_progress(&mut self) -> bool {
        let progress = (wire::records_sent(), self.context.record_lsn());
        let earlier = std::mem::replace(&mut self.progress, progress);
        if progress != earlier {
            self.progress_at = Instant::now();
        }
        let has_sent = progress.0 != earlier.0;
        if has_sent {
            self.last_message_at = self.progress_at;
        }
        has_sent
    }

    fn exchange_messages(&mut self, is_idle: bool, shutdown_grace: Duration) -> Result<Presence> {
        compat::disable_transaction_timeout();
        reload_configuration();
        wire::read_replies(self.context);
        if wire::is_client_done() {
            wire::mute();
            wire::push_out();
            self.left_at.get_or_insert_with(Instant::now);
            return Ok(Presence::Gone);
        }
        // The server asks for a reply when that is due, and drops a client that has fallen silent.
        self.context.report_progress();
        wire::push_out();

        let position = self.context.decoded_through();
        let is_due = (is_idle && position != self.reported)
            || self.last_message_at.elapsed() >= KEEPALIVE_INTERVAL;
        if is_due && !wire::has_unsent_bytes() {
            wire::send_keepalive(position, false);
            wire::push_out();
            (self.reported, self.last_message_at) = (position, Instant::now());
        }
        if self.progress_at.elapsed() >= shutdown_grace && is_server_stopping() {
            return Err(Error::ServerStopping);
        }
        Ok(Presence::Waiting)
    }
}

/// Waits until the socket has taken all that is queued.
pub(super) fn wait_until_sent(context: Context) -> Result<()> {
    let start = Instant::now();
    while wire::has_unsent_bytes() {
        reload_configuration();
        wire::read_replies(context);
        context.report_progress();
        if start.elapsed() >= SHUTDOWN_GRACE && is_server_stopping() {
            return Err(Error::ServerStopping);
        }
        let write_data = pg_sys::WaitEventClient::WAIT_EVENT_WAL_SENDER_WRITE_DATA;
        wait_on_socket(KEEPALIVE_INTERVAL, write_data, pg_sys::WL_SOCKET_WRITEABLE);
        wire::push_out();
    }
    Ok(())
}

/// Wakes for a reply or a closed socket too, and in time to check `wal_sender_timeout`.
fn wait_on_socket(mut pause: Duration, wait_event: u32, mut socket_events: u32) {
    if !wire::sender_timeout().is_zero() {
        pause = pause.min(wire::sender_timeout() / 4);
    }
    // The server reads nothing more after the client's CopyDone.
    if !wire::is_client_done() {
        socket_events |= pg_sys::WL_SOCKET_READABLE;
    }
    wait::on_latch(pause, wait_event, socket_events);
}

/// The server cannot leave a transaction midway. If passing over the rest takes long after the
/// client has ended the stream, this completes the command and exits, as a shutdown does.
fn exit_if_overdue(left_at: Instant) {
    wire::push_out();
    let patience = if wire::has_unsent_bytes() { SHUTDOWN_GRACE } else { LONGEST_LEAVING };
    if left_at.elapsed() > patience {
        wire::complete_command();
        // SAFETY: a walsender exits like this from inside callbacks when its client hangs up.
        unsafe { pg_sys::proc_exit(0) };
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
