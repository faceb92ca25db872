//! Option values, read by the server's own input functions.

use std::ffi::CString;

use pgrx::direct_function_call_as_datum;
use pgrx::pg_sys::{self, Datum};
use walgate_core::error::{Error, Result};
use walgate_core::model::Timestamp;
use walgate_core::options::Literals;
use walgate_core::user_text;

use crate::pg::backend::guard;
use crate::pg::backend::strings::copied;
use crate::pg::catalog::settings::Settings;

pub struct ServerLiterals;

type InputFunction = unsafe fn(pg_sys::FunctionCallInfo) -> Datum;

/// `None` for text that `read` refuses as bad data. Input functions hold no lock or other
/// resource, so their errors need no rollback.
fn attempt<T>(text: &str, read: impl FnOnce(&CString) -> Option<T>) -> Result<Option<T>> {
    let Ok(text) = CString::new(user_text::to_bytes(text)) else { return Ok(None) };
    match guard::catch(|| Ok(read(&text))) {
        Err(Error::Server(error)) if error.sqlstate.starts_with("22") => Ok(None),
        result => result,
    }
}

fn input(function: InputFunction, text: &str) -> Result<Option<Datum>> {
    attempt(text, |text| {
        let arguments = [Datum::from(text.as_ptr()), Datum::null(), Datum::from(-1)];
        // SAFETY: every input function takes a string, a type and a modifier.
        unsafe { direct_function_call_as_datum(function, &arguments.map(Some)) }
    })
}

impl Literals for ServerLiterals {
    fn boolean(&self, text: &str) -> Option<bool> {
        let mut value = false;
        // SAFETY: the function reads `len` bytes, and raises nothing.
        unsafe {
            pg_sys::parse_bool_with_len(CString::new(text).ok()?.as_ptr(), text.len(), &mut value)
        }
        .then_some(value)
    }

    fn integer(&self, text: &str) -> Result<Option<i64>> {
        Ok(input(pg_sys::int8in, text)?.map(|datum| datum.value() as i64))
    }

    fn size(&self, text: &str) -> Result<Option<i64>> {
        attempt(text, |text| {
            // SAFETY: the function takes one text value, and returns a bigint.
            unsafe {
                let text = Datum::from(pg_sys::cstring_to_text(text.as_ptr()));
                let size = direct_function_call_as_datum(pg_sys::pg_size_bytes, &[Some(text)])?;
                Some(size.value() as i64)
            }
        })
    }

    fn interval(&self, text: &str) -> Result<Option<(i32, i32, i64)>> {
        Ok(input(pg_sys::interval_in, text)?.map(|datum| {
            // SAFETY: the datum points to an interval.
            let interval = unsafe { *datum.cast_mut_ptr::<pg_sys::Interval>() };
            (interval.month, interval.day, interval.time)
        }))
    }

    fn timestamp(&self, text: &str) -> Result<Option<Timestamp>> {
        Ok(input(pg_sys::timestamptz_in, text)?.map(|datum| Timestamp(datum.value() as i64)))
    }

    fn identifier_length(&self, name: &[u8]) -> usize {
        let longest = pg_sys::NAMEDATALEN as usize - 1;
        if name.len() <= longest {
            return name.len();
        }
        // SAFETY: the function looks at no more than the first `longest + 1` bytes.
        unsafe {
            pg_sys::pg_mbcliplen(name.as_ptr().cast(), longest as i32, longest as i32) as usize
        }
    }

    fn print_timestamp(&self, timestamp: Timestamp) -> String {
        // SAFETY: the function takes a timestamp, and returns a string.
        let printed = Settings::Portable.apply(None, || unsafe {
            let argument = Some(Datum::from(timestamp.0));
            copied(
                direct_function_call_as_datum(pg_sys::timestamptz_out, &[argument])?.cast_mut_ptr(),
            )
        });
        user_text::from_bytes(&printed.unwrap_or_default())
    }
}
