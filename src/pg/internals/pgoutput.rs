//! The server's own `pgoutput`, loaded and called with the server's own context.
//!
//! For each call the context is given pgoutput's private data, and a writer that only collects its
//! messages. walgate then sends or spools those like any other records.

use std::ffi::{c_char, c_void};
use std::ops::Range;
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, TransactionId, XLogRecPtr};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Boundary, Oid};

use super::pgoutput_14::Ancestors;
use super::required::historic;
use crate::pg::backend::strings::c_string;
use crate::pg::backend::{guard, library, list};
use crate::pg::decode::change::{Message, RawChange, RawTruncate};
use crate::pg::decode::context::{Context, RawContext};
use crate::pg::decode::txn::Txn;
use crate::pg::internals::fast::publication_lists::PublicationLists;

unsafe extern "C-unwind" {
    fn load_external_function(
        library: *const c_char,
        function: *const c_char,
        must_exist: bool,
        handle: *mut *mut c_void,
    ) -> unsafe extern "C-unwind" fn(*mut pg_sys::OutputPluginCallbacks);
}

/// One of pgoutput's callbacks, with what the server gave walgate's callback of that kind.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    Boundary(Txn<'a>, Boundary),
    Change { txn: Txn<'a>, change: RawChange<'a>, is_streamed: bool },
    Truncate { txn: Txn<'a>, truncate: RawTruncate<'a>, is_streamed: bool },
    Message(Option<Txn<'a>>, &'a Message<'a>),
    Shutdown,
}

/// A message in the buffer. Its range is empty until it is complete.
struct Frame {
    bytes: Range<usize>,
    is_last: bool,
}

/// Its pointers are into the memory of the context that it was started for, and are followed only
/// while that context is at hand.
pub struct Pgoutput {
    context: RawContext,
    callbacks: pg_sys::OutputPluginCallbacks,
    private: *mut c_void,
    buffer: pg_sys::StringInfo,
    frames: Vec<Frame>,
    publication_lists: Option<PublicationLists>,
    ancestors: Ancestors,
}

impl Pgoutput {
    /// For the startup callback.
    pub fn start(
        context: Context,
        options: &[(&str, String)],
        has_fast_paths: bool,
    ) -> Result<Self> {
        let (raw, mut callbacks) = (context.raw, pg_sys::OutputPluginCallbacks::default());
        // From 18 on `$libdir/pgoutput` is looked up on the library path, which may lead back here.
        let path = c_string(&[library::folder(), b"/pgoutput"].concat());
        if library::is_this(path.to_bytes(), b"") {
            return Err(Error::ReplacedPgoutput);
        }
        let (library, init) = (path.as_ptr(), c"_PG_output_plugin_init".as_ptr());
        // SAFETY: this is how the server loads a plugin; a missing function raises an error. On 14,
        // pgoutput's cache of the tables that it has described outlives an error, and its shutdown
        // callback only frees that.
        unsafe {
            pg_guard_ffi_boundary(|| {
                load_external_function(library, init, true, ptr::null_mut())(&mut callbacks);
                callbacks.shutdown_cb.filter(|_| pg_sys::PG_MAJORVERSION_NUM < 15).map(|it| it(raw))
            });
        }
        // SAFETY: the context is starting up, with its memory current, and its options have been read.
        let started = guard::catch(|| unsafe {
            let own = (*raw).output_plugin_private;
            (*raw).output_plugin_options =
                list::of_options(options.iter().map(|(name, value)| (*name, Some(&**value))));
            pg_guard_ffi_boundary(|| {
                callbacks.startup_cb.map(|it| it(raw, &raw mut (*raw).options, false))
            });
            Ok(Self {
                context: raw,
                callbacks,
                private: (&raw mut (*raw).output_plugin_private).replace(own),
                buffer: pg_sys::makeStringInfo(),
                frames: vec![],
                publication_lists: has_fast_paths.then(PublicationLists::default),
                ancestors: Ancestors::default(),
            })
        });
        started.map_err(|error| match &error.sqlstate()[..2] {
            // A cancel or a lack of resources says nothing about the options.
            "53" | "57" => error,
            _ => Error::PgoutputOptions { reason: error.to_string() },
        })
    }

