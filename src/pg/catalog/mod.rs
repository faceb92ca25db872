//! The system catalog: as of the decoded change inside a callback, and as of now elsewhere.
//!
//! Reading it needs an open transaction, so every lookup is a method of [`Catalog`].

mod access;
pub mod as_of;
pub mod conversion;
pub mod databases;
mod defaults;
mod dependents;
pub mod derivations;
mod extension;
mod fills;
pub mod invalidation;
mod keys;
mod new_files;
pub mod oids;
pub(super) mod origins;
mod past_tables;
pub mod publications;
pub(super) mod scan;
pub mod schema;
pub mod settings;
pub mod snapshot;
mod spi;
mod tables;
mod token;
mod type_parts;
pub mod types;

pub use self::token::Catalog;
