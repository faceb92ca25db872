//! The server's WAL reader, for records that logical decoding does not show.

use std::ffi::{c_char, c_int};
use std::ptr;

use pgrx::pg_sys::{self, XLogReaderState, XLogRecPtr};
use walgate_core::error::{Error, Result};
use walgate_core::model::Lsn;
use walgate_core::user_text;

use super::wal;
use crate::pg::backend::guard;
use crate::pg::backend::latch::check_for_interrupts;
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::copied;
use crate::pg::internals::required::record::{Record, start_after};

pub(super) const ROUTINE: pg_sys::XLogReaderRoutine = pg_sys::XLogReaderRoutine {
    page_read: Some(read_page),
    segment_open: Some(wal_segment_open),
    segment_close: Some(wal_segment_close),
};

pub struct WalReader {
    raw: *mut XLogReaderState,
    /// Holds the reader and its buffers.
    memory: MemoryContext,
}

/// The record on which a reader stands.
pub struct WalRecord<'a> {
    pub lsn: Lsn,
    pub end: Lsn,
    pub record: Record<'a>,
    reader: &'a WalReader,
}

impl WalReader {
    /// `start` is where a record starts or ends.
    pub fn new(start: Lsn) -> Result<Self> {
        let (memory, mut routine) = (MemoryContext::new(c"walgate WAL reader"), ROUTINE);
        // SAFETY: the server copies the routine. The reader is null if there is no memory for it.
        let raw = memory.run(|| unsafe {
            pg_sys::XLogReaderAllocate(
                pg_sys::wal_segment_size,
                ptr::null(),
                &mut routine,
                ptr::null_mut(),
            )
        });
        let mut reader =
            (!raw.is_null()).then(|| Self { raw, memory }).ok_or(Error::OutOfMemory)?;
        reader.seek(start);
        Ok(reader)
    }

    pub fn seek(&mut self, start: Lsn) {
        // SAFETY: the reader is alive.
        unsafe { pg_sys::XLogBeginRead(self.raw, start_after(start.0)) };
    }

    /// The next record, unless the flushed WAL has ended.
    pub fn read(&mut self) -> Result<Option<WalRecord<'_>>> {
        check_for_interrupts();
        // SAFETY: the reader is alive, and the record borrows it.
        unsafe {
            let end = self.memory.run(|| read_record(self.raw))?;
            let reader = &*self.raw;
            Ok(end.map(|end| WalRecord {
                end,
                lsn: Lsn(reader.ReadRecPtr),
                record: Record::of(reader),
                reader: self,
            }))
        }
    }
}

impl Drop for WalReader {
    fn drop(&mut self) {
        // SAFETY: the reader is alive. Freeing it closes its file.
        unsafe { pg_sys::XLogReaderFree(self.raw) };
    }
}

impl WalRecord<'_> {
    /// The image of a page, as it was after this record's change.
    pub fn image(&self, id: u8) -> Result<Vec<u8>> {
        let mut page = vec![0; pg_sys::BLCKSZ as usize];
        // SAFETY: the server writes one page, and says so if the block has no image.
        match unsafe { pg_sys::RestoreBlockImage(self.reader.raw, id, page.as_mut_ptr().cast()) } {
            true => Ok(page),
            false => Err(Error::UnreadableWal(format!(
                "the page image at {} cannot be restored",
                self.lsn
            ))),
        }
    }
}

/// Moves to the next record and returns its end. `None` if not all of it has been flushed.
///
/// # Safety
/// The reader is alive.
pub(super) unsafe fn read_record(reader: *mut XLogReaderState) -> Result<Option<Lsn>> {
    let mut problem = ptr::null_mut();
    // SAFETY: the reader leaves a string or null.
    unsafe {
        let record = pg_sys::XLogReadRecord(reader, &mut problem);
        match copied(problem) {
            Some(problem) => Err(Error::UnreadableWal(user_text::from_bytes(&problem))),
            None => Ok((!record.is_null()).then(|| Lsn((*reader).EndRecPtr))),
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
        if page + length as u64 > guard::entry(|| Ok(wal::end().0)) {
            return -1;
        }
        read_local_xlog_page(reader, page, length, record, buffer)
    }
}
