//! The internals that are used whatever `walgate.fast_paths` is.

pub(in crate::pg) mod buffers;
pub mod function_result;
pub mod historic;
pub mod record;
pub mod record_content;
pub mod restart;
pub(in crate::pg) mod slots;
pub(in crate::pg) mod spinlock;
pub mod stages;
pub mod temporary_file;
pub mod waiting;
pub mod walsender;
