//! This session as an author. Every commit asks, so the role's name and the address are cached.

use std::cell::{Cell, OnceCell, RefCell};
use std::ffi::{CStr, c_int};
use std::net::IpAddr;

use pgrx::pg_sys::{self, Datum, Oid, SysCacheIdentifier};
use walgate_core::note::Author;

use crate::pg::backend::local::Local;
use crate::pg::backend::note::clipped;
use crate::pg::backend::strings::copied;

static CLIENT_ADDRESS: Local<OnceCell<Option<IpAddr>>> = Local(OnceCell::new());

/// The session's role when it was last looked up, with its name.
static ROLE: Local<RefCell<Option<(Oid, String)>>> = Local(RefCell::new(None));
static IS_ROLE_STALE: Local<Cell<bool>> = Local(Cell::new(false));
static IS_LISTENING: Local<Cell<bool>> = Local(Cell::new(false));

/// The caller is in a transaction.
pub fn author(statement: &[u8]) -> Author {
    // SAFETY: the setting is a string or null.
    let application_name = unsafe { copied(pg_sys::application_name) };
    Author {
        role: role_name(),
        application_name: clipped(&application_name.unwrap_or_default()),
        client_addr: *CLIENT_ADDRESS.get_or_init(client_address),
        statement: clipped(statement.trim_ascii()),
    }
}

fn role_name() -> String {
    if !IS_LISTENING.replace(true) {
        let cache = SysCacheIdentifier::AUTHOID as c_int;
        // SAFETY: the library is never unloaded.
        unsafe { pg_sys::CacheRegisterSyscacheCallback(cache, Some(role_changed), Datum::null()) };
    }
    // SAFETY: every process that runs transactions has a session user.
    let role = unsafe { pg_sys::GetSessionUserId() };
    let known = ROLE.take().filter(|(known, _)| *known == role).map(|(_, name)| name);
    let name = match (known, IS_ROLE_STALE.replace(false)) {
        (Some(name), false) => name,
        (known, _) => {
            // SAFETY: the name is a string or null.
            let found = unsafe { copied(pg_sys::GetUserNameFromId(role, true)) };
            // A role that is dropped while it has a session keeps its last name.
            found.map(|name| clipped(&name)).or(known).unwrap_or_default()
        }
    };
    ROLE.replace(Some((role, name.clone())));
    name
}

extern "C-unwind" fn role_changed(_: Datum, _: c_int, _: u32) {
    IS_ROLE_STALE.set(true);
}

fn client_address() -> Option<IpAddr> {
    // SAFETY: the first function gives an inet or null, and the second prints that.
    let text = unsafe {
        let address = pgrx::direct_function_call_as_datum(pg_sys::inet_client_addr, &[])?;
        CStr::from_ptr(
            pgrx::direct_function_call_as_datum(pg_sys::inet_out, &[Some(address)])?.cast_mut_ptr(),
        )
    };
    text.to_str().ok()?.parse().ok()
}
