//! The output plugin's entry points. Each wraps its arguments and hands them to the decoder.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::{ptr, slice};

use pgrx::pg_sys::{self, XLogRecPtr};

use super::catalog::copied;
use super::change::{Message, RawChange, RawTruncate};
use super::context::Context;
use super::local::Local;
use super::memory::OwnedContext;
use super::relation::Relation;
use super::txn::Txn;
use super::{boundary, list, pgoutput};
use crate::decoder::{Decoder, Purpose};
use crate::error::{Error, Result};
use crate::format::{Boundary, Traits};
use crate::model::{Lsn, Timestamp};
use crate::options::Setting;
use crate::user_text;

type RawContext = *mut pg_sys::LogicalDecodingContext;
type RawTxn = *mut pg_sys::ReorderBufferTXN;

struct Stream {
    decoder: Decoder,
    /// Current during each callback, and emptied after it.
    scratch: OwnedContext,
    /// `None` once the server has shut the context down.
    running: Option<Context>,
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(context) = self.running {
            context.close_abandoned_segment();
        }
    }
}

/// The stream that was started last. The context's own field for this belongs to pgoutput.
static CURRENT: Local<Cell<(RawContext, *mut Stream)>> = Local(Cell::new(NO_STREAM));
const NO_STREAM: (RawContext, *mut Stream) = (ptr::null_mut(), ptr::null_mut());

static NEXT_PURPOSE: Local<Cell<Option<Purpose>>> = Local(Cell::new(None));

/// Runs `create`, which creates one decoding context, whose stream then serves `purpose`.
pub(super) fn with_purpose<R>(purpose: Purpose, create: impl FnOnce() -> R) -> R {
    struct Withdraw;
    impl Drop for Withdraw {
        fn drop(&mut self) {
            NEXT_PURPOSE.set(None);
        }
    }
    NEXT_PURPOSE.set(Some(purpose));
    let _withdraw = Withdraw;
    create()
}

/// Whether the gate turned this context's reader back, at the record that it last decoded.
/// `None` if walgate is not its plugin. Not for use inside a callback.
pub(super) fn is_halted(context: RawContext) -> Option<bool> {
    // SAFETY: the stream is alive, and only a callback borrows it otherwise.
    stream_of(context).map(|stream| unsafe { (*stream).decoder.is_halted() })
}

pub(super) fn current_context() -> Option<Context> {
    let (context, _) = CURRENT.get();
    (!context.is_null()).then_some(Context(context))
}

/// Marks the context of a slot that is being created. That sends nothing, but the server still
/// reports some rollbacks to it.
fn creation_mark() -> *mut c_void {
    static MARK: u8 = 0;
    (&raw const MARK).cast_mut().cast()
}

#[inline]
fn stream_of(context: RawContext) -> Option<*mut Stream> {
    let (current, stream) = CURRENT.get();
    (current == context).then_some(stream)
}

/// # Safety
/// The server calls it, with a table to fill.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn _PG_output_plugin_init(table: *mut pg_sys::OutputPluginCallbacks) {
    let callbacks = pg_sys::OutputPluginCallbacks {
        startup_cb: Some(startup),
        shutdown_cb: Some(shutdown),
        filter_by_origin_cb: Some(filter_by_origin),
        begin_cb: Some(begin),
        change_cb: Some(change::<false>),
        truncate_cb: Some(truncate::<false>),
        message_cb: Some(message::<false>),
        commit_cb: Some(commit),
        filter_prepare_cb: Some(filter_prepare),
        begin_prepare_cb: Some(begin_prepare),
        prepare_cb: Some(prepare),
        commit_prepared_cb: Some(commit_prepared),
        rollback_prepared_cb: Some(rollback_prepared),
        stream_start_cb: Some(stream_start),
        stream_change_cb: Some(change::<true>),
        stream_truncate_cb: Some(truncate::<true>),
        stream_message_cb: Some(message::<true>),
        stream_stop_cb: Some(stream_stop),
        stream_abort_cb: Some(stream_abort),
        stream_prepare_cb: Some(stream_prepare),
        stream_commit_cb: Some(stream_commit),
    };
    // SAFETY: the caller's promise.
    unsafe { table.write(callbacks) };
}

