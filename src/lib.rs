//! walgate: a logical decoding output plugin with a gate.

pub mod buffer;
pub mod format;
pub mod pg;
