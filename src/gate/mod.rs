//! The gate: follows the slot's stored state and makes each transaction wait its turn.

mod copies;
pub mod decisions;
mod declared;
pub mod drops;
mod holding;
mod lookout;
mod masks;
pub mod messages;

pub use self::declared::DeclaredOptions;
pub use self::holding::{Gate, ReaderKind};
pub use self::lookout::publish_client_options;