unsafe extern "C-unwind" fn startup(
    raw: RawContext,
    _: *mut pg_sys::OutputPluginOptions,
    is_init: bool,
) {
    let context = Context(raw);
    if is_init {
        // SAFETY: the field is the plugin's own.
        unsafe { (*raw).output_plugin_private = creation_mark() };
        return context.adopt(&Traits::default());
    }
    // SAFETY: the server calls this with its new context, whose memory is current. There is no
    // shutdown callback after an error, so the stream is dropped when that memory is.
    unsafe {
        boundary::entry(|| {
            let purpose = NEXT_PURPOSE.take().unwrap_or(Purpose::Client);
            let size = size_of::<pg_sys::MemoryContextCallback>();
            let hook = pg_sys::MemoryContextAlloc((*raw).context, size)
                .cast::<pg_sys::MemoryContextCallback>();
            let decoder = Decoder::start(context, &given_options(raw), purpose)?;
            let scratch = OwnedContext::new(c"walgate callback");
            let stream =
                Box::into_raw(Box::new(Stream { decoder, scratch, running: Some(context) }));
            hook.write(pg_sys::MemoryContextCallback {
                func: Some(drop_stream),
                arg: stream.cast(),
                next: ptr::null_mut(),
            });
            pg_sys::MemoryContextRegisterResetCallback((*raw).context, hook);
            CURRENT.set((raw, stream));
            Ok(())
        });
    }
}

unsafe fn given_options(context: RawContext) -> Vec<Setting> {
    // SAFETY: the list holds definitions, each with a name and with a string or nothing.
    unsafe {
        let text = |string| copied(string).map(|bytes| user_text::from_bytes(&bytes));
        let setting = |cell: &pg_sys::ListCell| {
            let option = cell.ptr_value.cast::<pg_sys::DefElem>();
            let has_value = !(*option).arg.is_null();
            let value = if has_value { text(pg_sys::defGetString(option)) } else { None };
            Setting { name: text((*option).defname).unwrap_or_default(), value }
        };
        list::cells((*context).output_plugin_options).iter().map(setting).collect()
    }
}

unsafe extern "C-unwind" fn drop_stream(stream: *mut c_void) {
    if CURRENT.get().1 == stream.cast() {
        CURRENT.set(NO_STREAM);
    }
    // SAFETY: the server calls this once. It does so inside a callback only when the process is
    // exiting, and then the stream is left alone.
    unsafe {
        if !pg_sys::proc_exit_inprogress {
            boundary::entry(|| {
                drop(Box::from_raw(stream.cast::<Stream>()));
                Ok(())
            });
        }
    }
}

/// Runs one callback of the context's stream.
///
/// # Safety
/// The server has just called the caller, with this context.
#[inline(always)]
unsafe fn dispatch<T: Default>(
    context: RawContext,
    callback: impl FnOnce(&mut Decoder) -> Result<T>,
) -> T {
    // SAFETY: the stream is alive while it is current, and callbacks do not nest.
    unsafe {
        boundary::entry(|| {
            let Some(stream) = stream_of(context) else {
                let is_creation = (*context).output_plugin_private == creation_mark();
                return is_creation.then(T::default).ok_or(Error::NoStream);
            };
            let Stream { decoder, scratch, .. } = &mut *stream;
            let result = scratch.run(|| callback(decoder));
            scratch.reset();
            result
        })
    }
}

unsafe extern "C-unwind" fn shutdown(context: RawContext) {
    if let Some(stream) = stream_of(context) {
        // SAFETY: the server calls this, and the stream is alive.
        unsafe {
            dispatch(context, |decoder| {
                decoder.shut_down();
                Ok(())
            });
            (*stream).running = None;
        }
    }
}

unsafe extern "C-unwind" fn filter_by_origin(
    context: RawContext,
    origin: pg_sys::RepOriginId,
) -> bool {
    // The server asks about every WAL record, and most need no thought.
    let matters = origin != 0 || Context(context).is_streaming_allowed();
    // SAFETY: the server calls this, while a slot is being created too.
    matters && unsafe { dispatch(context, |decoder| decoder.drops_record(origin)) }
}

