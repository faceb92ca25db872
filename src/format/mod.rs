//! How changes are spelled.

pub mod escape;
pub mod value;
