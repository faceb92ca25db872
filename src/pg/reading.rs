//! Decoding from walgate's own SQL functions. Unlike the server's, they can stop short of a
//! transaction, and can read a slot that is in use.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, LogicalDecodingContext, TransactionId, XLogReaderState, XLogRecPtr};

use super::ahead::LogicalDecodingProcessRecord;
use super::catalog::copied;
use super::context::prepare_write;
use super::memory::OwnedContext;
use super::slot::{HeldSlot, Slot, wal};
use super::{boundary, callbacks, list};
use crate::decoder::Purpose;
use crate::error::{Error, Result};
use crate::format::Format;
use crate::model::{Lsn, Xid};
use crate::options::Setting;
use crate::user_text;

const IN_USE: &str = "55006";

/// Takes each record that a format writes, with its position and transaction.
pub type Sink<'a> = &'a mut dyn FnMut(Lsn, Xid, &[u8]) -> Result<()>;

/// A reading of what is due, which ends at the first hold.
pub struct Poll {
    pub consumes: bool,
    pub takes_binary: bool,
}

impl Poll {
    pub fn run(&self, slot: &Slot, options: &[Setting], sink: Sink) -> Result<()> {
        let has_started = Cell::new(false);
        let mut read = |held: &HeldSlot| {
            has_started.set(true);
            with_decoding(slot, held, Purpose::Poll, options, |decoding| {
                if decoding.is_binary() && !self.takes_binary {
                    return Err(Error::BinaryOutput(slot.name().into()));
                }
                let end = decoding.run(sink, |end| slot.may_send_through(end), || false)?;
                // Before the stream is shut down, as in the server's functions.
                if self.consumes {
                    held.confirm(end);
                }
                Ok(())
            })
        };
        if self.consumes || slot.reader().is_none() {
            match HeldSlot::with_slot(slot, &mut read) {
                // Another process has taken the slot since it was seen to be free.
                Err(error)
                    if error.sqlstate() == IN_USE && !self.consumes && !has_started.get() => {}
                result => return result,
            }
        }
        HeldSlot::with_copy(slot, |copy| {
            slot.directory().copy_to(&copy.directory()?)?;
            read(copy)
        })
    }
}

/// Shows `format` the slot's unconfirmed transactions, with no filter or gate, until `is_done`
/// says so after a WAL record. The slot itself is left alone.
pub fn inspect(slot: &Slot, format: Box<dyn Format>, is_done: impl FnMut() -> bool) -> Result<()> {
    HeldSlot::with_copy(slot, |copy| {
        wal::flush();
        copy.replay_confirmed_prepares();
        with_decoding(slot, copy, Purpose::Inspect(format), &[], |decoding| {
            decoding.run(&mut |_, _, _| Ok(()), |_| true, is_done).map(drop)
        })
    })
}

struct Decoding<'a> {
    context: *mut LogicalDecodingContext,
    slot: &'a HeldSlot,
}

/// Leaves nothing of the decoding context behind, whether or not `f` succeeds.
fn with_decoding<R>(
    slot: &Slot,
    held: &HeldSlot,
    purpose: Purpose,
    options: &[Setting],
    f: impl FnOnce(&Decoding) -> Result<R>,
) -> Result<R> {
    let memory = OwnedContext::new(c"walgate reading");
    // SAFETY: a backend has one thread.
    let owner = unsafe { pg_sys::CurrentResourceOwner };
    let result = boundary::catch(|| {
        memory.run(|| {
            let decoding = callbacks::with_purpose(purpose, || Decoding::start(held, options));
            // Another copy of the library would have started an ordinary stream, which can wait.
            let result = match callbacks::is_halted(decoding.context) {
                Some(_) => f(&decoding)?,
                None => return Err(Error::OtherCopyOfLibrary(slot.name().into())),
            };
            // SAFETY: the context is not used again.
            unsafe { pg_sys::FreeDecodingContext(decoding.context) };
            Ok(result)
        })
    });
    // SAFETY: the subtransactions that the server decodes in leave another owner current, and the
    // caches full of the past.
    unsafe {
        pg_sys::CurrentResourceOwner = owner;
        pg_sys::InvalidateSystemCaches();
    }
    result
}

