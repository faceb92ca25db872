//! A walsender's connection, as it can be served from inside a callback.
//!
//! The plugin interface has no way to read replies without blocking, to see that the client has
//! ended the stream, or to withhold a keepalive. So the methods in `PqCommMethods` are wrapped while
//! a stream runs. They take no argument for our state, which is why that is a static.
//!
//! Everything still goes through the server's own send queue, so a keepalive never overtakes a record.

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::time::Duration;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Timestamp};
use zerocopy::network_endian::{I64, U64};
use zerocopy::{Immutable, IntoBytes, Unaligned};

use super::heartbeat::Heartbeat;
use crate::pg::backend::local::Local;
use crate::pg::backend::socket::{self, Methods, PqCommMethods};
use crate::pg::backend::{guard, time};
use crate::pg::decode::context::{Context, RawContext};
use crate::pg::internals::fast::batch::Batch;
use crate::pg::internals::fast::read_ahead;
use crate::pg::internals::layout;

/// The length of an XLogData message before its record: `w`, two positions and the send time.
pub const XLOG_DATA_HEADER: usize = 25;
/// Notices for a client that is not reading are dropped beyond this many bytes. The log has them.
const MOST_UNSENT_NOTICES: usize = 1 << 20;

const ERROR_RESPONSE: c_char = b'E' as c_char;
const NOTICE_RESPONSE: c_char = b'N' as c_char;
const COPY_DATA: c_char = b'd' as c_char;
const COPY_DONE: c_char = b'c' as c_char;
const COMMAND_COMPLETE: c_char = b'C' as c_char;

const KEEPALIVE: u8 = b'k';

/// The protocol's "primary keepalive message". Any bytes of its length are a valid value, at any address.
#[derive(Clone, Copy, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
struct Keepalive {
    kind: u8,
    position: U64,
    send_time: I64,
    wants_reply: u8,
}

static HOOKS: Methods =
    Methods { reset, flush, flush_if_writable, is_send_pending, put, put_without_blocking };

struct State {
    /// The server's own methods, while the hooks are installed.
    server: Cell<Option<&'static Methods>>,
    /// The running stream's context. Null once that has ended.
    context: Cell<RawContext>,
    /// The walsender's entry in shared memory, if it may read ahead. Otherwise null.
    walsender: Cell<*mut pg_sys::WalSnd>,
    batch: Cell<Option<Batch>>,
    /// The end of the last WAL record that was read ahead.
    read_ahead_to: Cell<Lsn>,
    /// Whether an error or a notice has been queued, which the server will flush next.
    is_reporting: Cell<bool>,
    unsent_notices: Cell<usize>,
    is_client_done: Cell<bool>,
    is_muted: Cell<bool>,
    heartbeat: Cell<Option<Heartbeat>>,
    /// Whether a record has been sent since a heartbeat was last considered.
    has_sent: Cell<bool>,
}

static STATE: Local<State> = Local(State {
    server: Cell::new(None),
    context: Cell::new(ptr::null_mut()),
    walsender: Cell::new(ptr::null_mut()),
    batch: Cell::new(None),
    read_ahead_to: Cell::new(Lsn(0)),
    is_reporting: Cell::new(false),
    unsent_notices: Cell::new(0),
    is_client_done: Cell::new(false),
    is_muted: Cell::new(false),
    heartbeat: Cell::new(None),
    has_sent: Cell::new(false),
});

/// Shows that the hooks were installed. They stay until the decoding context is freed.
pub struct Connection(());

