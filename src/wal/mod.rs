//! The only code that opens the WAL: its files, the index that says where to look, and the look-ups.

mod archive;
mod files;
mod folder;
mod index;
mod progress;
mod reach;
mod reader;
pub mod saved;
mod search;
mod segment;

pub use self::files::oldest;
pub use self::index::{discard_index, index_bytes};
pub use self::progress::Progress;
pub use self::reach::preserve_older;
pub use self::reader::Reader;
pub use self::search::Wal;
pub use crate::pg::xlog::reader::WalRecord;
