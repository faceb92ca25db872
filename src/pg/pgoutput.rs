//! `format=pgoutput`: the server's own plugin, loaded and called with the server's own context.
//!
//! Where its messages are batched or spooled, its writer is replaced by one that leaves them in the
//! context's buffer, and they are sent when it returns. Elsewhere walgate has nothing to add to a
//! change of a transaction that it has let through, and steps aside.

use std::cell::{Cell, RefCell};
use std::ffi::{c_char, c_void};
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext, TransactionId, XLogRecPtr};
use rustc_hash::FxHashSet;

use super::change::{Change, Message, RawChange, Truncate};
use super::context::Context;
use super::local::Local;
use super::output::Output;
use super::txn::Txn;
use super::{boundary, compat, invalidation, list, transaction};
use crate::error::{Error, Result};
use crate::format::{Boundary, Format, Orphans, Traits};
use crate::model::{Action, Lsn, Oid, OriginId};

unsafe extern "C-unwind" {
    fn load_external_function(
        library: *const c_char,
        function: *const c_char,
        must_exist: bool,
        handle: *mut *mut c_void,
    ) -> unsafe extern "C-unwind" fn(*mut pg_sys::OutputPluginCallbacks);
}

/// A message in the context's buffer.
struct Frame {
    start: usize,
    /// `None` until it is complete.
    end: Option<usize>,
    is_last: bool,
}

static FRAMES: Local<RefCell<Vec<Frame>>> = Local(RefCell::new(Vec::new()));

/// pgoutput's callback for changes, from the opening of a transaction or block that goes straight
/// to an SQL function's result until its next boundary.
static SHORTCUT: Local<Cell<Option<(Context, pg_sys::LogicalDecodeChangeCB)>>> =
    Local(Cell::new(None));

/// The callback that can have this change without the decoder. A large row is left to the decoder,
/// which names its column if it is too large to send.
#[inline]
pub(super) fn shortcut(context: Context, change: RawChange) -> pg_sys::LogicalDecodeChangeCB {
    let (_, callback) =
        SHORTCUT.get().filter(|&(owner, _)| owner == context && change.is_small())?;
    count_change();
    callback
}

/// pgoutput looks up the publications of each table that it meets. The server keeps the answers, and
/// before 16 searches them one by one, which makes many tables quadratic. So they are let go.
#[inline]
fn count_change() {
    static CHANGES: Local<Cell<u8>> = Local(Cell::new(0));
    if CHANGES.replace(CHANGES.get().wrapping_add(1)) == u8::MAX {
        compat::PUBLICATION_MAPS.iter().copied().for_each(invalidation::forget_lists);
    }
}

pub struct Pgoutput {
    context: Context,
    callbacks: pg_sys::OutputPluginCallbacks,
    /// The type of the last message of the last call.
    last_sent: Option<u8>,
    /// The relations that the current transaction has described to the client.
    described: FxHashSet<Oid>,
}

/// Calls one of pgoutput's callbacks, if it has that one, and sends what it wrote.
macro_rules! call {
    ($self:ident, $out:ident, $at:expr, $callback:expr, $($argument:expr),*) => {{
        let (callback, context) = ($callback, $self.context.0);
        // SAFETY: the arguments are those that the server gave walgate's callback of this kind.
        $self.relay($out, $at, || callback.map_or((), |callback| unsafe { callback(context, $($argument),*) }))
    }};
}

impl Pgoutput {
    /// For the startup callback, whose memory context keeps what pgoutput allocates.
    pub fn load(context: Context, options: &[(&str, String)]) -> Result<Self> {
        let mut callbacks = pg_sys::OutputPluginCallbacks::default();
        let (library, init) = (c"$libdir/pgoutput".as_ptr(), c"_PG_output_plugin_init".as_ptr());
        // SAFETY: this is how the server loads a plugin; a missing function raises an error.
        unsafe {
            pg_guard_ffi_boundary(|| {
                load_external_function(library, init, true, ptr::null_mut())(&mut callbacks);
            });
        }
        if compat::PGOUTPUT_OUTLIVES_ERRORS {
            // SAFETY: there, the callback only frees a global cache, and no other stream is running.
            unsafe { pg_guard_ffi_boundary(|| callbacks.shutdown_cb.map(|it| it(context.0))) };
        }
        let started = boundary::catch(|| {
            // SAFETY: the context is starting up, and its list of options has been read already.
            unsafe {
                (*context.0).output_plugin_options =
                    list::of_options(options.iter().map(|(name, value)| (*name, Some(&**value))));
                let wishes = &raw mut (*context.0).options;
                pg_guard_ffi_boundary(|| {
                    callbacks.startup_cb.map(|it| it(context.0, wishes, false))
                });
            }
            Ok(Self { context, callbacks, last_sent: None, described: FxHashSet::default() })
        });
        started.map_err(|error| match &error.sqlstate()[..2] {
            // A cancel or a lack of resources says nothing about the options.
            "53" | "57" => error,
            _ => Error::PgoutputOptions { reason: error.to_string() },
        })
    }

