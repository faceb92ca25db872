//! What a slot's limits will hold, found ahead of its reader, and how far behind the slot is.

mod check;
mod conditions;
pub mod lag;
mod listing;
mod scan;
mod table_names;

pub use self::check::check;
pub use self::listing::{Row, list};
