//! Every reliance on what the plugin interface does not promise. `docs/internals.md` lists them for
//! operators; keep it in step, and check each of them on a new major version.

/// Only for speed. `walgate.fast_paths = off` turns all of it off.
pub mod fast;
/// Checks, at run time, of the layouts that a minor release could change.
pub(in crate::pg) mod layout;
/// What a hold, an exact filter or one of walgate's SQL functions cannot do without.
pub mod required;
