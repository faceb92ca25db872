//! Which of the transactions' changes an undo takes back.
//!
//! | File | Does |
//! |---|---|
//! | `check` | Refuses a wrong name or condition, before anything is locked |
//! | `subqueries` | Runs a condition's subqueries, and puts their values in their place |
//! | `names` | Keeps the names' meaning while DDL is taken back |
//! | `tables` | Applies the choice to the tables that the transactions changed |

mod check;
mod names;
mod subqueries;
mod tables;

pub use self::check::check;
pub use self::names::Names;
pub use self::tables::{Chosen, ChosenColumns};
