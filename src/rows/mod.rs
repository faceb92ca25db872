//! The row stage: all that drops or alters a transaction, a change or a value.
//!
//! It runs before the gate is asked and BEGIN is written. So a transaction of which nothing is left
//! is never held, and a format has nothing to decide.

mod copies;
pub mod existence;
mod renames;
pub mod rules;
mod schema;
mod shapes;
mod stage;
pub mod survey;
pub mod table_lookup;
mod tables;
mod whole_rows;

pub use self::renames::{Renames, Verdict};
pub use self::schema::{Moment, Schemas};
pub use self::stage::{RowStage, Staged};
pub use self::table_lookup::Position;
pub use self::tables::Needs;
pub use self::whole_rows::{Completed, WholeRows};
