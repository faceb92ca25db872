//! The times of the first things that lie beyond a slot's confirmed position.

use serde::{Deserialize, Serialize};
use walgate_core::error::Result;
use walgate_core::model::{Lsn, Timestamp};
use walgate_core::retention::Landmark;
use walgate_core::store::advice::LAG;

use crate::pg::slot::Slot;
use crate::pg::slot::wal_reader::WalReader;

/// Stored, so that each WAL record is read about once, however often this is asked.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lag {
    /// The position that the rest is for, and the start of a record that is not after it.
    confirmed: Lsn,
    anchor: Lsn,
    /// Where the search goes on.
    position: Lsn,
    /// Of the first checkpoint or commit. All that has committed since then is pending.
    pub reaches_back_to: Option<Timestamp>,
    /// Of the first commit in the slot's database.
    pub oldest_commit: Option<Timestamp>,
}

/// For a slot of any database. Without `needs_commit` the search ends at the first time that it finds.
pub fn of(slot: &Slot, needs_commit: bool) -> Result<Lag> {
    let (stored, confirmed): (Lag, _) = (LAG.read(slot.directory()), slot.confirmed_lsn());
    let mut lag = stored.clone();
    if stored.confirmed != confirmed {
        // A client can confirm a position inside a record, and a crash can take the position back.
        let anchor =
            slot.restart_lsn().max(if stored.anchor <= confirmed { stored.anchor } else { Lsn(0) });
        lag = Lag { confirmed, anchor, position: anchor, ..Lag::default() };
    }
    let mut reader = WalReader::new(lag.position.max(slot.restart_lsn()))?;
    while (if needs_commit { lag.oldest_commit } else { lag.reaches_back_to }).is_none()
        && let Some(wal) = reader.read()?
    {
        lag.position = wal.end;
        match wal.record.landmark() {
            _ if wal.lsn < confirmed => lag.anchor = wal.lsn,
            Some(Landmark::Checkpoint(it)) if it.redo >= confirmed => {
                _ = lag.reaches_back_to.get_or_insert(it.time)
            }
            Some(Landmark::Commit(time)) => {
                lag.reaches_back_to.get_or_insert(time);
                let database = wal.record.ending().and_then(|ending| ending.committed_in);
                lag.oldest_commit = (database == Some(slot.database())).then_some(time);
            }
            _ => {}
        }
    }
    if lag != stored {
        // A full disk is just when the metrics are needed.
        LAG.write(slot.directory(), &lag).ok();
    }
    Ok(lag)
}
