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

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;

use super::context::Context;
use super::local::Local;
use super::{ahead, time};
use crate::model::{Lsn, Timestamp};

const LARGEST_BATCH: usize = 64 << 10;
const OLDEST_BATCH_MICROS: u64 = 1000;
/// The clock is read after this many WAL records.
const RECORDS_PER_CLOCK: u32 = 16;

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
    is_client_done: Cell::new(false),
    is_muted: Cell::new(false),
});

/// Keeps the hooks installed while its stream runs.
pub(super) struct Wire {
    context: Context,
    /// The end of the last WAL record that a send went ahead of.
    woke_client_at: Lsn,
}

impl Wire {
    pub(super) fn attach(context: Context) -> Self {
        detach();
        // SAFETY: a backend has one thread, and the hooks pass every call on.
        STATE.server.set(unsafe { (&raw mut PqCommMethods).replace(&HOOKS) });
        STATE.owner.set(Some(context));
        Self { context, woke_client_at: Lsn::default() }
    }

    /// The batch's send time, if a record of this length fits in it. If not, the batch has ended,
    /// and the record must go through the server's writer, which waits for the client.
    #[inline]
    pub(super) fn room_for(&mut self, length: usize) -> Option<Timestamp> {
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
    pub(super) fn queue(&mut self, message: &[u8]) {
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
    if STATE.owner.take().is_some() {
        // SAFETY: a backend has one thread, and these are the methods that `attach` replaced.
        unsafe { PqCommMethods = STATE.server.get() };
    }
    end_batch();
    STATE.decoded_ahead.set(Lsn(0));
    STATE.is_client_done.set(false);
    STATE.is_muted.set(false);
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

/// Only while no batch is open.
pub(super) fn has_unsent_bytes() -> bool {
    // SAFETY: the method compares two counters.
    unsafe { (PqCommMethods.is_send_pending)() }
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

/// Drops all further keepalives, whose position would be past a transaction that was not sent.
pub(super) fn mute() {
    STATE.is_muted.set(true);
}

/// Tells the client that its START_REPLICATION has ended.
pub(super) fn complete_command() {
    let tag = c"COPY 0".to_bytes_with_nul();
    // SAFETY: the server copies the message.
    unsafe {
        pg_guard_ffi_boundary(|| put(COMMAND_COMPLETE, tag.as_ptr().cast(), tag.len()));
        pg_guard_ffi_boundary(|| flush());
    }
}

// The server calls what follows. An error may jump over these frames, so they own nothing.

/// Called after an error has ended the command, which can be long before the stream is dropped.
unsafe extern "C-unwind" fn reset() {
    detach();
    // SAFETY: the call that the server meant to make.
    unsafe { (STATE.server.get().reset)() }
}

unsafe extern "C-unwind" fn flush() -> c_int {
    end_batch();
    // SAFETY: the call that the server meant to make.
    unsafe { (STATE.server.get().flush)() }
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

/// The walsender reads no WAL while this is true.
unsafe extern "C-unwind" fn is_send_pending() -> bool {
    // SAFETY: the call that the server meant to make.
    STATE.batch.get().is_none() && unsafe { (STATE.server.get().is_send_pending)() }
}

unsafe extern "C-unwind" fn put(kind: c_char, bytes: *const c_char, length: usize) -> c_int {
    end_batch();
    // SAFETY: the call that the server meant to make.
    unsafe { (STATE.server.get().put)(kind, bytes, length) }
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
