//! Reversing transactions.
//!
//! `planner` turns the past of some transactions into a [`Plan`]: a line for each row, with its values as
//! the server stores them. `apply` carries a plan out. A script is the same plan as text, which
//! `walgate.run_undo` reads back and applies. Before that, `ddl` takes back what a rescue's transactions did to
//! the catalog.

mod apply;
mod carry_over;
mod copies;
mod ddl;
mod effect;
mod lost_values;
mod plan;
mod planner;
mod refusals;
mod rescue;
pub mod script;

pub use self::apply::Outcome;
pub use self::plan::OnConflict;
pub use self::rescue::rescue;
