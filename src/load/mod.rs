//! A table's existing rows, for a consumer: at once by a snapshot, or through the stream by a backfill.

mod backfill;
mod progress;
mod round;
mod snapshot;
mod source;

pub use self::backfill::backfill;
pub use self::snapshot::snapshot;
