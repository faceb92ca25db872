//! Carries out a plan, in the caller's transaction and with the caller's privileges.
//!
//! | Step | Does |
//! |---|---|
//! | `locks` | Keeps the tables' writers out, so that what is checked stays true |
//! | `routing` | Hands the rows of a default partition to the partitions that take them now |
//! | `refill` | Fills the columns that were dropped and are live again |
//! | `aside` | Finds the rows that cannot come back, and those that descend from them |
//! | `revert` | Finds the rows that are there, and deletes or updates them |
//! | `insert` | Puts rows back, once the others have given up their keys |
//! | `constraints` | Checks foreign keys and deferrable constraints, which the server leaves to triggers |
//! | `new_parents` | Checks that no restored row refers to a row that has only taken its parent's key |
//! | `sequences` | Moves restarted sequences past the restored rows |
//!
//! Triggers, rules and cascades have had their effects, which are undone along with the rest. So none fires.

mod aside;
mod conflicts;
mod constraints;
mod foreign_keys;
mod insert;
mod later;
mod locate;
mod locks;
mod marks;
mod new_parents;
mod refill;
mod revert;
mod routing;
mod run;
mod sequences;
mod state;

pub use self::conflicts::Conflicts;
pub use self::later::LaterWriters;
pub use self::locks::{lock, lock_in_rounds, lock_plan, require_permitted};
pub use self::new_parents::{find_new_parents, first_child_of};
pub use self::run::{Outcome, apply};
