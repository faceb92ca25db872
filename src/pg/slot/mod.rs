//! Replication slots, as seen and read by a backend that is not their walsender.

mod compat;
mod found;
mod held;
mod plugin;
pub mod reading;
pub mod wal;
pub mod wal_reader;

pub use self::found::{Slot, database_of};
pub use self::held::HeldSlot;
pub use self::plugin::OWN_PLUGIN_NAME;
