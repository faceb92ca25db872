//! Replication slots, as seen and read by a backend that is not their walsender.

mod compat;
pub mod declared;
mod found;
mod held;
pub mod inherited;
pub mod placing;
pub mod reading;
pub mod settings;
pub mod wal;

pub use self::found::Slot;
pub use self::held::HeldSlot;
