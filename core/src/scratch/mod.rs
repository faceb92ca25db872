//! Working storage that can be far larger than memory: temporary files behind small caches.

mod array;
mod file;
mod list;
mod map;

pub use self::array::SparseArray;
pub use self::file::{Disk, Plain, Position, Scratch};
pub use self::list::{Cursor, List};
pub use self::map::{Digest, DigestMap, SpillMap, Spilled};
