//! A plan as SQL text, which can be reviewed, kept, and run in another session or database.
//!
//! The script loads a JSON document for each table and each row into a temporary table. One call of
//! `walgate.run_undo` then makes every change, so it is all or nothing whatever the client does after an
//! error. Names and values are only ever string constants.
//!
//! A value whose text does not read back exactly is written as its stored bytes. Only a superuser can run
//! such a script, and another database takes those bytes only for a type that is built in.
//!
//! A script does not read the WAL, so it knows less than `rescue` of what has happened since it was made:
//!
//! - A row was deleted, and another took its key: it takes that for the row, if the changed columns are as
//!   the transaction left them.
//! - A restored row's parent was replaced by another with its key: it takes that for the parent.
//! - A column was added, and the table was rewritten: it gives a deleted row the column's present default.
//! - A column was converted, or changed from a type that is not built in; an enum label or a composite's
//!   attributes changed; a table was dropped, attached or detached: it is refused.
//! - The primary key changed, or a table with no key lost a column: it is refused.
//! - The table was rewritten, even by `VACUUM FULL`, and a column was also altered: it is refused.

mod document;
mod read;
mod statements;
mod write;

pub use self::read::run;
pub use self::write::write;
