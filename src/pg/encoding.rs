//! The database's encoding, and its conversion to UTF-8.

use std::cell::Cell;
use std::ffi::{CStr, c_int};
use std::ptr;

use pgrx::pg_sys::{self, Datum, pg_enc};

use super::local::Local;
use crate::buffer::Buffer;
use crate::error::{Error, Result};

// Unguarded: neither raises an error, and both are needed while one is being raised.
unsafe extern "C" {
    safe fn GetDatabaseEncoding() -> c_int;
    fn pg_encoding_verifymbstr(encoding: c_int, bytes: *const u8, length: c_int) -> c_int;
}

const UTF8: c_int = pg_enc::PG_UTF8 as c_int;
const SQL_ASCII: c_int = pg_enc::PG_SQL_ASCII as c_int;
/// Text is converted in pieces, since the result needs room for four times its length.
const PIECE: usize = 16 << 10;

/// Looked up ahead, as some records are written outside any transaction.
static CONVERSION: Local<Cell<*mut pg_sys::FmgrInfo>> = Local(Cell::new(ptr::null_mut()));

pub fn is_utf8() -> bool {
    GetDatabaseEncoding() == UTF8
}

fn needs_conversion() -> bool {
    !matches!(GetDatabaseEncoding(), UTF8 | SQL_ASCII)
}

/// Finds the conversion to UTF-8, if there is one. Needs a transaction.
pub fn prepare() {
    if !needs_conversion() || !CONVERSION.get().is_null() {
        return;
    }
    // SAFETY: the function's state is allocated for the life of the process.
    unsafe {
        let function = pg_sys::FindDefaultConversionProc(GetDatabaseEncoding(), UTF8);
        if function != pg_sys::InvalidOid {
            let size = size_of::<pg_sys::FmgrInfo>();
            let info = pg_sys::MemoryContextAlloc(pg_sys::TopMemoryContext, size).cast();
            pg_sys::fmgr_info_cxt(function, info, pg_sys::TopMemoryContext);
            CONVERSION.set(info);
        }
    }
}

/// Refuses a database whose text cannot become UTF-8. Follows [`prepare`].
pub fn require_conversion() -> Result<()> {
    if needs_conversion() && CONVERSION.get().is_null() {
        // SAFETY: the name is a constant of the server's.
        let name = unsafe { CStr::from_ptr(pg_sys::GetDatabaseEncodingName()) };
        return Err(Error::NoConversion(name.to_string_lossy().into()));
    }
    Ok(())
}

/// How many of the first bytes are valid in the database's encoding. A zero byte is not.
pub(super) fn valid_length(bytes: &[u8]) -> usize {
    let length = c_int::try_from(bytes.len()).unwrap_or(c_int::MAX);
    // SAFETY: the function reads at most `length` bytes.
    unsafe { pg_encoding_verifymbstr(GetDatabaseEncoding(), bytes.as_ptr(), length) as usize }
}

/// Whether the bytes are text in the database's encoding that can be sent as UTF-8.
pub fn is_text(bytes: &[u8]) -> bool {
    valid_length(bytes) == bytes.len() && (is_utf8() || convert(bytes, |_| ()))
}

/// Converts the text from `start` on in place. Returns false if some of it has no UTF-8 form.
pub(super) fn convert_to_utf8(buffer: &mut Buffer, start: usize) -> bool {
    let text = buffer.as_slice().get(start..).unwrap_or_default();
    if text.is_ascii() || buffer.overflowed() {
        return true;
    } else if !needs_conversion() {
        return str::from_utf8(text).is_ok();
    }
    let mut converted = Buffer::default();
    let is_converted = convert(text, |piece| converted.extend(piece));
    buffer.truncate(start);
    if converted.overflowed() {
        // Passes the overflow on.
        buffer.fill(0, Buffer::LIMIT + 1);
    }
    buffer.extend(converted.as_slice());
    is_converted
}

fn convert(mut text: &[u8], mut emit: impl FnMut(&[u8])) -> bool {
    let conversion = CONVERSION.get();
    if conversion.is_null() {
        // SQL_ASCII says nothing of what its bytes mean, so they pass only if they are UTF-8.
        emit(text);
        return str::from_utf8(text).is_ok();
    }
    let mut result = vec![0; text.len().min(PIECE) * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
    while !text.is_empty() {
        let piece = &text[..text.len().min(PIECE)];
        // SAFETY: the result has the room that a conversion function asks for. Told not to raise
        // an error, it stops before the first character that is cut off or has no equivalent.
        let taken = unsafe {
            pg_sys::FunctionCall6Coll(
                conversion,
                pg_sys::InvalidOid,
                Datum::from(GetDatabaseEncoding()),
                Datum::from(UTF8),
                Datum::from(piece.as_ptr()),
                Datum::from(result.as_mut_ptr()),
                Datum::from(piece.len()),
                Datum::from(true),
            )
        };
        match (taken.value() as u32, CStr::from_bytes_until_nul(&result)) {
            (taken @ 1.., Ok(converted)) => {
                emit(converted.to_bytes());
                text = &text[taken as usize..];
            }
            _ => return false,
        }
    }
    true
}
