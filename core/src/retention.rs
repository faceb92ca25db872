//! How far a slot with the option `keep` may be advanced.
//!
//! An old row is found from its page's image, which the server logs at the page's first change after a
//! checkpoint's redo point. So the slot only ever moves to a redo point, and only to one that lies
//! before the first change of every transaction that is to be kept.

use crate::model::{Lsn, Timestamp, Xid, precedes};

#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    pub redo: Lsn,
    /// No commit before the redo point has a later time.
    pub time: Timestamp,
    /// Every transaction that wrote before the redo point has an earlier xid.
    pub next_xid: Xid,
    pub has_full_page_writes: bool,
}

/// A WAL record that shows how far time or the transactions have come.
#[derive(Clone, Copy, Debug)]
pub enum Landmark {
    Commit(Timestamp),
    Checkpoint(Checkpoint),
    /// All transactions before this one have ended.
    OldestRunning(Xid),
}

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

    /// Takes the landmarks in the WAL's order. Returns whether a later one could move the target.
    pub fn note(&mut self, landmark: Landmark) -> bool {
        match landmark {
            Landmark::Commit(time) => return time <= self.cutoff,
            Landmark::Checkpoint(checkpoint) if checkpoint.time > self.cutoff => return false,
            Landmark::Checkpoint(checkpoint) => self.candidates.push(checkpoint),
            Landmark::OldestRunning(xid) => self.oldest_running = Some(xid),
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
    use super::Landmark::{Commit, OldestRunning};
    use super::*;

    fn checkpoint(redo: u64, time: i64, next_xid: Xid) -> Landmark {
        let (redo, time) = (Lsn(redo), Timestamp(time));
        Landmark::Checkpoint(Checkpoint { redo, time, next_xid, has_full_page_writes: true })
    }

    fn target(landmarks: &[Landmark]) -> Option<u64> {
        let mut retention = Retention::new(Timestamp(100));
        landmarks.iter().all(|&landmark| retention.note(landmark));
        retention.target.map(|lsn| lsn.0)
    }

    #[test]
    fn a_slot_stays_before_a_transaction_that_began_long_ago_and_committed_lately() {
        let start =
            [OldestRunning(5), checkpoint(1, 10, 5), OldestRunning(6), checkpoint(2, 20, 9)];
        let then = |time| [&start[..], &[Commit(Timestamp(time)), OldestRunning(9)]].concat();
        assert_eq!(target(&then(101)), Some(1));
        assert_eq!(target(&then(99)), Some(2));
    }

    #[test]
    fn a_recent_checkpoint_is_not_reached_even_with_no_commit_before_it() {
        assert_eq!(target(&[OldestRunning(5), checkpoint(1, 101, 5)]), None);
    }
}
