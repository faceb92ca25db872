//! What the connection knows of its stream, and the way into the server's send queue.
//!
//! The server's methods take no argument for this state, which is why it is a static.

use std::cell::{Cell, RefCell};
use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use walgate_core::model::{Lsn, Timestamp};
use zerocopy::network_endian::{I64, U64};
use zerocopy::{Immutable, IntoBytes, Unaligned};

use super::heartbeat::Heartbeat;
use super::packing::Packed;
use crate::pg::backend::local::Local;
use crate::pg::backend::socket::{Methods, PqCommMethods};
use crate::pg::backend::time;
use crate::pg::decode::context::RawContext;
use crate::pg::internals::fast::batch::Batch;
use crate::pg::internals::fast::simple::Shortcut;

/// The length of an XLogData message before its record: `w`, two positions and the send time.
pub const XLOG_DATA_HEADER: usize = 25;

pub(super) const COPY_DATA: c_char = b'd' as c_char;
pub(super) const KEEPALIVE: u8 = b'k';

/// The protocol's "primary keepalive message". Any bytes of its length are a valid value, at any address.
#[derive(Clone, Copy, IntoBytes, Immutable, Unaligned)]
#[repr(C)]
pub(super) struct Keepalive {
    pub kind: u8,
    pub position: U64,
    pub send_time: I64,
    pub wants_reply: u8,
}

pub(super) struct State {
    /// The server's own methods, while the hooks are installed.
    pub server: Cell<Option<&'static Methods>>,
    /// The running stream's context. Null once that has ended.
    pub context: Cell<RawContext>,
    /// The walsender's entry in shared memory, if it may read ahead. Otherwise null.
    pub walsender: Cell<*mut pg_sys::WalSnd>,
    pub batch: Cell<Option<Batch>>,
    /// It is queued before any other message, and before any flush.
    pub packed: RefCell<Packed>,
    /// `None` while it is at work.
    pub shortcut: Cell<Option<Box<Shortcut>>>,
    pub is_taking_shortcut: Cell<bool>,
    /// The end of the last WAL record that was read ahead.
    pub read_ahead_to: Cell<Lsn>,
    /// Whether an error or a notice has been queued, which the server will flush next.
    pub is_reporting: Cell<bool>,
    pub unsent_notices: Cell<usize>,
    pub is_client_done: Cell<bool>,
    /// Whether all further records and keepalives are dropped, as they would be past something that was not sent.
    pub is_muted: Cell<bool>,
    pub heartbeat: Cell<Option<Heartbeat>>,
    /// Whether a record has been sent since a heartbeat was last considered.
    pub has_sent: Cell<bool>,
}

pub(super) static STATE: Local<State> = Local(State {
    server: Cell::new(None),
    context: Cell::new(ptr::null_mut()),
    walsender: Cell::new(ptr::null_mut()),
    batch: Cell::new(None),
    packed: RefCell::new(Packed::new()),
    shortcut: Cell::new(None),
    is_taking_shortcut: Cell::new(false),
    read_ahead_to: Cell::new(Lsn(0)),
    is_reporting: Cell::new(false),
    unsent_notices: Cell::new(0),
    is_client_done: Cell::new(false),
    is_muted: Cell::new(false),
    heartbeat: Cell::new(None),
    has_sent: Cell::new(false),
});

/// The open batch or a new one. `None` with the fast paths off.
#[inline]
pub(super) fn batch() -> Option<Batch> {
    STATE.batch.get().or_else(|| (!STATE.walsender.get().is_null()).then(Batch::open))
}

#[inline]
pub(super) fn queue_data(lsn: Lsn, message: &mut [u8]) {
    let batch = batch();
    write_header(message, lsn, batch.map_or_else(time::now, |batch| batch.send_time));
    queue(COPY_DATA, message);
    STATE.batch.set(batch.and_then(|batch| batch.with_record(message.len())));
}

/// Returns the number and the length of the records.
#[inline]
pub(super) fn queue_packed() -> (usize, usize) {
    if STATE.packed.borrow().records == 0 {
        return (0, 0);
    }
    // It is taken out first, since the server comes back to the hooks.
    let mut packed = STATE.packed.take();
    queue_data(packed.position, &mut packed.bytes);
    let queued = (packed.records, packed.bytes.len());
    packed.clear();
    STATE.packed.replace(packed);
    queued
}

#[inline]
pub(super) fn write_header(message: &mut [u8], lsn: Lsn, send_time: Timestamp) {
    message[0] = b'w';
    message[1..9].copy_from_slice(&lsn.0.to_be_bytes());
    message[9..17].copy_from_slice(&lsn.0.to_be_bytes());
    message[17..XLOG_DATA_HEADER].copy_from_slice(&send_time.0.to_be_bytes());
}

#[inline]
pub(super) fn server() -> &'static Methods {
    // SAFETY: a backend has one thread. With the hooks gone, these are the server's own.
    STATE.server.get().unwrap_or(unsafe { PqCommMethods })
}

#[inline]
pub(super) fn queue(kind: c_char, message: &[u8]) {
    if !(kind == COPY_DATA && STATE.is_muted.get()) {
        let put = server().put_without_blocking;
        // SAFETY: the server copies the message; growing its queue can raise an error.
        unsafe { pg_guard_ffi_boundary(|| put(kind, message.as_ptr().cast(), message.len())) };
    }
}

pub(super) fn has_unsent_bytes() -> bool {
    // SAFETY: the method compares two counters.
    unsafe { (server().is_send_pending)() }
}

/// Whether walgate is at work, and not the walsender's loop. The server gives each callback an error context.
#[inline]
pub(super) fn is_in_callback() -> bool {
    // SAFETY: a backend has one thread.
    STATE.is_taking_shortcut.get() || unsafe { !pg_sys::error_context_stack.is_null() }
}

/// While this is true the walsender waits for its client, and that wait does not end at a shutdown.
/// So inside a callback it is false, and walgate does the waiting.
#[inline]
pub(super) fn is_waiting_for_client() -> bool {
    STATE.batch.get().is_none() && !is_in_callback() && has_unsent_bytes()
}
