//! A temporary file that is read and written through a cache.

use std::io;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::{Error, Result};

const PAGE: usize = 8192;
const CACHED_PAGES: usize = 256;

/// A file in which whatever has not been written reads as zeros.
pub trait Disk {
    fn read_at(&mut self, position: u64, bytes: &mut [u8]) -> io::Result<()>;
    fn write_at(&mut self, position: u64, bytes: &[u8]) -> io::Result<()>;
}

/// A value that is stored as its own bytes.
pub trait Plain: FromBytes + IntoBytes + Immutable {}

impl<T: FromBytes + IntoBytes + Immutable + ?Sized> Plain for T {}

/// A place in a [`Scratch`]. Nothing is ever at 0, which stands for none.
pub type Position = u64;

pub struct Scratch {
    disk: Box<dyn Disk>,
    /// Page `n` can only be at `n % CACHED_PAGES`.
    cache: Vec<Option<CachedPage>>,
    /// No page from this one on has been written to the disk.
    pages_on_disk: u64,
    end: Position,
}

struct CachedPage {
    number: u64,
    is_dirty: bool,
    bytes: Box<[u8]>,
}

impl Scratch {
    pub fn new(disk: Box<dyn Disk>) -> Self {
        Self { disk, cache: (0..CACHED_PAGES).map(|_| None).collect(), pages_on_disk: 0, end: 8 }
    }

    /// Sets aside `length` bytes, which are zero.
    #[inline]
    pub fn allocate(&mut self, length: usize) -> Position {
        self.end += length as u64;
        self.end - length as u64
    }

    #[inline]
    pub fn add<T: Plain + ?Sized>(&mut self, value: &T) -> Result<Position> {
        let position = self.allocate(size_of_val(value));
        self.set(position, value).map(|()| position)
    }

    #[inline]
    pub fn get<T: Plain>(&mut self, position: Position) -> Result<T> {
        let mut value = T::new_zeroed();
        self.read(position, value.as_mut_bytes()).map(|()| value)
    }

    #[inline]
    pub fn set<T: Plain + ?Sized>(&mut self, position: Position, value: &T) -> Result<()> {
        let mut position = position;
        let mut bytes = value.as_bytes();
        while !bytes.is_empty() {
            let page = self.page(position)?;
            page.is_dirty = true;
            let target = &mut page.bytes[position as usize % PAGE..];
            let (part, rest) = bytes.split_at(target.len().min(bytes.len()));
            target[..part.len()].copy_from_slice(part);
            position += part.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    /// Replaces the content of `bytes` with `length` bytes from `position`.
    #[inline]
    pub fn load(&mut self, position: Position, length: usize, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.clear();
        bytes.try_reserve(length).map_err(|_| Error::OutOfMemory)?;
        bytes.resize(length, 0);
        self.read(position, bytes)
    }

    #[inline]
    fn read(&mut self, mut position: Position, mut bytes: &mut [u8]) -> Result<()> {
        while !bytes.is_empty() {
            let source = &self.page(position)?.bytes[position as usize % PAGE..];
            let (part, rest) = bytes.split_at_mut(source.len().min(bytes.len()));
            part.copy_from_slice(&source[..part.len()]);
            position += part.len() as u64;
            bytes = rest;
        }
        Ok(())
    }

    #[inline]
    fn page(&mut self, position: Position) -> Result<&mut CachedPage> {
        let number = position / PAGE as u64;
        let page = self.cache[number as usize % CACHED_PAGES].get_or_insert_with(|| CachedPage {
            number,
            is_dirty: false,
            bytes: vec![0; PAGE].into(),
        });
        if page.number != number {
            page.exchange(&mut *self.disk, &mut self.pages_on_disk, number)?;
        }
        Ok(page)
    }
}

impl CachedPage {
    #[cold]
    fn exchange(&mut self, disk: &mut dyn Disk, pages_on_disk: &mut u64, other: u64) -> Result<()> {
        if self.is_dirty {
            let written = disk.write_at(self.number * PAGE as u64, &self.bytes);
            written.map_err(|source| Error::Spool { action: "write", source })?;
            *pages_on_disk = (self.number + 1).max(*pages_on_disk);
        }
        self.number = other;
        self.is_dirty = false;
        if other >= *pages_on_disk {
            self.bytes.fill(0);
            return Ok(());
        }
        let read = disk.read_at(other * PAGE as u64, &mut self.bytes);
        read.map_err(|source| Error::Spool { action: "read", source })
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::HashMap;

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

    pub fn scratch() -> Scratch {
        Scratch::new(Box::new(HashMap::new()))
    }

    #[test]
    fn bytes_come_back_after_they_have_left_the_cache() {
        let mut scratch = scratch();
        let content = |nth: usize| vec![nth as u8; nth * 37 % 20_000];
        let positions = Vec::from_iter((0..1500).map(|it| scratch.add(&content(it)[..]).unwrap()));
        assert!(scratch.end > 3 * (PAGE * CACHED_PAGES) as u64);
        let mut bytes = vec![];
        for (nth, position) in positions.into_iter().enumerate().rev() {
            scratch.load(position, content(nth).len(), &mut bytes).unwrap();
            assert!(bytes == content(nth), "{nth}");
        }
    }
}
