//! The SQL functions, as `sql/walgate.sql` declares them.

mod arguments;
mod authors;
mod changes;
mod decisions;
mod history;
mod kept;
mod load;
mod log;
mod masks;
mod monitoring;
mod pending;
mod preview;
mod protection;
mod row_changes;
mod stored;
mod stored_lists;
mod undo;
mod view;

pub use self::authors::{authors, expect};
pub use self::changes::{get_binary_changes, get_changes, peek_binary_changes, peek_changes};
pub use self::decisions::{approve, skip};
pub use self::history::{as_of, history};
pub use self::load::{backfill, snapshot};
pub use self::log::log;
pub use self::masks::{expose, exposure_states, mask};
pub use self::monitoring::{alert_states, metric_states};
pub use self::pending::pending;
pub use self::preview::preview;
pub use self::protection::{preserve, protection_states, release};
pub use self::row_changes::changes;
pub use self::stored::{configure, pause, reset, resume, tend};
pub use self::undo::{rescue, run_undo, undo};
pub use self::view::{option_states, slot_states};
pub use crate::mesh::{
    as_owner as mesh_as_owner, begin_mend as mesh_begin_mend,
    remember_writers as mesh_remember_writers, restate_rows as mesh_restate_rows,
    save_version as mesh_save_version, version_of as mesh_version_of,
};
