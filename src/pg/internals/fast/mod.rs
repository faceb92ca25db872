//! The fast paths. Each makes some workload at least a tenth faster from end to end.

pub(super) mod batch;
pub mod jsonb;
pub mod numeric;
pub(super) mod publication_lists;
pub(super) mod read_ahead;

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::backend::setting;

const NAME: &std::ffi::CStr = c"walgate.fast_paths";

static FAST_PATHS: GucSetting<bool> = GucSetting::<bool>::new(true);

/// For `_PG_init`. A process can have two copies of the library, and the first defines the setting.
pub fn define_setting() {
    if setting::is_defined(NAME) {
        return;
    }
    GucRegistry::define_bool_guc(
        NAME,
        c"Lets walgate use the server's internals for speed.",
        c"When off, records are the same, but are neither read ahead nor sent in batches.",
        &FAST_PATHS,
        GucContext::Suset,
        GucFlags::default(),
    );
}

/// `walgate.fast_paths`. A reader asks once, when it starts.
pub fn is_enabled() -> bool {
    setting::value(NAME).is_some_and(|value| value == b"on")
}
