//! The parts of walgate that need no server: its errors, options, filters, the gate's decisions, a
//! transaction's states, the files that it keeps for a slot, and the layout of rows in the WAL.

#![forbid(unsafe_code)]

pub mod alerts;
pub mod buffer;
pub mod error;
pub mod filter;
pub mod limits;
pub mod mesh;
pub mod model;
pub mod names;
pub mod note;
pub mod options;
pub mod policy;
pub mod protocol;
pub mod retention;
pub mod rules;
pub mod schema;
pub mod scratch;
pub mod spelling;
pub mod store;
pub mod transaction;
pub mod user_text;
pub mod wal;
