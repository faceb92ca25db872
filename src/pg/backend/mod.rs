//! What any backend has, in or out of a transaction: errors, memory, the clock and the latch.

pub mod disk;
pub mod encoding;
pub mod float;
pub mod guard;
pub mod latch;
pub mod library;
pub(super) mod list;
pub(super) mod local;
pub mod lock;
pub mod memory;
pub mod node;
pub mod note;
pub mod progress;
pub mod report;
pub mod setting;
pub mod socket;
pub mod strings;
pub mod time;
pub mod transaction;
pub mod worker;
