//! The server's settings, by name.

use std::ffi::CStr;

use pgrx::pg_sys;

use super::strings::copied;

/// As `SHOW` would give it, but with no unit. `None` if there is no such setting.
pub fn value(name: &CStr) -> Option<Vec<u8>> {
    // SAFETY: the server returns a string or null.
    unsafe { copied(pg_sys::GetConfigOption(name.as_ptr(), true, false)) }
}

/// Whether a library has defined the setting. One that has only been given a value is a placeholder.
pub fn is_defined(name: &CStr) -> bool {
    // SAFETY: the server only reads the name.
    let flags = unsafe { pg_sys::GetConfigOptionFlags(name.as_ptr(), true) };
    value(name).is_some() && flags & pg_sys::GUC_CUSTOM_PLACEHOLDER as i32 == 0
}
