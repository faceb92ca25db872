//! The times of the first things that lie beyond a slot's confirmed position.

use walgate_core::error::Result;
use walgate_core::model::Timestamp;
use walgate_core::wal::record::{Outcome, Record};

use crate::pg::slot::Slot;
use crate::wal::Wal;

#[derive(Default)]
pub struct Lag {
    /// Of the first checkpoint or commit. All that has committed since then is pending.
    pub reaches_back_to: Option<Timestamp>,
    /// Of the first commit in the slot's database.
    pub oldest_commit: Option<Timestamp>,
}

/// For a slot of any database. Without `needs_commit` the search ends at the first time that it finds.
pub fn of(slot: &Slot, needs_commit: bool) -> Result<Lag> {
    let confirmed = slot.confirmed_lsn();
    let wal = Wal::open()?;
    let mut lag = Lag::default();
    let mut scan = wal.scan(confirmed..wal.end);
    while scan.next_chunk(|chunk| match lag.reaches_back_to {
        None => chunk.times.is_some(),
        Some(_) => chunk.databases.contains(slot.database()),
    })? {
        while let Some(it) = scan.read()? {
            match it.record {
                Record::Checkpoint(checkpoint) if checkpoint.redo >= confirmed => {
                    lag.reaches_back_to.get_or_insert(checkpoint.time);
                }
                Record::End(ending) if ending.outcome == Outcome::Commit => {
                    lag.reaches_back_to.get_or_insert(ending.time);
                    lag.oldest_commit = (ending.database == slot.database()).then_some(ending.time);
                }
                _ => {}
            }
            if lag.oldest_commit.is_some() || (lag.reaches_back_to.is_some() && !needs_commit) {
                return Ok(lag);
            }
        }
    }
    Ok(lag)
}
