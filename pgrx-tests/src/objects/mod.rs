//! A seeded generator of accidents that drop, truncate or convert, on a schema with every kind of object.
//!
//! Each accident happens in one database, the victim, and not in its twin on the same cluster. What
//! is written afterwards goes to both. So a rescue is exact if it makes the two the same again.

mod accidents;
mod later;
mod statements;
mod targets;
mod twins;

pub use accidents::{Accident, Generator};
pub use statements::{Loss, losses};
pub use twins::Twins;
