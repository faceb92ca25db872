//! Lists that share one temporary file, and are read in the order in which they were written.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::file::{Position, Scratch};
use crate::error::{Error, Result};

pub struct List<T> {
    first: Position,
    last: Position,
    length: u64,
    item: PhantomData<T>,
}

/// The items that a list had when this was made.
pub struct Cursor<T> {
    next: Position,
    remaining: u64,
    bytes: Vec<u8>,
    item: PhantomData<T>,
}

/// Precedes each item.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
struct Link {
    next: Position,
    size: u32,
}

pub(super) fn damaged(_: postcard::Error) -> Error {
    Error::Spool { action: "read", source: std::io::ErrorKind::InvalidData.into() }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { first: 0, last: 0, length: 0, item: PhantomData }
    }
}

impl<T: Serialize + DeserializeOwned> List<T> {
    pub fn len(&self) -> u64 {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Every call for one list takes the same `scratch`.
    pub fn push(&mut self, scratch: &mut Scratch, item: &T) -> Result<()> {
        let bytes = postcard::to_extend(item, Vec::with_capacity(128)).map_err(damaged)?;
        let position = scratch.add(&Link { next: 0, size: bytes.len() as u32 })?;
        scratch.add(&bytes[..])?;
        match std::mem::replace(&mut self.last, position) {
            0 => self.first = position,
            last => scratch.set(last, &position)?,
        }
        self.length += 1;
        Ok(())
    }

    pub fn cursor(&self) -> Cursor<T> {
        Cursor { next: self.first, remaining: self.length, bytes: vec![], item: PhantomData }
    }
}

impl<T: DeserializeOwned> Cursor<T> {
    pub fn next(&mut self, scratch: &mut Scratch) -> Result<Option<T>> {
        let Some(remaining) = self.remaining.checked_sub(1) else { return Ok(None) };
        let Link { next, size } = scratch.get(self.next)?;
        scratch.load(self.next + size_of::<Link>() as u64, size as usize, &mut self.bytes)?;
        self.next = next;
        self.remaining = remaining;
        postcard::from_bytes(&self.bytes).map(Some).map_err(damaged)
    }
}
