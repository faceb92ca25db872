//! The output plugin's callbacks. Each wraps its arguments and hands them to the decoder.

use std::ffi::{CStr, c_char, c_int};
use std::slice;

use pgrx::pg_sys::{self, XLogRecPtr};
use walgate_core::error::Result;
use walgate_core::model::{Boundary, Lsn, Timestamp};

use crate::decoder::Decoder;
use crate::pg::backend::guard;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::decode::change::{Message, RawChange, RawTruncate};
use crate::pg::decode::context::{Context, RawContext};
use crate::pg::decode::state;
use crate::pg::decode::txn::Txn;
use crate::pg::internals::required::record;
use crate::pg::slot::inherited;
use crate::pg::slot::reading::Purpose;

type RawTxn = *mut pg_sys::ReorderBufferTXN;

/// The state of a slot that is being created. That sends nothing, but the server still reports some
/// rollbacks to it.
struct Creating;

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
    // SAFETY: the server calls this with its new context, and the frame owns nothing.
    unsafe {
        guard::entry(|| {
            let context = Context::new(raw);
            context.declare_output(false, false);
            match Purpose::claim(context) {
                _ if is_init => {
                    inherited::note_creation(context)?;
                    state::attach(context, Creating)
                }
                Some(Purpose::Inspect) => {}
                purpose => state::attach(context, Decoder::start(context, purpose.is_some())?),
            }
            Ok(())
        });
    }
}

/// Runs one callback of the context's decoder, if it has one.
///
/// # Safety
/// The server has just called the caller, with this context.
#[inline(always)]
unsafe fn dispatch<T: Default>(
    raw: RawContext,
    callback: impl FnOnce(&mut Decoder, Context<'_>, &MemoryContext) -> Result<T>,
) -> T {
    // SAFETY: the caller's promise. The context is that of this library's startup callback.
    unsafe {
        guard::entry(|| {
            let context = Context::new(raw);
            let result = state::with(context, |decoder, memory| callback(decoder, context, memory));
            result.map(Option::unwrap_or_default)
        })
    }
}

unsafe extern "C-unwind" fn shutdown(context: RawContext) {
    // SAFETY: the server calls this.
    unsafe {
        dispatch(context, |decoder, context, _| decoder.shut_down(context));
        guard::entry(|| state::note_shutdown(Context::new(context)));
    }
}

unsafe extern "C-unwind" fn filter_by_origin(
    context: RawContext,
    origin: pg_sys::RepOriginId,
) -> bool {
    // SAFETY: the server calls this.
    unsafe { dispatch(context, |decoder, context, _| decoder.drops_record(context, origin)) }
}

unsafe extern "C-unwind" fn filter_prepare(
    context: RawContext,
    xid: pg_sys::TransactionId,
    gid: *const c_char,
) -> bool {
    // SAFETY: the server calls this with a string.
    unsafe {
        dispatch(context, |decoder, context, _| {
            decoder.decodes_at_commit(context, xid.into_inner(), CStr::from_ptr(gid))
        })
    }
}

/// Defines callbacks that pass a transaction, and perhaps a boundary, to a method of the decoder.
macro_rules! transaction_callbacks {
    ($($name:ident($($argument:ident: $ty:ty),*) => $method:ident($($boundary:expr)?);)*) => {$(
        unsafe extern "C-unwind" fn $name(context: RawContext, txn: RawTxn, $($argument: $ty),*) {
            // SAFETY: the server calls this with one of the context's transactions.
            unsafe {
                dispatch(context, |decoder, context, _| {
                    decoder.$method(context, Txn::new(txn), $($boundary)?)
                });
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

unsafe extern "C-unwind" fn change<const IS_STREAMED: bool>(
    context: RawContext,
    txn: RawTxn,
    relation: pg_sys::Relation,
    change: *mut pg_sys::ReorderBufferChange,
) {
    // SAFETY: the server calls this with a change of an open relation.
    unsafe {
        dispatch(context, |decoder, context, memory| {
            decoder.change(
                context,
                Txn::new(txn),
                RawChange::new(relation, change, memory),
                IS_STREAMED,
            )
        });
    }
}

unsafe extern "C-unwind" fn truncate<const IS_STREAMED: bool>(
    context: RawContext,
    txn: RawTxn,
    count: c_int,
    relations: *mut pg_sys::Relation,
    change: *mut pg_sys::ReorderBufferChange,
) {
    // SAFETY: the server calls this with an array of `count` open relations.
    unsafe {
        let truncate = RawTruncate::new(relations, count as usize, change);
        dispatch(context, |decoder, context, _| {
            decoder.truncate(context, Txn::new(txn), truncate, IS_STREAMED)
        });
    }
}

unsafe extern "C-unwind" fn message<const IS_STREAMED: bool>(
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
        let txn = (!txn.is_null()).then(|| Txn::new(txn));
        let xid = record::subtransaction_in_progress().filter(|_| IS_STREAMED);
        let message = Message {
            prefix: CStr::from_ptr(prefix),
            content: slice::from_raw_parts(content.cast(), size),
            is_transactional,
            lsn: Lsn(lsn),
            xid: xid.or(txn.map(Txn::xid)).unwrap_or(0),
            is_streamed: IS_STREAMED,
        };
        dispatch(context, |decoder, context, _| decoder.message(context, txn, &message));
    }
}
