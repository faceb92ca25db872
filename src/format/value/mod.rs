//! How a value becomes bytes, in each format.
//!
//! Common types are written directly from their stored form. Any other type, and any setting
//! that a direct writer does not reproduce, goes to the type's output function.

mod array;
mod composite;
mod datetime;
mod json;
mod json_text;
mod literal;
mod number;
mod quoted;
mod text;

pub use self::json::{write_json, write_json_timestamptz};
pub use self::literal::write_sql_literal;
pub use self::quoted::write_text_as_json_string;
pub use self::text::{write_portable_text, write_text};
