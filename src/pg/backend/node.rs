//! The setting `walgate.node`.

use std::ffi::{CStr, CString};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting, pg_sys};
use walgate_core::error::{Error, Result};
use walgate_core::user_text;

use super::setting;

const NAME: &CStr = c"walgate.node";

/// For `_PG_init`.
pub fn define_setting() {
    if setting::is_defined(NAME) {
        return;
    }
    // SAFETY: the value is a string that cannot change after the server's start. It is copied all the same.
    let default = Box::leak(Box::<CStr>::from(unsafe { CStr::from_ptr(pg_sys::cluster_name) }));
    GucRegistry::define_string_guc(
        NAME,
        c"This server's name in the path of a replicated transaction.",
        c"The default is cluster_name.",
        Box::leak(Box::new(GucSetting::<Option<CString>>::new(Some(default)))),
        GucContext::Suset,
        GucFlags::default(),
    );
}

pub fn name() -> Result<String> {
    let name = user_text::from_bytes(setting::value(NAME).unwrap_or_default().trim_ascii());
    if name.is_empty() { Err(Error::NoNodeName) } else { Ok(name) }
}
