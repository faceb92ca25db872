//! All that touches the server, behind safe types.

pub mod array;
pub mod boundary;
pub mod call;
pub mod catalog;
pub mod change;
pub mod client;
pub mod compat;
pub mod context;
pub mod declared;
pub mod encoding;
pub mod float;
pub mod invalidation;
pub mod literals;
pub mod live;
pub mod memory;
pub mod origin;
pub mod output;
pub mod pgoutput;
pub mod reading;
pub mod relation;
pub mod report;
pub mod settings;
pub mod slot;
pub mod spool;
pub mod time;
pub mod transaction;
pub mod txn;
pub mod types;
pub mod value;
pub mod varlena;
pub mod wait;
pub mod zone;

mod ahead;
mod callbacks;
mod list;
mod local;
mod result;
mod wire;

pgrx::pg_module_magic!();
