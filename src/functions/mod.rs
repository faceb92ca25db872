//! The SQL functions, as `sql/walgate.sql` declares them. Each takes a slot first.

mod arguments;
mod changes;
mod decisions;
mod pending;
mod stored;
mod undo;
mod view;

pub use self::changes::{get_binary_changes, get_changes, peek_binary_changes, peek_changes};
pub use self::decisions::{approve, skip};
pub use self::pending::pending;
pub use self::stored::{configure, pause, reset, resume};
pub use self::undo::undo;
pub use self::view::slot_states;
