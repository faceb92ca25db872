//! Who is at the other end of this replication connection.

use std::ffi::CStr;

use pgrx::pg_sys;
use walgate_core::model::Lsn;
use walgate_core::store::roster::Peer;

use super::backend::setting;
use super::backend::strings::copied;

pub fn current() -> Peer {
    // SAFETY: a connection has a session user. The first function gives an inet or null, and the
    // second prints that.
    unsafe {
        let address = pgrx::direct_function_call_as_datum(pg_sys::inet_client_addr, &[])
            .and_then(|it| pgrx::direct_function_call_as_datum(pg_sys::inet_out, &[Some(it)]));
        Peer {
            role: pg_sys::GetSessionUserId().to_u32(),
            application_name: application_name(),
            address: address.and_then(|it| copied(it.cast_mut_ptr())).unwrap_or_default(),
        }
    }
}

fn application_name() -> Vec<u8> {
    setting::value(c"application_name").unwrap_or_default()
}

/// A subscription does not say that it is one, but it empties its search path and connects with
/// certain settings. On PostgreSQL 14 that is only the encoding, which `pg_recvlogical` may give too.
pub fn is_subscription() -> bool {
    let is_given = |name: &CStr| setting::source(name) == pg_sys::GucSource::PGC_S_CLIENT;
    let has_settings =
        [c"DateStyle", c"IntervalStyle", c"extra_float_digits"].into_iter().all(is_given)
            || (is_given(c"client_encoding") && application_name() != b"pg_recvlogical");
    has_settings
        && setting::source(c"search_path") == pg_sys::GucSource::PGC_S_SESSION
        && setting::value(c"search_path").is_some_and(|path| path.is_empty())
}

pub fn is_debezium() -> bool {
    application_name().starts_with(b"Debezium")
}

/// Where the client has asked its stream to start, unless that is wherever the slot stands. The server moves
/// an earlier position forward before a plugin sees it.
pub fn requested_start() -> Option<Lsn> {
    // SAFETY: a walsender keeps its command there, or null.
    let command = unsafe { copied(pg_sys::debug_query_string) }.unwrap_or_default();
    let command = String::from_utf8_lossy(&command);
    let (high, low) = command.split_once(" LOGICAL ")?.1.split(' ').next()?.split_once('/')?;
    let start = u64::from_str_radix(high, 16).ok()? << 32 | u64::from_str_radix(low, 16).ok()?;
    (start != 0).then_some(Lsn(start))
}

/// Whether the server has a process with this id.
pub fn is_connected(pid: u32) -> bool {
    // SAFETY: the entry is not followed.
    !unsafe { pg_sys::BackendPidGetProc(pid as i32) }.is_null()
}
