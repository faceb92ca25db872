//! How long the past is kept.

pub mod keep;