    /// pgoutput looks up the origin's name, and the server may have left its transaction by now.
    #[inline]
    fn open(
        &mut self,
        out: &mut Output,
        at: Option<Lsn>,
        (callback, for_changes): (pg_sys::LogicalDecodeBeginCB, pg_sys::LogicalDecodeChangeCB),
        txn: Txn,
    ) -> Result<()> {
        self.described.clear();
        let context = self.context;
        let mut open = || call!(self, out, at, callback, txn.raw);
        if txn.reported_origin() == 0 {
            open()
        } else {
            transaction::while_decoding(context, open)
        }?;
        SHORTCUT.set(out.is_plain().then_some((context, for_changes)));
        Ok(())
    }

    /// Runs `callback`, and sends its messages at the position `at` or else the current one.
    #[inline]
    fn relay(&mut self, out: &mut Output, at: Option<Lsn>, callback: impl FnOnce()) -> Result<()> {
        if out.is_plain() && at.is_none_or(|lsn| lsn == self.context.write_position().0) {
            // SAFETY: the closure only calls pgoutput.
            unsafe { pg_guard_ffi_boundary(callback) };
            return Ok(());
        }
        self.intercept(out, at, callback)
    }

    #[inline(never)]
    fn intercept(
        &mut self,
        out: &mut Output,
        at: Option<Lsn>,
        callback: impl FnOnce(),
    ) -> Result<()> {
        let context = self.context.0;
        // SAFETY: the context is alive, and has its own writer back before anything else writes.
        let (result, written) = unsafe {
            (*(*context).out).len = 0;
            let prepare = (&raw mut (*context).prepare_write).replace(Some(start_frame));
            let write = (&raw mut (*context).write).replace(Some(end_frame));
            let result = boundary::catch(|| {
                pg_guard_ffi_boundary(callback);
                Ok(())
            });
            ((*context).prepare_write, (*context).write) = (prepare, write);
            let buffer = &*(*context).out;
            (result, std::slice::from_raw_parts(buffer.data.cast::<u8>(), buffer.len as usize))
        };
        // After a concurrent abort the server goes on, and pgoutput believes that these were sent.
        self.last_sent = None;
        for frame in FRAMES.borrow_mut().drain(..) {
            let Some(message) = frame.end.map(|end| &written[frame.start..end]) else { continue };
            self.last_sent = message.first().copied();
            if let [b'R', a, b, c, d, ..] = *message {
                self.described.insert(Oid::from_be_bytes([a, b, c, d]));
            }
            let record = match at {
                _ if !frame.is_last => out.start_partial(),
                Some(lsn) => out.start_at(lsn),
                None => out.start(),
            };
            record.extend(message);
            out.send()?;
        }
        result
    }
}

impl Drop for Pgoutput {
    fn drop(&mut self) {
        SHORTCUT.set(None);
    }
}

impl Format for Pgoutput {
    fn traits(&self) -> Traits {
        Traits {
            is_binary: true,
            has_subscribers: true,
            two_phase: self.callbacks.prepare_cb.is_some(),
            // pgoutput has turned streaming off itself unless it was asked for.
            streams: true,
            message_opens: true,
            orphans: Orphans::Unfiltered,
            ..Traits::default()
        }
    }

