//! Coalesces a replication connection's messages into few `send()` calls.
//!
//! The server flushes after every record and every WAL record. Here records go into the server's
//! own send queue, one protocol message each, and the flush is put off while a batch is open. A
//! keepalive joins the same queue, so it can never overtake data. A batch ends when it is full or
//! a millisecond old, when anything else is sent, and when the walsender has no more WAL to read.
//! Its age is checked only between steps: the server's wait for a locked catalog has no hook.
//!
//! A sleeping client takes about as long to wake as a small transaction takes to write. So a stream
//! that has caught up makes one send ahead of each: what is queued when the transaction begins, or
//! else its first record. A client that is woken any sooner finds nothing, and sleeps again.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::time::Duration;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::context::Context;
use super::local::Local;
use super::{ahead, client, time};
use crate::error::Result;
use crate::model::{Lsn, Timestamp, Xid};

const LARGEST_BATCH: usize = 64 << 10;
const OLDEST_BATCH_MICROS: u64 = 1000;
/// The clock is read after this many WAL records.
const RECORDS_PER_CLOCK: u32 = 16;

/// What the kernel charges for a short message on a Unix socket, beyond its length.
const MESSAGE_OVERHEAD: usize = 512;
/// A reply is asked for after this much of such charges: more than once for each socket's fill of
/// single messages.
const BYTES_PER_REQUEST: usize = 128 << 10;
/// Enough requests to cover a socket that is full of batches.
const REQUESTS_AFTER_PAUSE: u32 = 64;
/// Notices for a client that is not reading are dropped beyond this many bytes. The log has them.
const MOST_UNSENT_NOTICES: usize = 1 << 20;

const ERROR_RESPONSE: c_char = b'E' as c_char;
const NOTICE_RESPONSE: c_char = b'N' as c_char;
const COPY_DATA: c_char = b'd' as c_char;
const COPY_DONE: c_char = b'c' as c_char;
const COMMAND_COMPLETE: c_char = b'C' as c_char;
/// `k`, a position, a time, and whether a reply is asked for.
type Keepalive = [u8; 18];

/// The server's `PQcommMethods`.
#[repr(C)]
struct Methods {
    reset: unsafe extern "C-unwind" fn(),
    flush: unsafe extern "C-unwind" fn() -> c_int,
    flush_if_writable: unsafe extern "C-unwind" fn() -> c_int,
    is_send_pending: unsafe extern "C-unwind" fn() -> bool,
    put: unsafe extern "C-unwind" fn(c_char, *const c_char, usize) -> c_int,
    put_without_blocking: unsafe extern "C-unwind" fn(c_char, *const c_char, usize),
}

unsafe extern "C" {
    static mut PqCommMethods: &'static Methods;
}

static HOOKS: Methods =
    Methods { reset, flush, flush_if_writable, is_send_pending, put, put_without_blocking };

struct State {
    /// The stream that the hooks are installed for.
    owner: Cell<Option<Context>>,
    server: Cell<&'static Methods>,
    batch: Cell<Option<Batch>>,
    /// Bytes of records since the server's queue was last seen empty.
    queued: Cell<usize>,
    /// The end of the last record that was decoded behind the walsender's back.
    decoded_ahead: Cell<Lsn>,
    is_installed: Cell<bool>,
    /// How many records have been sent.
    records: Cell<u64>,
    /// Whether an error or notice has been queued, which the server will flush next.
    is_reporting: Cell<bool>,
    unsent_notices: Cell<usize>,
    is_client_done: Cell<bool>,
    is_muted: Cell<bool>,
}

#[derive(Clone, Copy)]
struct Batch {
    opened_at: Timestamp,
    /// What its records say, so that each need not read the clock.
    send_time: Timestamp,
    /// Where the reader stood when a flush was last put off.
    position: Lsn,
    flushes_put_off: u32,
}

impl Batch {
    fn is_overdue(self) -> bool {
        time::now().0.abs_diff(self.opened_at.0) >= OLDEST_BATCH_MICROS
    }
}

static STATE: Local<State> = Local(State {
    owner: Cell::new(None),
    server: Cell::new(&HOOKS),
    batch: Cell::new(None),
    queued: Cell::new(0),
    decoded_ahead: Cell::new(Lsn(0)),
    is_installed: Cell::new(false),
    records: Cell::new(0),
    is_reporting: Cell::new(false),
    unsent_notices: Cell::new(0),
    is_client_done: Cell::new(false),
    is_muted: Cell::new(false),
});

