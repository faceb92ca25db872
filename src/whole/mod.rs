//! What the record of an update or a delete leaves out: the old row, and the values that stay TOASTed.
//!
//! | File | Has |
//! |---|---|
//! | `follower` | A second reader, which trails the changes that are asked about and keeps their pages' tuples |
//! | `old_rows` | Where an old row is looked for, and in which order |
//! | `values` | A TOASTed value, from its table or from the WAL before and after the change |
//! | `reuse` | Whether the value that has an oid now is a later one |
//! | `retention` | Moving a slot back to the WAL that it will need |
//!
//! An old row stays in place until its deleter ends. So a reader that has not passed the decoder finds it
//! at its TID, whatever the order of the commits. It is in the WAL only from the redo point before its
//! change, so a slot that needs old rows is held back to there, by at most half of
//! `max_slot_wal_keep_size`.

mod follower;
mod old_rows;
pub mod retention;
mod reuse;
mod values;

use std::time::Duration;

use walgate_core::error::{Error, Result};
use walgate_core::model::{Lsn, Xid};

use self::old_rows::OldRows;
pub use self::old_rows::{Source, Use};
use self::values::Values;
use crate::pg::backend::transaction;
use crate::pg::datum::filling::{self, Filled};
use crate::pg::datum::row::Tuple;
use crate::pg::datum::tuple::StoredTuple;
use crate::pg::internals::required::temporary_file::TemporaryFile;
use crate::pg::xlog::table_pages::TablePages;

pub struct Finder {
    old_rows: OldRows,
    values: Values,
    tables: TablePages,
}

impl Finder {
    /// No change that will be asked about comes before `start`, where a record starts or ends.
    /// `model` says where temporary files go.
    pub fn new(start: Lsn, used_for: Use, model: &TemporaryFile) -> Self {
        Self {
            old_rows: OldRows::new(start, used_for, model.another()),
            values: Values::new(model.another()),
            tables: TablePages::default(),
        }
    }

    /// No change that will be asked about needs the WAL before `floor`, or can count on it.
    #[inline]
    pub fn forget_before(&mut self, floor: Lsn) {
        if self.old_rows.forget_before(floor) {
            self.values.forget_before(floor);
        }
    }

    /// The row that the change has replaced or deleted, unless that is nowhere any more.
    #[inline]
    pub fn old_row(&mut self, source: Source) -> Result<Option<StoredTuple<'_>>> {
        let found = self.old_rows.find(source, &mut self.tables)?;
        found.map_or_else(|| require_live(source.xid).map(|()| None), |row| Ok(Some(row)))
    }

    /// As [`filling::fill`].
    pub fn fill<'a>(
        &mut self,
        source: Source,
        tuples: [Option<Tuple<'a>>; 2],
        is_wanted: impl Fn(usize, i16) -> bool,
    ) -> Result<Filled<'a>> {
        // Logical decoding has put the values that an update wrote into its tuple.
        let is_decoded = self.old_rows.used_for != Use::LookAhead;
        let filled = filling::fill(tuples, is_decoded, is_wanted, |pointer| {
            self.values.find(source, pointer, &mut self.tables, &mut self.old_rows)
        })?;
        filled.lacking.map_or(Ok(()), |_| require_live(source.xid)).map(|()| filled)
    }

    /// How long it has taken to read the WAL before the start.
    pub fn time_looking_back(&self) -> Duration {
        self.old_rows.time_looking_back
    }
}

/// The rows of a transaction that was rolled back may have been pruned. With this SQLSTATE, the server ends
/// a streamed or prepared one quietly, as it does when it finds that out by itself.
pub fn require_live(xid: Xid) -> Result<()> {
    match transaction::has_failed(xid) {
        true => Err(Error::server("40000", format!("transaction {xid} has been rolled back"))),
        false => Ok(()),
    }
}
