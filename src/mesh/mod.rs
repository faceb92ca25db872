//! The extension `walgate_mesh`: the inbox's trigger, and that of a shared table.
//!
//! Each key of a shared table has the version of its last write: its row's or, after a delete, its
//! tombstone's. A change is applied only if its version is later, and only what is applied is relayed.
//! So every node ends with the last write, in whatever order and however often the changes arrive.

mod admission;
mod conflicts;
mod continuity;
mod inbox;
mod last;
mod layout;
mod mend;
mod resolve;
mod restate;
mod restatements;
mod saved;
mod shared;
mod stops;
mod tombstones;
mod transaction;
mod versions;

pub use self::inbox::receive;
pub use self::mend::{begin_mend, save_version, version_of};
pub use self::restate::{remember_writers, restate_rows};
pub use self::shared::{check_linked, note_write};
pub use self::stops::install;
pub use self::transaction::note_undo;