/// Keeps the hooks installed while its stream runs.
pub(super) struct Wire {
    context: Context,
    /// The end of the last WAL record that a send went ahead of.
    woke_client_at: Lsn,
    requests: Requests,
}

/// When to ask the client for a reply.
///
/// A Unix socket holds many times more records in batches than singly, so the keepalive that the
/// server sends after half of `wal_sender_timeout` can reach a slow client too late. Requests among
/// the records let it reply as it reads. They make `pg_recvlogical` sync its file, so a client that
/// cannot be a subscriber is asked only at the start, and after it was slow or idle.
struct Requests {
    are_constant: bool,
    bytes: usize,
    left: u32,
    considered_at: Timestamp,
}

impl Requests {
    #[cold]
    fn is_due(&mut self) -> bool {
        let (timeout, now) = (sender_timeout().as_micros() as u64, time::now());
        if std::mem::replace(&mut self.considered_at, now).0.abs_diff(now.0) > timeout / 16 {
            self.left = REQUESTS_AFTER_PAUSE;
        }
        (self.bytes, self.left) = (0, self.left.saturating_sub(1));
        timeout > 0 && (self.are_constant || self.left > 0)
    }
}

impl Wire {
    pub(super) fn attach(context: Context, is_for_subscriber: bool) -> Self {
        detach();
        // SAFETY: a backend has one thread, and the hooks pass every call on.
        STATE.server.set(unsafe { (&raw mut PqCommMethods).replace(&HOOKS) });
        STATE.is_installed.set(true);
        STATE.owner.set(Some(context));
        let requests = Requests {
            are_constant: is_for_subscriber,
            bytes: 0,
            left: 0,
            considered_at: Timestamp(0),
        };
        Self { context, woke_client_at: Lsn::default(), requests }
    }

    /// Sends an XLogData message, whose send time is filled in here.
    #[inline]
    pub(super) fn send(&mut self, lsn: Lsn, xid: Xid, message: &mut [u8]) -> Result<()> {
        if STATE.is_muted.get() {
            return Ok(());
        }
        STATE.records.set(STATE.records.get() + 1);
        if let Some(now) = self.room_for(message.len()) {
            message[17..25].copy_from_slice(&now.0.to_be_bytes());
            self.queue(message);
        } else {
            self.context.write(lsn, xid, message);
            client::wait_until_sent(self.context)?;
        }
        self.requests.bytes += message.len() + MESSAGE_OVERHEAD;
        if self.requests.bytes >= BYTES_PER_REQUEST && self.requests.is_due() {
            read_replies(self.context);
            send_keepalive(self.context.decoded_through(), true);
        }
        Ok(())
    }

    /// The batch's send time, if a record of this length fits in it. If not, the batch has ended,
    /// and the record must go through the server's writer, and wait for the client.
    #[inline]
    fn room_for(&mut self, length: usize) -> Option<Timestamp> {
        let batch = STATE.batch.get().unwrap_or_else(open_batch);
        STATE.queued.set(STATE.queued.get() + length);
        if STATE.queued.get() > LARGEST_BATCH {
            end_batch();
            return None;
        }
        Some(batch.send_time)
    }

    #[inline]
    pub(super) fn date_after(&mut self, moment: impl FnOnce() -> Timestamp) {
        if let Some(batch) = STATE.batch.get().filter(|batch| batch.send_time < moment()) {
            STATE.batch.set(Some(Batch { send_time: time::now(), ..batch }));
        }
    }

    #[inline]
    fn queue(&mut self, message: &[u8]) {
        let (put, batch) = (STATE.server.get().put_without_blocking, STATE.batch.get());
        // SAFETY: the server copies the message; growing its queue can raise an error.
        unsafe { pg_guard_ffi_boundary(|| put(COPY_DATA, message.as_ptr().cast(), message.len())) };
        // The server's method goes on through the hook for `put`, which has ended the batch.
        STATE.batch.set(batch);
        self.wake_client();
    }

