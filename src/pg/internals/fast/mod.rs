//! The fast paths. Each makes some workload at least a tenth faster from end to end.
//!
//! The records are the same without them, and so are their positions. `decoder/shedding.rs` is one too, and
//! only changes where a very long transaction that is streamed in progress is cut into blocks.
//!
//! Batching relies on when the walsender flushes, and read-ahead on its loop and on the WAL reader's page
//! buffer. Simple transactions rely on which WAL records `decode.c` ignores, on what the reorder buffer does
//! with a row, on the snapshot builder needing no commit that leaves the catalog alone, and on the reader's
//! open file. They and read-ahead set the walsender's shared `sentPtr`. `numeric`, `jsonb`, `inet` and ranges
//! are printed from their formats on disk, which `pg_upgrade` keeps fixed. A preview's `jsonb` is written in
//! that format.
//!
//! In format `pgoutput` with text values, walgate spells a table's rows itself once pgoutput has written
//! the same bytes for its first change of that kind. That relies on pgoutput deciding alike until the
//! catalog changes. Tables with a row filter, and clients that need another encoding, stay with pgoutput.

pub(super) mod batch;
pub mod jsonb;
pub mod jsonb_object;
pub mod numeric;
pub(super) mod publication_lists;
pub(super) mod read_ahead;
pub(super) mod simple;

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
        c"When off, records are the same, but all pass the reorder buffer and none is batched.",
        &FAST_PATHS,
        GucContext::Suset,
        GucFlags::default(),
    );
}

/// `walgate.fast_paths`. A reader asks once, when it starts.
pub fn is_enabled() -> bool {
    setting::value(NAME).is_some_and(|value| value == b"on")
}
