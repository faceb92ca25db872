//! Carries out a plan, in the caller's transaction and with the caller's privileges.
//!
//! | Step | Does |
//! |---|---|
//! | `locks` | Keeps the tables' writers out, so that what is checked stays true |
//! | `routing` | Hands the rows of a default partition to the partitions that take them now |
//! | `revert` | Finds the rows that are there, and deletes or updates them |
//! | `insert` | Puts rows back, once the others have given up their keys |
//! | `constraints` | Checks foreign keys and deferrable constraints, which the server leaves to triggers |
//!
//! Triggers, rules and cascades have had their effects, which are undone along with the rest. So none fires.

mod conflicts;
mod constraints;
mod insert;
mod locate;
mod locks;
mod revert;
mod routing;
mod run;
mod state;

pub use self::locks::{lock, require_permitted};
pub use self::run::{Outcome, apply};
