//! The methods that stand in for the server's in `PqCommMethods`.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use walgate_core::buffer::Buffer;
use walgate_core::model::Lsn;
use zerocopy::IntoBytes;

use super::ahead::decode_ahead;
use super::heartbeat::Heartbeat;
use super::queue::{
    COPY_DATA, KEEPALIVE, Keepalive, STATE, XLOG_DATA_HEADER, has_unsent_bytes, is_in_callback,
    is_waiting_for_client, queue, queue_packed, server, write_header,
};
use crate::pg::backend::socket::{Methods, PqCommMethods};
use crate::pg::backend::{guard, time};
use crate::pg::decode::context::Context;
use crate::pg::internals::fast::read_ahead;

/// Notices for a client that is not reading are dropped beyond this many bytes. The log has them.
const MOST_UNSENT_NOTICES: usize = 1 << 20;

const ERROR_RESPONSE: c_char = b'E' as c_char;
const NOTICE_RESPONSE: c_char = b'N' as c_char;
const COPY_DONE: c_char = b'c' as c_char;

pub(super) static HOOKS: Methods =
    Methods { reset, flush, flush_if_writable, is_send_pending, put, put_without_blocking };

pub(super) fn uninstall() {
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
    STATE.packed.take();
    STATE.shortcut.take();
    STATE.read_ahead_to.set(Lsn(0));
    STATE.heartbeat.set(None);
    for flag in
        [&STATE.is_taking_shortcut, &STATE.is_reporting, &STATE.is_client_done, &STATE.is_muted]
    {
        flag.set(false);
    }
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
        queue_packed();
        queue(COPY_DATA, message.as_slice());
    }
    STATE.heartbeat.set(Some(heartbeat));
}

/// # Safety
/// The server has just called the caller.
#[inline]
unsafe fn queue_packed_for_server() {
    // An immediate shutdown reports itself from a signal handler, which can interrupt the packing.
    if STATE.packed.try_borrow_mut().is_ok_and(|packed| packed.records > 0) {
        // SAFETY: the caller's promise.
        unsafe { guard::entry(|| Ok(queue_packed())) };
    }
}

// The server calls what follows. An error may jump over these frames, so they own nothing.

pub(super) unsafe extern "C-unwind" fn context_freed(context: *mut c_void) {
    if STATE.context.get() == context.cast() {
        uninstall();
    }
}

/// Called after an error has ended the command, which can be long before its context is freed.
/// The hooks stay until that error has been reported.
unsafe extern "C-unwind" fn reset() {
    // SAFETY: the call that the server meant to make. The records before the error are still sent.
    unsafe {
        (server().reset)();
        queue_packed_for_server();
    }
    forget_stream();
}

/// The server would wait without a timeout until the client has taken an error or a notice.
unsafe extern "C-unwind" fn flush() -> c_int {
    // SAFETY: the server calls this.
    unsafe { queue_packed_for_server() };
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
    if !STATE.walsender.get().is_null() && !is_in_callback() {
        // SAFETY: the context is alive while `walsender` is set.
        let context = unsafe { Context::new(STATE.context.get()) };
        // SAFETY: the walsender is in its loop, and this frame owns nothing.
        unsafe { decode_ahead(context) };
        let batch = STATE.batch.get().filter(|_| !read_ahead::is_caught_up(context));
        let batch =
            batch.and_then(|batch| batch.after_flush_request(Lsn(context.reader().EndRecPtr)));
        if batch.is_some() {
            STATE.batch.set(batch);
            return 0;
        }
    }
    // SAFETY: the server calls this, and then comes the call that it meant to make.
    unsafe {
        queue_packed_for_server();
        STATE.batch.set(None);
        (server().flush_if_writable)()
    }
}

unsafe extern "C-unwind" fn is_send_pending() -> bool {
    is_waiting_for_client()
}

unsafe extern "C-unwind" fn put(kind: c_char, bytes: *const c_char, length: usize) -> c_int {
    // SAFETY: the server calls this.
    unsafe { queue_packed_for_server() };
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
    // SAFETY: the server calls this.
    unsafe { queue_packed_for_server() };
    if kind == COPY_DONE {
        // The server answers the client's CopyDone with its own, and shows it in no other way.
        STATE.is_client_done.set(true);
        STATE.is_muted.set(true);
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