unsafe extern "C-unwind" fn filter_prepare(
    context: RawContext,
    xid: pg_sys::TransactionId,
    gid: *const c_char,
) -> bool {
    // SAFETY: the server calls this with a string, while a slot is being created too.
    unsafe {
        dispatch(context, |decoder| {
            decoder.decodes_at_commit(xid.into_inner(), CStr::from_ptr(gid))
        })
    }
}

/// Defines callbacks that pass a transaction, and perhaps a boundary, to a method of the decoder.
macro_rules! transaction_callbacks {
    ($($name:ident($($argument:ident: $ty:ty),*) => $method:ident($($boundary:expr)?);)*) => {$(
        unsafe extern "C-unwind" fn $name(context: RawContext, txn: RawTxn, $($argument: $ty),*) {
            // SAFETY: the server calls this with one of the context's transactions.
            unsafe {
                let txn = Txn::new(Context(context), txn);
                dispatch(context, |decoder| decoder.$method(txn, $($boundary)?));
            }
        }
    )*};
}

transaction_callbacks! {
    begin() => begin();
    commit(_lsn: XLogRecPtr) => commit();
    begin_prepare() => begin_prepare();
    prepare(_lsn: XLogRecPtr) => prepare();
    commit_prepared(_lsn: XLogRecPtr) => finish_prepared(Boundary::CommitPrepared);
    rollback_prepared(end: XLogRecPtr, time: i64) => finish_prepared(
        Boundary::RollbackPrepared { prepare_end_lsn: Lsn(end), prepare_time: Timestamp(time) }
    );
    stream_start() => stream_start();
    stream_stop() => stream_stop();
    stream_abort(lsn: XLogRecPtr) => stream_abort(Boundary::StreamAbort { lsn: Lsn(lsn) });
    stream_prepare(_lsn: XLogRecPtr) => stream_prepare();
    stream_commit(_lsn: XLogRecPtr) => stream_commit();
}

unsafe extern "C-unwind" fn change<const IN_BLOCK: bool>(
    context: RawContext,
    txn: RawTxn,
    relation: pg_sys::Relation,
    change: *mut pg_sys::ReorderBufferChange,
) {
    // SAFETY: the server calls this with a change of an open relation.
    unsafe {
        let raw = RawChange { relation: Relation::new(relation), change };
        if let Some(callback) = pgoutput::shortcut(Context(context), raw) {
            return callback(context, txn, relation, change);
        }
        let txn = Txn::new(Context(context), txn).in_block(IN_BLOCK);
        dispatch(context, |decoder| decoder.change(txn, raw));
    }
}

unsafe extern "C-unwind" fn truncate<const IN_BLOCK: bool>(
    context: RawContext,
    txn: RawTxn,
    count: c_int,
    relations: *mut pg_sys::Relation,
    change: *mut pg_sys::ReorderBufferChange,
) {
    // SAFETY: the server calls this with an array of `count` open relations.
    unsafe {
        let txn = Txn::new(Context(context), txn).in_block(IN_BLOCK);
        let relations = slice::from_raw_parts(relations.cast::<Relation>(), count as usize);
        dispatch(context, |decoder| decoder.truncate(txn, RawTruncate { relations, change }));
    }
}

unsafe extern "C-unwind" fn message<const IN_BLOCK: bool>(
    context: RawContext,
    txn: RawTxn,
    lsn: XLogRecPtr,
    is_transactional: bool,
    prefix: *const c_char,
    size: usize,
    content: *const c_char,
) {
    // SAFETY: the server calls this with a string, `size` bytes, and a transaction or null.
    unsafe {
        let txn = (!txn.is_null()).then(|| Txn::new(Context(context), txn).in_block(IN_BLOCK));
        // The server names the subtransaction only as the one whose abort it watches for.
        let xid = match pg_sys::CheckXidAlive.into_inner() {
            watched @ 1.. if IN_BLOCK => watched,
            _ => txn.map_or(0, Txn::xid),
        };
        let (prefix, content) =
            (CStr::from_ptr(prefix), slice::from_raw_parts(content.cast(), size));
        let message = Message { prefix, content, is_transactional, lsn: Lsn(lsn), xid };
        dispatch(context, |decoder| decoder.message(txn, &message));
    }
}
