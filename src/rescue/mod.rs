//! What pending transactions did, how to reverse them, and how a slot keeps them for that.

pub mod authors;
pub mod history;
pub mod keep;
mod past;
pub mod pending;
pub mod undo;
