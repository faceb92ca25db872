//! The server's clock and calendar.

use std::ffi::CStr;
use std::time::Duration;

use pgrx::pg_sys::{self, Datum};
use walgate_core::buffer::Buffer;
use walgate_core::model::{Span, Timestamp};

unsafe extern "C" {
    /// Unguarded: it only reads the clock.
    safe fn GetCurrentTimestamp() -> i64;
}

#[inline]
pub fn now() -> Timestamp {
    Timestamp(GetCurrentTimestamp())
}

/// A steady clock that is exact to a few milliseconds, and cheap enough to read for each row.
#[inline]
pub fn coarse_uptime() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the function fills in the structure.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn add(Timestamp(mut time): Timestamp, span: Span) -> Timestamp {
    if span.months != 0 {
        let months = pg_sys::Interval { time: 0, day: 0, month: span.months };
        let arguments = [Datum::from(time), Datum::from(&raw const months)].map(Some);
        // SAFETY: the function takes a timestamp without a zone, here UTC, and an interval.
        let sum = unsafe {
            pgrx::direct_function_call_as_datum(pg_sys::timestamp_pl_interval, &arguments)
        };
        time = sum.map_or(i64::MAX, |sum| sum.value() as i64);
    }
    Timestamp(time.saturating_add(span.micros))
}

pub fn subtract(time: Timestamp, span: Span) -> Timestamp {
    add(time, Span { months: -span.months, micros: -span.micros })
}

/// Zero for a moment that has passed.
pub fn until(moment: Timestamp) -> Duration {
    Duration::from_micros(moment.0.saturating_sub(now().0).try_into().unwrap_or(0))
}

pub fn iso(time: Timestamp) -> String {
    let mut text = Buffer::default();
    write_iso(&mut text, time);
    String::from_utf8_lossy(text.as_slice()).into()
}

/// In ISO style and the session's time zone, as the server's `timestamptz_to_str` does.
pub fn write_iso(out: &mut Buffer, time: Timestamp) {
    // SAFETY: the result is a string in a static buffer, copied at once.
    out.extend(unsafe { CStr::from_ptr(pg_sys::timestamptz_to_str(time.0)) }.to_bytes());
}

pub fn server_start() -> Timestamp {
    // SAFETY: the postmaster sets it before it starts any backend.
    Timestamp(unsafe { pg_sys::PgStartTime })
}
