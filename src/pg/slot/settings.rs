//! The settings `walgate.keep` and `walgate.keep_size`.
//!
//! Neither has a check hook. The server would replace a value that it refuses by the default, and so a
//! typing error would drop the slot with all that it keeps.

use std::ffi::{CStr, CString};

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};
use walgate_core::retention::settings;
use walgate_core::user_text;

use crate::pg::backend::setting;

static KEEP: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"off"));
static KEEP_SIZE: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"auto"));

/// For `_PG_init`.
pub fn define() {
    let define = |name, purpose, values, value| {
        if !setting::is_defined(name) {
            let flags = GucFlags::default();
            GucRegistry::define_string_guc(name, purpose, values, value, GucContext::Sighup, flags);
        }
    };
    define(
        c"walgate.keep",
        c"How long whatever commits in any database can be undone.",
        c"A duration such as 24 hours, or off.",
        &KEEP,
    );
    define(
        c"walgate.keep_size",
        c"The most that all slots with the option keep may retain.",
        c"A size such as 50GB, or auto for half of the room on the disk.",
        &KEEP_SIZE,
    );
}

fn text(name: &CStr) -> String {
    user_text::from_bytes(&setting::value(name).unwrap_or_default())
}

/// The text of `walgate.keep`, which may be invalid. `None` if it is off.
pub fn keep() -> Option<String> {
    Some(text(c"walgate.keep")).filter(|text| !settings::is_off(text))
}

/// As [`keep`], with no look-up by name. Only for the copy of the library that has defined the setting.
pub(in crate::pg) fn is_keep_on() -> bool {
    KEEP.get().is_some_and(|text| !text.to_str().is_ok_and(settings::is_off))
}

pub fn keep_size() -> String {
    text(c"walgate.keep_size")
}
