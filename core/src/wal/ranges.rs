//! A set of numbers, such as xids or blocks, that may have more members than were put in.

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

/// Each run is the gap since the last and its length less one, so that both are small when stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ranges(Vec<(u32, u32)>);

impl Ranges {
    /// The union of inclusive ranges. To keep to `most` runs, it fills the smallest gaps.
    pub fn covering(mut ranges: Vec<(u32, u32)>, most: usize) -> Self {
        ranges.sort_unstable();
        join(&mut ranges, 1);
        if ranges.len() > most {
            let mut gaps = Vec::from_iter(ranges.windows(2).map(|pair| pair[1].0 - pair[0].1));
            let widest = *gaps.select_nth_unstable(ranges.len() - most - 1).1;
            join(&mut ranges, widest);
        }
        let mut previous = 0;
        let run = |(first, last): (u32, u32)| {
            (first - std::mem::replace(&mut previous, last), last - first)
        };
        Self(ranges.into_iter().map(run).collect())
    }

    /// The first and last member of each run, in order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, u32)> {
        self.0.iter().scan(0_u32, |last, &(gap, length)| {
            let first = last.saturating_add(gap);
            *last = first.saturating_add(length);
            Some((first, *last))
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, number: u32) -> bool {
        self.iter().any(|(first, last)| (first..=last).contains(&number))
    }

    pub fn intersects(&self, set: &RoaringBitmap) -> bool {
        self.iter().any(|(first, last)| set.range(first..=last).next().is_some())
    }

    pub fn is_within(&self, set: &RoaringBitmap) -> bool {
        self.iter().all(|(first, last)| set.contains_range(first..=last))
    }
}

/// Joins sorted ranges that are at most `distance` apart.
fn join(ranges: &mut Vec<(u32, u32)>, distance: u32) {
    ranges.dedup_by(|later, earlier| {
        let is_near = later.0.saturating_sub(earlier.1) <= distance;
        if is_near {
            earlier.1 = earlier.1.max(later.1);
        }
        is_near
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_gaps_are_filled_first() {
        let numbers = [u32::MAX, 7, 1, 2, 100, 2, 9].map(|number| (number, number));
        let runs = |most| Vec::from_iter(Ranges::covering(numbers.into(), most).iter());
        assert_eq!(runs(9), [(1, 2), (7, 7), (9, 9), (100, 100), (u32::MAX, u32::MAX)]);
        assert_eq!(runs(3), [(1, 9), (100, 100), (u32::MAX, u32::MAX)]);
        assert_eq!(runs(1), [(1, u32::MAX)]);
    }
}
