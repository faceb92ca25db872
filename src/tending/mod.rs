//! The upkeep of slots, by `walgate.tend` and by the background workers.

mod activity;
pub mod launcher;
pub mod refresh;
mod schedule;
mod survey;
mod tasks;

pub use self::tasks::{each_slot, enforce_cap, run, start_launcher, tend};
