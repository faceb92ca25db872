//! Decodes WAL records that are already in memory, without a turn of the walsender's loop for each.
//!
//! That loop polls the client's socket after every record, and on short rows the system call takes
//! longer than all the decoding. Only records that lie wholly in the reader's current page are
//! taken here: nothing is read or waited for, and the client is polled at least once a page.

use std::ffi::c_char;
use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::Lsn;

use crate::pg::decode::context::Context;

unsafe extern "C-unwind" {
    // Unguarded, so that an error leaves for the server's handler as it does from the loop.
    fn XLogReadRecord(
        reader: *mut pg_sys::XLogReaderState,
        error: *mut *mut c_char,
    ) -> *mut pg_sys::XLogRecord;
    pub(super) fn LogicalDecodingProcessRecord(
        context: *mut pg_sys::LogicalDecodingContext,
        reader: *mut pg_sys::XLogReaderState,
    );
}

/// Whether the reader has a whole record. It lets go of one before it reads, or waits for, the next.
#[inline]
pub fn has_record(context: Context) -> bool {
    cfg_select! {
        feature = "pg14" => !context.reader().decoded_record.is_null(),
        _ => !context.reader().record.is_null(),
    }
}

/// Whether the reader stands at the end of the WAL that had been flushed when it last read.
#[inline]
pub fn is_caught_up(context: Context) -> bool {
    let reader = context.reader();
    reader.EndRecPtr % u64::from(pg_sys::XLOG_BLCKSZ) == u64::from(reader.readLen)
}

/// Decodes the next record if it and the one after it are in the current page. That one is left to
/// the server, which so brings its private `sentPtr` up to date before it can wait or stop.
/// Returns the end of the record that was decoded.
///
/// # Safety
/// The walsender is in its own loop, and [`has_record`] holds.
/// No frame from here to the server owns a value to drop.
#[inline]
pub unsafe fn decode_next(context: Context) -> Option<Lsn> {
    // SAFETY: the reader's buffer holds the page in which its record ends, up to `readLen`. The
    // rest is what the loop would do next.
    unsafe {
        let reader = (*context.raw).reader;
        let page = std::slice::from_raw_parts((*reader).readBuf.cast(), (*reader).readLen as usize);
        let next = ((*reader).EndRecPtr % u64::from(pg_sys::XLOG_BLCKSZ)) as usize;
        // A record that cannot be read leaves the reader in place, for the server to report it.
        let is_read = record_end(page, next).and_then(|after| record_end(page, after)).is_some()
            && !XLogReadRecord(reader, &mut ptr::null_mut()).is_null();
        if is_read {
            LogicalDecodingProcessRecord(context.raw, reader);
        }
        is_read.then(|| Lsn((*reader).EndRecPtr))
    }
}

/// The aligned end of the record at `start`, if all of it is in `page`. A record starts with its
/// length. At offset 0 there is a page header instead, and that of the next page.
#[inline]
fn record_end(page: &[u8], start: usize) -> Option<usize> {
    let length = u32::from_ne_bytes(*page.get(start..)?.first_chunk()?) as usize;
    let is_whole = (size_of::<pg_sys::XLogRecord>()..=page.len() - start).contains(&length);
    (start != 0 && is_whole)
        .then(|| (start + length).next_multiple_of(pg_sys::MAXIMUM_ALIGNOF as usize))
}