    /// Makes the send that goes ahead of the current WAL record, if there is something to send.
    #[inline]
    pub(super) fn wake_client(&mut self) {
        if ahead::is_caught_up(self.context) && STATE.batch.get().is_some() {
            let record = self.context.record_end_lsn();
            if std::mem::replace(&mut self.woke_client_at, record) != record {
                push_out();
            }
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        if STATE.owner.get() == Some(self.context) {
            detach();
        }
    }
}

fn detach() {
    if STATE.is_installed.replace(false) {
        // SAFETY: a backend has one thread, and these are the methods that `attach` replaced.
        unsafe { PqCommMethods = STATE.server.get() };
    }
    forget_stream();
}

fn forget_stream() {
    end_batch();
    STATE.owner.set(None);
    STATE.decoded_ahead.set(Lsn(0));
    for flag in [&STATE.is_reporting, &STATE.is_client_done, &STATE.is_muted] {
        flag.set(false);
    }
}

fn open_batch() -> Batch {
    if !has_unsent_bytes() {
        STATE.queued.set(0);
    }
    let now = time::now();
    let batch =
        Batch { opened_at: now, send_time: now, position: Lsn::default(), flushes_put_off: 0 };
    STATE.batch.set(Some(batch));
    batch
}

fn end_batch() {
    STATE.batch.set(None);
}

pub(super) fn has_unsent_bytes() -> bool {
    // SAFETY: the method compares two counters.
    unsafe { (STATE.server.get().is_send_pending)() }
}

/// How many records this process has sent.
pub(super) fn records_sent() -> u64 {
    STATE.records.get()
}

/// Zero if it is off.
pub(super) fn sender_timeout() -> Duration {
    // SAFETY: a backend has one thread.
    Duration::from_millis(unsafe { pg_sys::wal_sender_timeout }.try_into().unwrap_or(0))
}

/// Lets the server act on what the client has sent. It exits if the client has hung up.
pub(super) fn read_replies(context: Context) {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: a backend has one thread.
            unsafe { pg_sys::wal_sender_timeout = self.0 };
        }
    }
    // The server reads replies only once half the timeout has passed, so that is zeroed for the call.
    // SAFETY: a backend has one thread.
    let _restore = Restore(unsafe { (&raw mut pg_sys::wal_sender_timeout).replace(0) });
    context.report_progress();
}

/// Queues a keepalive, unless the client has ended the stream.
pub(super) fn send_keepalive(position: Lsn, wants_reply: bool) {
    let mut message: Keepalive = [b'k'; _];
    message[1..9].copy_from_slice(&position.0.to_be_bytes());
    message[9..17].copy_from_slice(&time::now().0.to_be_bytes());
    message[17] = wants_reply.into();
    if !is_client_done() {
        let (put, batch) = (STATE.server.get().put_without_blocking, STATE.batch.get());
        // SAFETY: the server copies the message.
        unsafe { pg_guard_ffi_boundary(|| put(COPY_DATA, message.as_ptr().cast(), message.len())) };
        STATE.batch.set(batch);
    }
}

/// Sends what the socket will take now. The server drops what it fails to send, and a later send
/// could succeed and leave a gap. So a failure ends the process, as it does in the server's writer.
pub(super) fn push_out() {
    end_batch();
    // SAFETY: the method has no preconditions, and a walsender exits like this inside callbacks.
    unsafe {
        if pg_guard_ffi_boundary(|| (PqCommMethods.flush_if_writable)()) != 0 {
            pg_sys::whereToSendOutput = pg_sys::CommandDest::DestNone;
            pg_sys::proc_exit(0);
        }
    }
}

/// For a caller that is about to take its time, which a finished transaction must not wait for.
pub(super) fn push_out_batch() {
    if STATE.batch.get().is_some() {
        push_out();
    }
}

pub(super) fn push_out_if_overdue() {
    if STATE.batch.get().is_some_and(Batch::is_overdue) {
        push_out();
    }
}

/// Whether the client has ended the stream with CopyDone.
pub(super) fn is_client_done() -> bool {
    STATE.is_client_done.get()
}

/// Drops all further records and keepalives, which would be past something that was not sent.
pub(super) fn mute() {
    STATE.is_muted.set(true);
}

/// Tells the client that its START_REPLICATION has ended.
pub(super) fn complete_command() {
    let tag = c"COPY 0".to_bytes_with_nul();
    // SAFETY: the server copies the message.
    unsafe {
        pg_guard_ffi_boundary(|| {
            put_without_blocking(COMMAND_COMPLETE, tag.as_ptr().cast(), tag.len());
        });
    }
    push_out();
}

// The server calls what follows. An error may jump over these frames, so they own nothing.

/// Called after an error has ended the command, which can be long before the stream is dropped.
/// The hooks stay until that error has been reported.
unsafe extern "C-unwind" fn reset() {
    forget_stream();
    // SAFETY: the call that the server meant to make.
    unsafe { (STATE.server.get().reset)() }
}

/// The server would wait without a timeout until the client has taken an error or a notice.
unsafe extern "C-unwind" fn flush() -> c_int {
    end_batch();
    let server = STATE.server.get();
    let flush = if STATE.is_reporting.take() { server.flush_if_writable } else { server.flush };
    // SAFETY: the call that the server meant to make, or its twin.
    let outcome = unsafe { flush() };
    if STATE.owner.get().is_none() {
        detach();
    } else if outcome != 0 {
        mute();
    }
    outcome
}

