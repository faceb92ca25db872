//! Reversing pending transactions: as a script, or in the caller's transaction.
//!
//! Both run the same statements. These load the net effect on each row into temporary tables, and a
//! fixed program (`sql/`) then checks and reverses all of it in one call. So names and values are only
//! ever string constants, and memory does not grow with the rows.

mod copies;
mod effect;
mod image;
mod lines;
mod plan;
mod program;
mod statements;

pub use self::effect::OnConflict;
pub use self::program::Undo;
