//! What the server hands to an output plugin. Each type ends with the callback that it came with.

pub mod change;
pub mod compat;
pub mod context;
pub mod state;
pub mod txn;
