//! Errors in PostgreSQL's style: a message, an SQLSTATE, a detail and a hint.

mod hints;
mod kinds;

pub use self::kinds::{Culprit, Error, Result, RuleError, ServerError, may_have_secret};
