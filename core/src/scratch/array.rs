//! An array in a temporary file, of which only the parts that are used take room.

use std::marker::PhantomData;

use rustc_hash::FxHashMap;

use super::file::{Plain, Position, Scratch};
use crate::error::{Error, Result};

const GROUP: u64 = 256;

/// Every element is zero at first. Neighbours share a group, and memory holds only where each group is.
pub struct SparseArray<T> {
    scratch: Scratch,
    groups: FxHashMap<u64, Position>,
    element: PhantomData<T>,
}

impl<T: Plain> SparseArray<T> {
    pub fn new(scratch: Scratch) -> Self {
        Self { scratch, groups: FxHashMap::default(), element: PhantomData }
    }

    #[inline]
    pub fn get(&mut self, index: u64) -> Result<T> {
        match self.groups.get(&(index / GROUP)) {
            Some(group) => self.scratch.get(group + index % GROUP * size_of::<T>() as u64),
            None => Ok(T::new_zeroed()),
        }
    }

    #[inline]
    pub fn set(&mut self, index: u64, value: &T) -> Result<()> {
        self.groups.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        let allocate = || self.scratch.allocate(GROUP as usize * size_of::<T>());
        let group = *self.groups.entry(index / GROUP).or_insert_with(allocate);
        self.scratch.set(group + index % GROUP * size_of::<T>() as u64, value)
    }
}

#[cfg(test)]
mod tests {
    use super::super::file::tests::scratch;
    use super::*;

    #[test]
    fn it_has_zeros_wherever_it_was_not_set() {
        let mut array = SparseArray::new(scratch());
        (0..9000).for_each(|nth| array.set(nth * 1001, &[nth, 7]).unwrap());
        for nth in 0..9000 {
            let found = [0, 1].map(|next| array.get(nth * 1001 + next).unwrap());
            assert_eq!(found, [[nth, 7], [0, 0]]);
        }
    }
}
