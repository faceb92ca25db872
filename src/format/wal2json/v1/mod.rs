//! Format version 1: a transaction is one JSON document, in one record or, under
//! `write-in-chunks`, in a record for its start, for each entry and for its end.

mod document;
mod layout;
mod style;

pub use self::document::Version1;
