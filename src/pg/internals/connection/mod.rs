//! A walsender's connection, as it can be served from inside a callback.
//!
//! The plugin interface has no way to read replies without blocking, to see that the client has
//! ended the stream, or to withhold a keepalive. So the methods in `PqCommMethods` are wrapped while
//! a stream runs.
//!
//! Everything still goes through the server's own send queue, so a keepalive never overtakes a record.

mod ahead;
mod heartbeat;
mod hooks;
mod packing;
mod queue;

use std::ffi::{c_char, c_int};
use std::ptr;
use std::time::Duration;

use pgrx::pg_sys;
use walgate_core::buffer::Buffer;
use walgate_core::error::Result;
use walgate_core::model::Lsn;
use zerocopy::IntoBytes;

use self::heartbeat::Heartbeat;
use self::hooks::{HOOKS, context_freed, uninstall};
pub use self::queue::XLOG_DATA_HEADER;
use self::queue::{
    COPY_DATA, KEEPALIVE, Keepalive, STATE, batch, has_unsent_bytes, queue, queue_data,
    queue_packed,
};
use crate::pg::backend::socket::{self, PqCommMethods};
use crate::pg::backend::time;
use crate::pg::decode::context::Context;
use crate::pg::internals::layout;

const COMMAND_COMPLETE: c_char = b'C' as c_char;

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

    /// Queues `message`, which is room for the header and then a record. Returns whether the caller must
    /// flush, as it must unless there is a batch with room left.
    #[inline]
    pub fn queue_record(&self, lsn: Lsn, message: &mut [u8]) -> bool {
        queue_data(lsn, message);
        STATE.batch.get().is_none()
    }

    /// Adds the record in `message` to the packed ones, unless they would then pass `size`.
    #[inline]
    pub fn pack(&self, lsn: Lsn, message: &[u8], size: usize) -> bool {
        if STATE.batch.get().is_none() {
            STATE.batch.set(batch());
        }
        STATE.packed.borrow_mut().add(lsn, message, XLOG_DATA_HEADER, size)
    }

    /// Queues the packed records. Returns their number and length, and whether the caller must flush.
    pub fn queue_packed(&self) -> (usize, usize, bool) {
        let (records, length) = queue_packed();
        (records, length, STATE.batch.get().is_none())
    }

    /// Keeps the send time of the next records from being before their commit or their release.
    #[inline]
    pub fn renew_send_time(&self) {
        if let Some(mut batch) = STATE.batch.get() {
            batch.send_time = time::now();
            STATE.batch.set(Some(batch));
        }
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
            queue_packed();
            let batch = STATE.batch.get();
            queue(COPY_DATA, message.as_bytes());
            STATE.batch.set(batch);
        }
    }

    /// Whether the client has ended the stream with CopyDone.
    pub fn is_client_done(&self) -> bool {
        STATE.is_client_done.get()
    }

    /// Tells the client that its START_REPLICATION has ended, and ends the process.
    pub fn complete_and_exit(&self) {
        queue_packed();
        queue(COMMAND_COMPLETE, c"COPY 0".to_bytes_with_nul());
        socket::flush();
        // SAFETY: a walsender exits like this from inside callbacks when its client hangs up.
        unsafe { pg_sys::proc_exit(0) };
    }
}
