//! The setting `walgate.progress_interval`.

use std::ffi::CStr;
use std::time::Duration;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use super::setting;

const SETTING: &CStr = c"walgate.progress_interval";

static MILLISECONDS: GucSetting<i32> = GucSetting::<i32>::new(5000);

pub fn define_setting() {
    // Another copy of the library may have been loaded first.
    if setting::is_defined(SETTING) {
        return;
    }
    GucRegistry::define_int_guc(
        SETTING,
        c"The time between two notices of a long call's progress.",
        c"The walgate command lowers it for its progress bar.",
        &MILLISECONDS,
        1,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_MS,
    );
}

pub fn interval() -> Duration {
    Duration::from_millis(MILLISECONDS.get().unsigned_abs().into())
}
