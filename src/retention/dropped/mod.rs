//! The files of dropped, truncated and rewritten relations, which stay for as long as the WAL does.
//!
//! A file is in `pg_class`, or in the ledger, or being removed. It passes from one to another only
//! by a commit, so no crash leaves it in none or in two.

mod databases;
mod keeping;
mod kept;
mod ledger;
mod release;
mod review;
mod room;
mod tablespaces;

pub use self::databases::{after_create_database, forget_dropped};
pub use self::keeping::{drop_and_keep, is_protected, keep_at_commit};
pub use self::kept::{Kept, KeptFiles};
pub use self::release::{evict, release_due, tend};
pub use self::review::{Review, footprint};
pub use self::tablespaces::{before_drop_tablespace, before_move_database};
