//! Sends records to a replication client, and attends to it while there are none to send.
//!
//! The server attends to the client only between WAL records. During a hold, in a transaction whose
//! rows are counted, skipped or filtered, and while the socket is full, that is done here.

use std::time::{Duration, Instant};

use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;

use super::reply_requests::ReplyRequests;
use super::sink::HEADROOM;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::socket;
use crate::pg::decode::context::Context;
use crate::pg::internals::connection::Connection;
use crate::pg::internals::required::record::decoded_through;
use crate::pg::internals::required::waiting::{self, WaitEvent};

/// A subscriber checks its timeout after a second without a message.
const KEEPALIVE_INTERVAL: Duration = Duration::from_millis(500);
/// A shutdown waits this long for a transaction that sends nothing or a client that takes nothing.
/// So a stream that is moving still delivers its backlog first, as it does with any plugin.
pub(super) const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);
/// How long a client that has ended the stream waits for the server to pass over the unsent rows.
const LONGEST_LEAVING: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    Waiting,
    /// The client has ended the stream, and nothing further will reach it.
    Gone,
}

pub struct Walsender {
    pub(super) connection: Connection,
    /// `Some` if records are sent in batches.
    requests: Option<ReplyRequests>,
    message_size: Option<usize>,
    /// Whether a record has been sent since the client was last attended to.
    has_sent: bool,
    /// The WAL record being decoded, and since when nothing has been sent of it.
    silent_since: (Lsn, Instant),
    last_message_at: Instant,
    reported: Lsn,
    left_at: Option<Instant>,
}

impl Walsender {
    pub fn new(
        connection: Connection,
        requests: Option<ReplyRequests>,
        message_size: Option<usize>,
    ) -> Self {
        let now = Instant::now();
        Self {
            connection,
            requests,
            message_size,
            has_sent: false,
            silent_since: (Lsn::default(), now),
            last_message_at: now,
            reported: Lsn::default(),
            left_at: None,
        }
    }

    #[inline]
    pub fn send(
        &mut self,
        context: Context,
        lsn: Lsn,
        record: &mut [u8],
        memory: &MemoryContext,
    ) -> Result<()> {
        self.has_sent = true;
        self.connection.note_record();
        if let Some(size) = self.message_size {
            if self.connection.pack(lsn, record, size) {
                return Ok(());
            }
            let (records, length, is_full) = self.connection.queue_packed();
            self.follow_message(context, (records, length), is_full)?;
            if self.connection.pack(lsn, record, size) {
                return Ok(());
            }
        }
        if self.requests.is_none() {
            context.write(lsn, 0, &record[HEADROOM..], memory);
            return self.wait_until_sent(context);
        }
        let is_full = self.connection.queue_record(lsn, record);
        self.follow_message(context, (1, record.len()), is_full)
    }

    /// For a message that has been queued, with so many records and bytes.
    #[inline]
    fn follow_message(
        &mut self,
        context: Context,
        content: (usize, usize),
        is_full: bool,
    ) -> Result<()> {
        let timeout = || self.connection.timeout();
        if self.requests.as_mut().is_some_and(|requests| requests.is_due_after(content, timeout)) {
            self.connection.read_replies(context);
            self.connection.queue_keepalive(decoded_through(context), true);
        }
        if is_full {
            check_for_interrupts();
            socket::flush();
            self.connection.check_timeout(context);
            self.wait_until_sent(context)?;
        }
        Ok(())
    }

    #[inline]
    pub fn renew_send_time(&self) {
        self.connection.renew_send_time();
    }

    /// For a transaction whose changes are arriving, whether or not they are sent.
    pub fn attend(&mut self, context: Context) -> Result<Presence> {
        if let Some(left_at) = self.left_at {
            self.exit_if_overdue(left_at);
            return Ok(Presence::Gone);
        } else if !self.note_progress(context) {
            return self.exchange_messages(context, false, SHUTDOWN_GRACE);
        }
        // Slow rows may never fill a batch or a message, and would pile up for a client that is not reading.
        socket::flush();
        self.wait_until_sent(context).map(|()| Presence::Waiting)
    }

