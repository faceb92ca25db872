//! Maps that stay in memory while they are small, and otherwise go to a temporary file.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::array::SparseArray;
use super::file::{Position, Scratch};
use super::list::damaged;
use crate::error::Result;

/// The memory that one map may take, unless it is told otherwise.
const BUDGET: usize = 8 << 20;
const ENTRY_OVERHEAD: usize = 128;

pub trait Spilled: Default + Serialize + DeserializeOwned {
    /// The bytes that it has on the heap.
    fn size(&self) -> usize;
}

/// The keys should lie close together, as the blocks of a file do. A missing value is the default.
pub struct SpillMap<V> {
    in_memory: FxHashMap<u64, V>,
    size: usize,
    budget: usize,
    slots: SparseArray<Slot>,
    scratch: Scratch,
}

/// Where a value is in the file. It is written to the same place again while it fits.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Slot {
    position: Position,
    capacity: u32,
    length: u32,
}

impl<V: Spilled> SpillMap<V> {
    pub fn new(mut scratch: impl FnMut() -> Scratch) -> Self {
        let slots = SparseArray::new(scratch());
        Self { in_memory: FxHashMap::default(), size: 0, budget: BUDGET, slots, scratch: scratch() }
    }

    pub fn with_budget(self, budget: usize) -> Self {
        Self { budget, ..self }
    }

    /// Runs `f` on a key's value, which it may change.
    #[inline]
    pub fn with<R>(&mut self, key: u64, f: impl FnOnce(&mut V) -> R) -> Result<R> {
        if self.size > self.budget && !self.in_memory.contains_key(&key) {
            self.spill()?;
        }
        let value = match self.in_memory.entry(key) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let value: V = load(&mut self.scratch, self.slots.get(key)?)?;
                self.size += ENTRY_OVERHEAD + value.size();
                entry.insert(value)
            }
        };
        self.size -= value.size();
        let result = f(value);
        self.size += value.size();
        Ok(result)
    }

    pub fn remove(&mut self, key: u64) -> Result<()> {
        if let Some(value) = self.in_memory.remove(&key) {
            self.size -= ENTRY_OVERHEAD + value.size();
        }
        match self.slots.get(key)? {
            Slot { length: 0, .. } => Ok(()),
            slot => self.slots.set(key, &Slot { length: 0, ..slot }),
        }
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        let mut all = Vec::from_iter(self.in_memory.drain());
        all.sort_unstable_by_key(|(key, _)| *key);
        for (key, value) in all {
            let bytes = postcard::to_stdvec(&value).map_err(damaged)?;
            let mut slot = Slot { length: bytes.len() as u32, ..self.slots.get(key)? };
            if slot.length > slot.capacity {
                slot.capacity = slot.length + slot.length / 4;
                slot.position = self.scratch.allocate(slot.capacity as usize);
            }
            self.scratch.set(slot.position, &bytes[..])?;
            self.slots.set(key, &slot)?;
        }
        self.size = 0;
        Ok(())
    }
}

fn load<V: Spilled>(scratch: &mut Scratch, slot: Slot) -> Result<V> {
    if slot.length == 0 {
        return Ok(V::default());
    }
    let mut bytes = vec![];
    scratch.load(slot.position, slot.length as usize, &mut bytes)?;
    postcard::from_bytes(&bytes).map_err(damaged)
}

/// A hash of a row's values, wide enough to stand for them.
pub type Digest = u128;

/// A map from digests. A missing value is the default.
pub struct DigestMap<V> {
    buckets: SpillMap<Vec<(Digest, V)>>,
    is_empty: bool,
}

impl<V: Spilled> Spilled for Vec<(Digest, V)> {
    fn size(&self) -> usize {
        let inner: usize = self.iter().map(|(_, value)| value.size()).sum();
        self.capacity() * size_of::<(Digest, V)>() + inner
    }
}

impl Spilled for i64 {
    fn size(&self) -> usize {
        0
    }
}

impl<V: Spilled> DigestMap<V> {
    const BUCKETS: u64 = 1 << 17;

    pub fn new(scratch: impl FnMut() -> Scratch) -> Self {
        Self { buckets: SpillMap::new(scratch), is_empty: true }
    }

    pub fn is_empty(&self) -> bool {
        self.is_empty
    }

    /// Runs `f` on a digest's value, which is added if need be.
    pub fn with<R>(&mut self, digest: Digest, f: impl FnOnce(&mut V) -> R) -> Result<R> {
        self.is_empty = false;
        self.buckets.with(digest as u64 % Self::BUCKETS, |bucket| {
            let at = bucket.iter().position(|(key, _)| *key == digest).unwrap_or_else(|| {
                bucket.reserve_exact(1);
                bucket.push((digest, V::default()));
                bucket.len() - 1
            });
            f(&mut bucket[at].1)
        })
    }

    /// As [`Self::with`], only if the digest has been added.
    pub fn if_present<R>(
        &mut self,
        digest: Digest,
        f: impl FnOnce(&mut V) -> R,
    ) -> Result<Option<R>> {
        self.buckets.with(digest as u64 % Self::BUCKETS, |bucket| {
            bucket.iter_mut().find(|(key, _)| *key == digest).map(|(_, value)| f(value))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::file::tests::scratch;
    use super::*;

    #[test]
    fn values_survive_several_spills() {
        let mut map = DigestMap::<i64>::new(scratch);
        let digest = |nth: i64| Digest::from(nth.cast_unsigned()) * 0x9e37_79b9_7f4a_7c15;
        for _ in 0..2 {
            (0..70_000).for_each(|nth| map.with(digest(nth), |it| *it += nth).unwrap());
        }
        assert!(map.buckets.in_memory.len() < 60_000);
        for nth in 0..70_000 {
            assert_eq!(map.if_present(digest(nth), |it| *it).unwrap(), Some(2 * nth));
        }
        assert_eq!(map.if_present(1, |_| ()).unwrap(), None);
    }
}
