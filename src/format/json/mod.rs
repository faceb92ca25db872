//! `format=json`: one JSON object for each record, with values that read back exactly.

mod boundary;
mod layout;
mod records;
mod relation;
mod row;
mod syntax;

pub use self::records::Json;
