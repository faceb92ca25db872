//! How far a slot with the option `keep` may be advanced.
//!
//! An old row is found from its page's image, which the server logs at the page's first change after a
//! checkpoint's redo point. So the slot only ever moves to a redo point, and only to one that lies
//! before the first change of every transaction that is to be kept.

pub mod cap;
pub mod dropped;
pub mod settings;

use crate::model::{Lsn, Timestamp, Xid, precedes};
use crate::wal::record::{Checkpoint, Outcome, Record};

pub struct Retention {
    /// Commits after this moment are kept.
    cutoff: Timestamp,
    /// Those that are old enough, but may have transactions across them.
    candidates: Vec<Checkpoint>,
    oldest_running: Option<Xid>,
    pub target: Option<Lsn>,
}

impl Retention {
    pub fn new(cutoff: Timestamp) -> Self {
        Self { cutoff, candidates: vec![], oldest_running: None, target: None }
    }

    /// Takes the records in the WAL's order. Returns whether a later one could move the target.
    pub fn note(&mut self, record: &Record) -> bool {
        match *record {
            Record::End(it) if it.outcome == Outcome::Commit => return it.time <= self.cutoff,
            Record::Checkpoint(checkpoint) if checkpoint.time > self.cutoff => return false,
            Record::Checkpoint(checkpoint) => self.candidates.push(checkpoint),
            Record::RunningXacts(running) => self.oldest_running = Some(running.oldest),
            _ => return true,
        }
        let is_clear = |checkpoint: &mut Checkpoint| {
            self.oldest_running.is_some_and(|oldest| !precedes(oldest, checkpoint.next_xid))
        };
        let cleared = self.candidates.extract_if(.., is_clear).map(|checkpoint| checkpoint.redo);
        self.target = cleared.max().max(self.target);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wal::record::{Ending, RunningXacts};

    fn checkpoint(redo: u64, time: i64, next_xid: Xid) -> Record<'static> {
        Record::Checkpoint(Checkpoint {
            redo: Lsn(redo),
            time: Timestamp(time),
            next_xid,
            next_oid: 0,
            has_full_page_writes: true,
            is_shutdown: false,
        })
    }

    fn oldest_running(oldest: Xid) -> Record<'static> {
        Record::RunningXacts(RunningXacts { oldest, next_xid: 99 })
    }

    fn commit(time: i64) -> Record<'static> {
        Record::End(Ending {
            outcome: Outcome::Commit,
            was_prepared: false,
            xid: 6,
            subtransactions: &[],
            database: 0,
            time: Timestamp(time),
            invalidations: &[],
            dropped_files: &[],
        })
    }

    fn target(records: &[Record]) -> Option<u64> {
        let mut retention = Retention::new(Timestamp(100));
        records.iter().all(|record| retention.note(record));
        retention.target.map(|lsn| lsn.0)
    }

    #[test]
    fn a_slot_stays_before_a_transaction_that_began_long_ago_and_committed_lately() {
        let start =
            [oldest_running(5), checkpoint(1, 10, 5), oldest_running(6), checkpoint(2, 20, 9)];
        let then = |time| [&start[..], &[commit(time), oldest_running(9)]].concat();
        assert_eq!(target(&then(101)), Some(1));
        assert_eq!(target(&then(99)), Some(2));
    }

    #[test]
    fn a_recent_checkpoint_is_not_reached_even_with_no_commit_before_it() {
        assert_eq!(target(&[oldest_running(5), checkpoint(1, 101, 5)]), None);
    }
}
