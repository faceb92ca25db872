//! The system catalog: as of the decoded change inside a callback, and as of now elsewhere.
//!
//! Reading it needs an open transaction, so every lookup is a method of [`Catalog`].

mod access;
pub mod conversion;
mod defaults;
pub mod definition;
mod dependents;
pub mod invalidation;
mod new_files;
pub mod oids;
pub(super) mod origins;
pub mod outline;
mod past_tables;
mod publications;
pub(super) mod scan;
pub mod settings;
mod spi;
mod tables;
mod token;
pub mod types;

pub use self::token::Catalog;
