//! `shard`: which share of a stream a row belongs to.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 1.
    number: u32,
    count: u32,
}

impl Shard {
    pub fn new(number: u64, count: u64) -> Option<Self> {
        let (number, count) = (number.try_into().ok()?, count.try_into().ok()?);
        (1..=count).contains(&number).then_some(Self { number, count })
    }

    /// The first share has what has no key.
    pub fn is_first(self) -> bool {
        self.number == 1
    }

    /// `key` is the text of each key column, with a zero byte after each.
    ///
    /// Consumers rely on this never changing. The multiplication spreads keys that differ in few bits.
    #[inline]
    pub fn has(self, key: &[u8]) -> bool {
        let hash = crc32fast::hash(key).wrapping_mul(0x9E37_79B1);
        (u64::from(hash) * u64::from(self.count)) >> 32 == u64::from(self.number - 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_keys_are_spread_evenly_and_each_has_one_share() {
        for count in [1, 2, 3, 4, 7, 16] {
            let sizes = (1..=count).map(|number| {
                let shard = Shard::new(number, count).unwrap();
                (0..16_000).filter(|key| shard.has(format!("{key}\0").as_bytes())).count() as u64
            });
            let sizes = Vec::from_iter(sizes);
            assert_eq!(sizes.iter().sum::<u64>(), 16_000);
            assert!(sizes.iter().all(|size| (size * count).abs_diff(16_000) < 1_600), "{sizes:?}");
        }
    }
}
