//! The rows that have passed the limits lately, for `hold-window`.
//!
//! They are summed in buckets of commit time. So the memory is bounded, and a verdict depends on
//! nothing but the transactions before it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::tally::{Charge, Counter};
use crate::model::{Lsn, Timestamp};

/// A bucket counts until all of it is outside the window, which is thus up to a bucket longer.
const BUCKETS: i64 = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Buckets", into = "Buckets")]
pub struct Window {
    /// The last transaction that was counted.
    pub through: Lsn,
    /// By counter, and by the time at which the bucket ends.
    rows: BTreeMap<(Counter, Timestamp), u64>,
}

/// A window as it is stored, or an addition to one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buckets {
    pub through: Lsn,
    /// The buckets that end before this are of no more use.
    oldest: Timestamp,
    rows: Vec<(Counter, Timestamp, u64)>,
}

impl Window {
    /// Whether the transaction has passed before. It must not be counted, or judged, a second time.
    pub fn has_passed(&self, lsn: Lsn) -> bool {
        lsn <= self.through
    }

    pub(super) fn sum(&self, counter: Counter, time: Timestamp, length: i64) -> u64 {
        let start = Timestamp(time.0.saturating_sub(length));
        self.rows
            .range((counter, start)..=(counter, Timestamp::INFINITY))
            .map(|(_, rows)| rows)
            .sum()
    }

    /// Counts a transaction that has passed. Returns the addition, unless there is none.
    pub fn count(
        &mut self,
        charges: &[Charge],
        (lsn, time): (Lsn, Timestamp),
        length: i64,
    ) -> Option<Buckets> {
        if charges.is_empty() || self.has_passed(lsn) {
            return None;
        }
        let width = (length / BUCKETS).max(1);
        let end = Timestamp((time.0.div_euclid(width) + 1).saturating_mul(width));
        let rows = charges.iter().map(|charge| (charge.counter, end, charge.rows)).collect();
        // With room to spare, because commit times are not quite in order.
        let oldest = Timestamp(time.0.saturating_sub(length.saturating_mul(2)));
        let addition = Buckets { through: lsn, oldest, rows };
        self.merge(&addition);
        Some(addition)
    }

    pub fn merge(&mut self, addition: &Buckets) {
        let size = self.rows.len();
        self.through = self.through.max(addition.through);
        for &(counter, end, rows) in &addition.rows {
            *self.rows.entry((counter, end)).or_default() += rows;
        }
        if self.rows.len() > size {
            self.rows.retain(|(_, end), _| *end >= addition.oldest);
        }
    }
}

impl From<Buckets> for Window {
    fn from(buckets: Buckets) -> Self {
        let mut window = Self::default();
        window.merge(&buckets);
        window
    }
}

impl From<Window> for Buckets {
    fn from(Window { through, rows }: Window) -> Self {
        Self {
            through,
            oldest: Timestamp(i64::MIN),
            rows: rows.into_iter().map(|((counter, end), rows)| (counter, end, rows)).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tally::Limit;
    use super::*;

    #[test]
    fn it_covers_its_length_and_at_most_a_bucket_more_in_bounded_memory() {
        let counter = Counter { limit: Limit::Deletes, table: 0 };
        let charge = [Charge { counter, most: 0, rows: 1, largest: ([].into(), 0) }];
        let mut window = Window::default();
        for time in 1..100_000 {
            let end = (Lsn(time as u64), Timestamp(time));
            let sum = window.sum(counter, end.1, 6400) as i64;
            assert!(((time - 1).min(6400)..=6500).contains(&sum), "{sum} at {time}");
            assert!(window.count(&charge, end, 6400).is_some());
            assert!(window.count(&charge, end, 6400).is_none(), "it was counted twice");
            assert!(window.rows.len() as i64 <= 2 * BUCKETS + 2);
        }
    }
}
