//! What transactions did, and what the tables were before, from the WAL alone.
//!
//! A WAL record of an update or a delete says only where the old row was. But the server logs a page's
//! image at its first change after a checkpoint, and it logs every new row. So the old row is the last
//! thing that an image or a record put at that place. The catalog's rows are rows too, so the catalog of
//! any moment is the present one with the later changes taken back.
//!
//! | File | Finds |
//! |---|---|
//! | `reach`, `period`, `commits` | The stretch of WAL that a call is about, and what has committed in it |
//! | `demand`, `replay` | The pages that are needed, and then each change with its old row |
//! | `catalog`, `rescues`, `table`, `walk`, `family` | The catalog's past, and what that meant for a table and its descendants |
//! | `migrations`, `objects`, `relations`, `gaps` | What each transaction's DDL did, and which relation a record is about |
//! | `eras`, `predecessors`, `projection` | A table on each side of a rewrite, the tables that had its name, and their rows in its type |
//! | `catalog_writes`, `later_rows` | All the writes to the catalog, and the later ones to some tables, for an undo of DDL |
//! | `reused_keys` | The keys that have passed to another row while their children were gone |
//! | `returns` | What was written to a table while it was in files that a rescue has now left |
//! | `subjects` | All of that for some transactions, or for a table |
//! | `truncations`, `restarts`, `revivals` | What the subjects removed without writing it to the WAL |
//! | `undos`, `graves`, `widening` | The earlier undos, the rows that they put back, and the WAL that shows those |
//! | `values`, `toast`, `kept_toast` | The values in a past row |
//! | `lineage`, `later` | Which changes belong to one row, and who has written one since |
//! | `changes`, `history`, `pending`, `log` | The answers of the SQL functions |

mod catalog;
mod catalog_writes;
pub mod changes;
mod commits;
mod context;
mod demand;
mod eras;
mod family;
mod gaps;
mod graves;
pub mod history;
mod kept_toast;
mod later;
mod later_rows;
mod lineage;
pub mod log;
mod migrations;
mod objects;
pub mod pending;
mod period;
mod predecessors;
mod projection;
mod reach;
mod relations;
mod remedy;
mod replay;
mod rescues;
mod restarts;
mod returns;
mod reused_keys;
mod revivals;
mod scope;
mod subjects;
mod table;
mod toast;
mod truncations;
mod undos;
mod values;
mod walk;
mod widening;

pub use self::catalog::Viewpoint;
pub use self::catalog_writes::{CatalogWrite, CatalogWrites, STATISTICS, file_of};
pub use self::context::{Past, who};
pub use self::eras::LastRows;
pub use self::graves::{Grave, Graves};
pub use self::later::LaterCommits;
pub use self::later_rows::LaterChange;
pub use self::lineage::{Chooser, Gift, Lineage, Loss, Story};
pub use self::period::{KnownUndos, Now, Period, scratch};
pub use self::reach::Since;
pub use self::relations::{Relations, has_own_rows};
pub use self::restarts::{Restart, SequenceState};
pub use self::returns::{Return, Returns, Write};
pub use self::reused_keys::{Key, ReusedKeys};
pub use self::revivals::Revival;
pub use self::scope::Scope;
pub use self::subjects::{
    Accident, names_of_relations, of_tables, of_transactions, of_transactions_at,
};
pub use self::table::TableHistory;
pub use self::truncations::{Removed, Truncation};
pub use self::undos::Undo;
pub use self::values::{Hasher, Row, Values, Version, unless_lost};
pub use self::widening::widen;
