//! Decoding from walgate's own SQL functions. Unlike the server's, they can stop short of a
//! transaction, and can read a copy of a slot that is in use.

use std::any::Any;
use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, TransactionId, XLogReaderState, XLogRecPtr};
use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Xid};
use walgate_core::options::Setting;

use super::held::HeldSlot;
use super::wal;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::{guard, library, list};
use crate::pg::decode::context::{Context, RawContext};
use crate::pg::decode::state;
use crate::pg::xlog::reader::read_record;

/// Takes each record that a format writes, with its position and transaction.
pub type RecordSink<'a> = &'a mut dyn FnMut(Lsn, Xid, &[u8]) -> Result<()>;

/// What one of walgate's functions reads a slot for. Each has its own writer, by which the startup
/// callback knows it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// To return the records that are due.
    Poll,
    /// To look at the changes. The caller attaches the state, and nothing is written.
    Inspect,
}

type Writer = unsafe extern "C-unwind" fn(RawContext, XLogRecPtr, TransactionId, bool);

impl Purpose {
    fn writer(self) -> Writer {
        match self {
            Self::Poll => write,
            Self::Inspect => refuse_write,
        }
    }

    /// Whether the context is one that walgate reads for this purpose.
    #[inline]
    fn is_of(self, context: Context) -> bool {
        context.fields().write.is_some_and(|writer| ptr::fn_addr_eq(self.writer(), writer))
    }

    /// For the startup callback. `None` if the context is not one of this library's readings.
    pub fn claim(context: Context) -> Option<Self> {
        let purpose = [Self::Poll, Self::Inspect].into_iter().find(|it| it.is_of(context))?;
        // SAFETY: the field belongs to our own writer, which knows this value.
        unsafe { (*context.raw).output_writer_private = NO_SINK };
        Some(purpose)
    }
}

/// A decoding context whose plugin is this copy of the library.
pub struct Reading<'a> {
    context: Context<'a>,
    slot: &'a HeldSlot,
}

impl Reading<'_> {
    /// Leaves nothing of the decoding context behind, whether or not `f` succeeds. `name` is the
    /// slot's name for messages.
    pub fn with<R>(
        (slot, name): (&HeldSlot, &str),
        purpose: Purpose,
        options: &[Setting],
        f: impl FnOnce(&Reading) -> Result<R>,
    ) -> Result<R> {
        let memory = MemoryContext::new(c"walgate reading");
        let mut routine = ROUTINE;
        // SAFETY: a backend has one thread.
        let owner = unsafe { pg_sys::CurrentResourceOwner };
        // SAFETY: this process has the slot, and the context is not used after it is freed.
        let read = || unsafe {
            let options =
                list::of_options(options.iter().map(|it| (&*it.name, it.value.as_deref())));
            let (prepare, write) = (Some(prepare_write as Writer), Some(purpose.writer()));
            let raw = library::with_link_to(&slot.plugin(), || {
                pg_sys::CreateDecodingContext(0, options, false, &mut routine, prepare, write, None)
            });
            // Another copy of the library would have started an ordinary stream, which can wait.
            if (*raw).output_writer_private.is_null() {
                return Err(Error::OtherCopyOfLibrary(name.into()));
            }
            let result = f(&Reading { context: Context::new(raw), slot })?;
            pg_sys::FreeDecodingContext(raw);
            Ok(result)
        };
        let result = guard::catch(|| memory.run(read));
        // SAFETY: the subtransactions that the server decodes in leave another owner current, and
        // leave old catalog rows in the caches.
        unsafe {
            pg_sys::CurrentResourceOwner = owner;
            pg_sys::InvalidateSystemCaches();
        }
        result
    }

    pub fn context(&self) -> Context<'_> {
        self.context
    }

    /// Looks at the plugin's state between two records, if that is an `S`.
    pub fn state<S: Any, T>(&self, look: impl FnOnce(&S) -> T) -> Result<T> {
        // SAFETY: `with` has seen that the plugin is this copy of the library.
        unsafe { state::with(self.context, |state: &mut S, _| Ok(look(state))) }?
            .ok_or(Error::NoStream)
    }

    pub fn is_binary(&self) -> bool {
        let binary = pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_BINARY_OUTPUT;
        self.context.fields().options.output_type == binary
    }

    /// Decodes the WAL that there is now. `may_decode` is asked before each record, with its end, and
    /// `is_stopped` after it. Returns the end of the last record before which neither stopped it.
    pub fn run(
        &self,
        mut sink: RecordSink,
        may_decode: impl Fn(Lsn) -> bool,
        mut is_stopped: impl FnMut() -> Result<bool>,
    ) -> Result<Lsn> {
        let (context, reader, last) = (self.context.raw, self.context.fields().reader, wal::end());
        let (mut done, _loan);
        done = self.slot.restart_lsn();
        // SAFETY: the context is alive, and writes only while this function decodes a record.
        unsafe {
            (*context).output_writer_private = (&raw mut sink).cast();
            _loan = Loan(context);
            pg_sys::XLogBeginRead(reader, done.0);
            // The caches have the present catalog, which is too new for the changes to come.
            pg_sys::InvalidateSystemCaches();
        }
        while done < last {
            check_for_interrupts();
            // SAFETY: the reader is alive.
            let end = unsafe { read_record(reader) }?;
            let Some(end) = end.filter(|&end| may_decode(end)) else { break };
            // SAFETY: the reader stands on a record.
            unsafe { pg_guard_ffi_boundary(|| LogicalDecodingProcessRecord(context, reader)) };
            if is_stopped()? {
                break;
            }
            done = end;
        }
        Ok(done)
    }
}

