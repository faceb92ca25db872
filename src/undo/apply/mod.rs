//! Carries out a plan, in the caller's transaction and with the caller's privileges.
//!
//! | Step | Does |
//! |---|---|
//! | `locks` | Keeps the tables' writers out, so that what is decided stays true |
//! | `refill` | Fills the columns that were dropped and are live again. The lines get their verdicts after that |
//! | `revert` | Deletes or updates the rows that are there |
//! | `insert` | Puts rows back, once the others have given up their keys |
//! | `constraints` | Checks foreign keys and deferrable constraints, which the server leaves to triggers |
//! | `new_parents` | Checks that no restored row refers to a row that has only taken its parent's key |
//! | `sequences` | Moves sequences past the restored rows |
//!
//! Triggers, rules and cascades have had their effects, which are undone along with the rest. So none fires.

mod constraints;
mod insert;
mod locks;
mod new_parents;
mod refill;
mod revert;
mod run;
mod sequences;
mod state;

pub use self::locks::{lock, lock_in_rounds, lock_plan, require_permitted};
pub use self::new_parents::{find_new_parents, first_child_of};
pub use self::run::{Outcome, apply};
pub use self::sequences::advance_sequences;