    fn boundary(&mut self, out: &mut Output, txn: Txn, boundary: Boundary) -> Result<()> {
        SHORTCUT.set(None);
        let (it, raw, lsn) = (&self.callbacks, txn.raw, txn.commit_lsn().0);
        match boundary {
            Boundary::Begin => {
                self.open(out, Some(txn.first_lsn()), (it.begin_cb, it.change_cb), txn)
            }
            Boundary::BeginPrepare => {
                self.open(out, Some(txn.first_lsn()), (it.begin_prepare_cb, it.change_cb), txn)
            }
            Boundary::Commit => call!(self, out, None, it.commit_cb, raw, lsn),
            Boundary::Prepare => call!(self, out, None, it.prepare_cb, raw, lsn),
            Boundary::CommitPrepared => call!(self, out, None, it.commit_prepared_cb, raw, lsn),
            Boundary::RollbackPrepared { prepare_end_lsn, prepare_time } => {
                call!(
                    self,
                    out,
                    None,
                    it.rollback_prepared_cb,
                    raw,
                    prepare_end_lsn.0,
                    prepare_time.0
                )
            }
            Boundary::StreamStart { is_first } => {
                let callbacks = (it.stream_start_cb, it.stream_change_cb);
                let mut open = || self.open(out, None, callbacks, txn);
                // The server marks a transaction as streamed before it ends a block that was cut short.
                if is_first { txn.as_unstreamed(open) } else { open() }
            }
            Boundary::StreamStop => call!(self, out, None, it.stream_stop_cb, raw),
            Boundary::StreamAbort { lsn } => call!(self, out, None, it.stream_abort_cb, raw, lsn.0),
            Boundary::StreamCommit => call!(self, out, None, it.stream_commit_cb, raw, lsn),
            Boundary::StreamPrepare => call!(self, out, None, it.stream_prepare_cb, raw, lsn),
        }
    }

    fn change(&mut self, out: &mut Output, txn: Txn, change: &Change) -> Result<()> {
        count_change();
        let it = &self.callbacks;
        let callback = if txn.is_in_block() { it.stream_change_cb } else { it.change_cb };
        call!(self, out, None, callback, txn.raw, change.raw.relation.raw, change.raw.change)
    }

    fn truncate(&mut self, out: &mut Output, txn: Txn, truncate: &Truncate) -> Result<()> {
        let it = &self.callbacks;
        let callback = if txn.is_in_block() { it.stream_truncate_cb } else { it.truncate_cb };
        let relations = truncate.raw.relations;
        relations.iter().for_each(|_| count_change());
        let (count, first) = (relations.len() as i32, relations.as_ptr().cast_mut().cast());
        call!(self, out, None, callback, txn.raw, count, first, truncate.raw.change)
    }

    fn message(&mut self, out: &mut Output, txn: Option<Txn>, message: &Message) -> Result<()> {
        let it = &self.callbacks;
        let callback =
            if txn.is_some_and(Txn::is_in_block) { it.stream_message_cb } else { it.message_cb };
        let raw = txn.map_or(ptr::null_mut(), |txn| txn.raw);
        let Message { prefix, content, is_transactional, lsn, .. } = *message;
        let (prefix, size, content) = (prefix.as_ptr(), content.len(), content.as_ptr().cast());
        call!(self, out, None, callback, raw, lsn.0, is_transactional, prefix, size, content)
    }

    /// The publication may drop a change, and its row filter may turn an update into another.
    fn carried(&mut self, _action: Action) -> Option<Action> {
        match self.last_sent? {
            b'I' => Some(Action::Insert),
            b'U' => Some(Action::Update),
            b'D' => Some(Action::Delete),
            b'T' => Some(Action::Truncate),
            _ => None,
        }
    }

    /// Makes pgoutput describe again the relations that the client has not heard of after all.
    fn retract(&mut self) {
        self.described.drain().for_each(invalidation::announce);
    }

    fn drops_origin(&self, origin: OriginId) -> bool {
        // SAFETY: the callback only compares the origin with an option.
        self.callbacks
            .filter_by_origin_cb
            .is_some_and(|drops| unsafe { drops(self.context.0, origin) })
    }

    fn shut_down(&mut self) {
        // SAFETY: the server is shutting the context down.
        unsafe {
            pg_guard_ffi_boundary(|| self.callbacks.shutdown_cb.map(|it| it(self.context.0)))
        };
    }
}

unsafe extern "C-unwind" fn start_frame(
    context: *mut LogicalDecodingContext,
    _: XLogRecPtr,
    _: TransactionId,
    is_last: bool,
) {
    // SAFETY: the server passes the context that is writing.
    let start = unsafe { (*(*context).out).len } as usize;
    FRAMES.borrow_mut().push(Frame { start, end: None, is_last });
}

unsafe extern "C-unwind" fn end_frame(
    context: *mut LogicalDecodingContext,
    _: XLogRecPtr,
    _: TransactionId,
    _is_last: bool,
) {
    if let Some(frame) = FRAMES.borrow_mut().last_mut() {
        // SAFETY: the server passes the context that is writing.
        frame.end = Some(unsafe { (*(*context).out).len } as usize);
    }
}
