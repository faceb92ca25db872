//! Reversing transactions.
//!
//! `planner` turns the past of some transactions, or what `choice` has of it, into a plan: a line for each row,
//! with its values as the server stores them. `decide` compares the lines with the tables, and gives each a
//! verdict. `apply` carries the verdicts out, and `preview` shows them. A script is the same plan as text, which
//! `walgate.run_undo` reads back and applies. Before that, `cascade` adds the transactions that conflict, and
//! `ddl` takes back what a rescue's transactions did to the catalog.

mod apply;
mod carry_over;
mod cascade;
pub mod choice;
mod copies;
mod ddl;
mod decide;
mod earlier;
mod effect;
mod foresight;
mod lines;
mod lost_values;
mod others;
mod plan;
mod planner;
pub mod preview;
mod refusals;
mod request;
mod rescue;
pub mod script;

pub use self::apply::Outcome;
pub use self::plan::OnConflict;
pub use self::request::Request;
pub use self::rescue::rescue;
