//! The upkeep of a database's slots, by `walgate.tend` and by the background workers.

pub mod launcher;
mod tasks;

pub use self::tasks::{each_slot, run, tend};
