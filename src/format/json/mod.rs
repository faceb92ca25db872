//! `format=json`: one JSON object for each record, with values that read back exactly.

mod boundary;
mod layout;
mod records;
mod relation;
mod row;
mod shape;
mod syntax;

pub use self::boundary::heartbeat;
pub use self::records::Json;
