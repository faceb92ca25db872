//! What a pending transaction did, and how to reverse it.

pub mod pending;
pub mod undo;
