//! Working storage that can be far larger than memory: a temporary file behind a small cache.

use std::collections::HashMap;
use std::io;

use crate::buffer;
use crate::error::{Error, Result};

const PAGE: usize = 8192;
const CACHED_PAGES: usize = 256;

/// A file in which whatever has not been written reads as zeros.
pub trait Disk {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()>;
    fn write_at(&mut self, position: u64, bytes: &[u8]) -> io::Result<()>;
}

/// A place in a [`Scratch`]. Nothing is ever at 0, which stands for none.
pub type Position = u64;

pub struct Scratch {
    disk: Box<dyn Disk>,
    /// Page `n` can only be at `n % CACHED_PAGES`.
    cache: Vec<Option<CachedPage>>,
    end: Position,
}

struct CachedPage {
    number: u64,
    is_dirty: bool,
    bytes: Box<[u8]>,
}

impl Scratch {
    pub fn new(disk: Box<dyn Disk>) -> Self {
        Self { disk, cache: (0..CACHED_PAGES).map(|_| None).collect(), end: 8 }
    }

    /// Sets aside `length` bytes, which are zero.
    pub fn allocate(&mut self, length: usize) -> Position {
        let position = self.end;
        self.end += length.next_multiple_of(8) as u64;
        position
    }

    pub fn add_bytes(&mut self, bytes: &[u8]) -> Result<Position> {
        let position = self.add([bytes.len() as u64])?;
        let start = self.allocate(bytes.len());
        self.write(start, bytes).map(|()| position)
    }

    pub fn bytes(&mut self, position: Position) -> Result<Vec<u8>> {
        let [length] = self.get(position)?;
        let mut bytes = buffer::with_room(length as usize)?;
        bytes.resize(length as usize, 0);
        self.read(position + 8, &mut bytes).map(|()| bytes)
    }

    pub fn add<const N: usize>(&mut self, words: [u64; N]) -> Result<Position> {
        let position = self.allocate(8 * N);
        self.set(position, words).map(|()| position)
    }

    pub fn get<const N: usize>(&mut self, position: Position) -> Result<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(position, words.as_flattened_mut())?;
        Ok(words.map(u64::from_ne_bytes))
    }

    pub fn set<const N: usize>(&mut self, position: Position, words: [u64; N]) -> Result<()> {
        self.write(position, words.map(u64::to_ne_bytes).as_flattened())
    }

    fn read(&mut self, mut position: Position, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            let source = &self.page(position)?.bytes[position as usize % PAGE..];
            let (part, rest) = bytes.split_at_mut(source.len().min(bytes.len()));
            part.copy_from_slice(&source[..part.len()]);
            (position, bytes) = (position + part.len() as u64, rest);
        }
        Ok(())
    }

    fn write(&mut self, mut position: Position, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let page = self.page(position)?;
            page.is_dirty = true;
            let target = &mut page.bytes[position as usize % PAGE..];
            let (part, rest) = bytes.split_at(target.len().min(bytes.len()));
            target[..part.len()].copy_from_slice(part);
            (position, bytes) = (position + part.len() as u64, rest);
        }
        Ok(())
    }

    fn page(&mut self, position: Position) -> Result<&mut CachedPage> {
        let number = position / PAGE as u64;
        let page = self.cache[number as usize % CACHED_PAGES].get_or_insert_with(|| CachedPage {
            number,
            is_dirty: false,
            bytes: vec![0; PAGE].into(),
        });
        if page.number != number {
            if page.is_dirty {
                let written = self.disk.write_at(page.number * PAGE as u64, &page.bytes);
                written.map_err(|source| Error::Spool { action: "write", source })?;
            }
            (page.number, page.is_dirty) = (number, false);
            let read = self.disk.read_at(number * PAGE as u64, &mut page.bytes);
            read.map_err(|source| Error::Spool { action: "read", source })?;
        }
        Ok(page)
    }
}

/// A map from numbers to `N` words, all zero at first. Neighbouring keys share a group, and memory
/// holds only where each group is.
pub struct SparseArray<const N: usize> {
    scratch: Scratch,
    groups: HashMap<u64, Position>,
}

impl<const N: usize> SparseArray<N> {
    const GROUP: u64 = 64;

    pub fn new(scratch: Scratch) -> Self {
        Self { scratch, groups: HashMap::new() }
    }

    pub fn get(&mut self, key: u64) -> Result<[u64; N]> {
        match self.groups.get(&(key / Self::GROUP)) {
            Some(group) => self.scratch.get(group + key % Self::GROUP * 8 * N as u64),
            None => Ok([0; N]),
        }
    }

    pub fn set(&mut self, key: u64, words: [u64; N]) -> Result<()> {
        self.groups.try_reserve(1).map_err(|_| Error::OutOfMemory)?;
        let allocate = || self.scratch.allocate(Self::GROUP as usize * 8 * N);
        let group = *self.groups.entry(key / Self::GROUP).or_insert_with(allocate);
        self.scratch.set(group + key % Self::GROUP * 8 * N as u64, words)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Disk for HashMap<u64, Vec<u8>> {
        fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()> {
            bytes.copy_from_slice(self.get(&position).map_or(&[0; PAGE], |page| page));
            Ok(())
        }

        fn write_at(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
            self.insert(position, bytes.into());
            Ok(())
        }
    }

    fn scratch() -> Scratch {
        Scratch::new(Box::new(HashMap::new()))
    }

    #[test]
    fn bytes_come_back_after_they_have_left_the_cache() {
        let mut scratch = scratch();
        let content = |nth: usize| vec![nth as u8; nth * 37 % 20_000];
        let positions: Vec<_> =
            (0..900).map(|nth| scratch.add_bytes(&content(nth)).unwrap()).collect();
        assert!(scratch.end > 3 * (PAGE * CACHED_PAGES) as u64);
        for (nth, position) in positions.into_iter().enumerate().rev() {
            assert!(scratch.bytes(position).unwrap() == content(nth), "{nth}");
        }
    }

    #[test]
    fn a_sparse_array_has_zeros_wherever_it_was_not_set() {
        let mut array = SparseArray::new(scratch());
        (0..9000).for_each(|nth| array.set(nth * 1001, [nth, 7]).unwrap());
        for nth in 0..9000 {
            assert_eq!(
                [0, 1].map(|next| array.get(nth * 1001 + next).unwrap()),
                [[nth, 7], [0, 0]]
            );
        }
    }
}