impl Connection {
    /// For the startup callback. `None` if the reader is not a replication connection.
    pub fn attach(context: Context, reads_ahead: bool) -> Result<Option<Self>> {
        if !context.is_replication_stream() {
            return Ok(None);
        }
        let walsender = if reads_ahead { layout::own_walsender()? } else { ptr::null_mut() };
        let memory = context.fields().context;
        let size = size_of::<pg_sys::MemoryContextCallback>();
        // SAFETY: the callback is in the memory that it is registered with. The hooks pass every
        // call on, and a backend has one thread.
        unsafe {
            let callback = pg_sys::MemoryContextAllocZero(memory, size)
                .cast::<pg_sys::MemoryContextCallback>();
            (*callback).func = Some(context_freed);
            (*callback).arg = context.raw.cast();
            pg_sys::MemoryContextRegisterResetCallback(memory, callback);
            uninstall();
            STATE.server.set(Some((&raw mut PqCommMethods).replace(&HOOKS)));
        }
        STATE.context.set(context.raw);
        STATE.walsender.set(walsender);
        Ok(Some(Self(())))
    }

    pub fn start_heartbeat(&self, interval: Duration, spell: fn(&mut Buffer, Lsn)) {
        STATE.heartbeat.set(Some(Heartbeat::new(interval, spell)));
    }

    #[inline]
    pub fn note_record(&self) {
        STATE.has_sent.set(true);
    }

    /// Queues `message`, which is room for the header and then a record, in a batch. Returns whether
    /// that has filled the batch, which the caller must then flush.
    #[inline]
    pub fn add_to_batch(&self, lsn: Lsn, message: &mut [u8]) -> bool {
        let batch = STATE.batch.get().unwrap_or_else(Batch::open);
        write_header(message, lsn, batch.send_time);
        queue(COPY_DATA, message);
        let batch = batch.with_record(message.len());
        STATE.batch.set(batch);
        batch.is_none()
    }

    /// Keeps the send time of the next records from being before their commit or their release.
    #[inline]
    pub fn renew_send_time(&self) {
        if let Some(mut batch) = STATE.batch.get() {
            batch.send_time = time::now();
            STATE.batch.set(Some(batch));
        }
    }

    pub fn is_batch_overdue(&self) -> bool {
        STATE.batch.get().is_some_and(Batch::is_overdue)
    }

    pub fn has_unsent_bytes(&self) -> bool {
        has_unsent_bytes()
    }

    /// `wal_sender_timeout`. Zero if it is off.
    pub fn timeout(&self) -> Duration {
        // SAFETY: a backend has one thread.
        Duration::from_millis(unsafe { pg_sys::wal_sender_timeout }.try_into().unwrap_or(0))
    }

    /// Lets the server act on what the client has sent. It exits if the client has hung up.
    pub fn read_replies(&self, context: Context) {
        struct Restore(c_int);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: a backend has one thread.
                unsafe { pg_sys::wal_sender_timeout = self.0 };
            }
        }
        // SAFETY: a backend has one thread. The server reads replies only once half the timeout has
        // passed, so that is zeroed for the call.
        let _restore = Restore(unsafe { (&raw mut pg_sys::wal_sender_timeout).replace(0) });
        self.check_timeout(context);
    }

    /// Lets the server ask for a reply if that is due, and drop a client that has fallen silent.
    pub fn check_timeout(&self, context: Context) {
        // SAFETY: the context is alive. `WalSndUpdateProgress` does this only while the flag is off.
        unsafe {
            let ends_transaction = (&raw mut (*context.raw).end_xact).replace(false);
            context.update_progress(false);
            (*context.raw).end_xact = ends_transaction;
        }
    }

    /// Queues a keepalive, unless the client has ended the stream. An open batch stays open.
    pub fn queue_keepalive(&self, position: Lsn, wants_reply: bool) {
        let message = Keepalive {
            kind: KEEPALIVE,
            position: position.0.into(),
            send_time: time::now().0.into(),
            wants_reply: wants_reply.into(),
        };
        if !self.is_client_done() {
            let batch = STATE.batch.get();
            queue(COPY_DATA, message.as_bytes());
            STATE.batch.set(batch);
        }
    }

    /// Whether the client has ended the stream with CopyDone.
    pub fn is_client_done(&self) -> bool {
        STATE.is_client_done.get()
    }

    /// Drops all further records and keepalives, which would be past something that was not sent.
    pub fn mute(&self) {
        STATE.is_muted.set(true);
    }

    /// Tells the client that its START_REPLICATION has ended, and ends the process.
    pub fn complete_and_exit(&self) {
        queue(COMMAND_COMPLETE, c"COPY 0".to_bytes_with_nul());
        socket::flush();
        // SAFETY: a walsender exits like this from inside callbacks when its client hangs up.
        unsafe { pg_sys::proc_exit(0) };
    }
}