/// Takes the sink back from a context, however [`Reading::run`] ends.
struct Loan(RawContext);

impl Drop for Loan {
    fn drop(&mut self) {
        // SAFETY: the context outlives the run.
        unsafe { (*self.0).output_writer_private = NO_SINK };
    }
}

/// Not null, as that would show that the startup callback was another library's.
const NO_SINK: *mut std::ffi::c_void = ptr::dangling_mut();

unsafe extern "C-unwind" {
    fn LogicalDecodingProcessRecord(context: RawContext, reader: *mut XLogReaderState);
}

unsafe extern "C-unwind" fn write(
    context: RawContext,
    lsn: XLogRecPtr,
    xid: TransactionId,
    _: bool,
) {
    // SAFETY: the field has the sink that `Reading::run` has lent to the context, or `NO_SINK`.
    unsafe {
        guard::entry(|| {
            if (*context).output_writer_private == NO_SINK {
                return Err(Error::NoStream);
            }
            let (sink, out) =
                ((*context).output_writer_private.cast::<RecordSink>(), &*(*context).out);
            (*sink)(
                Lsn(lsn),
                xid.into_inner(),
                slice::from_raw_parts(out.data.cast(), out.len as usize),
            )
        });
    }
}

unsafe extern "C-unwind" fn refuse_write(_: RawContext, _: XLogRecPtr, _: TransactionId, _: bool) {
    // SAFETY: the server calls this, and the frame owns nothing.
    unsafe { guard::entry(|| Err(Error::NoStream)) }
}

unsafe extern "C-unwind" fn prepare_write(
    context: RawContext,
    _: XLogRecPtr,
    _: TransactionId,
    _: bool,
) {
    // SAFETY: the server calls this with its context, which has a buffer.
    unsafe { (*(*context).out).len = 0 };
}

const ROUTINE: pg_sys::XLogReaderRoutine = pg_sys::XLogReaderRoutine {
    page_read: Some(read_page),
    segment_open: Some(wal_segment_open),
    segment_close: Some(wal_segment_close),
};

// The reader calls these itself, so they are declared without pgrx's guard.
unsafe extern "C-unwind" {
    fn read_local_xlog_page(
        reader: *mut XLogReaderState,
        page: XLogRecPtr,
        length: c_int,
        record: XLogRecPtr,
        buffer: *mut c_char,
    ) -> c_int;
    fn wal_segment_open(reader: *mut XLogReaderState, segment: u64, timeline: *mut u32);
    fn wal_segment_close(reader: *mut XLogReaderState);
}

/// The WAL is flushed in pages, so its last record can be cut short for many seconds. The server's
/// reader would wait for the rest.
unsafe extern "C-unwind" fn read_page(
    reader: *mut XLogReaderState,
    page: XLogRecPtr,
    length: c_int,
    record: XLogRecPtr,
    buffer: *mut c_char,
) -> c_int {
    // SAFETY: the server calls this, and the frame owns nothing that an error could skip.
    unsafe {
        if page + length as u64 > guard::entry(|| Ok(wal::end().0)) {
            return -1;
        }
        read_local_xlog_page(reader, page, length, record, buffer)
    }
}
