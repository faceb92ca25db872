//! The gate: follows the slot's stored state and makes each transaction wait its turn.

mod holding;
mod messages;

pub use self::holding::{Gate, Patience};
