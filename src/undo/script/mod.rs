//! A plan as SQL text, which can be reviewed, kept, and run in another session or database.
//!
//! The script loads a JSON document for each table and each row into a temporary table. One call of
//! `walgate.run_undo` then makes every change, so it is all or nothing whatever the client does after an
//! error. Names and values are only ever string constants.

mod document;
mod read;
mod statements;
mod write;

pub use self::read::run;
pub use self::write::write;
