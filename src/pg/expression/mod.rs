//! A user's SQL expression over a row, parsed and run by the server. Each module imports only those above it.

mod tree;

mod literals;

mod search_path;

mod callees;

mod cursors;

mod sandbox;

mod columns;

mod parse;

mod program;

pub use self::columns::{Scope, Side};
pub use self::parse::{Mistake, check_syntax, names_in};
pub use self::program::{Expression, Wanted};
pub use self::sandbox::{REFUSED, as_nobody};
