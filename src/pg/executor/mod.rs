//! Writing to the users' tables below SQL, with their constraints and indexes but no triggers.

pub(super) mod compat;
mod find;
mod form;
pub mod key_set;
pub mod locks;
pub mod recheck;
mod rehearse;
pub(super) mod slot;
mod uniques;
pub(super) mod watcher;
mod write;

pub use self::find::Finder;
pub use self::uniques::Unique;
pub use self::write::{NewValue, TableWriter};
