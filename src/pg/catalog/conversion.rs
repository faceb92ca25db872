//! The conversion of the database's text to UTF-8.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_int};

use pgrx::pg_sys::{self, Datum, pg_enc};
use walgate_core::buffer::Buffer;
use walgate_core::error::{Error, Result};

use super::token::Catalog;
use crate::pg::backend::encoding::{self, GetDatabaseEncoding, UTF8};

/// Text is converted in pieces, since the result needs room for four times its length.
const PIECE: usize = 16 << 10;

/// Looked up ahead, as some records are written outside any transaction.
pub struct Utf8Conversion(Option<UnsafeCell<pg_sys::FmgrInfo>>);

fn needs_function() -> bool {
    ![UTF8, pg_enc::PG_SQL_ASCII as c_int].contains(&GetDatabaseEncoding())
}

impl Utf8Conversion {
    /// For text that must not make a query fail. Unless it is all sound, only its ASCII is kept.
    pub fn made_safe(&self, mut text: Vec<u8>) -> Vec<u8> {
        if !self.is_text(&text) {
            text.iter_mut().filter(|byte| !byte.is_ascii()).for_each(|byte| *byte = b'?');
        }
        text
    }

    /// Where the encoding has no conversion, only what is UTF-8 already will pass.
    pub fn look_up(_: Catalog) -> Self {
        if !needs_function() {
            return Self(None);
        }
        let mut info = pg_sys::FmgrInfo::default();
        // SAFETY: a transaction is open. A conversion function keeps no state of its own.
        unsafe {
            let function = pg_sys::FindDefaultConversionProc(GetDatabaseEncoding(), UTF8);
            if function == pg_sys::InvalidOid {
                return Self(None);
            }
            pg_sys::fmgr_info_cxt(function, &mut info, pg_sys::TopMemoryContext);
        }
        Self(Some(UnsafeCell::new(info)))
    }

    /// As [`Self::look_up`], but refuses a database whose text cannot become UTF-8.
    pub fn require(catalog: Catalog) -> Result<Self> {
        let conversion = Self::look_up(catalog);
        if needs_function() && conversion.0.is_none() {
            // SAFETY: the name is a constant of the server's.
            let name = unsafe { CStr::from_ptr(pg_sys::GetDatabaseEncodingName()) };
            return Err(Error::NoConversion(name.to_string_lossy().into()));
        }
        Ok(conversion)
    }

    /// Whether the bytes are text in the database's encoding that can be sent as UTF-8.
    pub fn is_text(&self, bytes: &[u8]) -> bool {
        encoding::valid_length(bytes) == bytes.len()
            && (encoding::is_utf8() || self.convert(bytes, |_| ()))
    }

    /// Converts the text from `start` on in place. Returns false if some of it has no UTF-8 form.
    pub fn convert_in_place(&self, buffer: &mut Buffer, start: usize) -> bool {
        let text = buffer.as_slice().get(start..).unwrap_or_default();
        if text.is_ascii() || buffer.overflowed() {
            return true;
        } else if self.0.is_none() {
            return str::from_utf8(text).is_ok();
        }
        let mut converted = Buffer::default();
        let is_converted = self.convert(text, |piece| converted.extend(piece));
        buffer.truncate(start);
        if converted.overflowed() {
            // Passes the overflow on.
            buffer.fill(0, Buffer::LIMIT + 1);
        }
        buffer.extend(converted.as_slice());
        is_converted
    }

    fn convert(&self, mut text: &[u8], mut emit: impl FnMut(&[u8])) -> bool {
        let Some(function) = &self.0 else {
            // SQL_ASCII says nothing of what its bytes mean, so they pass only if they are UTF-8.
            emit(text);
            return str::from_utf8(text).is_ok();
        };
        let mut result =
            vec![0; text.len().min(PIECE) * pg_sys::MAX_CONVERSION_GROWTH as usize + 1];
        while !text.is_empty() {
            let piece = &text[..text.len().min(PIECE)];
            // SAFETY: the result has the room that a conversion function asks for. Told not to raise
            // an error, it stops before the first character that is cut off or has no equivalent.
            let taken = unsafe {
                pg_sys::FunctionCall6Coll(
                    function.get(),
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
}