#[inline]
fn write_header(message: &mut [u8], lsn: Lsn, send_time: Timestamp) {
    message[0] = b'w';
    message[1..9].copy_from_slice(&lsn.0.to_be_bytes());
    message[9..17].copy_from_slice(&lsn.0.to_be_bytes());
    message[17..XLOG_DATA_HEADER].copy_from_slice(&send_time.0.to_be_bytes());
}

/// Outside a callback no transaction is held or half sent, so the end of the last record is safe.
#[cold]
fn beat(mut heartbeat: Heartbeat, context: Context) {
    let decoded = Lsn(context.reader().EndRecPtr);
    if !context.starts_beyond(decoded) && heartbeat.is_due(decoded, STATE.has_sent.take()) {
        let mut message = Buffer::default();
        message.extend(&[0; XLOG_DATA_HEADER]);
        (heartbeat.spell)(&mut message, decoded);
        write_header(message.as_mut_slice(), decoded, time::now());
        queue(COPY_DATA, message.as_slice());
    }
    STATE.heartbeat.set(Some(heartbeat));
}

#[inline]
fn server() -> &'static Methods {
    // SAFETY: a backend has one thread. With the hooks gone, these are the server's own.
    STATE.server.get().unwrap_or(unsafe { PqCommMethods })
}

#[inline]
fn queue(kind: c_char, message: &[u8]) {
    if !(kind == COPY_DATA && STATE.is_muted.get()) {
        let put = server().put_without_blocking;
        // SAFETY: the server copies the message; growing its queue can raise an error.
        unsafe { pg_guard_ffi_boundary(|| put(kind, message.as_ptr().cast(), message.len())) };
    }
}

fn has_unsent_bytes() -> bool {
    // SAFETY: the method compares two counters.
    unsafe { (server().is_send_pending)() }
}

/// The server gives each callback an error context, and its own loop none.
#[inline]
fn is_in_callback() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { !pg_sys::error_context_stack.is_null() }
}

fn uninstall() {
    if let Some(server) = STATE.server.take() {
        // SAFETY: a backend has one thread, and these are the methods that `attach` replaced.
        unsafe { PqCommMethods = server };
    }
    forget_stream();
}

fn forget_stream() {
    STATE.context.set(ptr::null_mut());
    STATE.walsender.set(ptr::null_mut());
    STATE.batch.set(None);
    STATE.read_ahead_to.set(Lsn(0));
    STATE.heartbeat.set(None);
    for flag in [&STATE.is_reporting, &STATE.is_client_done, &STATE.is_muted] {
        flag.set(false);
    }
}

// The server calls what follows. An error may jump over these frames, so they own nothing.

unsafe extern "C-unwind" fn context_freed(context: *mut c_void) {
    if STATE.context.get() == context.cast() {
        uninstall();
    }
}

/// Called after an error has ended the command, which can be long before its context is freed.
/// The hooks stay until that error has been reported.
unsafe extern "C-unwind" fn reset() {
    forget_stream();
    // SAFETY: the call that the server meant to make.
    unsafe { (server().reset)() }
}

/// The server would wait without a timeout until the client has taken an error or a notice.
unsafe extern "C-unwind" fn flush() -> c_int {
    STATE.batch.set(None);
    let flush = if STATE.is_reporting.take() { server().flush_if_writable } else { server().flush };
    // SAFETY: the call that the server meant to make, or its twin.
    let outcome = unsafe { flush() };
    if STATE.context.get().is_null() {
        uninstall();
    } else if outcome != 0 {
        // The server has dropped the bytes that it could not send, and a later send would leave a gap.
        STATE.is_muted.set(true);
    }
    outcome
}

