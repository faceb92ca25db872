//! One call of an SQL function: its arguments and its result.

mod arguments;
mod rows;

pub use self::arguments::{Call, current_xid};
pub use self::rows::Field;
