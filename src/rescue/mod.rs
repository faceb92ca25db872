//! What pending transactions did, how to reverse them, and how a slot keeps them for that.

pub mod history;
pub mod keep;
pub mod launcher;
mod past;
pub mod pending;
pub mod undo;