/// The walsender calls this once after each WAL record, and again before it waits for more.
unsafe extern "C-unwind" fn flush_if_writable() -> c_int {
    if let Some(heartbeat) = STATE.heartbeat.get()
        && !is_in_callback()
        && !STATE.is_client_done.get()
    {
        // SAFETY: the context is alive while there is a heartbeat, and this frame owns nothing.
        unsafe {
            guard::entry(|| {
                beat(heartbeat, Context::new(STATE.context.get()));
                Ok(())
            });
        }
    }
    let walsender = STATE.walsender.get();
    if !walsender.is_null() && !is_in_callback() {
        // SAFETY: the context is alive while `walsender` is set.
        let context = unsafe { Context::new(STATE.context.get()) };
        // SAFETY: the walsender is in its loop, and would itself go on under these conditions.
        unsafe {
            while read_ahead::has_record(context)
                && !STATE.is_client_done.get()
                && !is_send_pending()
                && let Some(end) = read_ahead::decode_next(context, walsender)
            {
                STATE.read_ahead_to.set(end);
            }
        }
        let batch = STATE.batch.get().filter(|_| !read_ahead::is_caught_up(context));
        let batch =
            batch.and_then(|batch| batch.after_flush_request(Lsn(context.reader().EndRecPtr)));
        if batch.is_some() {
            STATE.batch.set(batch);
            return 0;
        }
    }
    STATE.batch.set(None);
    // SAFETY: the call that the server meant to make.
    unsafe { (server().flush_if_writable)() }
}

/// While this is true the walsender waits for its client, and that wait does not end at a shutdown.
/// So inside a callback it is false, and walgate does the waiting.
unsafe extern "C-unwind" fn is_send_pending() -> bool {
    STATE.batch.get().is_none() && !is_in_callback() && has_unsent_bytes()
}

unsafe extern "C-unwind" fn put(kind: c_char, bytes: *const c_char, length: usize) -> c_int {
    STATE.batch.set(None);
    // The server's `put_without_blocking` makes room in the queue, and then comes back here.
    if !matches!(kind, ERROR_RESPONSE | NOTICE_RESPONSE) || STATE.is_reporting.replace(true) {
        // SAFETY: the call that the server meant to make.
        return unsafe { (server().put)(kind, bytes, length) };
    }
    let earlier = if has_unsent_bytes() { STATE.unsent_notices.get() } else { 0 };
    STATE.unsent_notices.set(earlier + length);
    if kind == ERROR_RESPONSE || earlier < MOST_UNSENT_NOTICES {
        // SAFETY: the twin of the call that the server meant to make.
        unsafe { (server().put_without_blocking)(kind, bytes, length) };
    }
    0
}

unsafe extern "C-unwind" fn put_without_blocking(
    kind: c_char,
    bytes: *const c_char,
    length: usize,
) {
    if kind == COPY_DONE {
        // The server answers the client's CopyDone with its own, and shows it in no other way.
        STATE.is_client_done.set(true);
    }
    if !(kind == COPY_DATA && STATE.is_muted.get()) {
        // SAFETY: the call that the server meant to make, with its message or one as long.
        unsafe {
            let is_short_data = kind == COPY_DATA && length == size_of::<Keepalive>();
            let keepalive = is_short_data.then(|| up_to_date(bytes.cast::<Keepalive>().read()));
            let bytes =
                keepalive.as_ref().map_or(bytes, |message| message.as_bytes().as_ptr().cast());
            (server().put_without_blocking)(kind, bytes, length);
        }
    }
}

/// Gives a keepalive the position that it would have if the walsender had decoded every record.
fn up_to_date(mut message: Keepalive) -> Keepalive {
    if message.kind == KEEPALIVE {
        message.position = message.position.max(STATE.read_ahead_to.get().0.into());
    }
    message
}
