//! The rows that pending transactions removed and wrote, under any replica identity.
//!
//! A WAL record of an update or a delete says only where the old row was. But the server logs a page's
//! image at its first change after a checkpoint, and with `wal_level = logical` it logs every new row
//! whole. So the old row is the last thing that an image or a record put at that place.
//!
//! | Step | Finds |
//! |---|---|
//! | `survey` | By logical decoding: which transactions committed, and each table's files and columns |
//! | `replay` | From the raw WAL: each change with its old row |
//! | `values`, `toast` | The values in such a row |
//! | `lineage` | Which changes belong to one row |

mod context;
mod lineage;
mod progress;
mod replay;
mod scope;
mod survey;
mod table;
mod toast;
mod values;

pub use self::context::{Commit, Past};
pub use self::lineage::{Lineage, Story};
pub use self::replay::{Pass, Source, replay};
pub use self::scope::Scope;
pub use self::survey::survey;
pub use self::table::{Alteration, TableHistory};
pub use self::values::{Row, Values, Version};
