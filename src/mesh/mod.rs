//! The extension `walgate_mesh`: the inbox's trigger, and that of a shared table.
//!
//! Each key of a shared table has the version of its last write: its row's or, after a delete, its
//! tombstone's. A change is applied only if its version is later, and only what is applied is relayed.
//! So every node ends with the last write, in whatever order and however often the changes arrive.
//!
//! A restore, `pg_repack` and a mend are no writes: their rows have a version that was saved for the key,
//! or none.
//!
//! A value that a node makes up is restated. A restatement's version lies between its write's and the next,
//! so it decides among the nodes' values and no write loses to it. One that the inbox makes is relayed to
//! every node, even those that its transaction has passed.
//!
//! Changes are applied from inside the inbox's trigger, so `pg_trigger_depth()` is one higher in a shared
//! table's own triggers. Subscriptions take turns at shared tables, one transaction at a time in each
//! database.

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
mod routes;
mod saved;
mod shared;
mod stops;
mod tombstones;
mod transaction;
mod unshared;
mod versions;

pub use self::inbox::receive;
pub use self::mend::{as_owner, begin_mend, save_version, version_of};
pub use self::restate::{remember_writers, restate_rows};
pub use self::shared::{check_linked, note_write};
pub use self::stops::install;
pub use self::transaction::note_undo;
