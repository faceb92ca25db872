//! The bytes of a record being written.

use crate::error::{Error, Result};
use std::fmt;

/// A byte buffer that never aborts the process, as a `Vec` does when memory runs out.
///
/// An append that cannot be stored is discarded and sets a flag, which whoever sends the record
/// checks once. What was written before stays, so a position taken earlier remains valid.
#[derive(Debug, Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    overflowed: bool,
}

impl Buffer {
    /// The server's largest allocation, less room for the protocol's headers.
    pub const LIMIT: usize = (1 << 30) - (1 << 20);
    /// Up to this capacity the buffer doubles when it grows, and `shrink` keeps its memory.
    const ORDINARY_CAPACITY: usize = 4 << 20;

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        if self.spare() > 0 || self.grow(1) {
            self.bytes.push(byte);
        }
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.spare() {
            self.bytes.extend_from_slice(bytes);
        } else {
            self.grow_and_extend(bytes);
        }
    }

    /// Appends the first `len` bytes. Copying a fixed size and cutting back avoids calling memcpy.
    #[inline]
    pub fn extend_prefix<const N: usize>(&mut self, bytes: &[u8; N], len: usize) {
        if N <= self.spare() {
            let end = self.bytes.len() + len;
            self.bytes.extend_from_slice(bytes);
            self.bytes.truncate(end);
        } else {
            self.grow_and_extend(&bytes[..len]);
        }
    }

    /// Lets `write` put up to `N` bytes in place, with one check for room. It returns how many.
    #[inline(always)]
    pub fn extend_with<const N: usize>(&mut self, write: impl FnOnce(&mut [u8; N]) -> usize) {
        if N > self.spare() && !self.grow(N) {
            return;
        }
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; N]);
        let len = self.bytes[start..].first_chunk_mut().map_or(0, write);
        self.bytes.truncate(start + len);
    }

    #[inline]
    pub fn snippet(&mut self, snippet: &Snippet) {
        match snippet {
            Snippet::Short(padded, len) => self.extend_prefix(padded, usize::from(*len)),
            Snippet::Long(bytes) => self.extend(bytes),
        }
    }

    /// Appends `count` copies of `byte` and returns them, or `None` on overflow.
    #[inline]
    pub fn fill(&mut self, byte: u8, count: usize) -> Option<&mut [u8]> {
        if count > self.spare() && !self.grow(count) {
            return None;
        }
        let start = self.bytes.len();
        self.bytes.resize(start + count, byte);
        Some(&mut self.bytes[start..])
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) {
        self.extend(itoa::Buffer::new().format(value).as_bytes());
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.overflowed = false;
    }

    pub fn into_vec(self) -> Vec<u8> {
        self.bytes
    }

    /// Gives back the memory that an unusually large record took. The contents stay.
    #[inline]
    pub fn shrink(&mut self) {
        if self.bytes.capacity() > Self::ORDINARY_CAPACITY {
            self.bytes.shrink_to(Self::ORDINARY_CAPACITY);
        }
    }

    /// Whether anything was discarded since the last `clear`.
    #[inline]
    pub fn overflowed(&self) -> bool {
        self.overflowed
    }

    #[inline]
    fn spare(&self) -> usize {
        self.bytes.capacity() - self.bytes.len()
    }

    #[cold]
    fn grow_and_extend(&mut self, bytes: &[u8]) {
        if self.grow(bytes.len()) {
            self.bytes.extend_from_slice(bytes);
        }
    }

    /// The capacity never passes `LIMIT`, so an append that fits needs no other check.
    #[cold]
    fn grow(&mut self, additional: usize) -> bool {
        let len = self.bytes.len();
        let needed = len.saturating_add(additional);
        let wanted = if needed <= Self::ORDINARY_CAPACITY {
            needed.next_power_of_two().max(64)
        } else {
            needed.saturating_add(needed / 8).min(Self::LIMIT)
        };
        self.overflowed = self.overflowed
            || needed > Self::LIMIT
            || self.bytes.try_reserve_exact(wanted - len).is_err();
        !self.overflowed
    }
}

/// Bytes that are appended again and again, such as a column's label.
#[derive(Clone, Debug)]
pub enum Snippet {
    /// Padded, for [`Buffer::extend_prefix`].
    Short([u8; 48], u8),
    Long(Box<[u8]>),
}

impl Snippet {
    pub fn new(bytes: &[u8]) -> Self {
        let mut padded = [0; 48];
        let Some(prefix) = padded.get_mut(..bytes.len()) else { return Self::Long(bytes.into()) };
        prefix.copy_from_slice(bytes);
        Self::Short(padded, bytes.len() as u8)
    }

    pub fn build(write: impl FnOnce(&mut Buffer)) -> Self {
        let mut buffer = Buffer::default();
        write(&mut buffer);
        Self::new(buffer.as_slice())
    }
}

impl fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.extend(text.as_bytes());
        Ok(())
    }
}

/// An empty vector with room for a user's value. Unlike `Vec::with_capacity`, it cannot abort the server.
pub fn with_room(length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).map_err(|_| Error::OutOfMemory)?;
    Ok(bytes)
}

pub fn copy_of(bytes: &[u8]) -> Result<Vec<u8>> {
    let mut copy = with_room(bytes.len())?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_append_past_the_limit_is_discarded_and_remembered_until_cleared() {
        let mut buffer = Buffer::default();
        buffer.extend(b"kept");
        assert!(buffer.fill(0, Buffer::LIMIT - 3).is_none());
        assert!(buffer.fill(0, usize::MAX).is_none());
        assert_eq!(buffer.as_slice(), b"kept");
        buffer.truncate(0);
        assert!(buffer.overflowed());
        buffer.clear();
        assert!(!buffer.overflowed());
    }

    #[test]
    fn a_large_record_takes_little_more_than_its_size_and_gives_it_back() {
        let size = 20 << 20;
        let mut buffer = Buffer::default();
        buffer.fill(b'x', size);
        buffer.push(b'"');
        assert!(buffer.bytes.capacity() < size + size / 4);
        buffer.truncate(2);
        buffer.shrink();
        assert_eq!(buffer.bytes.capacity(), Buffer::ORDINARY_CAPACITY);
        assert_eq!(buffer.as_slice(), b"xx");
    }

    #[test]
    fn a_prefix_is_appended_whether_or_not_its_padding_fits() {
        let mut buffer = Buffer::default();
        for _ in 0..100 {
            buffer.extend_prefix(b"abc.............", 3);
        }
        assert_eq!(buffer.into_vec(), b"abc".repeat(100));
    }
}
