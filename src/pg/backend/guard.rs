//! Errors on their way between Rust and the server.
//!
//! An error of the server's reaches Rust as a panic, from pgrx's guard around each call. It goes
//! back as a jump, which must pass over no Rust value that needs dropping.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

use pgrx::pg_sys;
use pgrx::pg_sys::panic::{CaughtError, ErrorReportWithLevel};
use walgate_core::error::{Error, Result, ServerError};

use super::report::{self, Report};

unsafe extern "C-unwind" {
    /// Unguarded, so that the error leaves for the server's handler.
    #[link_name = "ThrowErrorData"]
    fn throw(error: *mut pg_sys::ErrorData);
}

/// Runs `f`, and turns a server error or a panic inside it into an [`Error::Server`].
///
/// Nothing is rolled back. Unless `f` held no resource of the server's, the error must be raised.
#[inline]
pub fn catch<T>(f: impl FnOnce() -> Result<T>) -> Result<T> {
    // Boxed, because the result is copied out of the call, and an `Error` is large.
    match catch_unwind(AssertUnwindSafe(|| f().map_err(Box::new))) {
        Ok(result) => result.map_err(|error| *error),
        Err(payload) => Err(caught(payload)),
    }
}

/// The body of a function that the server calls: runs `f`, and raises its error.
///
/// # Safety
/// No Rust frame between this call and the server owns a value that needs dropping.
#[inline]
pub unsafe fn entry<T>(f: impl FnOnce() -> Result<T>) -> T {
    let mut error = match catch(f) {
        Ok(value) => return value,
        Err(error) => stage(error),
    };
    // SAFETY: the strings are in the server's memory, and the caller vouches for the frames.
    unsafe { throw(&mut error) };
    unreachable!("the server returned from an error")
}

#[cold]
fn stage(error: Error) -> pg_sys::ErrorData {
    let level =
        if matches!(error, Error::ServerStopping) { pg_sys::FATAL } else { pg_sys::PGERROR };
    let (detail, hint) = (error.detail(), error.hint());
    let report = Report::new(&error.to_string(), detail.as_deref(), hint.as_deref());
    report.into_error_data(level, report::pack(error.sqlstate()))
}

#[cold]
fn caught(payload: Box<dyn Any + Send>) -> Error {
    let report = match payload.downcast_ref() {
        Some(
            CaughtError::PostgresError(report)
            | CaughtError::ErrorReport(report)
            | CaughtError::RustPanic { ereport: report, .. },
        ) => Some(report),
        None => payload.downcast_ref::<ErrorReportWithLevel>(),
    };
    Error::Server(Box::new(match report {
        Some(report) => ServerError {
            sqlstate: report::unpack(report.sql_error_code() as i32),
            message: report.message().into(),
            detail: report.detail().map(Into::into),
            hint: report.hint().map(Into::into),
        },
        None => {
            let formatted = payload.downcast_ref::<String>().map(String::as_str);
            let reason = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
            ServerError {
                sqlstate: "XX000".into(),
                message: format!("internal error in walgate: {reason}"),
                detail: None,
                hint: None,
            }
        }
    }))
}