    /// Makes the call, and hands `take` each message with whether it is the last at its position.
    ///
    /// That is done after an error too: after a concurrent abort the server goes on, and pgoutput
    /// believes that the messages were sent.
    #[inline]
    pub fn call(
        &mut self,
        context: Context,
        call: Call,
        mut take: impl FnMut(&[u8], bool) -> Result<()>,
    ) -> Result<()> {
        assert!(context.raw == self.context, "pgoutput was started for another context");
        if let Some(lists) = &mut self.publication_lists {
            lists.count_change();
        }
        if pg_sys::PG_MAJORVERSION_NUM < 15 {
            let relations = match &call {
                Call::Change { change, .. } => &[change.relation()][..],
                Call::Truncate { truncate, .. } => truncate.relations(),
                _ => &[],
            };
            relations.iter().for_each(|&it| self.ancestors.check(it));
        }
        let result = match call {
            // pgoutput looks up the origin's name, and the server may have left its transaction by now.
            Call::Boundary(
                txn,
                Boundary::Begin | Boundary::BeginPrepare | Boundary::StreamStart { .. },
            ) if txn.reported_origin() != 0 => {
                historic::with_catalog(context, |_| self.collect(call))
            }
            _ => self.collect(call),
        };
        // SAFETY: the buffer is in the context's memory, and nothing else writes to it.
        let written = unsafe {
            std::slice::from_raw_parts((*self.buffer).data.cast(), (*self.buffer).len as usize)
        };
        for frame in self.frames.drain(..).filter(|frame| !frame.bytes.is_empty()) {
            take(&written[frame.bytes], frame.is_last)?;
        }
        result
    }

    #[inline]
    fn collect(&mut self, call: Call) -> Result<()> {
        // The server marks a transaction as streamed before it ends a block that was cut short, and
        // only then may walgate open that block. pgoutput reads the flag to tell a first block.
        let first_block = match call {
            Call::Boundary(txn, Boundary::StreamStart { is_first: true }) => Some(txn.raw),
            _ => None,
        };
        // SAFETY: the context and the transaction are alive, and get back what is taken from them
        // before the server runs again.
        unsafe {
            let context = self.context;
            let pg_sys::LogicalDecodingContext {
                out,
                prepare_write,
                write,
                output_plugin_private,
                output_writer_private,
                ..
            } = *context;
            (*self.buffer).len = 0;
            (*context).out = self.buffer;
            (*context).prepare_write = Some(start_frame);
            (*context).write = Some(end_frame);
            (*context).output_plugin_private = self.private;
            (*context).output_writer_private = (&raw mut self.frames).cast();
            let was_streamed =
                first_block.map(|txn| (txn, (*txn).txn_flags & pg_sys::RBTXN_IS_STREAMED));
            first_block.inspect(|&txn| (*txn).txn_flags &= !pg_sys::RBTXN_IS_STREAMED);

            let callbacks = &self.callbacks;
            let result = guard::catch(|| {
                pg_guard_ffi_boundary(|| invoke(callbacks, context, call));
                Ok(())
            });

            was_streamed.inspect(|&(txn, flag)| (*txn).txn_flags |= flag);
            ((*context).out, (*context).prepare_write, (*context).write) =
                (out, prepare_write, write);
            (*context).output_plugin_private = output_plugin_private;
            (*context).output_writer_private = output_writer_private;
            result
        }
    }

    /// Makes pgoutput describe a relation again, by telling every cache that it has changed.
    pub fn forget_relation(&mut self, relation: Oid) {
        let rc = pg_sys::SharedInvalRelcacheMsg {
            id: pg_sys::SHAREDINVALRELCACHE_ID as i8,
            dbId: pg_sys::InvalidOid,
            relId: relation.into(),
        };
        // SAFETY: a well-formed message, of the kind that the server replays while it decodes.
        unsafe {
            pg_sys::LocalExecuteInvalidationMessage(&mut pg_sys::SharedInvalidationMessage { rc })
        };
    }
}

