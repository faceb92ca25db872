//! One call of an SQL function: its arguments and its result.

mod arguments;
mod procedure;
mod rows;

pub use self::arguments::{Call, current_xid};
pub use self::procedure::Procedure;
pub use self::rows::{Field, ResultRows};