impl<'a> Decoding<'a> {
    fn start(slot: &'a HeldSlot, options: &[Setting]) -> Self {
        let mut routine = pg_sys::XLogReaderRoutine {
            page_read: Some(read_page),
            segment_open: Some(wal_segment_open),
            segment_close: Some(wal_segment_close),
        };
        // SAFETY: this process has the slot, and the options are in the current memory context.
        let context = unsafe {
            let options =
                list::of_options(options.iter().map(|it| (&*it.name, it.value.as_deref())));
            let (prepare, write) = (Some(prepare_write::<0> as _), Some(write as _));
            pg_sys::CreateDecodingContext(0, options, false, &mut routine, prepare, write, None)
        };
        Self { context, slot }
    }

    fn is_binary(&self) -> bool {
        // SAFETY: the context is alive.
        let output_type = unsafe { (*self.context).options.output_type };
        output_type == pg_sys::OutputPluginOutputType::OUTPUT_PLUGIN_BINARY_OUTPUT
    }

    /// Returns the end of the last WAL record that was dealt with in full.
    fn run(
        &self,
        mut sink: Sink,
        may_decode_through: impl Fn(Lsn) -> bool,
        mut is_done: impl FnMut() -> bool,
    ) -> Result<Lsn> {
        let (context, last) = (self.context, wal::end());
        let mut done = self.slot.restart_lsn();
        // SAFETY: the context is alive, and writes only while this function decodes a record.
        let reader = unsafe {
            (*context).output_writer_private = (&raw mut sink).cast();
            pg_sys::XLogBeginRead((*context).reader, done.0);
            // The caches have the present catalog, which is too new for the changes to come.
            pg_sys::InvalidateSystemCaches();
            (*context).reader
        };
        while done < last {
            pg_sys::check_for_interrupts!();
            let Some(end) = self.read_record()?.filter(|&end| may_decode_through(end)) else {
                break;
            };
            // SAFETY: the reader stands on a record.
            unsafe { pg_guard_ffi_boundary(|| LogicalDecodingProcessRecord(context, reader)) };
            if callbacks::is_halted(context) != Some(false) {
                break;
            }
            done = end;
            if is_done() {
                break;
            }
        }
        Ok(done)
    }

    /// Moves to the next record and returns its end. `None` if not all of it has been flushed.
    fn read_record(&self) -> Result<Option<Lsn>> {
        let mut problem = ptr::null_mut();
        // SAFETY: the reader is alive, and leaves a string or null.
        unsafe {
            let reader = (*self.context).reader;
            let record = pg_sys::XLogReadRecord(reader, &mut problem);
            match copied(problem) {
                Some(problem) => Err(Error::UnreadableWal(user_text::from_bytes(&problem))),
                None => Ok((!record.is_null()).then(|| Lsn((*reader).EndRecPtr))),
            }
        }
    }
}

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
        if page + length as u64 > boundary::entry(|| Ok(wal::end().0)) {
            return -1;
        }
        read_local_xlog_page(reader, page, length, record, buffer)
    }
}

unsafe extern "C-unwind" fn write(
    context: *mut LogicalDecodingContext,
    lsn: XLogRecPtr,
    xid: TransactionId,
    _: bool,
) {
    // SAFETY: this is called only under `Decoding::run`, which has lent its sink to the context.
    unsafe {
        boundary::entry(|| {
            let (sink, out) = ((*context).output_writer_private.cast::<Sink>(), &*(*context).out);
            (*sink)(
                Lsn(lsn),
                xid.into_inner(),
                slice::from_raw_parts(out.data.cast(), out.len as usize),
            )
        });
    }
}