/// The walsender calls this once after each WAL record, and again before it waits for more.
unsafe extern "C-unwind" fn flush_if_writable() -> c_int {
    if let Some(context) = STATE.owner.get().filter(|&it| ahead::is_between_records(it)) {
        // SAFETY: the walsender is between records, and would itself go on under these conditions.
        while !is_client_done() && unsafe { !is_send_pending() && ahead::decode_next(context) } {
            STATE.decoded_ahead.set(context.record_end_lsn());
        }
    }
    if let (Some(batch), Some(context)) = (STATE.batch.take(), STATE.owner.get()) {
        let (position, flushes_put_off) = (context.record_end_lsn(), batch.flushes_put_off + 1);
        let is_overdue = flushes_put_off.is_multiple_of(RECORDS_PER_CLOCK) && batch.is_overdue();
        if position != batch.position && !is_overdue && !ahead::is_caught_up(context) {
            STATE.batch.set(Some(Batch { position, flushes_put_off, ..batch }));
            return 0;
        }
    }
    // SAFETY: the call that the server meant to make.
    unsafe { (STATE.server.get().flush_if_writable)() }
}

/// While this is true the walsender waits for its client, and that wait does not end at a shutdown.
/// So inside a callback it is false, and walgate does the waiting.
unsafe extern "C-unwind" fn is_send_pending() -> bool {
    // SAFETY: a backend has one thread, and each callback has an error context.
    let is_in_callback = unsafe { !pg_sys::error_context_stack.is_null() };
    STATE.batch.get().is_none() && !is_in_callback && has_unsent_bytes()
}

unsafe extern "C-unwind" fn put(kind: c_char, bytes: *const c_char, length: usize) -> c_int {
    end_batch();
    let server = STATE.server.get();
    // The server's `put_without_blocking` makes room in the queue, and then comes back here.
    if !matches!(kind, ERROR_RESPONSE | NOTICE_RESPONSE) || STATE.is_reporting.replace(true) {
        // SAFETY: the call that the server meant to make.
        return unsafe { (server.put)(kind, bytes, length) };
    }
    let earlier = if has_unsent_bytes() { STATE.unsent_notices.get() } else { 0 };
    STATE.unsent_notices.set(earlier + length);
    if kind == ERROR_RESPONSE || earlier < MOST_UNSENT_NOTICES {
        // SAFETY: the twin of the call that the server meant to make.
        unsafe { (server.put_without_blocking)(kind, bytes, length) };
    }
    0
}

unsafe extern "C-unwind" fn put_without_blocking(
    kind: c_char,
    bytes: *const c_char,
    length: usize,
) {
    end_batch();
    if kind == COPY_DONE {
        // The server answers the client's CopyDone with its own, and shows it in no other way.
        STATE.is_client_done.set(true);
    }
    if !(kind == COPY_DATA && STATE.is_muted.get()) {
        // SAFETY: the call that the server meant to make, with its message or one as long.
        unsafe {
            let is_short_data = kind == COPY_DATA && length == size_of::<Keepalive>();
            let keepalive = is_short_data.then(|| up_to_date(bytes.cast::<Keepalive>().read()));
            let bytes = keepalive.as_ref().map_or(bytes, |message| message.as_ptr().cast());
            let batch = keepalive.and_then(batch_for);
            (STATE.server.get().put_without_blocking)(kind, bytes, length);
            STATE.batch.set(batch);
        }
    }
}

/// A walsender that wakes to new WAL first repeats its last keepalive, unless the client has
/// acknowledged that one. So a keepalive during a read opens a batch, if it asks for no reply and
/// nothing is queued. The batch ends at the next flush unless a record has been read by then.
fn batch_for(message: Keepalive) -> Option<Batch> {
    let context = STATE.owner.get().filter(|&it| ahead::is_reading(it))?;
    let is_unhurried = matches!(message, [b'k', .., 0]) && !has_unsent_bytes();
    is_unhurried.then(|| Batch { position: context.record_end_lsn(), ..open_batch() })
}

/// Gives a keepalive the position that it would have if the walsender had decoded every record.
fn up_to_date(mut message: Keepalive) -> Keepalive {
    let decoded = STATE.decoded_ahead.get().0.to_be_bytes();
    if message[0] == b'k' && message[1..9] < decoded[..] {
        message[1..9].copy_from_slice(&decoded);
    }
    message
}
