//! Where a transaction has been, and which of two writes to a key is the last.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use crate::model::{Lsn, Timestamp};

/// The time of the rows of a subscription's first copy, whose true time is not known. It is
/// `-infinity`, so they lose to every other write.
pub const COPIED: Timestamp = Timestamp(i64::MIN);

/// A transaction's commit on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    pub node: String,
    pub lsn: Lsn,
    pub time: Timestamp,
}

/// Orders the writes to one key. It is the first hop of the path: the commit on the node that made the write.
pub type WriteVersion = Hop;

impl WriteVersion {
    /// That of a write whose node has been forgotten.
    pub fn unknown(time: Timestamp) -> Self {
        Self { node: String::new(), lsn: Lsn(0), time }
    }

    /// Whether it stands for the rows that a mend has copied. Those of a first copy have no position.
    pub fn is_mend(&self) -> bool {
        self.time == COPIED && self.lsn.0 != 0
    }

    /// The tenth of a second that it is in. A link announces a table that is not shared only in a first
    /// node's first transaction of each, as doing so in every one would slow small ones down.
    pub fn period(&self) -> i64 {
        self.time.0 - self.time.0 % 100_000
    }

    /// By time, and then by node. The position orders one node's commits within a microsecond.
    pub fn compare(&self, other: &Self) -> Ordering {
        if self.time == COPIED && other.time == COPIED {
            return Ordering::Equal;
        }
        let folded = |it: &Self| it.node.to_ascii_lowercase();
        (self.time.0.cmp(&other.time.0))
            .then_with(|| folded(self).cmp(&folded(other)))
            .then(self.lsn.cmp(&other.lsn))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_are_ordered_by_time_then_node_then_position() {
        let version = |time, node: &str, lsn| WriteVersion {
            node: node.into(),
            lsn: Lsn(lsn),
            time: Timestamp(time),
        };
        let ordered = [
            version(i64::MIN, "z", 9),
            version(1, "z", 9),
            version(2, "a", 8),
            version(2, "B", 1),
            version(2, "b", 2),
        ];
        for (at, earlier) in ordered.iter().enumerate() {
            assert!(
                ordered[at + 1..]
                    .iter()
                    .all(|later| earlier.compare(later).is_lt() && later.compare(earlier).is_gt())
            );
        }
        assert!(ordered[0].compare(&version(i64::MIN, "a", 0)).is_eq());
    }
}