/// `None` if pgoutput has no such callback.
#[inline]
unsafe fn invoke(
    it: &pg_sys::OutputPluginCallbacks,
    context: RawContext,
    call: Call,
) -> Option<()> {
    // SAFETY: the arguments are those that the server gave walgate's callback of the same kind.
    unsafe {
        match call {
            Call::Boundary(txn, boundary) => {
                let (raw, lsn) = (txn.raw, txn.commit_lsn().0);
                match boundary {
                    Boundary::Begin => it.begin_cb?(context, raw),
                    Boundary::Commit => it.commit_cb?(context, raw, lsn),
                    Boundary::BeginPrepare => it.begin_prepare_cb?(context, raw),
                    Boundary::Prepare => it.prepare_cb?(context, raw, lsn),
                    Boundary::CommitPrepared => it.commit_prepared_cb?(context, raw, lsn),
                    Boundary::RollbackPrepared { prepare_end_lsn, prepare_time } => {
                        it.rollback_prepared_cb?(context, raw, prepare_end_lsn.0, prepare_time.0);
                    }
                    Boundary::StreamStart { .. } => it.stream_start_cb?(context, raw),
                    Boundary::StreamStop => it.stream_stop_cb?(context, raw),
                    Boundary::StreamAbort { lsn } => it.stream_abort_cb?(context, raw, lsn.0),
                    Boundary::StreamCommit => it.stream_commit_cb?(context, raw, lsn),
                    Boundary::StreamPrepare => it.stream_prepare_cb?(context, raw, lsn),
                }
            }
            Call::Change { txn, change, is_streamed } => {
                let callback = if is_streamed { it.stream_change_cb } else { it.change_cb };
                callback?(context, txn.raw, change.relation().raw, change.raw);
            }
            Call::Truncate { txn, truncate, is_streamed } => {
                let callback = if is_streamed { it.stream_truncate_cb } else { it.truncate_cb };
                let relations = truncate.relations();
                let first = relations.as_ptr().cast_mut().cast();
                callback?(context, txn.raw, relations.len() as i32, first, truncate.raw);
            }
            Call::Message(
                txn,
                &Message { prefix, content, is_transactional, lsn, is_streamed, .. },
            ) => {
                let callback = if is_streamed { it.stream_message_cb } else { it.message_cb };
                let raw = txn.map_or(ptr::null_mut(), |txn| txn.raw);
                let (size, content) = (content.len(), content.as_ptr().cast());
                callback?(context, raw, lsn.0, is_transactional, prefix.as_ptr(), size, content);
            }
            Call::Shutdown => it.shutdown_cb?(context),
        }
    }
    Some(())
}

/// The frames so far, and the length of the buffer.
unsafe fn frames_of<'a>(context: RawContext) -> (&'a mut Vec<Frame>, usize) {
    // SAFETY: the writer is installed only while `collect` has lent these to the context.
    unsafe { (&mut *(*context).output_writer_private.cast(), (*(*context).out).len as usize) }
}

unsafe extern "C-unwind" fn start_frame(
    context: RawContext,
    _: XLogRecPtr,
    _: TransactionId,
    is_last: bool,
) {
    // SAFETY: the server passes the context that is writing.
    let (frames, length) = unsafe { frames_of(context) };
    frames.push(Frame { bytes: length..length, is_last });
}

unsafe extern "C-unwind" fn end_frame(
    context: RawContext,
    _: XLogRecPtr,
    _: TransactionId,
    _: bool,
) {
    // SAFETY: the server passes the context that is writing.
    let (frames, length) = unsafe { frames_of(context) };
    if let Some(frame) = frames.last_mut() {
        frame.bytes.end = length;
    }
}
