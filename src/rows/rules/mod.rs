//! The rules that users write: `where`, `replace`, `shard`, `changed-columns` and `hold-where`.

mod compiled;
mod holds;
mod images;
mod keys;
mod meaning;
mod needs;
mod table;
pub mod validation;

pub use self::compiled::missing_old_row;
pub use self::holds::Holds;
pub use self::images::Images;
pub use self::keys::require_whole_identity;
pub use self::meaning::Meaning;
pub use self::needs::{foresee_old_rows, missing_whole_value};
pub use self::table::{Buffers, Fate, TableRules};
