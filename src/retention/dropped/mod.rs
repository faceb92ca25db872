//! The files of dropped, truncated and rewritten relations, which stay for as long as the WAL does.
//!
//! A file is in `pg_class`, or in the ledger, or being removed. It passes from one to another only
//! by a commit, so no crash leaves it in none or in two.

mod keeping;
mod kept;
mod ledger;

pub use self::keeping::{drop_and_keep, keep_at_commit};
pub use self::kept::{Kept, KeptFiles};
