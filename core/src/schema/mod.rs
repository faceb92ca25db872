//! The one description of a table, and what a migration has done to it.

mod ddl;
mod diff;
mod table;

pub use self::ddl::{Ddl, Former};
pub use self::diff::{Difference, NewFile, diff};
pub use self::table::{Column, Declared, Key, TableKind, TableSchema, TypeParts};
