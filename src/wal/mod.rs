//! The only code that opens the WAL: its files, the index that says where to look, and the look-ups.

mod files;
mod index;
mod progress;
mod reader;
mod search;

pub use self::files::oldest;
pub use self::progress::Progress;
pub use self::reader::Reader;
pub use self::search::Wal;
pub use crate::pg::xlog::reader::WalRecord;