    /// One turn of a wait at the gate, which ends within `pause`.
    pub fn wait(
        &mut self,
        context: Context,
        pause: Duration,
        shutdown_grace: Duration,
    ) -> Result<Presence> {
        self.note_progress(context);
        let presence = self.exchange_messages(context, true, shutdown_grace)?;
        if presence == Presence::Waiting {
            self.wait_on_socket(pause, WaitEvent::Hold);
        }
        Ok(presence)
    }

    /// Returns whether a record has been sent since the last call.
    fn note_progress(&mut self, context: Context) -> bool {
        if self.has_sent || self.silent_since.0 != context.record_lsn() {
            self.silent_since = (context.record_lsn(), Instant::now());
        }
        if self.has_sent {
            self.last_message_at = Instant::now();
        }
        std::mem::take(&mut self.has_sent)
    }

    /// `is_idle` asks for a new position to be reported at once.
    fn exchange_messages(
        &mut self,
        context: Context,
        is_idle: bool,
        shutdown_grace: Duration,
    ) -> Result<Presence> {
        self.read_replies(context);
        socket::flush();
        if self.connection.is_client_done() {
            self.left_at.get_or_insert_with(Instant::now);
            return Ok(Presence::Gone);
        }
        let position = decoded_through(context);
        let is_due = (is_idle && position != self.reported)
            || self.last_message_at.elapsed() >= KEEPALIVE_INTERVAL;
        if is_due && !self.connection.has_unsent_bytes() {
            self.connection.queue_keepalive(position, false);
            socket::flush();
            (self.reported, self.last_message_at) = (position, Instant::now());
        }
        stop_at_shutdown(self.silent_since.1, shutdown_grace).map(|()| Presence::Waiting)
    }

    fn read_replies(&self, context: Context) {
        waiting::disable_transaction_timeout();
        waiting::reload_configuration();
        self.connection.read_replies(context);
        self.connection.check_timeout(context);
    }

    /// Waits until the socket has taken all that is queued.
    #[inline]
    fn wait_until_sent(&self, context: Context) -> Result<()> {
        let mut start = None;
        while self.connection.has_unsent_bytes() {
            self.read_replies(context);
            stop_at_shutdown(*start.get_or_insert_with(Instant::now), SHUTDOWN_GRACE)?;
            if self.connection.has_unsent_bytes() {
                self.wait_on_socket(KEEPALIVE_INTERVAL, WaitEvent::WriteData);
            }
            socket::flush();
        }
        Ok(())
    }

    /// Wakes for a reply or a closed socket too, and in time to check `wal_sender_timeout`.
    fn wait_on_socket(&self, mut pause: Duration, event: WaitEvent) {
        let connection = &self.connection;
        if !connection.timeout().is_zero() {
            pause = pause.min(connection.timeout() / 4);
        }
        // The server reads nothing more after the client's CopyDone.
        waiting::wait(pause, event, !connection.is_client_done(), connection.has_unsent_bytes());
    }

    /// The server cannot leave a transaction midway. If passing over the rest takes long after the
    /// client has ended the stream, this completes the command and exits, as a shutdown does.
    fn exit_if_overdue(&self, left_at: Instant) {
        socket::flush();
        let is_blocked = self.connection.has_unsent_bytes();
        if left_at.elapsed() > if is_blocked { SHUTDOWN_GRACE } else { LONGEST_LEAVING } {
            self.connection.complete_and_exit();
        }
    }
}

fn stop_at_shutdown(waiting_since: Instant, grace: Duration) -> Result<()> {
    match waiting_since.elapsed() >= grace && waiting::is_server_stopping() {
        true => Err(Error::ServerStopping),
        false => Ok(()),
    }
}
